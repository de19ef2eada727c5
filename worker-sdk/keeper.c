/*
 * A keeper's side of each task: handing it to a child, and taking the answer back. If a child dies
 * on its task the keeper dies the same way, so that to the host it is a crash like any other.
 */
#include "abi/clock.h"
#include "worker-sdk/nursery.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define LOOK_NS (5 * NS_PER_MS) /* between looks at what rings no bell */
#define RENEWAL_NS                                                                                 \
    (2 * NS_PER_S) /* for one child's exit handlers and the next one's fork handlers */

#define PIECES_DAMAGED "its task wrote over its pieces"

static bool is_keeper;
static mesh_worker_program program;
static struct nursery nursery;
static uint32_t child; /* the number of the one that is to run the next task, or runs this one */
static bool child_is_used;
static struct stream_reader reader; /* of that child's pieces */

__attribute__((noreturn)) static void die_likewise(int wait_status)
{
    sigset_t none;

    if (WIFSIGNALED(wait_status)) {
        prctl(PR_SET_DUMPABLE, 0); /* the child's core is the one that matters */
        signal(WTERMSIG(wait_status), SIG_DFL);
        sigemptyset(&none);
        pthread_sigmask(SIG_SETMASK, &none, NULL);
        raise(WTERMSIG(wait_status));
    }
    _exit(WEXITSTATUS(wait_status));
}

static bool child_has_ended(void)
{
    return LOAD_ORDERED(&nursery.births->ended) == child;
}

static enum stage child_stage(void)
{
    return LOAD_ORDERED(&nursery.births->begun) == child
               ? (enum stage)LOAD_ORDERED(&nursery.handoff->stage)
               : STAGE_STARTING;
}

static bool nursery_is_spoilt(void)
{
    return LOAD_ORDERED(&nursery.births->ended) == child - 1 && nursery.births->left_something;
}

static struct stream_ring ring(void)
{
    return (struct stream_ring){&nursery.handoff->stream_head, &nursery.handoff->stream_tail,
                                nursery.ring};
}

/* If not, the next piece will ring the bell. */
static bool pieces_wait(void)
{
    STORE_ORDERED(&nursery.handoff->keeper_waits, 1);
    return !LOAD_RELAXED(&nursery.handoff->unwanted) && stream_has_news(&reader, ring());
}

/* Waits a moment at most for the child to leave a stage, or to end. False if it has done neither.
 */
static bool moves_on_from(enum stage stage)
{
    struct timespec until = clock_timespec(clock_now() + LOOK_NS);
    uint32_t rings = LOAD_ORDERED(&nursery.handoff->bell);
    int wait_status = 0;

    if (child_stage() == stage && !child_has_ended() && !nursery_is_spoilt() &&
        !(stage == STAGE_OFFERED && pieces_wait()))
        futex_wait(&nursery.handoff->bell, rings, FUTEX_BITSET_MATCH_ANY, &until);
    if (child_stage() != stage || child_has_ended())
        return true;
    if (waitpid(nursery.pid, &wait_status, WNOHANG) != 0)
        die_likewise(wait_status);
    return false;
}

static void ask_for_a_child(void)
{
    STORE_ORDERED(&nursery.births->wanted, ++child);
    futex_wake(&nursery.births->wanted, FUTEX_BITSET_MATCH_ANY);
    child_is_used = false;
}

bool mesh_sdk_keeper_has_child(void)
{
    return child > 0 && !child_is_used && child_stage() == STAGE_READY && !child_has_ended();
}

bool mesh_sdk_keeper_renew(void)
{
    /* The host bounds the first, by ready_ms. */
    uint64_t deadline = child == 0 ? CLOCK_NEVER : clock_now() + RENEWAL_NS;

    if (child == 0) {
        mesh_sdk_open_nursery(&nursery, &program);
        signal(SIGCHLD, SIG_DFL);
    }
    if (child == 0 || child_is_used || child_has_ended())
        ask_for_a_child();
    while (!moves_on_from(STAGE_STARTING))
        if (nursery_is_spoilt() || clock_now() > deadline)
            return false;
    if (child_stage() == STAGE_STARTING)
        die_likewise(nursery.births->wait_status);
    STORE_RELAXED(&mesh_sdk.words->children_cpu_us, nursery.births->cpu_us);
    return true;
}

/* Of the control block, a child that is cut off gets only a copy of the counters. */
static void lend_counters(mesh_mailbox copy, uint32_t counts[MESH_COUNTERS])
{
    mesh_mailbox_read(mesh_sdk.ring.control, MESH_P_COUNTERS, counts, 4 * MESH_COUNTERS);
    memcpy(copy.base + MESH_P_COUNTERS, counts, 4 * MESH_COUNTERS);
}

static void add_counts(const mesh_worker_ctx *ctx, mesh_mailbox copy,
                       const uint32_t before[MESH_COUNTERS])
{
    for (uint32_t i = 0; i < MESH_COUNTERS; i++)
        mesh_ctx_count(ctx, i, mesh_mailbox_get(copy, MESH_P_COUNTERS + 4 * i) - before[i]);
}

static void offer(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg)
{
    const struct task *task = ctx->task;
    struct handoff *handoff = nursery.handoff;

    child_is_used = true;
    handoff->op = op;
    handoff->arg = arg;
    handoff->nodes = mesh_ctx_nodes(ctx);
    handoff->task = (struct task){.ticket = task->ticket,
                                  .op = op,
                                  .seed = task->seed,
                                  .message = handoff->message,
                                  .unwanted = &handoff->unwanted,
                                  .request_len = task->request_len,
                                  .response_max = task->response_max};
    handoff->task.emission.writer = (struct stream_writer){
        .ring = ring(), .reader_waits = &handoff->keeper_waits, .reader_bell = &handoff->bell};
    if (task->request) {
        handoff->task.request = memcpy(nursery.request, task->request, task->request_len);
        handoff->task.response = nursery.response;
    }
    /* It cannot see the host's words, so it takes any STACK_SIGNAL for the host's. */
    handoff->words = (struct process_words){.halt = 1, .stack_wanted = ctx->node + 1};
    STORE_ORDERED(&handoff->stage, STAGE_OFFERED);
    futex_wake(&handoff->stage, FUTEX_BITSET_MATCH_ANY);
}

static void pass_pieces_on(const mesh_worker_ctx *ctx)
{
    struct emission *emission = &ctx->task->emission;
    size_t largest = stream_largest_piece(mesh_sdk.files.limits.response_bytes), len;

    if (emission->is_cut || !stream_has_news(&reader, ring()))
        return;
    enum stream_outcome outcome = mesh_stream_read(&reader, ring(), largest);
    while (stream_has_piece(&reader.pieces)) {
        const uint8_t *piece = mesh_stream_take(&reader.pieces, &len);

        mesh_ctx_emit(ctx, piece, len);
    }
    if (outcome != STREAM_READ)
        mesh_sdk_cut_emission(ctx, outcome == STREAM_DAMAGED ? PIECES_DAMAGED : EMIT_NO_ROOM);
}

static void pass_news_on(const mesh_worker_ctx *ctx, uint32_t op)
{
    /* Read first, so that every piece from before it goes out. */
    uint32_t fault = LOAD_ORDERED(&nursery.handoff->words.fault);

    pass_pieces_on(ctx);
    if (fault != 0)
        mesh_sdk_fault(ctx->node, fault & 0xff, fault >> 8);
    if (op != MESH_OP_INIT && (ctx->task->emission.is_cut || mesh_ctx_cancelled(ctx)))
        STORE_RELAXED(&nursery.handoff->unwanted, true);
}

/* As a byte, since any other value than 0 or 1 would be undefined in a bool. */
static bool is_set(const bool *flag)
{
    return LOAD_RELAXED((const uint8_t *)flag) != 0;
}

static uint32_t take_answer(const mesh_worker_ctx *ctx)
{
    struct task *task = ctx->task;
    const struct handoff *handoff = nursery.handoff;
    uint32_t len = LOAD_RELAXED(&handoff->task.response_len);

    /* Of one that is cut off we know from its words, and have told the host. */
    task->faulted |= is_set(&handoff->task.faulted) && !mesh_sdk.files.limits.sandbox;
    task->failed = is_set(&handoff->task.failed);
    task->cancelled &= is_set(&handoff->task.cancelled); /* it counts only if the child has asked */
    task->responded = is_set(&handoff->task.responded) && len <= mesh_ctx_response(ctx).len;
    task->response_len = task->responded ? len : 0;
    if (task->response && task->response_len > 0)
        memcpy(task->response, nursery.response, len);
    if (task->failed) {
        memcpy(task->message, handoff->message, TASK_MESSAGE_BYTES - 1);
        task->message[TASK_MESSAGE_BYTES - 1] = '\0';
    }
    return LOAD_RELAXED(&handoff->result);
}

static uint32_t have_task_run(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *unused)
{
    const mesh_mailbox control = {nursery.handoff->control};
    uint32_t counts[MESH_COUNTERS] = {0};

    (void)unused;
    if (mesh_sdk.files.limits.sandbox)
        lend_counters(control, counts);
    offer(ctx, op, arg);
    for (enum stage stage; (stage = child_stage()) != STAGE_DONE && !child_has_ended();) {
        moves_on_from(stage);
        pass_news_on(ctx, op);
    }
    pass_news_on(ctx, op);
    /* One that was told to give up may stop half-way through a piece. */
    if (stream_ends_in_a_part(&reader.pieces) && !ctx->task->emission.is_cut)
        mesh_sdk_cut_emission(ctx, ctx->task->cancelled ? NULL : PIECES_DAMAGED);
    mesh_stream_free(&reader.pieces);
    reader.consumed = 0;
    if (mesh_sdk.files.limits.sandbox)
        add_counts(ctx, control, counts);
    if (child_has_ended() && child_stage() != STAGE_DONE)
        die_likewise(nursery.births->wait_status);
    return take_answer(ctx);
}

static void have_init_run(const mesh_worker_ctx *ctx, void *unused)
{
    have_task_run(ctx, MESH_OP_INIT, 0, unused);
}

void mesh_sdk_become_keeper(void)
{
    is_keeper = true;
    program = mesh_sdk.program;
    mesh_sdk.program =
        (mesh_worker_program){program.init ? have_init_run : NULL, have_task_run, NULL};
    mesh_sdk_unwatch_process(); /* the stacks that matter are its children's */
}

bool mesh_sdk_is_keeper(void)
{
    return is_keeper;
}
