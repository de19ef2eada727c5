/*
 * What the test workers can be asked to do. `plain` and `probe` share ops.c, and differ in how they
 * reach the mailbox: each implements the task_ functions below.
 *
 * tests/integration/helpers/ops.py reads the enums, so every member is written `NAME = number,`.
 * An arg shown as (a, b) is `a << 16 | b`.
 *
 * These environment variables each name a file, and change how a worker starts:
 *   START_NEEDS   exit 1 unless it exists        INIT_NEEDS   crash in init unless it exists
 *   START_AWAITS  wait for it before `ready`     INIT_AWAITS  wait for it in init
 * A worker that has to wait prints "waiting for <file>".
 * If INIT_FAILS is set, the probe's init does as OP_FAIL.
 * An OP_TASK whose arg is TASK_GATE prints "at gate <arg>", and first does as OP_GATE.
 * If INIT_DRAWS is set, it first prints as OP_RAND_SEGV.
 * With PUMP_TO set to a slot, each OP_TASK pushes records there. With DRAIN set, it pops and
 * checks.
 */
#ifndef TESTS_WORKERS_OPS_H
#define TESTS_WORKERS_OPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Both workers. An op returns 0 unless it says otherwise. */
enum test_op {
    OP_TASK = 0,          /* counts in VIEW_TASKS, sets bit arg % 32 of VIEW_ARGS; returns arg */
    OP_INIT = 1,          /* counts in VIEW_INITS, then prints "init ran" */
    OP_REQ = 2,           /* responds with the request reversed; returns its length */
    OP_NEXT = 16,         /* returns arg + 1 */
    OP_PID = 17,          /* returns the process id */
    OP_SLEEP = 18,        /* for arg ms; returns arg */
    OP_GATE = 19,         /* counts in VIEW_ENTERED, waits for the file gate-<arg>; returns arg */
    OP_HANG = 20,         /* counts in VIEW_ENTERED and never returns */
    OP_BUMP = 21,         /* adds 1 to the view word at arg; returns the new count */
    OP_LOAD = 22,         /* returns the view word at arg */
    OP_STORE = 23,        /* (offset, value) */
    OP_COUNT = 24,        /* (counter, amount) */
    OP_SEGV = 25,         /* prints "last words: null store" */
    OP_ABORT = 26,        /* prints "last words: abort" */
    OP_OVERFLOW = 27,     /* prints "last words: stack overflow" */
    OP_EXIT = 28,         /* prints "last words: exit", and exits with status arg */
    OP_FAULT = 29,        /* loads the word that lies arg bytes past the view's end */
    OP_INPUT = 30,        /* empties the input queue; returns h, where h = 31 h + byte from 0 */
    OP_PRINT = 31,        /* prints "line <arg>" */
    OP_FLOOD = 32,        /* prints arg MiB with no newline */
    OP_PRINT_BINARY = 33, /* prints escapes, NULs and invalid UTF-8; with an arg, then aborts */
    OP_CLOSE_OUTPUT = 34, /* closes stdout and stderr */
    OP_GRANDCHILD = 35,   /* returns the pid of a child in its own session that ignores SIGTERM */
    OP_TRASH_BLOCK = 36,  /* fills its control block with the byte arg; above 255, arg is a seed */
    OP_TRASH_ALL = 37,    /* likewise the whole mailbox */
    OP_RUN_REQ = 38,      /* (slot, on); returns 1 if the program may ask */
    OP_PEER_LOAD = 39,    /* (slot, offset); returns that view's word, or REFUSED */
    OP_PUSH = 40,         /* (slot, number); returns the code plus PUSH_CODE_OFFSET */
    OP_PUSH_SHORT = 41,   /* to slot arg, likewise, with a record that is too short */
    OP_POP = 42,          /* asks for arg bytes too few; returns the number, REFUSED or TORN */
    OP_PIPE_LEN = 43,     /* of slot arg, or REFUSED */
    OP_EXCHANGE = 44,     /* (round, value); returns the sum, or REFUSED while it is pending */
    OP_ALLOCATE = 50,     /* fills arg MiB and keeps them; returns arg, or REFUSED */
    OP_BURN = 51,         /* spins for arg ms; returns the ms of processor time that it got */
    OP_SEGV_IF = 55,      /* prints "word <the view word at arg>"; as OP_SEGV unless that is 0 */
    OP_JOB = 254,         /* see enum job_arg */
};

/* The plain worker alone. */
enum plain_op {
    OP_ARM = 48, /* (step, signal): it sends itself that signal when it next comes to that step */
};

enum pipe_step {
    STEP_TOOK_OFF = 1,
    STEP_SAW_THE_SLOT = 2,
    STEP_RESOLVED = 3,
    STEP_MOVED_THE_HEAD = 4,
    STEP_TAGGED = 5,
    STEP_WROTE_A_WORD = 6,
    STEP_SUMMED = 7,
    STEP_FILLED = 8,
    STEP_COPIED = 9,
    STEP_MOVED_THE_TAIL = 10,
    STEP_FREED = 11,
};

enum pipe_limit {
    RECORD_BYTES = 64,
    PUSH_CODE_OFFSET = 10, /* since -1 would be R_BAD_OP */
    MOST_PUMPED = 0x800000,
    MOST_SENDERS = 2,
};

/* The probe alone. */
enum probe_op {
    OP_STRAY = 64,         /* prints "last words: stray store", and stores at mailbox offset arg */
    OP_SCRATCH_LOAD = 65,  /* returns the scratch word at arg */
    OP_SCRATCH_STORE = 66, /* (offset, value) */
    OP_SHARED_LOAD = 67,   /* returns the node's shared word at arg */
    OP_SHARED_STORE = 68,  /* (offset, value) */
    OP_RAND = 69,          /* skips arg numbers; returns the low half of the next */
    OP_PANIC = 70,         /* with the message "panic <arg>" */
    OP_FACT = 71,          /* returns the fact that arg names */
    OP_ACCESS = 72,        /* (target, access), with operands in the view; returns its bool, or 1 */
    OP_CLOCKS = 73,        /* puts mesh_worker_now_ns, then mesh_ctx_host_ns, in VIEW_BUFFER */
    OP_COUNTER = 74,       /* returns counter arg */
    OP_FIND = 75,          /* returns the slot of the name in VIEW_BUFFER, or REFUSED */
    OP_PROG_STATE = 76,    /* of slot arg */
    OP_PROG_NAME = 77,     /* puts slot arg's 17 bytes in VIEW_BUFFER */
    OP_MAILBOX_BUMP = 78,  /* adds 1 to the mailbox word at arg; returns the count, or REFUSED */
    OP_FAIL = 79,          /* with the message "failure <arg>"; returns arg */
    OP_PIPE_FREE = 80,     /* of slot arg, or REFUSED */
    OP_RAND_SEGV = 85,     /* prints "drew <a number>", and then as OP_SEGV */
};

/* The loader alone, beside OP_PID, OP_PRINT and OP_ABORT. */
enum loader_op {
    LOADER_TASKS = 96,       /* returns how many this process has begun */
    LOADER_READ = 97,        /* returns the next word of the file `data` */
    LOADER_SOCKET = 98,      /* returns the inode of main's socket */
    LOADER_PARALLEL = 99,    /* returns how many of three OpenMP threads ran */
    LOADER_NODES = 100,      /* MESHVISOR_NODE or REFUSED, (in main, in its fork handler) */
    LOADER_CHILD = 101,      /* returns the pid of a child that never ends */
    LOADER_EDIT = 102,       /* swaps arg for a byte of the model */
    LOADER_SAY_HALTED = 103, /* on the status pipe, as its first run would */
};

enum fact {
    FACT_SLOT = 0,
    FACT_NODE = 1,
    FACT_NODES = 2,
    FACT_TICKET = 3,
    FACT_PARAM = 4,
    FACT_SMS = 5,
    FACT_SYSTEM = 6,
    FACT_SYSTEMS = 7,
    FACT_PEER_MODE = 8,
    FACT_LANE = 9,
    FACT_LEADER = 10,
    FACT_GROUP = 11, /* (rank, size), or REFUSED */
    FACT_VIEW_LEN = 12,
    FACT_SCRATCH_BYTES = 13,
    FACT_SCRATCH_PTR = 14, /* the length that comes with the pointer, or REFUSED for NULL */
    FACT_SHARED_LEN = 15,
    FACT_INPUT_PENDING = 16,
    FACT_USER = 17,         /* the word that `user` points to, USER_WORD */
    FACT_HAS_RESPONSE = 18, /* whether the response's view points anywhere */
};

enum target {
    TARGET_VIEW = 0,
    TARGET_CTX = 1, /* the view, through the mesh_ctx_ shorthands for loads and stores */
    TARGET_SUB = 2, /* VIEW_SUB_LEN bytes of the view, from VIEW_SUB_OFF */
    TARGET_SHARED = 3,
    TARGET_SCRATCH = 4,
    TARGET_REQUEST = 5,
    TARGET_RESPONSE = 6,
    TARGET_PEER = 32, /* plus its slot */
};

/* Each is made at VIEW_OFFSET, to or from VIEW_BUFFER. Copies take their count from VIEW_COUNT. */
enum access {
    ACCESS_U8 = 0,
    ACCESS_U32 = 1,
    ACCESS_U64 = 2,
    ACCESS_F32 = 3,
    ACCESS_SET_U8 = 4,
    ACCESS_SET_U32 = 5,
    ACCESS_SET_U64 = 6,
    ACCESS_SET_F32 = 7,
    ACCESS_ADD_U32 = 8,
    ACCESS_LEN = 9,
    ACCESS_READ = 10,
    ACCESS_WRITE = 11,
    ACCESS_READ_F32S = 12,
    ACCESS_WRITE_F32S = 13,
};

/* Args that change OP_REQ. Any other leaves it a plain echo. */
enum request_arg {
    REQ_CRASH = 1000001,    /* as OP_SEGV */
    REQ_SILENT = 1000002,   /* returns without responding */
    REQ_TOO_LONG = 1000003, /* responds with one byte more than the maximum */
    REQ_FAIL = 1000004,     /* the probe alone: responds, and then as OP_FAIL */
    REQ_TELL = 1000055,     /* prints "request <its hash, as OP_INPUT>", and then as OP_SEGV */
    REQ_OBEY = 1000056,     /* counts in VIEW_TASKS; obeys "crash", "silent", "gate" and "nap" */
    REQ_GATE = 2000000,     /* this arg and those above: as OP_GATE first, then the echo */
};

/* What the sloppy worker does with a request. Those that wait first count in VIEW_ENTERED. */
enum sloppy_arg {
    SLOPPY_ECHO = 0,
    SLOPPY_LITTERS = 1,          /* writes over its request and all its room, and answers a byte */
    SLOPPY_WRITES_NOTHING = 2,   /* and responds with as many bytes as the request says */
    SLOPPY_OVERREADS = 3,        /* echoes as many bytes as the request says */
    SLOPPY_COUNTS_LEFTOVERS = 4, /* bytes that are not 0, in its room and behind its request */
    SLOPPY_EDITS_AND_ABORTS = 5, /* unless it finds the request edited already */
    SLOPPY_SPINS = 6,            /* edits its request, and never returns */
    SLOPPY_HEEDS = 7,            /* once cancelled, counts in VIEW_BUMPS and echoes a half */
    SLOPPY_WAITS = 8,            /* for the file gate-1, and then echoes */
    SLOPPY_IS_NOT_THREAD_SAFE = 9,
    SLOPPY_FILLS_MAPPINGS = 10, /* and then counts in VIEW_BUMPS */
};

/*
 * OP_JOB counts in VIEW_TASKS, and heeds TASK_GATE. It puts the item in an 8-byte job_out record,
 * and if that is odd, ~item in a job_payload record too. It returns 7. These low halves change
 * that.
 */
enum job_arg {
    JOB_FAILS = 1000,
    JOB_CRASHES = 2000, /* prints "item <the item>", and then as OP_SEGV */
};

enum op_result {
    REFUSED = 0xdead,
    TORN = 0xbad0bad,
    USER_WORD = 0x5eed,
};

/* Offsets in the view. Tests may use the bytes from VIEW_OWNED on as they like. */
enum view_word {
    VIEW_BUMPS = 0, /* where OP_BUMP counts when its arg is 0 */
    VIEW_INITS = 4,
    VIEW_TASKS = 8,
    VIEW_ARGS = 12,
    VIEW_ENTERED = 16,
    VIEW_NUMBERED = 32, /* records that PUMP_TO has made, and that it has pushed */
    VIEW_SENT = 36,
    VIEW_RECEIVED = 40, /* records that DRAIN has popped, and those that were torn or repeated */
    VIEW_WRONG = 44,
    VIEW_SUB_OFF = 64,
    VIEW_SUB_LEN = 68,
    VIEW_OFFSET = 72,
    VIEW_COUNT = 80,   /* a u64 */
    VIEW_BUFFER = 128, /* up to VIEW_OWNED */
    VIEW_OWNED = 256,
    VIEW_JOB_BASE = 256, /* these three for OP_JOB only */
    VIEW_JOB_OUT = 512,
    VIEW_JOB_PAYLOAD = 1024,
    VIEW_BYTES = 4096,
    VIEW_SEEN = 0x10000, /* DRAIN needs a larger view */
};

struct task;

struct bytes {
    uint8_t *data;
    uint32_t len;
};

uint32_t task_slot(const struct task *task);
uint32_t task_ticket(const struct task *task);
uint32_t task_view_len(const struct task *task);
uint32_t task_load(const struct task *task, uint32_t off);
void task_store(const struct task *task, uint32_t off, uint32_t value);
/* Returns the old value. */
uint32_t task_add(const struct task *task, uint32_t off, uint32_t amount);
void task_set_bits(const struct task *task, uint32_t off, uint32_t bits);
void task_count(const struct task *task, uint32_t counter, uint32_t amount);
struct bytes task_request(const struct task *task);
struct bytes task_response(const struct task *task);
void task_respond(const struct task *task, uint32_t len);
bool task_input_pop(const struct task *task, uint8_t *byte);
bool task_request_run(const struct task *task, uint32_t slot, bool on);
bool task_peer_load(const struct task *task, uint32_t slot, uint32_t off, uint32_t *value);
int32_t task_push(const struct task *task, uint32_t slot, const void *record, uint32_t len);
bool task_pop(const struct task *task, void *record, uint32_t len);
bool task_pipe_len(const struct task *task, uint32_t slot, uint32_t *len);
bool task_exchange(const struct task *task, uint64_t round, const float mine[8], float sum[8]);

/* The first thing that main calls. */
void ops_start(void);
void ops_init(const struct task *task);
uint32_t ops_run(const struct task *task, uint32_t op, uint32_t arg);

/* pipe_ops.c, for ops.c. */
void pipe_ops_flow(const struct task *task);
uint32_t pipe_ops_run(const struct task *task, uint32_t op, uint32_t arg);

/* Prints the last words, then stores through a pointer that no sanitizer gets to look at. */
void ops_wild_store(const char *words, volatile uint32_t *target);

static inline uint32_t arg_high(uint32_t arg)
{
    return arg >> 16;
}

static inline uint32_t arg_low(uint32_t arg)
{
    return arg & 0xffff;
}

#endif
