#include "base/chore.h"

#include "base/array.h"

#define FIRST_PAUSE_SECONDS 0.01

enum {
    RETRIES = 16
};

static void attempt_chore(struct job *job)
{
    struct chore *chore = CONTAINER_OF(job, struct chore, job);

    chore->succeeded = chore->attempt(chore);
}

static void on_chore_due(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct chore *chore = CONTAINER_OF(watcher, struct chore, pause);

    (void)loop, (void)events;
    lane_add(chore->lane, &chore->job);
}

static void on_chore_attempted(struct job *job)
{
    struct chore *chore = CONTAINER_OF(job, struct chore, job);

    if (chore->succeeded || chore->failures == RETRIES) {
        chore->end(chore);
        return;
    }
    ev_timer_init(&chore->pause, on_chore_due, FIRST_PAUSE_SECONDS * (1U << chore->failures), 0);
    ev_timer_start(chore->lane->loop, &chore->pause);
    chore->failures++;
}

void chore_start(struct chore *chore, struct lane *lane)
{
    chore->job = (struct job){.work = attempt_chore, .done = on_chore_attempted};
    chore->lane = lane;
    chore->failures = 0;
    lane_add_unhurried(lane, &chore->job);
}
