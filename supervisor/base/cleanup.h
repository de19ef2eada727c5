/* A removal that nobody waits for. A failure is retried at doubling pauses, for ten minutes. */
#ifndef BASE_CLEANUP_H
#define BASE_CLEANUP_H

#include "base/job_thread.h"

/* Embed it in what it works on, and set the first two members. */
struct cleanup {
    bool (*attempt)(struct cleanup *cleanup); /* on the background thread */
    void (*end)(struct cleanup *cleanup);     /* on the loop, after the last attempt */

    struct job job;
    struct job_thread *thread;
    ev_timer pause;
    unsigned failures;
    bool succeeded;
};

void cleanup_start(struct cleanup *cleanup, struct job_thread *thread);

#endif
