#include "base/job_thread.h"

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
    struct job_thread *thread = argument;

    for (;;) {
        struct job *job;

        pthread_mutex_lock(&thread->lock);
        while (!(job = pop(&thread->todo)))
            pthread_cond_wait(&thread->added, &thread->lock);
        pthread_mutex_unlock(&thread->lock);

        job->work(job);

        pthread_mutex_lock(&thread->lock);
        STAILQ_INSERT_TAIL(&thread->finished, job, link);
        pthread_mutex_unlock(&thread->lock);
        ev_async_send(thread->loop, &thread->finished_one);
    }
    return NULL;
}

static void on_finished(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct job_thread *thread = CONTAINER_OF(watcher, struct job_thread, finished_one);
    struct job_list finished = STAILQ_HEAD_INITIALIZER(finished);

    (void)loop, (void)events;
    pthread_mutex_lock(&thread->lock);
    STAILQ_CONCAT(&finished, &thread->finished);
    pthread_mutex_unlock(&thread->lock);

    for (struct job *job; (job = pop(&finished));) {
        thread->unfinished--;
        job->done(job);
    }
}

static void on_late_wake(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    pthread_cond_signal(&CONTAINER_OF(watcher, struct job_thread, late_wake)->added);
}

bool job_thread_start(struct job_thread *thread, struct ev_loop *loop, struct error *error)
{
    pthread_t id;

    *thread = (struct job_thread){
        .loop = loop, .lock = PTHREAD_MUTEX_INITIALIZER, .added = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&thread->todo);
    STAILQ_INIT(&thread->finished);
    ev_init(&thread->late_wake, on_late_wake);
    ev_async_init(&thread->finished_one, on_finished);

    errno = pthread_create(&id, NULL, work_for_ever, thread);
    if (errno != 0)
        return error_errno(error, "cannot start a thread");
    pthread_detach(id);
    /* Last, so that after a failure the loop knows nothing of it, and it can be started again. */
    ev_async_start(loop, &thread->finished_one);
    return true;
}

static void push(struct job_thread *thread, struct job *job)
{
    thread->unfinished++;
    pthread_mutex_lock(&thread->lock);
    STAILQ_INSERT_TAIL(&thread->todo, job, link);
    pthread_mutex_unlock(&thread->lock);
}

void job_thread_add(struct job_thread *thread, struct job *job)
{
    push(thread, job);
    pthread_cond_signal(&thread->added);
}

void job_thread_add_unhurried(struct job_thread *thread, struct job *job)
{
    push(thread, job);
    if (ev_is_active(&thread->late_wake))
        return;
    ev_timer_set(&thread->late_wake, LATE_WAKE_SECONDS, 0);
    ev_timer_start(thread->loop, &thread->late_wake);
}
