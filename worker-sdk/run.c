/* One run: reading the table entry, guarding the mailbox, and starting and ending the nodes. */
#include "worker-sdk/template.h"

#include <errno.h>
#include <mesh/abi/input_queue.h>
#include <mesh/abi/view_heap.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static bool inside(uint64_t off, uint64_t len, uint64_t size)
{
    return len == 0 || off + len <= size;
}

/* Everything that views are later checked against, so a damaged entry cannot lead us astray. */
static bool entry_makes_sense(const struct run_command *run)
{
    uint32_t view_off = entry_word(MESH_PT_VIEW_OFF), view_bytes = entry_word(MESH_PT_VIEW_BYTES);
    uint32_t input_len = entry_word(MESH_PT_INPUT_LEN);

    return (view_bytes == 0 || (view_off >= MESH_VIEW_HEAP && view_off % MESH_VIEW_PAGE == 0)) &&
           inside(view_off, view_bytes, MESH_MAILBOX_BYTES) &&
           inside(entry_word(MESH_PT_REQ_OFF), entry_word(MESH_PT_REQ_MAX), view_bytes) &&
           inside(entry_word(MESH_PT_RESP_OFF), entry_word(MESH_PT_RESP_MAX), view_bytes) &&
           inside((uint64_t)entry_word(MESH_PT_INPUT_OFF) + MESH_IQ_DATA, input_len, view_bytes) &&
           ext_word(MESH_PX_SHARED) <= MESH_MAX_SHARED_BYTES && run->node_count > 0 &&
           inside(run->first_node, run->node_count, TASK_FILE_NODES);
}

/* Rounds outwards to the kernel's pages, which may be larger than the view heap's. */
static void protect(size_t off, size_t bytes, int access)
{
    size_t start = off - off % (size_t)sysconf(_SC_PAGESIZE);

    if (bytes > 0 && mprotect(mesh_sdk.box.base + start, off + bytes - start, access) < 0)
        mesh_worker_panic("cannot protect the mailbox: %s", strerror(errno));
}

/* So that a stray pointer faults here, and does not damage another program. */
static void guard_mailbox(uint32_t slot)
{
    const int writable = PROT_READ | PROT_WRITE;
    const uint32_t wanted[] = {slot + 1, entry_word(MESH_PT_VIEW_OFF),
                               entry_word(MESH_PT_VIEW_BYTES), entry_word(MESH_PT_READS_MASK)};
    static uint32_t in_force[sizeof wanted / sizeof wanted[0]];

    if (!mesh_sdk.opened && memcmp(in_force, wanted, sizeof wanted) == 0)
        return;
    memcpy(in_force, wanted, sizeof wanted);
    mesh_sdk.opened = 0;
    protect(0, MESH_MAILBOX_BYTES, PROT_READ);
    protect(mesh_prog_ctl(slot), MESH_PROG_CTL_BYTES, writable);
    protect(mesh_node_rec(slot, 0), MESH_PROG_NODES_BYTES, writable);
    protect(mesh_trace_rec(slot, 0), (size_t)MESH_TRACE_BYTES * MESH_TRACE_PER_PROG, writable);
    protect(entry_word(MESH_PT_VIEW_OFF), entry_word(MESH_PT_VIEW_BYTES), writable);
    if (entry_word(MESH_PT_READS_MASK) == MESH_READS_ALL) /* for mesh_ctx_request_run */
        protect(MESH_PROG_CTL, (size_t)MESH_PROG_CTL_BYTES * MESH_PROG_SLOTS, writable);
}

void mesh_sdk_make_writable(uint32_t part)
{
    const int writable = PROT_READ | PROT_WRITE;

    if (part == OPEN_PIPE_BLOCK)
        protect(mesh_pipe_entry(mesh_sdk.run.slot), MESH_PP_BYTES, writable);
    else if (part == OPEN_EXCHANGE)
        protect(MESH_EX_BASE, MESH_EX_BYTES, writable);
    else if (part == OPEN_VIEW_HEAP)
        protect(MESH_VIEW_HEAP, MESH_VIEW_HEAP_END - MESH_VIEW_HEAP, writable);
    else
        protect(0, MESH_MAILBOX_BYTES, writable);
    OR_ORDERED(&mesh_sdk.opened, part);
}

/* Older kernels refuse, and the pages then come in one by one, as they are touched. */
static void bring_in(void *start, size_t bytes)
{
    size_t before = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);

    madvise((char *)start - before, before + bytes, MADV_POPULATE_WRITE);
}

void mesh_sdk_prepare_run(void)
{
    struct worker *w = &mesh_sdk;
    uint32_t slot = LOAD_RELAXED(&w->files.tasks->slot);

    if (slot >= MESH_PROG_SLOTS || !mesh_table_read(w->box, slot, w->row.entry, w->row.ext) ||
        !entry_makes_sense(&(struct run_command){.node_count = 1}))
        return;
    guard_mailbox(slot);
    bring_in(w->box.base + mesh_prog_ctl(slot), MESH_PROG_CTL_BYTES);
    bring_in(w->box.base + mesh_node_rec(slot, 0), MESH_PROG_NODES_BYTES);
    bring_in(w->box.base + mesh_trace_rec(slot, 0), (size_t)MESH_TRACE_BYTES * MESH_TRACE_PER_PROG);
    bring_in(w->files.tasks, offsetof(struct task_file, ticket_messages));
    bring_in(w->files.bells, sizeof *w->files.bells);
    bring_in(w->files.admins->pages, sizeof(struct page));
}

static bool host_is_gone(void)
{
    return poll(&(struct pollfd){.fd = mesh_sdk.commands}, 1, 0) > 0;
}

static void read_entry(const struct run_command *run)
{
    struct worker *w = &mesh_sdk;
    bool settled;

    /* A host that is paused in a write is no reason to crash. */
    do
        settled = mesh_table_read(w->box, run->slot, w->row.entry, w->row.ext);
    while (!settled && !host_is_gone());

    w->run = *run;
    if (!w->files.tasks)
        w->run.node_count = entry_word(MESH_PT_NODES);
    if (!settled || !entry_makes_sense(&w->run))
        mesh_worker_panic("the table entry of slot %u is damaged", run->slot);

    w->view = w->box.base + entry_word(MESH_PT_VIEW_OFF);
    w->ring = (struct ticket_ring){{w->box.base + mesh_prog_ctl(run->slot)}, w->files.tasks};
    w->input = (struct input_queue){{w->view + entry_word(MESH_PT_INPUT_OFF)},
                                    entry_word(MESH_PT_INPUT_LEN)};
    w->words = w->files.tasks ? &w->files.tasks->processes[run->process] : NULL;
}

/*
 * Under meshvisord the calling thread is the first node. A worker with one node then has one
 * thread, and both starts and dies sooner. A plain host may send commands during a run, so there it
 * is not.
 */
static bool has_own_thread(uint32_t node)
{
    return !mesh_sdk.files.tasks || node != mesh_sdk.run.first_node;
}

static void report_halt(void)
{
    char line[32];

    if (ADD_ORDERED(&mesh_sdk.nodes_running, UINT32_MAX) != 1) {
        mesh_sdk_wake_host(); /* it may be waiting for this one, to kill the process for another */
        return;
    }

    if (mesh_sdk.words)
        STORE_ORDERED(&mesh_sdk.words->halted, 1);
    snprintf(line, sizeof line, "halted %u\n", mesh_sdk.run.gen);
    mesh_sdk_tell_host(line);

    /* The main thread joins this one before it exits, so only one of the two calls exit(). */
    if (!mesh_sdk.files.tasks &&
        mesh_mailbox_get(mesh_sdk.ring.control, MESH_P_SHUTDOWN) == MESH_SHUTDOWN_EXIT)
        exit(EXIT_SUCCESS);
}

static void *run_node(void *ctx)
{
    mesh_sdk_node_main(ctx);
    report_halt();
    return NULL;
}

static void start_node(uint32_t node)
{
    mesh_worker_ctx *ctx = &mesh_sdk.nodes[node];
    uint32_t shared_bytes = ext_word(MESH_PX_SHARED);

    *ctx = (mesh_worker_ctx){.node = node, .task = &ctx->own_task};
    if (shared_bytes > 0 && !(ctx->shared = calloc(1, shared_bytes)))
        mesh_worker_panic("cannot allocate shared_bytes for node %u", node);
    int code = has_own_thread(node) ? pthread_create(&ctx->thread, NULL, run_node, ctx) : 0;
    if (code != 0)
        mesh_worker_panic("cannot start node %u: %s", node, strerror(code));
}

void mesh_sdk_start_run(const struct run_command *run)
{
    read_entry(run);
    guard_mailbox(run->slot);
    if (!mesh_sdk_is_keeper())
        mesh_sdk_begin_process();
    STORE_ORDERED(&mesh_sdk.nodes_running, mesh_sdk.run.node_count);
    for (uint32_t i = 0; i < mesh_sdk.run.node_count; i++)
        start_node(mesh_sdk.run.first_node + i);
    if (!has_own_thread(run->first_node))
        run_node(&mesh_sdk.nodes[run->first_node]);
}

void mesh_sdk_finish_run(void)
{
    for (uint32_t i = 0; i < mesh_sdk.run.node_count; i++) {
        mesh_worker_ctx *ctx = &mesh_sdk.nodes[mesh_sdk.run.first_node + i];

        if (has_own_thread(ctx->node))
            pthread_join(ctx->thread, NULL);
        free(ctx->shared);
        ctx->shared = NULL;
    }
    mesh_sdk.run.node_count = 0;
}
