#include "base/cleanup.h"

#include "base/array.h"

#define FIRST_PAUSE_SECONDS 0.01

enum {
    RETRIES = 16
};

static void attempt_cleanup(struct job *job)
{
    struct cleanup *cleanup = CONTAINER_OF(job, struct cleanup, job);

    cleanup->succeeded = cleanup->attempt(cleanup);
}

static void on_cleanup_due(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct cleanup *cleanup = CONTAINER_OF(watcher, struct cleanup, pause);

    (void)loop, (void)events;
    job_thread_add(cleanup->thread, &cleanup->job);
}

static void on_cleanup_attempted(struct job *job)
{
    struct cleanup *cleanup = CONTAINER_OF(job, struct cleanup, job);

    if (cleanup->succeeded || cleanup->failures == RETRIES) {
        cleanup->end(cleanup);
        return;
    }
    ev_timer_init(&cleanup->pause, on_cleanup_due, FIRST_PAUSE_SECONDS * (1U << cleanup->failures),
                  0);
    ev_timer_start(cleanup->thread->loop, &cleanup->pause);
    cleanup->failures++;
}

void cleanup_start(struct cleanup *cleanup, struct job_thread *thread)
{
    cleanup->job = (struct job){.work = attempt_cleanup, .done = on_cleanup_attempted};
    cleanup->thread = thread;
    cleanup->failures = 0;
    job_thread_add_unhurried(thread, &cleanup->job);
}
