#include "base/lane.h"

#include "base/array.h"

#include <errno.h>

#define LATE_WAKE_SECONDS 0.003

static struct job *pop(struct job_list *list)
{
    struct job *job = STAILQ_FIRST(list);

    if (job)
        STAILQ_REMOVE_HEAD(list, link);
    return job;
}

static void *work_for_ever(void *argument)
{
    struct lane *lane = argument;

    for (;;) {
        struct job *job;

        pthread_mutex_lock(&lane->lock);
        while (!(job = pop(&lane->todo)))
            pthread_cond_wait(&lane->added, &lane->lock);
        pthread_mutex_unlock(&lane->lock);

        job->work(job);

        pthread_mutex_lock(&lane->lock);
        STAILQ_INSERT_TAIL(&lane->finished, job, link);
        pthread_mutex_unlock(&lane->lock);
        ev_async_send(lane->loop, &lane->finished_one);
    }
    return NULL;
}

static void on_finished(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct lane *lane = CONTAINER_OF(watcher, struct lane, finished_one);
    struct job_list finished = STAILQ_HEAD_INITIALIZER(finished);

    (void)loop, (void)events;
    pthread_mutex_lock(&lane->lock);
    STAILQ_CONCAT(&finished, &lane->finished);
    pthread_mutex_unlock(&lane->lock);

    for (struct job *job; (job = pop(&finished));) {
        lane->unfinished--;
        job->done(job);
    }
}

static void on_late_wake(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    pthread_cond_signal(&CONTAINER_OF(watcher, struct lane, late_wake)->added);
}

bool lane_start(struct lane *lane, struct ev_loop *loop, struct error *error)
{
    pthread_t thread;

    *lane = (struct lane){
        .loop = loop, .lock = PTHREAD_MUTEX_INITIALIZER, .added = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&lane->todo);
    STAILQ_INIT(&lane->finished);
    ev_init(&lane->late_wake, on_late_wake);
    ev_async_init(&lane->finished_one, on_finished);

    errno = pthread_create(&thread, NULL, work_for_ever, lane);
    if (errno != 0)
        return error_errno(error, "cannot start a thread");
    pthread_detach(thread);
    /* Last, so that after a failure the loop knows nothing of it, and it can be started again. */
    ev_async_start(loop, &lane->finished_one);
    return true;
}

static void push(struct lane *lane, struct job *job)
{
    lane->unfinished++;
    pthread_mutex_lock(&lane->lock);
    STAILQ_INSERT_TAIL(&lane->todo, job, link);
    pthread_mutex_unlock(&lane->lock);
}

void lane_add(struct lane *lane, struct job *job)
{
    push(lane, job);
    pthread_cond_signal(&lane->added);
}

void lane_add_unhurried(struct lane *lane, struct job *job)
{
    push(lane, job);
    if (ev_is_active(&lane->late_wake))
        return;
    ev_timer_set(&lane->late_wake, LATE_WAKE_SECONDS, 0);
    ev_timer_start(lane->loop, &lane->late_wake);
}
