#include "daemon/logs/pace.h"

#include "abi/clock.h"
#include "base/array.h"

void pace_count_line(struct pace *pace, size_t len, uint64_t now)
{
    if (pace->rate == 0)
        return;
    if (pace->paid_at < now)
        pace->paid_at = now;
    /* Capped, since a dead worker's pipe is read all at once, and its successor would wait. */
    pace->paid_at = clock_earlier(pace->paid_at + (len + PACE_LINE_BYTES) * NS_PER_S / pace->rate,
                                  now + (PACE_BURST_MS + PACE_LONGEST_PAUSE_MS) * NS_PER_MS);
}

uint64_t pace_wait(const struct pace *pace, uint64_t now)
{
    uint64_t allowed = now + PACE_BURST_MS * NS_PER_MS;
    uint64_t shortest = PACE_SHORTEST_PAUSE_MS * NS_PER_MS;

    if (pace->paid_at <= allowed)
        return 0;
    /* Few long pauses, so that the pipe is read in large pieces and with few wake-ups. */
    return pace->paid_at - allowed < shortest ? shortest : pace->paid_at - allowed;
}

static void on_pause_over(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct pace_pause *pause = CONTAINER_OF(watcher, struct pace_pause, timer);

    (void)events;
    if (*pause->fd >= 0)
        ev_io_start(loop, pause->reader);
}

void pace_hold_back(const struct pace *pace, struct pace_pause *pause, struct ev_loop *loop,
                    ev_io *reader, const int *fd)
{
    uint64_t wait = ev_is_active(reader) ? pace_wait(pace, clock_now()) : 0;

    if (wait == 0)
        return;
    pause->reader = reader;
    pause->fd = fd;
    ev_io_stop(loop, reader);
    ev_timer_init(&pause->timer, on_pause_over, (double)wait / NS_PER_S, 0);
    ev_timer_start(loop, &pause->timer);
}

void pace_forget(struct pace_pause *pause, struct ev_loop *loop)
{
    ev_timer_stop(loop, &pause->timer);
}
