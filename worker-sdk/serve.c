/* A node under meshvisord: it takes tickets and pages, and sleeps on the doorbell in between. */
#include "abi/clock.h"
#include "abi/out_of_line.h"
#include "worker-sdk/page_call.h"
#include "worker-sdk/template.h"

enum {
    SIGNAL_STACK_BYTES = 64 * 1024,
    HOLD_OFF = 6,
    VAIN_LOOKS_PER_TIDY = 2048,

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
    struct mesh_doorbell *bell;
    struct page_finder *finder;
    uint32_t quick_tasks;
    bool took_page;  /* last, and not a ticket */
    bool backlog;    /* it has not been idle since its last call */
    bool has_credit; /* toward max_tasks */
    bool is_wary;    /* it knows that guests have the bell */
};

static bool work_waits(const struct node *node)
{
    return mesh_tickets_waiting(&mesh_sdk.ring) || mesh_pages_waiting(node->finder);
}

static inline bool must_halt(void)
{
    return LOAD_ORDERED(&mesh_sdk.words->halt) || LOAD_ORDERED(&mesh_sdk.words->fault) ||
           LOAD_ORDERED(&mesh_sdk.leaving);
}

static bool has_guests(const struct node *node)
{
    return LOAD_ORDERED(&node->file->has_guests);
}

static bool is_wanted(void *argument)
{
    const struct node *node = argument;

    return mesh_pages_spot(node->finder) || mesh_tickets_waiting(&mesh_sdk.ring) || must_halt() ||
           has_guests(node) != node->is_wary;
}

static bool is_soon_wanted(void *argument)
{
    const struct node *node = argument;

    return mesh_pages_watch(node->finder) || is_wanted(argument);
}

static void stop_searching(const struct node *node)
{
    mesh_doorbell_leave(node->bell, node->ctx->node);
    if (work_waits(node))
        mesh_doorbell_ring(node->bell);
}

/* A keeper's credit is a fresh child. While it makes one, calls are for the other nodes. */
static bool get_child(const struct node *node)
{
    if (mesh_sdk_keeper_has_child())
        return true;
    stop_searching(node);
    if (mesh_sdk_keeper_renew())
        return true;
    STORE_RELEASE(&mesh_sdk.words->spent, 1);
    return false;
}

/* A node holds its credit before it claims, so that a process does at most max_tasks. */
static bool get_credit(struct node *node)
{
    uint32_t used = LOAD_RELAXED(&mesh_sdk.credits_used);

    if (mesh_sdk.is_spoilt) {
        STORE_RELEASE(&mesh_sdk.words->spent, 1);
        return false;
    }
    while (!node->has_credit && mesh_sdk.files.limits.max_tasks > 0) {
        if (mesh_sdk_is_keeper())
            return get_child(node);
        if (used >= mesh_sdk.files.limits.max_tasks) {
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
static inline bool after_task(struct node *node, uint32_t op)
{
    if (LOAD_ACQUIRE(&node->ctx->task->faulted)) {
        mesh_sdk_record_task(node->ctx);
        return false;
    }
    node->has_credit &= op == MESH_OP_INIT;
    /* Before the answer, or a quick caller would find nobody searching, and wake another node. */
    mesh_doorbell_search(node->bell, node->ctx->node);
    return true;
}

static void note_pace(struct node *node)
{
    const struct task *task = node->ctx->task;

    node->quick_tasks = task->end - task->start > QUICK_TASK_NS
                            ? 0
                            : node->quick_tasks + (node->quick_tasks < QUICK_TASKS);
}

/* False if its task faulted. */
static bool run_ticket(struct node *node, const struct ticket *ticket, uint32_t *result)
{
    uint64_t *started = &node->file->node_words[node->ctx->node].started;
    uint32_t stamp = LOAD_RELAXED(&node->file->tickets[ticket->number % MESH_PROG_RING].stamp);
    const struct task *task = node->ctx->task;

    before_task(node);
    STORE_RELAXED(started, task->start);
    *result = mesh_sdk_run_task(node->ctx, ticket->op, ticket->arg);
    node->ctx->spin.shares_cpu = false;
    if (!after_task(node, ticket->op))
        return false;
    mesh_sdk_record_task(node->ctx);
    note_pace(node);
    STORE_RELAXED(started, 0);
    if (stamp != 0)
        tally_times(&node->file->tallies[node->ctx->node].counts, stamp, task->start, task->end);
    return true;
}

OUT_OF_LINE static bool take_ticket(struct node *node)
{
    struct task *task = node->ctx->task;
    struct ticket ticket;
    uint32_t result = MESH_R_NONE;

    if (!mesh_tickets_claim(&mesh_sdk.ring, node->ctx->node, &ticket))
        return false;
    node->took_page = false;
    mesh_sdk_begin_task(task, ticket.number, ticket.seed, clock_now());
    task->message = node->file->ticket_messages[ticket.number % MESH_PROG_RING];
    bool is_skipped = ticket.op != MESH_OP_INIT && mesh_ctx_cancelled(node->ctx);
    if (!is_skipped && !run_ticket(node, &ticket, &result))
        return true;
    if (LOAD_RELAXED(&task->cancelled))
        mesh_ctx_fail(node->ctx, "it was cancelled");
    STORE_RELAXED(&node->file->tickets[ticket.number % MESH_PROG_RING].failed, task->failed);
    if (mesh_tickets_finish(&mesh_sdk.ring, ticket.number, result))
        mesh_sdk_wake_host();
    return true;
}

static bool serve_ticket(struct node *node)
{
    return mesh_tickets_waiting(&mesh_sdk.ring) && take_ticket(node);
}

/* A caller with many calls in flight has a run of pages, so fetch the next during this task. */
static void prefetch_next(const struct node *node, const struct page_claim *claim)
{
    uint32_t index = (claim->index + 1) % TASK_FILE_PAGES;

    if (mesh_page_is_hinted(node->finder->bells, index))
        prefetch_call(&claim->file->pages[index]);
}

static void run_page(struct node *node, const struct page_calls *calls)
{
    before_task(node);
    uint32_t result = mesh_sdk_run_task(node->ctx, calls->op, calls->arg);
    if (!after_task(node, calls->op))
        return;
    mesh_sdk_answer_call(node->ctx, result, node->quick_tasks == QUICK_TASKS);
    node->ctx->spin.shares_cpu = calls->callers_cpu == node->ctx->task->cpu;
    note_pace(node);
}

static bool serve_page(struct node *node)
{
    struct page_calls *calls = node->ctx->calls;

    if (!mesh_pages_claim(node->finder, &calls->claim))
        return false;
    node->took_page = true;
    if (node->backlog)
        prefetch_next(node, &calls->claim);
    if (mesh_sdk_begin_call(node->ctx, node->backlog && node->quick_tasks == QUICK_TASKS))
        run_page(node, calls);
    node->backlog = true;
    if (node->finder->vain_looks >= VAIN_LOOKS_PER_TIDY)
        mesh_pages_tidy(node->finder);
    return true;
}

/* They take turns, so that neither starves the other. But a job's items yield, as pages can. */
static bool is_tickets_turn(const struct node *node)
{
    return node->took_page &&
           (entry_word(MESH_PT_POLICY) != MESH_POLICY_JOB || node->finder->took_yielding ||
            !mesh_tickets_next_is_job(&mesh_sdk.ring));
}

static void after_verdict(const struct node *node)
{
    STORE_RELEASE(&node->file->node_words[node->ctx->node].has_emitted, 0);
    if (node->quick_tasks == 0) /* printing takes longer */
        mesh_sdk_mark_output(node->ctx);
}

static void idle(struct node *node)
{
    mesh_worker_ctx *ctx = node->ctx;

    node->backlog = node->took_page = false;
    node->is_wary = has_guests(node);
    mesh_doorbell_search(node->bell, ctx->node);
    /* Our caller cannot be back yet, and a look would take the line that it is about to fill. */
    for (int i = 0; i < HOLD_OFF; i++)
        cpu_settle();
    /* One spinner is enough. More would only take CPUs from the callers. */
    if (mesh_doorbell_is_first_searcher(node->bell, ctx->node) &&
        mesh_spin_until(&ctx->spin, is_soon_wanted, node) == SPIN_DONE)
        return;

    uint64_t start = clock_now();
    /* A guest could move a sleeper to a futex of its own, where no ring would ever reach it. */
    struct timespec until = clock_timespec(start + NS_PER_S);
    mesh_pages_tidy(node->finder);
    mesh_doorbell_sleep(node->bell, ctx->node, is_wanted, node, node->is_wary ? &until : NULL);
    ctx->spin.slept_ns = clock_now() - start;
}

void mesh_sdk_serve_meshvisor(mesh_worker_ctx *ctx)
{
    struct node node = {
        .ctx = ctx, .file = mesh_sdk.files.tasks, .bell = &mesh_sdk.files.bells->bell};
    char signal_stack[SIGNAL_STACK_BYTES];

    mesh_sdk_open_calls(ctx);
    node.finder = &ctx->calls->maps.finder;
    mesh_sdk_watch_node(ctx, signal_stack, sizeof signal_stack);
    if (mesh_sdk_is_keeper()) /* so that a fork handler that fails does so in the start-up */
        get_child(&node);
    if (ADD_ORDERED(&mesh_sdk.words->online, 1) + 1 == mesh_sdk.run.node_count)
        mesh_sdk_wake_host();

    while (!must_halt() && get_credit(&node)) {
        bool tickets_first = is_tickets_turn(&node);
        bool served = (tickets_first && serve_ticket(&node)) || serve_page(&node) ||
                      (!tickets_first && serve_ticket(&node));
        if (!served)
            idle(&node);
        else if (!ctx->task->faulted) /* or it has yet to get its verdict */
            after_verdict(&node);
    }
    /* The last child could still be writing to the view. */
    if (mesh_sdk_is_keeper() && !LOAD_RELAXED(&mesh_sdk.words->spent))
        get_child(&node);
    if (node.has_credit)
        ADD_ORDERED(&mesh_sdk.credits_used, UINT32_MAX);
    stop_searching(&node);
    mesh_sdk_unwatch_node();
    mesh_sdk_close_calls(ctx);
}
