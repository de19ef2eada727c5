/* Turns a C program into a worker. mesh-worker(3) is the reference. */
#ifndef MESH_WORKER_H
#define MESH_WORKER_H

#include <mesh/abi/ops.h>
#include <mesh/worker_ctx.h>

MESH_BEGIN_DECLS

typedef struct mesh_worker_program {
    /* Prepares a fresh view. It runs once per view, not once per process. May be NULL. */
    void (*init)(const mesh_worker_ctx *ctx, void *user);
    /* Runs one task, on any node. Returns its result, or MESH_R_BAD_OP for an unknown op. */
    uint32_t (*task)(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user);
    void *user;
} mesh_worker_program;

/* Serves the host until it says to exit. Exits with status 2 if no host started this process. */
MESH_PUBLIC __attribute__((__noreturn__)) void mesh_worker_run(const mesh_worker_program *program);

/* Prints to standard error and exits with status 101, which is a crash. */
MESH_PUBLIC __attribute__((__noreturn__, __format__(__printf__, 1, 2))) void
mesh_worker_panic(const char *format, ...);

/* The monotonic clock. */
MESH_PUBLIC uint64_t mesh_worker_now_ns(void);

MESH_END_DECLS

#endif
