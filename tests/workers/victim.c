/*
 * The kill test's worker:  victim plain|extended CONSUMER
 *
 * It enters each run of a call in the ledger, before anything else. Then it searches the call's
 * rooms for the bytes of any other, leaves its own there, and emits any pieces. Unless CONSUMER is
 * empty, each call pushes records there. A policy's task pops them.
 */
#include "abi/atomics.h"
#include "abi/forks.h"
#include "abi/task_file.h"
#include "daemon/logs/log.h"
#include "tests/tools/ledger.h"

#include <errno.h>
#include <fcntl.h>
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
static pid_t supervisor;

/* As in ops.c: a crash has to reach the host as its signal. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "handle_segv=0:handle_sigbus=0:handle_abort=0:use_sigaltstack=0";
}

static bool introduce(struct ledger *ledger, pid_t pid)
{
    for (size_t i = 0; i < LEDGER_NEWCOMERS; i++) {
        pid_t none = 0;

        if (CAS_ORDERED(&ledger->newcomers[i], &none, pid))
            return true;
    }
    return false;
}

/* If there is no room, a later task tries again. A keeper's children each introduce the keeper. */
static void meet_the_killer(struct ledger *ledger)
{
    static uint32_t met;

    if (!LOAD_RELAXED(&met) && !SWAP_ORDERED(&met, 1) &&
        !introduce(ledger, getppid() == supervisor ? getpid() : getppid()))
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
                     PART_REQUEST);
        if (!mesh_ctx_push(ctx, slot, &record, sizeof record))
            return;
        OR_ORDERED(&ledger->entries[call].pushed, (uint8_t)(1 << record.part));
    }
}

static void enter_record(struct ledger *ledger, const struct record *record)
{
    if (record->call > LOAD_ORDERED(&ledger->last_call) || record->part >= RECORDS_PER_CALL ||
        !payload_matches(record->filling, sizeof record->filling,
                         record->call * RECORDS_PER_CALL + record->part, PART_REQUEST))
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

static bool is_zeros(const uint8_t *bytes, size_t len)
{
    return len == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0);
}

/* Not always the whole, since to read a room is to touch it, and the node would then renew it. */
static void search_rooms(const mesh_worker_ctx *ctx, struct ledger *ledger, uint32_t call,
                         struct plan plan)
{
    uint32_t limit = payload_limit(mesh_ctx_param(ctx));
    uint32_t start = plan.response_len > PAGE_SMALL_BYTES ? plan.response_len : PAGE_SMALL_BYTES;
    const uint8_t *end = (uint8_t *)mesh_view_ptr(mesh_ctx_request(ctx)) + plan.request_len;
    size_t behind = limit - plan.request_len, in_page = PAGE_BYTES - (uintptr_t)end % PAGE_BYTES;

    if (!is_zeros(end, plan.searches || behind < in_page ? behind : in_page))
        ledger_complain(ledger, "call %u found foreign bytes after its request", call);
    if (!is_zeros(mesh_view_ptr(mesh_ctx_response(ctx)), plan.searches ? limit : start))
        ledger_complain(ledger, "call %u found foreign bytes in its response's room", call);
}

static void check_request(const mesh_worker_ctx *ctx, struct ledger *ledger, uint32_t call,
                          uint32_t len, uint32_t mark)
{
    mesh_view request = mesh_ctx_request(ctx);

    if (mesh_view_len(request) != len ||
        !payload_matches(mesh_view_ptr(request), len, mark, PART_REQUEST))
        ledger_complain(ledger, "call %u has the wrong request", call);
}

/* Before anything that may end the task, so that a retry or the next call would meet the bytes. */
static void soil_rooms(const mesh_worker_ctx *ctx, uint32_t call, struct plan plan)
{
    /* One more, as a task does that ends its request with a terminator. */
    uint32_t len = plan.request_len + (plan.request_len < payload_limit(mesh_ctx_param(ctx)));

    if (plan.edits)
        payload_fill(mesh_view_ptr(mesh_ctx_request(ctx)), len, ~call, PART_REQUEST);
    payload_fill(mesh_view_ptr(mesh_ctx_response(ctx)), plan.written_len, call, PART_RESPONSE);
}

/* Without a keeper between them, a piece that was emitted is one that the caller will get. */
static void check_first_to_emit(struct ledger *ledger, uint32_t call, uint32_t traits)
{
    struct entry *entry = &ledger->entries[call];
    uint8_t emitted = SWAP_ORDERED(&entry->emitted, 0);

    if (traits & TRAIT_KEPT ? LOAD_ORDERED(&entry->received) > 0 : emitted > 0)
        ledger_complain(ledger, "call %u ran again after it had emitted", call);
}

/* False if the call was cancelled. */
static bool emit_pieces(const mesh_worker_ctx *ctx, struct ledger *ledger, uint32_t call,
                        struct plan plan)
{
    uint8_t piece[LARGEST_PAYLOAD];

    for (uint32_t i = 0; i < plan.pieces; i++) {
        payload_fill(piece, plan.piece_lens[i], call, PART_PIECE + i);
        fuse_consider(&ledger->worker_fuses, call ^ i << 29);
        if (!mesh_ctx_emit(ctx, piece, plan.piece_lens[i]))
            return false;
        ADD_ORDERED(&ledger->entries[call].emitted, 1);
    }
    return true;
}

static void check_confinement(struct ledger *ledger)
{
    static uint32_t checked;

    if (!SWAP_ORDERED(&checked, 1) && (open("../..", O_RDONLY) >= 0 || errno != EACCES))
        ledger_complain(ledger, "a sandboxed worker can open the test's folder");
}

static void misbehave(const mesh_worker_ctx *ctx, struct ledger *ledger, struct plan plan)
{
    if (plan.poison) {
        prctl(PR_SET_DUMPABLE, 0);
        abort();
    }
    if (plan.conduct == TASK_HANGS)
        ledger_hang(ledger, plan.remedy);
    while (plan.conduct == TASK_HEEDS && !mesh_ctx_cancelled(ctx))
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

static uint32_t run_call(const mesh_worker_ctx *ctx, struct ledger *ledger, uint32_t call)
{
    struct entry *entry = &ledger->entries[call];
    uint32_t traits = mesh_ctx_param(ctx);

    ADD_ORDERED(&entry->runs, 1);
    check_first_to_emit(ledger, call, traits);
    if (traits & TRAIT_SANDBOXED)
        check_confinement(ledger);
    mesh_ctx_count(ctx, 0, 1);
    note_wrap(ctx, ledger, !(traits & TRAIT_HAS_WINDOW));
    if (!(traits & TRAIT_STEADY))
        meet_the_killer(ledger);

    struct plan plan = ledger_plan(ledger, call, traits);
    check_request(ctx, ledger, call, plan.request_len, call);
    search_rooms(ctx, ledger, call, plan);
    soil_rooms(ctx, call, plan);
    if (!emit_pieces(ctx, ledger, call, plan)) {
        entry->was_told = true;
        return call;
    }
    misbehave(ctx, ledger, plan);
    work(plan);
    /* Again, since a request has to stay whole even if its caller gives up or dies meanwhile. */
    check_request(ctx, ledger, call, plan.request_len, plan.edits ? ~call : call);
    if (!(traits & TRAIT_STEADY))
        fuse_consider(&ledger->worker_fuses, call);
    push_records(ctx, ledger, call);
    if (mesh_ctx_cancelled(ctx)) {
        entry->was_told = true;
        plan.response_len /= 2;
    }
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
    supervisor = getppid();
    if (getenv(TEMPLATE_VARIABLE))
        introduce(program.user, -getpid());
    /* Only some may be killed while starting, or few would live to hold a call. */
    else if (getpid() % 16 == 0)
        meet_the_killer(program.user);
    mesh_worker_run(&program);
}
