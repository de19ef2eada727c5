/*
 * Prunes and compresses rotated logs, on a thread of its own. It works from the folder's listing
 * alone, so finishing what a kill or a full disk left undone is no special case.
 */
#ifndef LOGS_LOG_TIDY_H
#define LOGS_LOG_TIDY_H

#include "base/job_thread.h"

struct log_tidier {
    const char *folder;
    unsigned keep; /* rotated files of each log, at least 1 */
    struct job_thread thread;
    bool wanted;
    unsigned ticks_to_retry; /* 0 if nothing was left undone */
    void (*on_trouble)(struct log_tidier *tidier, const char *message); /* once in a row */
    bool in_trouble;

    /* The background thread's, while it has the job. */
    struct job job;
    bool progressed, failed;
    struct error error;
};

/* Call it after a rotation. */
void log_tidier_wake(struct log_tidier *tidier);

/* Fill in `folder`, `keep` and `on_trouble` first. The first round follows the first tick. */
bool log_tidier_start(struct log_tidier *tidier, struct ev_loop *loop, struct error *error);

void log_tidier_tick(struct log_tidier *tidier);

#endif
