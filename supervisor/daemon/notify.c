#include "daemon/notify.h"

#include "base/lane.h"

#include <stdint.h>

#ifdef HAVE_LIBSYSTEMD
#include <systemd/sd-daemon.h>

static void tell(const char *state)
{
    sd_notify(0, state);
}

static double watchdog_seconds(void)
{
    uint64_t microseconds;

    return sd_watchdog_enabled(0, &microseconds) > 0 ? (double)microseconds / 1e6 : 0;
}
#else
static void tell(const char *state)
{
    (void)state;
}

static double watchdog_seconds(void)
{
    return 0;
}
#endif

/* sd_notify blocks once a manager that has stopped reading has a full queue. Hence the lane. */
static struct lane lane;
static ev_timer feeding_time;
static bool manager_is_stuck, stopping;

static void feed(struct job *job)
{
    (void)job;
    tell("WATCHDOG=1");
}

static void on_fed(struct job *job)
{
    (void)job;
    manager_is_stuck = false;
}

static void on_feeding_time(struct ev_loop *loop, ev_timer *watcher, int events)
{
    static struct job job = {.work = feed, .done = on_fed};

    (void)loop, (void)watcher, (void)events;
    manager_is_stuck = lane.unfinished > 0;
    if (!manager_is_stuck)
        lane_add(&lane, &job);
}

bool notify_start(struct ev_loop *loop, struct error *error)
{
    /* Half of the time allowed, as sd_watchdog_enabled(3) recommends. */
    double period = watchdog_seconds() / 2;

    if (period <= 0)
        return true;
    if (!lane_start(&lane, loop, error))
        return false;
    ev_timer_init(&feeding_time, on_feeding_time, period, period);
    ev_timer_start(loop, &feeding_time);
    return true;
}

void notify_ready(void)
{
    if (!stopping)
        tell("READY=1");
}

void notify_stopping(void)
{
    stopping = true;
    if (!manager_is_stuck)
        tell("STOPPING=1");
}
