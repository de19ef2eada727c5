/* A node under meshvisord: it takes tickets and pages, and sleeps on the doorbell in between. */
#include "abi/clock.h"
#include "abi/pages.h"
#include "worker-sdk/sdk.h"

#include <stdio.h>
#include <sys/mman.h>

enum {
    SIGNAL_STACK_BYTES = 64 * 1024,
    TASKS_PER_TIDY = 4096,

    /*
     * After this many tasks this short, a node stays "searching" while it works. It will be back
     * sooner than another could wake, and callers are spared a system call. If a task proves long,
     * whoever waits behind it nudges the doorbell.
     */
    QUICK_TASKS = 8,
    QUICK_TASK_NS = 2000,
};

struct node {
    mesh_worker_ctx *ctx;
    struct task_file *file;
    struct page_cursor cursor;
    uint32_t tasks, quick_tasks;
    bool backlog;    /* it has not been idle since its last call */
    bool has_credit; /* toward max_tasks */
};

static bool work_waits(void)
{
    return mesh_tickets_waiting(&mesh_sdk.ring) || mesh_pages_waiting(mesh_sdk.file);
}

static bool must_halt(void)
{
    return LOAD_ORDERED(&mesh_sdk.words->halt) || LOAD_ORDERED(&mesh_sdk.words->fault) ||
           LOAD_ORDERED(&mesh_sdk.leaving);
}

static bool is_wanted(void *unused)
{
    (void)unused;
    return work_waits() || must_halt();
}

static void stop_searching(const struct node *node)
{
    mesh_doorbell_leave(&node->file->bell, node->ctx->node);
    if (work_waits())
        mesh_doorbell_ring(&node->file->bell);
}

/* A node holds its credit before it claims, so that a process does at most max_tasks. */
static bool get_credit(struct node *node)
{
    uint32_t used = LOAD_RELAXED(&mesh_sdk.credits_used);

    while (!node->has_credit && mesh_sdk.limits.max_tasks > 0) {
        if (used >= mesh_sdk.limits.max_tasks) {
            STORE_RELEASE(&mesh_sdk.words->spent, 1);
            return false;
        }
        node->has_credit = CAS_ORDERED(&mesh_sdk.credits_used, &used, used + 1);
    }
    return true;
}

static void before_task(struct node *node)
{
    if (node->quick_tasks < QUICK_TASKS && LOAD_RELAXED(&node->file->nodes) > 1)
        stop_searching(node);
}

/* False if the task faulted. Left unfinished, it gets the verdict of one whose node died. */
static bool after_task(struct node *node, uint32_t op)
{
    const struct task *task = node->ctx->task;

    if (LOAD_ACQUIRE(&task->faulted))
        return false;
    node->quick_tasks = task->end - task->start > QUICK_TASK_NS
                            ? 0
                            : node->quick_tasks + (node->quick_tasks < QUICK_TASKS);
    node->has_credit &= op == MESH_OP_INIT;
    node->tasks++;
    /* Before the answer, or a quick caller would find nobody searching, and wake another node. */
    mesh_doorbell_search(&node->file->bell, node->ctx->node);
    return true;
}

static bool serve_ticket(struct node *node)
{
    struct task *task = node->ctx->task;
    struct ticket ticket;

    if (!mesh_tickets_claim(&mesh_sdk.ring, node->ctx->node, &ticket))
        return false;
    before_task(node);
    mesh_sdk_begin_task(task, ticket.number, ticket.seed);
    task->message = node->file->ticket_messages[ticket.number % MESH_PROG_RING];
    uint32_t result = mesh_sdk_run_task(node->ctx, ticket.op, ticket.arg);

    node->ctx->spin.shares_cpu = false;
    STORE_RELAXED(&node->file->tickets[ticket.number % MESH_PROG_RING].failed, task->failed);
    if (after_task(node, ticket.op) && mesh_tickets_finish(&mesh_sdk.ring, ticket.number, result))
        mesh_sdk_wake_host();
    return true;
}

/* Nodes of one process share the mappings. Two may race to make one, and the loser's is dropped. */
static uint8_t *area_of(uint32_t index, struct page_area area)
{
    uint8_t *base = LOAD_ACQUIRE(&mesh_sdk.areas[index]), *other = NULL;

    if (base || !(base = mesh_page_map_area(TASK_FILE_FD, area)) ||
        CAS_ORDERED(&mesh_sdk.areas[index], &other, base))
        return base;
    munmap(base, area.request_bytes + area.response_bytes);
    return other;
}

void mesh_sdk_map_busy_areas(void)
{
    for (uint32_t index = 0; index < TASK_FILE_PAGES; index++) {
        struct page_area area = mesh_page_area(&mesh_sdk.limits, index);

        if (area.request_bytes + area.response_bytes > 0 &&
            mesh_page_is_hinted(mesh_sdk.file, index))
            area_of(index, area);
    }
}

/* Returns what is wrong, if anything. Each of the caller's words is read once. */
static const char *find_payloads(struct task *task, struct page *page, uint32_t index,
                                 uint32_t flags)
{
    struct page_area area = mesh_page_area(&mesh_sdk.limits, index);
    uint32_t len = flags & PAGE_IS_REQUEST ? LOAD_RELAXED(&page->request_len) : 0;
    bool in_area = flags & PAGE_REQUEST_IN_AREA;
    uint8_t *base = NULL;

    if (len > mesh_sdk.limits.request_bytes ||
        len > (in_area ? area.request_bytes : PAGE_SMALL_BYTES))
        return "the request is longer than request_bytes";
    if ((area.response_bytes > 0 || (in_area && len > 0)) && !(base = area_of(index, area)))
        return "the worker has no address space left to map the request";

    task->request = in_area ? base : page->request;
    task->request_len = len;
    task->response = area.response_bytes > 0 ? base + area.request_bytes : page->response;
    task->response_max = mesh_sdk.limits.response_bytes;
    prefetch_to_write(task->response);
    return NULL;
}

static enum page_letter refuse(struct page *page, uint32_t status, bool started,
                               const char *message)
{
    page->error.status = status;
    page->error.started = started;
    page->error.signal = 0;
    page->error.crash_id = 0;
    if (message)
        snprintf(page->error.message, sizeof page->error.message, "%s", message);
    return PAGE_ERROR;
}

static enum page_letter judge(struct page *page, const struct task *task, uint32_t op,
                              uint32_t result, bool is_request)
{
    STORE_RELAXED(&page->result, result);
    STORE_RELAXED(&page->response_len, is_request ? task->response_len : 0);
    STORE_RELAXED(&page->cpu, task->cpu);
    if (!task->failed && result == MESH_R_BAD_OP)
        snprintf(page->error.message, sizeof page->error.message, TASK_UNKNOWN_OP, op);
    if (task->failed || result == MESH_R_BAD_OP)
        return refuse(page, PAGE_FAILED, true, NULL);
    if (is_request && !task->responded)
        return refuse(page, PAGE_FAILED, true, TASK_NO_RESPONSE);
    return PAGE_ACCEPTED;
}

/* Returns how the call ended, or PAGE_RUNNING if it faulted. */
static enum page_letter run_page(struct node *node, uint32_t index, uint64_t state)
{
    struct page *page = &node->file->pages[index];
    struct task *task = node->ctx->task;
    uint32_t op = LOAD_RELAXED(&page->op), arg = LOAD_RELAXED(&page->arg);
    uint32_t flags = LOAD_RELAXED(&page->flags), callers_cpu = LOAD_RELAXED(&page->cpu);
    uint64_t deadline = LOAD_RELAXED(&page->deadline);

    mesh_sdk_begin_task(task, page_ticket(index, state), LOAD_RELAXED(&page->seed));
    task->message = page->error.message;
    const char *problem = op == MESH_OP_INIT ? "callers may not send OP_INIT"
                                             : find_payloads(task, page, index, flags);
    if (problem)
        return refuse(page, PAGE_FAILED, page_was_retried(state), problem);
    /* Its caller is paused or busy, or it would have withdrawn the call. */
    if (task->start > deadline)
        return refuse(page, PAGE_TIMED_OUT, page_was_retried(state), "timed out in the queue");

    before_task(node);
    uint32_t result = mesh_sdk_run_task(node->ctx, op, arg);
    if (!after_task(node, op))
        return PAGE_RUNNING;

    uint64_t *done = &node->file->node_words[node->ctx->node].done;
    STORE_RELAXED(done, LOAD_RELAXED(done) + 1);
    mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_DONE, 1);
    node->ctx->spin.shares_cpu = callers_cpu == task->cpu;
    return judge(page, task, op, result, flags & PAGE_IS_REQUEST);
}

/*
 * A caller with many calls in flight has a run of pages. Fetch the next while we work on this one.
 */
static void prefetch_page(struct task_file *file, uint32_t index)
{
    if (!mesh_page_is_hinted(file, index))
        return;
    const struct page *page = &file->pages[index];
    const uint8_t *area = LOAD_ACQUIRE(&mesh_sdk.areas[index]);
    struct page_area parts = mesh_page_area(&mesh_sdk.limits, index);

    prefetch_to_write(page);
    __builtin_prefetch(page->request);
    prefetch_to_write(area && parts.response_bytes > 0 ? area + parts.request_bytes
                                                       : page->response);
}

static bool serve_page(struct node *node)
{
    struct task_file *file = node->file;
    uint32_t index;
    uint64_t state;

    if (!mesh_pages_claim(file, &node->cursor, node->ctx->node, &index, &state))
        return false;
    /* The host times tasks only while there are any, so the first must tell it. */
    if (LOAD_ORDERED(&file->host_not_watching) && SWAP_ORDERED(&file->host_not_watching, 0))
        mesh_sdk_wake_host();

    if (node->backlog)
        prefetch_page(file, node->cursor.next);
    node->backlog = true;
    enum page_letter letter = run_page(node, index, state);
    if (letter != PAGE_RUNNING)
        mesh_page_finish(file, &file->pages[index], state, letter);
    if (node->tasks % TASKS_PER_TIDY == 0)
        mesh_pages_tidy(file);
    return true;
}

static void idle(struct node *node)
{
    struct mesh_doorbell *bell = &node->file->bell;
    mesh_worker_ctx *ctx = node->ctx;

    node->backlog = false;
    mesh_doorbell_search(bell, ctx->node);
    /* One spinner is enough. More would only take CPUs from the callers. */
    if (mesh_doorbell_is_first_searcher(bell, ctx->node) &&
        mesh_spin_until(&ctx->spin, is_wanted, NULL) == SPIN_DONE)
        return;

    uint64_t start = clock_now();
    mesh_pages_tidy(node->file);
    mesh_doorbell_sleep(bell, ctx->node, is_wanted, NULL);
    ctx->spin.slept_ns = clock_now() - start;
}

void mesh_sdk_serve_meshvisor(mesh_worker_ctx *ctx)
{
    struct node node = {.ctx = ctx, .file = mesh_sdk.file};
    char signal_stack[SIGNAL_STACK_BYTES];

    mesh_sdk_watch_node(ctx, signal_stack, sizeof signal_stack);
    if (ADD_ORDERED(&mesh_sdk.words->online, 1) + 1 == mesh_sdk.order.node_count)
        mesh_sdk_wake_host();

    while (!must_halt() && get_credit(&node)) {
        /* In turns, so that neither kind of work starves the other. */
        bool served = node.tasks % 2 ? serve_ticket(&node) || serve_page(&node)
                                     : serve_page(&node) || serve_ticket(&node);
        if (!served)
            idle(&node);
    }
    if (node.has_credit)
        ADD_ORDERED(&mesh_sdk.credits_used, UINT32_MAX);
    stop_searching(&node);
    mesh_sdk_unwatch_node();
}
