/*
 * The kill test's ledger: a sparse file that the killer, its callers and their workers all map.
 *
 * Every call has a number, which is its arg. All else about it follows from that and the seed, so
 * a worker can check a request, and a caller a response, with nothing else passed between them.
 */
#ifndef TESTS_LEDGER_H
#define TESTS_LEDGER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define LEDGER_VARIABLE "CHAOS_LEDGER"

enum {
    LEDGER_CALLS = 1 << 30,
    LEDGER_CALLERS = 40,
    LEDGER_DEPTH = 16, /* the most calls that one caller has in flight */
    LEDGER_NEWCOMERS = 64,
    LARGEST_PAYLOAD = 320 * 1024,
    HUGE_PAYLOAD = 1536 * 1024, /* more than a node will copy */
    RECORD_BYTES = 256,
    RECORDS_PER_CALL = 8, /* that a producer pushes */
    MOST_PIECES = 6,
};

/* The bits of a victim's `param`. */
enum {
    TRAIT_TAKES_POISON = 1,
    TRAIT_HAS_WINDOW = 2,
    TRAIT_HANGS = 4,
    TRAIT_HUGE = 8, /* its payloads go up to HUGE_PAYLOAD */

    /*
     * A node changes how it keeps its rooms after hundreds of like calls. So these have requests of
     * much the same length and small responses, and the killer spares their workers.
     */
    TRAIT_STEADY = 16,
    TRAIT_EMITS = 32,
    TRAIT_KEPT = 64, /* its pieces pass through a keeper, and are lost if that is killed first */
    TRAIT_SANDBOXED = 128,
};

/* A call's payloads. */
enum {
    PART_REQUEST,
    PART_RESPONSE,
    PART_PIECE, /* plus its number */
};

enum {
    VICTIM_OP_NOTHING = 16,
    VICTIM_OP_FILL = 17, /* fills its log in memory, and touches all of its view */
};

/* entry.verdict is one of these, or 1 + a mesh_status. */
enum {
    VERDICT_NONE = 0,
    VERDICT_CANCELLED = 0xfe,
    VERDICT_ORPHANED = 0xff, /* its caller was killed first */
};

enum conduct {
    TASK_ENDS,
    TASK_HANGS,
    TASK_HEEDS, /* it goes on until it is told that it is cancelled */
};

/* What a caller does about a task that will not end by itself. */
enum remedy {
    REMEDY_NONE,
    REMEDY_TIMEOUT,
    REMEDY_LIMIT,
    REMEDY_CANCEL, /* these two once the task has started */
    REMEDY_DEATH,
    REMEDIES,
};

/* What a run has to meet, or it would prove nothing about it. */
enum case_kind {
    CASE_STREAM_WHOLE,
    CASE_STREAM_CUT,     /* by a death, after some pieces */
    CASE_STREAM_LEFT,    /* by its reader, after some pieces */
    CASE_STREAM_RETRIED, /* after a death before its first piece */
    CASE_RETRY_WITHHELD, /* after a death that came later */
    CASE_PIECES_JOINED,
    CASE_CANCELLED_EARLY, /* without a look at whether it had started */
    CASE_SANDBOXED_OK,
    CASE_SANDBOXED_KILLED,
    CASE_GUEST_OK,
    CASE_GUEST_KILLED,
    CASE_GUEST_SEARCH, /* that came upon its own user's bytes, and so could have found others' */
    CASES,
};

struct entry {
    uint8_t program; /* 1 + its index; 0 if the caller was killed before it could send the call */
    uint8_t runs;
    uint8_t verdict;
    bool started;
    bool was_told;             /* by mesh_ctx_cancelled */
    uint8_t pushed, popped;    /* a bit for each of its records */
    uint8_t emitted, received; /* pieces */
    uint8_t guest;             /* 1 + the number of the user who sent it, or 0 for our own */
};

/* A caller's place, which passes to the next when it is killed. */
struct seat {
    _Alignas(64) uint32_t open[LEDGER_DEPTH]; /* numbers of calls in flight, or 0 */
    uint32_t drained;                         /* the last calm in which all its calls ended */
};

/*
 * On a machine with few CPUs, a signal from another process mostly finds its target asleep. So the
 * killer also offers fuses: a busy process takes one, and a timer kills it microseconds later, at
 * whatever instruction it has reached.
 */
struct fuses {
    uint32_t offered, lit;
};

/* What the soak's supervisor says of itself, at each tick that finds its lanes idle. */
struct gauge {
    uint64_t readings, heap_bytes, leased_pages;
};

struct ledger {
    uint64_t seed;
    uint32_t calm; /* counts up; while it is odd, callers start nothing */
    uint32_t complaints;
    struct fuses worker_fuses, caller_fuses;
    pid_t newcomers[LEDGER_NEWCOMERS]; /* that the killer has yet to hear of; templates negated */
    struct seat seats[LEDGER_CALLERS];
    uint32_t pops_under_way; /* in the end, those that a death cut short */
    uint32_t hangs[REMEDIES];
    uint64_t cases[CASES];
    uint32_t ticket_wraps, page_wraps;
    uint32_t upgrades, rollbacks, scalings, changes_failed; /* of the soak's administrator */
    struct gauge gauge;
    uint32_t last_call;
    struct entry entries[];
};

struct plan {
    uint32_t request_len, response_len;
    uint32_t written_len; /* of the response's room, which may be far more than it answers */
    uint32_t work_ns, nap_ns;
    bool poison;    /* it crashes its worker */
    bool edits;     /* its request, in place */
    bool searches;  /* the whole of both rooms for foreign bytes, and not only their starts */
    bool is_stream; /* or its pieces are joined to its response */
    uint32_t pieces, piece_lens[MOST_PIECES]; /* it emits them before it crashes or hangs */
    enum conduct conduct;
    enum remedy remedy;
};

/* Exits on failure. */
struct ledger *ledger_map(const char *path);

/* Prints, and makes the run fail. */
void ledger_complain(struct ledger *ledger, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void ledger_note(struct ledger *ledger, enum case_kind kind);

/* Takes a fuse now and then, if one is on offer. */
void fuse_consider(struct fuses *fuses, uint32_t call);

/* A hanging task holds a lock on the ledger, which only the end of its process lets go. */
_Noreturn void ledger_hang(struct ledger *ledger, enum remedy remedy);
bool ledger_has_hanging_task(void);

uint32_t payload_limit(uint32_t traits);
struct plan ledger_plan(const struct ledger *ledger, uint32_t call, uint32_t traits);

/* Each part of each call has bytes of its own. */
void payload_fill(uint8_t *bytes, size_t len, uint32_t call, uint32_t part);
bool payload_matches(const uint8_t *bytes, size_t len, uint32_t call, uint32_t part);

/* The call that two aligned words in a row come from, or 0 if they are no payload's. */
uint32_t payload_owner(uint64_t first, uint64_t second);

uint32_t random_below(uint64_t *state, uint32_t bound);

#endif
