/*
 * A background thread for work that may block, so that the event loop never does. It runs jobs in
 * order, and reports each to the loop. Each kind of work, such as writing logs or copying images,
 * has its own thread, so that a stuck disk holds up only the work that needs it.
 */
#ifndef BASE_JOB_THREAD_H
#define BASE_JOB_THREAD_H

#include "base/error.h"

#include <ev.h>
#include <pthread.h>
#include <sys/queue.h>

/* Embed it in what the job works on. The loop leaves that alone until `done`. */
struct job {
    void (*work)(struct job *job); /* on the background thread */
    void (*done)(struct job *job); /* then on the loop */
    STAILQ_ENTRY(job) link;
};

STAILQ_HEAD(job_list, job);

struct job_thread {
    struct ev_loop *loop;
    ev_async finished_one;
    ev_timer late_wake;
    unsigned unfinished; /* the loop's own count */

    pthread_mutex_t lock;
    pthread_cond_t added;
    struct job_list todo, finished;
};

/* The thread lasts as long as the process. */
bool job_thread_start(struct job_thread *thread, struct ev_loop *loop, struct error *error);

void job_thread_add(struct job_thread *thread, struct job *job);

/* The same, but a sleeping thread is woken a moment later, when the CPUs may be less needed. */
void job_thread_add_unhurried(struct job_thread *thread, struct job *job);

#endif
