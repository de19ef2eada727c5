/* A call that the supervisor makes itself, as a caller would: a replay's, or a probe's. */
#ifndef PROGRAM_ERRAND_H
#define PROGRAM_ERRAND_H

#include "daemon/program/program.h"

/* Start from zero. It, and its call's body, must last until the program has stopped. */
struct errand {
    struct call call;
    struct page *page;
    bool is_sent;

    /* Its task has run to the end. If it dies first, the program's crashes tell. */
    bool is_finished, has_failed;
    uint32_t result;
    char failure[TASK_MESSAGE_BYTES];
};

/* The program must be serving. A task can tell a page from the ring. */
bool errand_send(struct errand *errand, struct program *program, struct call call, bool on_page,
                 struct error *error);

/* Call it often, since a node that answers a page wakes only its caller's futex. */
void errand_look(struct errand *errand);

#endif
