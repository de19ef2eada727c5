/*
 * A worker that knows the mesh contract and nothing of meshvisor. It spells out its own offsets and
 * links none of our code, so a mistake that the SDK and the supervisor share still fails a test.
 */
#include "ops.h"
#include "plain_pipes.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    STATUS_FD = 3,
    MAILBOX_FD = 4,
    MAILBOX_BYTES = 0x800000,
    SLOTS = 32,
    MAX_NODES = 32
};
enum {
    H_MAGIC = 0,
    H_VERSION = 4,
    H_GROUP_RANK = 0x4c,
    H_GROUP_N = 0x50,
    EX_BASE = 0x2a000,
    MAILBOX_MAGIC = 0x4853454d,
    MAILBOX_VERSION = 2
};
enum {
    ST_EMPTY = 0,
    ST_FAILED = 4,
    SHUTDOWN_EXIT = 2,
    COUNTERS = 4
};
enum {
    FAULT_VIEW_BOUNDS = 1,
    FAULT_PEER_VIEW = 2,
    FAULT_RESP_BOUNDS = 3,
    FAULT_PIPE = 7
};
enum {
    RING = 64,
    ENTRY_BYTES = 16,
    E_OP = 0,
    E_ARG = 4,
    E_SLOT = 8,
    E_SEQ = 12
};
enum {
    PROG_NODES = 0x12000,
    PROG_NODES_BYTES = 0x400,
    NODE_STRIDE = 32
};
enum {
    N_SM = 0,
    N_HEARTBEAT = 4,
    N_TASKS = 8,
    N_LAST_OP = 12,
    N_BUSY_NS = 16
};
enum {
    TRACE_BASE = 0x1a000,
    TRACE_PER_PROG = 128,
    TRACE_BYTES = 16
};
enum {
    IQ_HEAD = 0,
    IQ_TAIL = 4,
    IQ_DATA = 16
};

enum {
    PROG_TABLE = 0x1000,
    PT_BYTES = 0x80,
    PT_STATE = 0x00,
    PT_GEN = 0x04,
    PT_VIEW_OFF = 0x18,
    PT_VIEW_BYTES = 0x1c,
    PT_NODES = 0x24,
    PT_READS_MASK = 0x3c,
    PT_INPUT_OFF = 0x40,
    PT_INPUT_LEN = 0x44,
    PT_REQ_OFF = 0x48,
    PT_REQ_MAX = 0x4c,
    PT_RESP_OFF = 0x50,
    PT_RESP_MAX = 0x54,
};

enum {
    PROG_CTL = 0x2000,
    PROG_CTL_BYTES = 0x800,
    P_SHUTDOWN = 0x00,
    P_ONLINE = 0x04,
    P_HALTED = 0x08,
    P_RUN_REQ = 0x10,
    P_FAULT = 0x14,
    P_REQ_SEQ = 0x20,
    P_RESP_SEQ = 0x28,
    P_REQ_LEN = 0x30,
    P_RESP_LEN = 0x34,
    P_RING_HEAD = 0x80,
    P_DONE = 0x100,
    P_TRACE_N = 0x104,
    P_COUNTERS = 0x180,
    P_RING = 0x200,
    P_RESULTS = 0x600,
    P_MARKS = 0x700,
};

#define READS_ALL 0xffffffff
#define POLL_NS   2000000

/* A consistent copy of a table entry. */
struct entry {
    uint32_t words[PT_BYTES / 4];
};

/* What one `run` command set going. */
struct run {
    uint32_t gen, slot, nodes;
    uint32_t control, view; /* offsets in the mailbox */
    struct entry entry;
    atomic_uint live;
    pthread_t threads[MAX_NODES];
};

/* A node, as the ops see it. */
struct task {
    struct run *run;
    uint32_t node, ticket;
};

struct ticket {
    uint32_t number, op, arg, slot;
};

static uint8_t *mailbox;
static atomic_bool leaving;

static _Noreturn void refuse(const char *why)
{
    fprintf(stderr, "plain: %s\n", why);
    exit(2);
}

/* Every access is sequentially consistent, which covers each ordering that the contract names. */
static _Atomic uint32_t *word(uint32_t off)
{
    return (void *)(mailbox + off);
}

static _Atomic uint64_t *word64(uint32_t off)
{
    return (void *)(mailbox + off);
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

static struct entry read_entry(uint32_t slot)
{
    uint32_t base = PROG_TABLE + PT_BYTES * slot;
    struct entry entry;

    for (;; nap()) {
        uint32_t gen = *word(base + PT_GEN);

        for (uint32_t i = 0; i < PT_BYTES / 4; i++)
            entry.words[i] = *word(base + 4 * i);
        if (gen % 2 == 0 && *word(base + PT_GEN) == gen)
            return entry;
    }
}

static uint32_t field(const struct entry *entry, uint32_t off)
{
    return entry->words[off / 4];
}

static void fault(const struct task *task, uint32_t code, uint32_t detail)
{
    uint32_t none = 0;

    atomic_compare_exchange_strong(word(task->run->control + P_FAULT), &none, code | detail << 8);
}

/* NULL, after a fault, unless `off` is an aligned word inside the entry's view. */
static _Atomic uint32_t *view_word(const struct task *task, const struct entry *entry, uint32_t off)
{
    if (off % 4 == 0 && (uint64_t)off + 4 <= field(entry, PT_VIEW_BYTES))
        return word(field(entry, PT_VIEW_OFF) + off);
    fault(task, FAULT_VIEW_BOUNDS, off);
    return NULL;
}

uint32_t task_ticket(const struct task *task)
{
    return task->ticket;
}

uint32_t task_slot(const struct task *task)
{
    return task->run->slot;
}

uint32_t task_view_len(const struct task *task)
{
    return field(&task->run->entry, PT_VIEW_BYTES);
}

uint32_t task_load(const struct task *task, uint32_t off)
{
    _Atomic uint32_t *target = view_word(task, &task->run->entry, off);

    return target ? *target : 0;
}

void task_store(const struct task *task, uint32_t off, uint32_t value)
{
    _Atomic uint32_t *target = view_word(task, &task->run->entry, off);

    if (target)
        *target = value;
}

uint32_t task_add(const struct task *task, uint32_t off, uint32_t amount)
{
    _Atomic uint32_t *target = view_word(task, &task->run->entry, off);

    return target ? atomic_fetch_add(target, amount) : 0;
}

void task_set_bits(const struct task *task, uint32_t off, uint32_t bits)
{
    _Atomic uint32_t *target = view_word(task, &task->run->entry, off);

    if (target)
        *target |= bits;
}

void task_count(const struct task *task, uint32_t counter, uint32_t amount)
{
    if (counter < COUNTERS)
        *word(task->run->control + P_COUNTERS + 4 * counter) += amount;
}

struct bytes task_request(const struct task *task)
{
    const struct run *run = task->run;
    uint32_t len = *word(run->control + P_REQ_LEN);
    uint32_t max = field(&run->entry, PT_REQ_MAX);

    return (struct bytes){mailbox + run->view + field(&run->entry, PT_REQ_OFF),
                          len < max ? len : max};
}

struct bytes task_response(const struct task *task)
{
    const struct run *run = task->run;

    return (struct bytes){mailbox + run->view + field(&run->entry, PT_RESP_OFF),
                          field(&run->entry, PT_RESP_MAX)};
}

void task_respond(const struct task *task, uint32_t len)
{
    uint32_t control = task->run->control;
    uint32_t max = field(&task->run->entry, PT_RESP_MAX);

    if (len > max) {
        fault(task, FAULT_RESP_BOUNDS, len);
        len = max;
    }
    *word(control + P_RESP_LEN) = len;
    *word64(control + P_RESP_SEQ) = *word64(control + P_REQ_SEQ);
}

bool task_input_pop(const struct task *task, uint8_t *byte)
{
    uint32_t queue = task->run->view + field(&task->run->entry, PT_INPUT_OFF);
    uint32_t len = field(&task->run->entry, PT_INPUT_LEN);

    if (len == 0)
        return false;
    uint32_t tail = *word(queue + IQ_TAIL);
    while (tail != *word(queue + IQ_HEAD)) {
        *byte = mailbox[queue + IQ_DATA + tail % len];
        if (atomic_compare_exchange_strong(word(queue + IQ_TAIL), &tail, tail + 1))
            return true;
    }
    return false;
}

static int32_t fault_if_misused(const struct task *task, uint32_t slot, int32_t code)
{
    if (code == PIPE_NOT_CONNECTED || code == PIPE_SIZE)
        fault(task, FAULT_PIPE, slot);
    return code;
}

int32_t task_push(const struct task *task, uint32_t slot, const void *record, uint32_t len)
{
    return fault_if_misused(task, slot, plain_push(mailbox, task->run->slot, slot, record, len));
}

bool task_pop(const struct task *task, void *record, uint32_t len)
{
    uint32_t slot = task->run->slot;

    return fault_if_misused(task, slot, plain_pop(mailbox, slot, record, len)) == PIPE_OK;
}

bool task_pipe_len(const struct task *task, uint32_t slot, uint32_t *len)
{
    return fault_if_misused(task, slot, plain_pipe_len(mailbox, task->run->slot, slot, len)) ==
           PIPE_OK;
}

/* It looks once, and leaves the waiting to whoever asks again. */
bool task_exchange(const struct task *task, uint64_t round, const float mine[8], float sum[8])
{
    uint32_t rank = *word(H_GROUP_RANK), slots = EX_BASE + 0x100 + 0x20 * (uint32_t)(round % 2);
    float theirs[8];

    (void)task;
    if (*word64(EX_BASE + 8 * rank) < round) {
        memcpy(mailbox + slots + 0x40 * rank, mine, sizeof theirs);
        *word64(EX_BASE + 8 * rank) = round;
    }
    memset(sum, 0, sizeof theirs);
    for (uint32_t k = 0; k < *word(H_GROUP_N); k++) {
        if (*word64(EX_BASE + 8 * k) < round)
            return false;
        memcpy(theirs, mailbox + slots + 0x40 * k, sizeof theirs);
        for (size_t i = 0; i < 8; i++)
            sum[i] += theirs[i];
    }
    return true;
}

/* The host changes the mask as peers come and go, so the copy made at `run` will not do. */
static uint32_t reads_mask(const struct task *task)
{
    return *word(PROG_TABLE + PT_BYTES * task->run->slot + PT_READS_MASK);
}

bool task_request_run(const struct task *task, uint32_t slot, bool on)
{
    if (slot >= SLOTS || reads_mask(task) != READS_ALL)
        return false;
    _Atomic uint32_t *request = word(PROG_CTL + PROG_CTL_BYTES * slot + P_RUN_REQ);
    uint32_t old = *request;
    while (!atomic_compare_exchange_weak(request, &old, ((old & ~1U) + 2) | on))
        continue;
    return true;
}

bool task_peer_load(const struct task *task, uint32_t slot, uint32_t off, uint32_t *value)
{
    if (slot >= SLOTS)
        return false;
    struct entry peer = read_entry(slot);
    if (field(&peer, PT_STATE) == ST_EMPTY || field(&peer, PT_STATE) == ST_FAILED)
        return false;
    if (!(reads_mask(task) >> slot & 1)) {
        fault(task, FAULT_PEER_VIEW, slot);
        return false;
    }
    _Atomic uint32_t *target = view_word(task, &peer, off);
    *value = target ? *target : 0;
    return true;
}

static bool claim(const struct run *run, struct ticket *ticket)
{
    _Atomic uint32_t *head = word(run->control + P_RING_HEAD);

    for (;;) {
        uint32_t number = *head;
        uint32_t entry = run->control + P_RING + ENTRY_BYTES * (number % RING);

        if (*word(entry + E_SEQ) != number + 1) {
            if (*head == number)
                return false;
            continue;
        }
        *ticket = (struct ticket){number, *word(entry + E_OP), *word(entry + E_ARG),
                                  *word(entry + E_SLOT) % RING};
        if (atomic_compare_exchange_strong(head, &number, number + 1))
            return true;
    }
}

static uint32_t node_record(const struct task *task)
{
    return PROG_NODES + PROG_NODES_BYTES * task->run->slot + NODE_STRIDE * task->node;
}

static void record(const struct task *task, const struct ticket *ticket, uint64_t start,
                   uint64_t end)
{
    const struct run *run = task->run;
    uint32_t node = node_record(task);

    *word(node + N_SM) = (uint32_t)sched_getcpu();
    *word(node + N_LAST_OP) = ticket->op;
    *word64(node + N_BUSY_NS) += end - start;
    *word(node + N_TASKS) += 1;

    uint32_t index = atomic_fetch_add(word(run->control + P_TRACE_N), 1) % TRACE_PER_PROG;
    uint32_t trace = TRACE_BASE + TRACE_BYTES * (TRACE_PER_PROG * run->slot + index);
    *word(trace) = run->slot | task->node << 8 | ticket->op << 16;
    *word(trace + 4) = ticket->number;
    *word(trace + 8) = (uint32_t)start;
    *word(trace + 12) = (uint32_t)end;
}

static void serve(const struct task *task, const struct ticket *ticket)
{
    uint32_t control = task->run->control;
    uint32_t result = 0;
    uint64_t start = now_ns();

    if (ticket->op == OP_INIT)
        ops_init(task);
    else if (ticket->op == OP_ARM)
        plain_arm(arg_high(ticket->arg), (int)arg_low(ticket->arg));
    else
        result =
            ops_run(&(struct task){task->run, task->node, ticket->number}, ticket->op, ticket->arg);
    uint64_t end = now_ns();
    *word(control + P_RESULTS + 4 * ticket->slot) = result;
    *word(control + P_MARKS + 4 * ticket->slot) = ticket->number + 1;
    *word(control + P_DONE) += 1;
    record(task, ticket, start, end);
}

static void halt(struct run *run)
{
    *word(run->control + P_HALTED) += 1;
    if (atomic_fetch_sub(&run->live, 1) > 1)
        return;
    dprintf(STATUS_FD, "halted %u\n", run->gen);
    if (*word(run->control + P_SHUTDOWN) == SHUTDOWN_EXIT) {
        /* Not exit(): the main thread may be inside it, or holding stdin's lock. */
        fflush(stdout);
        _exit(0);
    }
}

static void *run_node(void *argument)
{
    const struct task *task = argument;
    struct run *run = task->run;
    struct ticket ticket;

    *word(node_record(task) + N_SM) = (uint32_t)sched_getcpu();
    *word(run->control + P_ONLINE) += 1;
    for (;;) {
        /* Read first, so that a ticket published before the order to stop is never missed. */
        bool stopping = leaving || *word(run->control + P_SHUTDOWN) != 0;

        if (claim(run, &ticket))
            serve(task, &ticket);
        else if (stopping)
            break;
        else
            nap();
        *word(node_record(task) + N_HEARTBEAT) += 1;
    }
    halt(run);
    return NULL;
}

static void join_nodes(struct run *run)
{
    for (uint32_t node = 0; node < run->nodes; node++)
        pthread_join(run->threads[node], NULL);
}

static void start_nodes(struct run *run, uint32_t gen, uint32_t slot)
{
    static struct task tasks[MAX_NODES];

    run->gen = gen;
    run->slot = slot;
    run->control = PROG_CTL + PROG_CTL_BYTES * slot;
    run->entry = read_entry(slot);
    run->view = field(&run->entry, PT_VIEW_OFF);
    run->nodes = field(&run->entry, PT_NODES);
    if (run->nodes < 1 || run->nodes > MAX_NODES)
        refuse("PT_NODES is out of range");
    if ((uint64_t)run->view + field(&run->entry, PT_VIEW_BYTES) > MAILBOX_BYTES)
        refuse("the view leaves the mailbox");
    run->live = run->nodes;
    for (uint32_t node = 0; node < run->nodes; node++) {
        tasks[node] = (struct task){.run = run, .node = node};
        if (pthread_create(&run->threads[node], NULL, run_node, &tasks[node]) != 0)
            refuse("cannot start a node");
    }
}

/* Takes a space and a decimal u32 off the front of `*text`. */
static bool take_number(char **text, uint32_t *number)
{
    if ((*text)[0] != ' ' || (*text)[1] < '0' || (*text)[1] > '9')
        return false;
    unsigned long long value = strtoull(*text, text, 10);
    *number = (uint32_t)value;
    return value <= UINT32_MAX;
}

static bool parse_run(char *line, uint32_t *gen, uint32_t *slot)
{
    if (strncmp(line, "run", 3) != 0)
        return false;
    line += 3;
    return take_number(&line, gen) && take_number(&line, slot) && strcmp(line, "\n") == 0 &&
           *slot < SLOTS;
}

static void obey_commands(struct run *run)
{
    char *line = NULL;
    size_t room = 0;
    uint32_t gen, slot;

    while (getline(&line, &room, stdin) > 0 && strcmp(line, "exit\n") != 0) {
        if (parse_run(line, &gen, &slot) && run->live == 0) {
            join_nodes(run);
            start_nodes(run, gen, slot);
        }
    }
    free(line);
}

static void attach(void)
{
    const char *abi = getenv("MESH_NATIVE_ABI");
    struct stat file;

    if (!abi || strcmp(abi, "1") != 0)
        refuse("no host started this worker: MESH_NATIVE_ABI is not 1");
    if (fstat(MAILBOX_FD, &file) != 0 || file.st_size != MAILBOX_BYTES)
        refuse("the mailbox is missing, or has the wrong size");
    mailbox = mmap(NULL, MAILBOX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, MAILBOX_FD, 0);
    if (mailbox == MAP_FAILED)
        refuse("cannot map the mailbox");
    if (*word(H_MAGIC) != MAILBOX_MAGIC || *word(H_VERSION) != MAILBOX_VERSION)
        refuse("the mailbox has the wrong magic number or version");
}

int main(void)
{
    static struct run run;

    ops_start();
    signal(SIGPIPE, SIG_IGN);
    attach();
    dprintf(STATUS_FD, "ready 1\n");
    obey_commands(&run);
    leaving = true;
    join_nodes(&run);
    return 0;
}
