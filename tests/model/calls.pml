/*
 * Task pages, hints, the doorbell, recovery and cancellation: abi/pages.c and abi/doorbell.c, as
 * they are used by worker-sdk/serve.c and page_call.c, client-sdk/direct*.c and lease.c, and the
 * daemon's calls/direct.c and program/overdue.c. Inlines are named after the C functions.
 * tests/model/run sets the sizes, and the BUG_ switches, each of which must be caught.
 *
 * A crash or a pause may come between any two steps. A pause lasts for ever, since shorter ones are
 * just interleavings. A step is one racing access to shared memory, or one system call. To keep the
 * states few, a CAS that is tried until it works is one step, work that races with nothing shares a
 * step with an access, and locals go back to 0 after use.
 *
 * Assertions check that a call runs once for each try that the host allowed, never runs once it is
 * reported as not started, is answered once, and gets its own answer. A lost call or wake-up leaves
 * a caller blocked, which is an invalid end state, or with TIMERS fails the assertion in stall().
 *
 * With WATCHDOG, a task that is never ended leaves its node blocked, which is one too. Assertions
 * check that a kill takes no other call, and that a task which knew itself cancelled never gets A.
 *
 * Left out: memory weaker than sequential consistency, tickets, areas and their borrowing, the
 * files of other users, task_ms, the poller's thread, a paused gate, stray writes but for STRAY's,
 * and the death of the host.
 */

#ifndef CALLERS
#define CALLERS 1
#endif
#ifndef CALLS /* of each caller */
#define CALLS 1
#endif
#ifndef LEASE /* pages of each caller: 1 or 2 */
#define LEASE 1
#endif
#ifndef PAGES /* with too few, callers wait for each other's */
#define PAGES (CALLERS * LEASE)
#endif
#ifndef FAULTS /* of the kinds NODE_CRASH, NODE_PAUSE, CALLER_CRASH and CALLER_PAUSE */
#define FAULTS 0
#endif
#ifndef RETRIES
#define RETRIES 0
#endif
#ifndef GIVE_UPS /* deadlines that may pass at any moment */
#define GIVE_UPS 0
#endif
#ifndef NUDGES /* that may come at any moment, needed or not */
#define NUDGES 0
#endif
#ifndef LOOKS /* by the watchdog, or for damage, that may come at any moment, needed or not */
#define LOOKS 0
#endif
/*
 * TIMERS:  a sleeping caller wakes and nudges when nothing else can happen.
 * TIDY:    idle nodes may clear hints.
 * QUICK:   a node may stay "searching" while it works.
 * SLOW:    the first call's task lasts until the second has been answered.
 * STOP:    the host may shut the gate.
 * IN_TURN: the second caller starts once the first is done, dead or paused.
 * SPINS:   nobody sleeps, which leaves the doorbell and the futexes out.
 * MEND:    the host looks for damaged pages.
 * STRAY:   a stray store may make a queued page look as if a node or the host had it.
 *
 * WATCHDOG: the first call's task may hang, or last until it is cancelled, and the host ends
 *           overdue tasks. Only that call is given up, and it needs GIVE_UPS or one of these two:
 * LIMIT:    it has a limit.
 * DEADLINE: its deadline passes at any moment, and its caller does not notice.
 * THREADS:  the two nodes are one process.
 */

#if defined(WATCHDOG) && defined(NODE_CRASH)
#error with WATCHDOG, every death of a node is taken for a kill by the host
#endif
#ifdef LIMIT
#define HAS_LIMIT true
#else
#define HAS_LIMIT false
#endif

#if PAGES > 2 || CALLERS * CALLS > 3
#error the model has room for two pages and three calls
#endif

#define NODES    2
#define NOBODY   NODES
#define LAST_ID  (CALLERS * CALLS)
#define BELL(p)  ((p) / LEASE * LEASE) /* a lease's first page */

#define FREE     0
#define QUEUED   1
#define RUNNING  2
#define HELD     3
#define EXPIRED  4
#define ACCEPTED 5
#define ERROR    6
#define LATE     7

/* The state word, in a byte. */
#define STAGE(s)            ((s) & 7)
#define OWNER(s)             ((s) >> 3 & 3)
#define RETRIED              32
#define NUMBER(s)            ((s) >> 6)
#define WITH(s, stage, who) ((s) & 224 | (who) << 3 | (stage))
#define IN_FLIGHT(s)         (STAGE(s) >= QUEUED && STAGE(s) <= EXPIRED)
#define WITH_A_NODE(s)       (STAGE(s) == RUNNING || STAGE(s) == EXPIRED)

#define IS_WANTED(q)                                                                               \
    (STAGE(state[q]) == RUNNING && use_call[q] && !(request[q] == 1 && past_deadline))

/* A node's two bits in the doorbell. */
#define BUSY      0
#define SEARCHING 1
#define SLEEPING  2

/* A futex, from its waiter's side. READ means that the count it has read is still current. */
#define AWAKE  0
#define READ   1
#define ASLEEP 2

#define ALIVE   0
#define CRASHED 1
#define PAUSED  2
#define BURIED  3
#define DOOMED  4 /* the host has sent its signal */

#define UNLEASED 0
#define LEASED   1
#define CLOSED   2 /* the socket has, and the host has yet to notice */
#define DRAINING 3

/* Shared memory. Requests and responses hold the id of their call, from 1. */
byte state[PAGES], request[PAGES], response[PAGES];
bool use_call[PAGES], waiting[PAGES], gate_shut;
byte hints, bell[NODES];
byte holding[NODES]; /* a page + 1, or 0 */
byte started[NODES]; /* the task's call, or 0; so it stands for limit_ms too */
byte halt, halted;   /* a bit for each node */

/* The kernel's, and the host's own. */
byte node_futex[NODES], page_futex[PAGES];
byte health[NODES], lease[PAGES];

/* Only for the checks. */
typedef history {
    unsigned runs : 2;
    unsigned retries : 2;
    bool answered;
    bool never_started;
    bool was_told;
};
history calls[LAST_ID + 1];
bool damaged[PAGES];

byte faults_left = FAULTS, give_ups_left = GIVE_UPS, nudges_left = NUDGES, looks_left = LOOKS;
bool calm, past_deadline;
chan blow = [0] of { byte, byte }; /* to whom, and CRASHED or PAUSED */

/* The doorbell. */

#define COUNT(futex) futex = (futex == READ -> AWAKE : futex)
#define WAKE(futex)  futex = (futex == ASLEEP -> AWAKE : futex)
#define WAIT(futex)  futex = (futex == READ -> ASLEEP : futex)

inline count_ring()
{
    d_step { COUNT(node_futex[0]); COUNT(node_futex[1]) }
}

inline ring()
{
    if
    :: d_step { bell[0] == SLEEPING && bell[1] != SEARCHING; bell[0] = SEARCHING };
       count_ring();
       WAKE(node_futex[0])
    :: d_step { bell[0] == BUSY && bell[1] == SLEEPING; bell[1] = SEARCHING };
       count_ring();
       WAKE(node_futex[1])
    :: else
    fi
}

inline forget_searchers()
{
    d_step { bell[0] = bell[0] & SLEEPING; bell[1] = bell[1] & SLEEPING }
}

inline wake_all()
{
    forget_searchers();
    count_ring();
    d_step { WAKE(node_futex[0]); WAKE(node_futex[1]) }
}

/* Pages. */

/* To load the bit first changes nothing. */
inline hint(page)
{
    hints = hints | 1 << page
}

inline answer()
{
    assert(!calls[request[p]].answered);
    calls[request[p]].answered = true
}

/* The last step clears `word` too, which is how a node lets go. */
inline wake_caller(word)
{
    if
    :: d_step { waiting[BELL(p)]; waiting[BELL(p)] = false };
       COUNT(page_futex[BELL(p)]);
       d_step { WAKE(page_futex[BELL(p)]); p = 0; word = 0 }
    :: d_step { !waiting[BELL(p)]; p = 0; word = 0 }
    fi
}

/* For whoever holds page p, whose word was `seen`. Only they leave X, so two CASes are one step. */
inline finish(stage, word)
{
    d_step {
        if
#ifndef BUG_FINISH_WITHOUT_CAS
        :: state[p] == WITH(seen, EXPIRED, OWNER(seen)) -> state[p] = WITH(seen, LATE, 0)
#endif
        :: else ->
           assert(state[p] == seen || STAGE(state[p]) == EXPIRED);
           answer(); state[p] = WITH(seen, stage, 0)
        fi;
        seen = 0
    };
    wake_caller(word)
}

/* In this order, since `blow` goes by process number. */
#include "node.pml"
#include "caller.pml"
#include "watchdog.pml"
#include "host.pml"

#ifdef DEADLINE
active proctype clock()
{
    past_deadline = true
}
#endif

#ifdef STRAY
inline scribble(stage, who)
{
    d_step { STAGE(state[0]) == QUEUED; state[0] = WITH(state[0], stage, who); damaged[0] = true }
}

active proctype stray()
{
end_waiting:
    if
    :: scribble(RUNNING, 0)
    :: scribble(HELD, 0)
    :: skip
    fi
}
#endif

/* While it can strike, nothing counts as stuck. So it may also hold off until the next timer. */
active proctype fate() provided (faults_left > 0 && !calm)
{
end_waiting:
    do
    :: calm = true
#ifdef NODE_CRASH
    :: blow!0, CRASHED
    :: blow!1, CRASHED
#endif
#ifdef NODE_PAUSE
    :: blow!0, PAUSED
    :: blow!1, PAUSED
#endif
#ifdef CALLER_CRASH
    :: blow!NODES, CRASHED
#endif
#ifdef CALLER_PAUSE
    :: blow!NODES, PAUSED
#endif
    od
}
