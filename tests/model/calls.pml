/*
 * Task pages, hints, the doorbell and recovery: abi/pages.c and abi/doorbell.c, as they are used by
 * worker-sdk/serve.c, client-sdk/direct.c and wait.c, and supervisor/daemon/calls/direct.c. Inlines
 * are named after the C functions. tests/model/run sets the sizes, and the BUG_ switches, each of
 * which must be caught.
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
 * Left out: memory weaker than sequential consistency, tickets, areas and their borrowing, halting,
 * the watchdog, the poller's thread, a paused gate, stray writes, and the death of the host.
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
/*
 * TIMERS:  a sleeping caller wakes and nudges when nothing else can happen.
 * TIDY:    idle nodes may clear hints.
 * QUICK:   a node may stay "searching" while it works.
 * SLOW:    the first call's task lasts until the second has been answered.
 * STOP:    the host may shut the gate.
 * IN_TURN: the second caller starts once the first is done, dead or paused.
 */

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
#define ACCEPTED 4
#define ERROR    5

/* The state word, in a byte. */
#define LETTER(s)            ((s) & 7)
#define OWNER(s)             ((s) >> 3 & 3)
#define RETRIED              32
#define NUMBER(s)            ((s) >> 6)
#define WITH(s, letter, who) ((s) & 224 | (who) << 3 | (letter))
#define IN_FLIGHT(s)         (LETTER(s) >= QUEUED && LETTER(s) <= HELD)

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

#define UNLEASED 0
#define LEASED   1
#define CLOSED   2 /* the socket has, and the host has yet to notice */
#define DRAINING 3

/* Shared memory. Requests and responses hold the id of their call, from 1. */
byte state[PAGES], request[PAGES], response[PAGES];
bool use_call[PAGES], waiting[PAGES], gate_shut;
byte hints, bell[NODES];

/* The kernel's, and the host's own. */
byte node_futex[NODES], page_futex[PAGES];
byte health[NODES], lease[PAGES];

/* Only for the checks. */
typedef history {
    unsigned runs : 2;
    unsigned retries : 2;
    bool answered;
    bool never_started;
};
history calls[LAST_ID + 1];

byte faults_left = FAULTS, give_ups_left = GIVE_UPS, nudges_left = NUDGES;
bool calm;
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

/* For whoever holds page p, whose word is `seen`. */
inline finish(letter)
{
    d_step {
        assert(state[p] == seen && !calls[request[p]].answered);
        calls[request[p]].answered = true;
        state[p] = WITH(seen, letter, 0);
        seen = 0
    };
    if
    :: d_step { waiting[BELL(p)]; waiting[BELL(p)] = false };
       COUNT(page_futex[BELL(p)]);
       d_step { WAKE(page_futex[BELL(p)]); p = 0 }
    :: d_step { !waiting[BELL(p)]; p = 0 }
    fi
}

/* In this order, since `blow` goes by process number. */
#include "node.pml"
#include "caller.pml"
#include "host.pml"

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
