/*
 * Runs a crash's input again. Only a supervisor that was started for the purpose does so, and once.
 *
 * Its descriptors 3, 4 and 5 are the worker's standard input, output and error. The first is used
 * only under a debugger, and so is the process group.
 *
 * That supervisor, which meshadm starts (proto/private.h), copies the report's image, fills the
 * view, and sends the input by the path that it first took. A debugger runs as the worker, but
 * joins meshadm's process group, and so has the terminal.
 */
#ifndef PROGRAM_REPLAY_H
#define PROGRAM_REPLAY_H

#include "daemon/program/errand.h"
#include "daemon/program/supervisor.h"

/* It lasts for good, since a worker may outlive whoever asked for it. */
struct replay {
    /* The caller's to fill in. */
    uint64_t id;
    struct replay_launch launch; /* only its `debugger` */
    pid_t group;
    bool is_unconfined;
    void (*done)(struct replay *replay, const struct verdict *verdict);
    void *context;

    struct supervisor *supervisor;

    struct job loading;
    Meshpb__CrashReport *report;
    Meshpb__CrashData *data;
    struct image *image;
    struct error error;

    ev_timer poll;
    struct errand errand;
    bool is_abandoned;
};

/* `done` is called once the worker, and any debugger, has ended. */
void replay_start(struct replay *replay, struct supervisor *supervisor);

/* Kills the worker. `done` is not called. */
void replay_abandon(struct replay *replay);

#endif
