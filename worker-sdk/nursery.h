/*
 * A keeper's nursery: the process that makes its children, one at a time.
 *
 * It is forked before the keeper's first call and never looks at one, so that a child inherits no
 * trace of another call, not even in a register. All that a child learns of its own comes through
 * the handoff, which the nursery wipes once the last child and all that it started have gone.
 */
#ifndef WORKER_NURSERY_H
#define WORKER_NURSERY_H

#include "worker-sdk/template.h"

enum stage {
    STAGE_STARTING, /* the program's fork handlers run */
    STAGE_READY,
    STAGE_OFFERED,
    STAGE_DONE,
};

/* A child can write anything here, so the keeper takes no pointer from it. */
struct handoff {
    uint32_t stage;    /* the child sleeps on this */
    uint32_t bell;     /* and the keeper on this */
    uint32_t unwanted; /* for mesh_ctx_cancelled */
    uint32_t op, arg, result, nodes;
    struct task task;
    char message[TASK_MESSAGE_BYTES];

    /* The keeper reads its pieces, and emits them as its own. */
    uint32_t keeper_waits;
    _Alignas(CACHE_LINE) struct stream_head stream_head;
    _Alignas(CACHE_LINE) struct stream_tail stream_tail;

    /* For a child that is cut off from the host's, in place of those. */
    struct process_words words;
    _Alignas(CACHE_LINE) uint8_t control[MESH_PROG_CTL_BYTES];
};

/* Between the keeper and the nursery alone. Children are numbered from 1. */
struct births {
    uint32_t wanted; /* the keeper's; the nursery sleeps on it */
    uint32_t begun;  /* the handoff is clean for this child */
    uint32_t ended;  /* and the rest is about this one */
    int wait_status;
    bool left_something; /* a process or a temporary file, which only the host can clear away */
    uint64_t cpu_us;     /* of all so far */
};

struct nursery {
    pid_t pid;
    struct births *births;
    struct handoff *handoff;
    uint8_t *request, *response, *ring;
};

/* In a keeper whose first run has begun. Children run the tasks of `program`. */
void mesh_sdk_open_nursery(struct nursery *nursery, const mesh_worker_program *program);

#endif
