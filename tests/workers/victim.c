/* The kill test's worker. It enters each run of a call in the ledger, before anything else. */
#include "abi/atomics.h"
#include "tests/tools/ledger.h"

#include <mesh/worker.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

/* As in ops.c: a crash has to reach the host as its signal. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "handle_segv=0:handle_sigbus=0:handle_abort=0:use_sigaltstack=0";
}

/* If there is no room, a later task tries again. */
static void meet_the_killer(struct ledger *ledger)
{
    static uint32_t met;

    if (LOAD_RELAXED(&met) || SWAP_ORDERED(&met, 1))
        return;
    for (size_t i = 0; i < LEDGER_NEWCOMERS; i++) {
        pid_t none = 0;

        if (CAS_ORDERED(&ledger->newcomers[i], &none, getpid()))
            return;
    }
    STORE_RELAXED(&met, 0);
}

static void work(struct plan plan)
{
    if (plan.nap_ns > 0)
        nanosleep(&(struct timespec){.tv_nsec = plan.nap_ns}, NULL);
    for (uint64_t end = mesh_worker_now_ns() + plan.work_ns; mesh_worker_now_ns() < end;)
        continue;
}

static uint32_t run_task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t call, void *user)
{
    struct ledger *ledger = user;

    if (op != MESH_OP_REQ)
        return 0;
    ADD_ORDERED(&ledger->entries[call].runs, 1);
    meet_the_killer(ledger);

    struct plan plan = ledger_plan(ledger, call);
    mesh_view request = mesh_ctx_request(ctx);
    if (plan.poison && mesh_ctx_param(ctx) == 1) {
        prctl(PR_SET_DUMPABLE, 0);
        abort();
    }
    work(plan);
    payload_fill(mesh_view_ptr(mesh_ctx_response(ctx)), plan.response_len, call, true);
    /* Last, since a request has to stay whole even if its caller gives up or dies meanwhile. */
    if (mesh_view_len(request) != plan.request_len ||
        !payload_matches(mesh_view_ptr(request), plan.request_len, call, false))
        ledger_complain(ledger, "call %u came with the wrong request", call);
    fuse_consider(&ledger->worker_fuses, call);
    mesh_ctx_respond(ctx, plan.response_len);
    return call;
}

int main(void)
{
    const char *path = getenv(LEDGER_VARIABLE);

    if (!path)
        mesh_worker_panic("%s is not set", LEDGER_VARIABLE);
    const mesh_worker_program program = {NULL, run_task, ledger_map(path)};
    /* Only some may be killed while starting, or few would live to hold a call. */
    if (getpid() % 16 == 0)
        meet_the_killer(program.user);
    mesh_worker_run(&program);
}
