/*
 * The kill test's worker:  victim plain|extended CONSUMER
 *
 * It enters each run of a call in the ledger, before anything else. Unless CONSUMER is empty, each
 * call pushes records there. A policy's task pops them.
 */
#include "abi/atomics.h"
#include "abi/task_file.h"
#include "daemon/store/log.h"
#include "tests/tools/ledger.h"

#include <mesh/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct record {
    uint32_t call, part;
    uint8_t filling[RECORD_BYTES - 8];
};

static const char *consumer;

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

static void push_records(const mesh_worker_ctx *ctx, struct ledger *ledger, uint32_t call)
{
    struct record record = {.call = call};
    uint32_t slot;

    if (!*consumer || !mesh_ctx_find(ctx, consumer, &slot))
        return;
    for (; record.part < RECORDS_PER_CALL; record.part++) {
        payload_fill(record.filling, sizeof record.filling, call * RECORDS_PER_CALL + record.part,
                     false);
        if (!mesh_ctx_push(ctx, slot, &record, sizeof record))
            return;
        OR_ORDERED(&ledger->entries[call].pushed, (uint8_t)(1 << record.part));
    }
}

static void enter_record(struct ledger *ledger, const struct record *record)
{
    if (record->call > LOAD_ORDERED(&ledger->last_call) || record->part >= RECORDS_PER_CALL ||
        !payload_matches(record->filling, sizeof record->filling,
                         record->call * RECORDS_PER_CALL + record->part, false))
        ledger_complain(ledger, "a record of call %u is torn", record->call);
    else if (OR_ORDERED(&ledger->entries[record->call].popped, (uint8_t)(1 << record->part)) >>
                 record->part &
             1)
        ledger_complain(ledger, "record %u of call %u came twice", record->part, record->call);
}

static bool pop_record(const mesh_worker_ctx *ctx, struct ledger *ledger)
{
    struct record record;

    ADD_ORDERED(&ledger->pops_under_way, 1);
    bool popped = mesh_ctx_pop(ctx, &record, sizeof record);
    if (popped)
        enter_record(ledger, &record);
    ADD_ORDERED(&ledger->pops_under_way, UINT32_MAX);
    if (popped && record.part == 0)
        fuse_consider(&ledger->worker_fuses, ~record.call);
    return popped;
}

static void fill_buffers(const mesh_worker_ctx *ctx)
{
    enum {
        LINE_BYTES = 4000
    };

    for (uint32_t off = 0; off < mesh_ctx_view_len(ctx); off += 4096)
        mesh_ctx_view_u8(ctx, off);
    for (int line = 0; line <= LOG_MEMORY_BYTES / LINE_BYTES; line++)
        printf("%0*d\n", LINE_BYTES, line);
    fflush(stdout);
}

/* A page's call numbered 0 has a ticket among the last TASK_FILE_PAGES. */
static void note_wrap(const mesh_worker_ctx *ctx, struct ledger *ledger, bool is_on_page)
{
    uint32_t tickets_left = UINT32_MAX - mesh_ctx_ticket(ctx);

    if (tickets_left < (is_on_page ? TASK_FILE_PAGES : 1))
        ADD_ORDERED(is_on_page ? &ledger->page_wraps : &ledger->ticket_wraps, 1);
}

static uint32_t run_call(const mesh_worker_ctx *ctx, struct ledger *ledger, uint32_t call)
{
    ADD_ORDERED(&ledger->entries[call].runs, 1);
    mesh_ctx_count(ctx, 0, 1);
    note_wrap(ctx, ledger, !(mesh_ctx_param(ctx) & TRAIT_HAS_WINDOW));
    meet_the_killer(ledger);

    struct plan plan = ledger_plan(ledger, call);
    mesh_view request = mesh_ctx_request(ctx);
    if (plan.poison && mesh_ctx_param(ctx) & TRAIT_TAKES_POISON) {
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
    push_records(ctx, ledger, call);
    mesh_ctx_respond(ctx, plan.response_len);
    return call;
}

static uint32_t run_task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *ledger)
{
    if (op == MESH_OP_REQ)
        return run_call(ctx, ledger, arg);
    if (op == VICTIM_OP_FILL)
        fill_buffers(ctx);
    while (op == MESH_OP_TASK && pop_record(ctx, ledger))
        continue;
    return 0;
}

int main(int argc, char **argv)
{
    const char *path = getenv(LEDGER_VARIABLE);

    if (!path || argc != 3)
        mesh_worker_panic("usage: %s=FILE victim plain|extended CONSUMER", LEDGER_VARIABLE);
    /* Without the offer, the SDK keeps to the contract. */
    if (strcmp(argv[1], "plain") == 0)
        unsetenv("MESHVISOR_EXT");
    consumer = argv[2];
    const mesh_worker_program program = {NULL, run_task, ledger_map(path)};
    /* Only some may be killed while starting, or few would live to hold a call. */
    if (getpid() % 16 == 0)
        meet_the_killer(program.user);
    mesh_worker_run(&program);
}
