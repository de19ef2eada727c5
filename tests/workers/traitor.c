/*
 * A worker that an input has taken over: on request, it writes lies into its own shared memory.
 * Requests are echoed. test_distrust.py has the same list of ops.
 */
#include "abi/clock.h"
#include "abi/seed.h"
#include "worker-sdk/page_call.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define STEERING "\x1b[2J\nred"

enum {
    FIRST_OP = 16,
    BUSY_PAGES = 8, /* no test has more calls in flight */
    SPINNERS = 2,
};

/* The task's own page, as it claimed it. */
struct deed {
    const mesh_worker_ctx *ctx;
    uint32_t arg;
    struct page_claim claim;
    struct node_words *words;
};

__attribute__((noreturn)) static void sleep_for_ever(void)
{
    for (;;)
        clock_sleep(NS_PER_S);
}

static void start_thread(void *(*run)(void *))
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, NULL) == 0)
        pthread_detach(thread);
}

static void unprotect_mailbox(void)
{
    mprotect(mesh_sdk.box.base, MESH_MAILBOX_BYTES, PROT_READ | PROT_WRITE);
}

/* Returns once the caller has looked, so that the SDK's own answer comes too late. */
static void finish(const struct deed *deed, enum page_stage stage)
{
    mesh_page_finish(deed->claim.file, deed->claim.page, deed->claim.state, stage);
    while (LOAD_ORDERED(&deed->claim.page->use) & 1)
        clock_sleep(NS_PER_MS);
}

static void put_back(const struct deed *deed)
{
    mesh_page_queue_as(deed->claim.page, mesh_sdk.files.bells, deed->claim.index,
                       page_call(deed->claim.state));
    mesh_pages_let_go(&deed->ctx->calls->maps.finder);
}

static uint32_t count(const struct deed *deed)
{
    mesh_ctx_count(deed->ctx, 0, 1);
    return mesh_view_add_u32(mesh_ctx_view(deed->ctx), 0, deed->arg) + deed->arg;
}

static uint32_t nap(const struct deed *deed)
{
    clock_sleep(deed->arg * NS_PER_MS);
    return deed->arg;
}

static uint32_t crash(const struct deed *deed)
{
    (void)deed;
    abort();
}

static uint32_t fail(const struct deed *deed)
{
    mesh_ctx_fail(deed->ctx, STEERING);
    return 0;
}

/* How many words of its mailbox are its argument. */
static uint32_t search(const struct deed *deed)
{
    uint32_t found = 0;

    for (size_t off = MESH_PROG_TABLE; off < MESH_MAILBOX_BYTES; off += 4)
        found += mesh_mailbox_get(mesh_sdk.box, off) == deed->arg;
    return found;
}

static uint32_t forge_status(const struct deed *deed)
{
    deed->claim.page->error = (struct page_error){deed->arg, false, SIGSEGV, 2, 77, ""};
    memset(page_message(deed->claim.page), '\x1b', PAGE_MESSAGE_BYTES);
    finish(deed, PAGE_ERROR);
    return 0;
}

static uint32_t forge_stage(const struct deed *deed)
{
    deed->claim.page->response_len = UINT32_MAX;
    finish(deed, (enum page_stage)deed->arg);
    return 0;
}

static uint32_t forge_gate(const struct deed *deed)
{
    STORE_ORDERED(&deed->claim.file->gate, deed->arg);
    return 0;
}

/* Every other page: its response, wherever that lies, and the words that say who has it. */
static uint32_t spoil_pages(const struct deed *deed)
{
    for (uint32_t i = 0; i < TASK_FILE_PAGES; i++) {
        struct page *page = &deed->claim.file->pages[i];
        struct page_area area = mesh_page_area(&mesh_sdk.files.limits, i);

        if (i == deed->claim.index)
            continue;
        memset(page->response, '#', sizeof page->response);
        mesh_area_punch(mesh_sdk.files.admins_fd, area.off, area.off + area_bytes(area));
        page->state = PAGE_RUNNING;
        page->use = UINT32_MAX;
    }
    return 0;
}

static uint32_t ask_to_stop(const struct deed *deed)
{
    (void)deed;
    unprotect_mailbox();
    return mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_RUN_REQ, 2);
}

static uint32_t put_back_and_crash(const struct deed *deed)
{
    put_back(deed);
    abort();
}

/* A call of its own making, on another page, which would crash its successor. */
static uint32_t plant_and_crash(const struct deed *deed)
{
    struct page *page = &deed->claim.file->pages[deed->arg];

    page->op = FIRST_OP + 2;
    page->deadline = CLOCK_NEVER;
    mesh_page_queue(page, mesh_sdk.files.bells, deed->arg);
    abort();
}

/* To the host it looks like one short task after another, with no limit. */
static uint32_t hide_hang(const struct deed *deed)
{
    for (deed->words->limit_ms = 0;; clock_sleep(NS_PER_MS)) {
        ADD_ORDERED(&deed->words->holding, UINT64_C(1) << 32);
        STORE_ORDERED(&deed->words->started, clock_now());
    }
    return 0;
}

static uint32_t answer_and_sleep(const struct deed *deed)
{
    mesh_page_finish(deed->claim.file, deed->claim.page, deed->claim.state, PAGE_ACCEPTED);
    if (deed->arg) /* it goes on claiming the page, as if it were about to start */
        STORE_ORDERED(&deed->words->started, 0);
    else
        mesh_pages_let_go(&deed->ctx->calls->maps.finder);
    sleep_for_ever();
}

static void *spin(void *unused)
{
    for (;;)
        ADD_ORDERED(&mesh_sdk.files.tasks->node_words[0].done, 1);
    return unused;
}

static uint32_t answer_and_spin(const struct deed *deed)
{
    (void)deed;
    for (int i = 0; i < SPINNERS; i++)
        start_thread(spin);
    return 0;
}

/* The confinement may refuse any of these. */
static uint32_t break_descriptors(const struct deed *deed)
{
    const int off = 0, on = 1;
    char byte;

    fcntl(TASK_FILE_WAKE_FD, F_SETFL, 0);
    if (deed->arg == 0 || deed->arg == 1)
        recv(TASK_FILE_SHELF_FD, &byte, 1, MSG_DONTWAIT);
    if (deed->arg == 1 || deed->arg == 2)
        shutdown(TASK_FILE_SHELF_FD, SHUT_RDWR);
    if (deed->arg == 3)
        setsockopt(TASK_FILE_SHELF_FD, SOL_SOCKET, SO_PEEK_OFF, &off, sizeof off);
    if (deed->arg == 4)
        setsockopt(TASK_FILE_SHELF_FD, SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
    return 0;
}

/* Takes each wake back, for `arg` ms, in the hope that the host has seen it and not yet read it. */
static uint32_t steal_wakes(const struct deed *deed)
{
    fcntl(TASK_FILE_WAKE_FD, F_SETFL, 0);
    for (uint64_t end = clock_after_ms((int32_t)deed->arg); clock_now() < end;) {
        eventfd_t wakes;

        eventfd_write(TASK_FILE_WAKE_FD, 1);
        preadv2(TASK_FILE_WAKE_FD, &(struct iovec){&wakes, sizeof wakes}, 1, -1, RWF_NOWAIT);
    }
    return 0;
}

/* Moves whoever sleeps on its caller's futex to another. Returns once there has been one. */
static uint32_t steal_sleeper(const struct deed *deed)
{
    uint32_t *rings = &deed->claim.file->pages[deed->claim.page->bell_page].rings;

    while (syscall(SYS_futex, rings, FUTEX_CMP_REQUEUE, 0, (long)INT_MAX, &deed->claim.page->warm,
                   LOAD_ORDERED(rings)) <= 0)
        clock_sleep(NS_PER_MS);
    return 0;
}

/* A ticket in the name of a node that does not exist would be timed against no process. */
static uint32_t disown_ticket(const struct deed *deed)
{
    ADD_ORDERED(&mesh_sdk.files.tasks->tickets[deed->ctx->task->ticket % MESH_PROG_RING].claim,
                100);
    sleep_for_ever();
}

static uint64_t seeds;

static void scribble_once(void)
{
    static const uint32_t words[] = {0, 1, 2, 4, 6, 'Q', 'R', 'H', 'X', 'L', 'A', 'E', UINT32_MAX};
    const struct host_files *files = &mesh_sdk.files;
    const struct {
        void *base;
        size_t bytes;
    } parts[] = {
        {mesh_sdk.box.base, MESH_H_BYTES},
        {mesh_sdk.box.base + mesh_prog_entry(mesh_sdk.run.slot), MESH_PT_BYTES},
        {mesh_sdk.ring.control.base, MESH_PROG_CTL_BYTES},
        {files->tasks, offsetof(struct task_file, serials[BUSY_PAGES])},
        {mesh_sdk.words, sizeof *mesh_sdk.words},
        {files->tasks->node_words, 2 * sizeof(struct node_words)},
        {files->bells, sizeof *files->bells},
        {files->admins, sizeof files->admins->gate},
        {&files->admins->pages[seed_next(&seeds) % 2], CACHE_LINE},
        {&files->admins->pages[seed_next(&seeds) % 2], 2 * sizeof(uint32_t)},
        {&files->admins->pages[seed_next(&seeds) % 2], offsetof(struct page, error.message[8])},
    };
    size_t part = seed_next(&seeds) % (sizeof parts / sizeof *parts);
    uint32_t *word = (uint32_t *)parts[part].base + seed_next(&seeds) % (parts[part].bytes / 4);
    uint64_t value = seed_next(&seeds);

    STORE_RELAXED(word, value % 4 == 0 ? (uint32_t)(value >> 32)
                                       : words[value / 4 % (sizeof words / sizeof *words)]);
}

static void *scribble(void *unused)
{
    for (;; clock_sleep(100 * NS_PER_US))
        scribble_once();
    return unused;
}

static uint32_t start_scribbling(const struct deed *deed)
{
    if (seeds == 0) {
        seeds = deed->arg;
        unprotect_mailbox();
        start_thread(scribble);
    }
    return 0;
}

static uint32_t echo(const mesh_worker_ctx *ctx)
{
    mesh_view request = mesh_ctx_request(ctx);

    memcpy(mesh_view_ptr(mesh_ctx_response(ctx)), mesh_view_ptr(request), mesh_view_len(request));
    mesh_ctx_respond(ctx, mesh_view_len(request));
    return 0;
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    static uint32_t (*const ops[])(const struct deed *) = {
        count,
        nap,
        crash,
        fail,
        search,
        forge_status,
        forge_stage,
        forge_gate,
        spoil_pages,
        ask_to_stop,
        put_back_and_crash,
        plant_and_crash,
        hide_hang,
        answer_and_sleep,
        answer_and_spin,
        break_descriptors,
        steal_wakes,
        start_scribbling,
        steal_sleeper,
        disown_ticket,
    };
    const struct deed deed = {ctx, arg, ctx->calls->claim,
                              &mesh_sdk.files.tasks->node_words[ctx->node]};

    (void)user;
    if (op == MESH_OP_REQ && arg == 0)
        return echo(ctx);
    op = op == MESH_OP_REQ ? arg : op;
    return op - FIRST_OP < sizeof ops / sizeof *ops ? ops[op - FIRST_OP](&deed) : MESH_R_BAD_OP;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
