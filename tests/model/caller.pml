/* The callers of calls.pml. mine[p] is the call that this one awaits on page p, if any. */

#define SECOND       (first + LEASE - 1)
#define AWAITS_ANY   (mine[first] || mine[SECOND])
#define IS_OVER(s)   (!IN_FLIGHT(s) || STAGE(s) == EXPIRED)
#define HAS_ENDED(q) (mine[q] && IS_OVER(state[q]))
#ifdef BUG_REUSE_WHILE_RUNNING
#define CAN_TAKE(q) (!mine[q])
#elif defined(BUG_REUSE_WHILE_EXPIRED)
#define CAN_TAKE(q) (!mine[q] && IS_OVER(state[q]))
#else
#define CAN_TAKE(q) (!mine[q] && !IN_FLIGHT(state[q]))
#endif
#define CAN_CALL (made < CALLS && (CAN_TAKE(first) || CAN_TAKE(SECOND)))
#define HAS_NEWS (HAS_ENDED(first) || HAS_ENDED(SECOND))
#ifdef WATCHDOG
#define MAY_GIVE_UP(q) (give_ups_left && mine[q] == 1)
#else
#define MAY_GIVE_UP(q) (give_ups_left && mine[q])
#endif

inline put()
{
    use_call[p] = false; mine[p] = 0; p = 0; stalled = false
}

inline collect()
{
    assert(calls[mine[p]].answered && request[p] == mine[p]);
    if
    :: STAGE(state[p]) == ACCEPTED -> assert(response[p] == mine[p] && !calls[mine[p]].was_told)
    :: STAGE(state[p]) == EXPIRED || STAGE(state[p]) == LATE -> assert(HAS_LIMIT && mine[p] == 1)
    :: else -> assert(STAGE(state[p]) == ERROR)
    fi;
    put()
}

inline withdraw()
{
    calls[mine[p]].never_started = !(state[p] & RETRIED);
    assert(state[p] & RETRIED || calls[mine[p]].runs == 0);
    state[p] = WITH(state[p], FREE, 0)
}

inline give_up()
{
    if
#ifdef BUG_WITHDRAW_WITHOUT_CAS
    :: STAGE(state[p]) == QUEUED -> d_step { withdraw(); put() }
#else
    :: d_step { STAGE(state[p]) == QUEUED; withdraw(); put() }
#endif
    :: STAGE(state[p]) == RUNNING || STAGE(state[p]) == HELD -> d_step { put() }
    :: d_step { IS_OVER(state[p]); collect() }
    fi
}

inline take(page)
{
    made++; mine[page] = (_pid - NODES) * CALLS + made;
    use_call[page] = true; request[page] = mine[page]
}

inline queue(page)
{
    state[page] = (NUMBER(state[page]) + 1 & 3) << 6 | QUEUED;
    hint(page);
#ifndef SPINS
    ring();
#endif
#if defined(STOP) && !defined(BUG_NO_LOOK_AT_GATE)
    if
    :: gate_shut ->
       if
       :: d_step { STAGE(state[page]) == QUEUED; p = page; withdraw(); put() }
       :: else
       fi
    :: else
    fi
#endif
}

inline hint_again(page)
{
    if
    :: mine[page] && STAGE(state[page]) == QUEUED ->
#ifndef BUG_NUDGE_WITHOUT_HINT
       hint(page);
#endif
       wake = true
    :: else
    fi
}

inline chores()
{
    hint_again(first);
#if LEASE > 1
    hint_again(SECOND);
#endif
    if
    :: d_step { wake; wake = false };
#ifdef BUG_NUDGE_ONLY_RINGS
       ring()
#else
       wake_all()
#endif
    :: else
    fi
}

/* A call may wait for ever only inside a paused node, or when no node is left. */
#define EXCUSED(q)                                                                                 \
    (!mine[q] || health[0] != ALIVE && health[1] != ALIVE ||                                       \
     STAGE(state[q]) == RUNNING && health[OWNER(state[q])] == PAUSED)

/* Nothing else can happen. One nudge must be enough, unless another fault has come since. */
inline stall()
{
    if
    :: d_step {
           !stalled || faults_then != faults_left || HAS_NEWS;
           stalled = true; faults_then = faults_left
       };
       chores()
    :: else ->
       d_step { assert(EXCUSED(first) && EXCUSED(SECOND)); p = (mine[first] -> first : SECOND) };
       give_up()
    fi
}

inline stop_waiting()
{
    page_futex[first] = AWAKE; waiting[first] = false
}

inline sleep_on_pages()
{
    waiting[first] = true;
#ifdef BUG_CALLER_NO_LAST_LOOK
    WAIT(page_futex[first]);
#else
    if
    :: HAS_ENDED(first) -> page_futex[first] = AWAKE
    :: else ->
#if LEASE > 1
       if
       :: HAS_ENDED(SECOND) -> page_futex[first] = AWAKE
       :: else -> WAIT(page_futex[first])
       fi
#else
       WAIT(page_futex[first])
#endif
    fi;
#endif
    if
    :: d_step { page_futex[first] == AWAKE; stop_waiting() }
#ifdef WATCHDOG
    :: d_step { MAY_GIVE_UP(first); give_ups_left--; stop_waiting(); p = first }; give_up()
#endif
#ifdef TIMERS
    :: atomic { timeout; stop_waiting(); calm = false };
       stall()
#endif
    fi
}

inline make_calls()
{
    do
    :: d_step { made < CALLS && CAN_TAKE(first); take(first) }; queue(first)
    :: d_step { HAS_ENDED(first); p = first; collect() }
#if LEASE > 1
    :: d_step { made < CALLS && !CAN_TAKE(first) && CAN_TAKE(SECOND); take(SECOND) }; queue(SECOND)
    :: d_step { HAS_ENDED(SECOND); p = SECOND; collect() }
    :: d_step { MAY_GIVE_UP(SECOND); give_ups_left--; p = SECOND }; give_up()
#endif
    :: d_step { MAY_GIVE_UP(first); give_ups_left--; p = first }; give_up()
    :: d_step { nudges_left && AWAITS_ANY; nudges_left-- };
       if
       :: chores()
       :: forget_searchers(); ring() /* mesh_doorbell_nudge */
       fi
#ifndef SPINS
    :: d_step { AWAITS_ANY && !HAS_NEWS && !CAN_CALL; page_futex[first] = READ };
       sleep_on_pages()
#endif
    :: !AWAITS_ANY && !CAN_CALL -> break /* done, or refused as BUSY */
    od
}

#ifdef IN_TURN
bool one_is_gone;
#define MAY_START (_pid == NODES || one_is_gone)
#else
#define MAY_START true
#endif

active [CALLERS] proctype caller()
{
    byte first = (_pid - NODES) * LEASE % PAGES;
    byte mine[PAGES], p, made, faults_then, how = CRASHED;
    bool wake, stalled;

    d_step {
        lease[first] == UNLEASED && lease[SECOND] == UNLEASED && MAY_START;
        lease[first] = LEASED; lease[SECOND] = LEASED
    };
    {
        make_calls()
    } unless {
        atomic { blow?eval(_pid), how; faults_left-- }
    };
    atomic {
#ifdef IN_TURN
        one_is_gone = true;
#endif
        page_futex[first] = AWAKE;
        if
        :: how == CRASHED && (PAGES < CALLERS * LEASE || AWAITS_ANY) ->
           lease[first] = CLOSED; lease[SECOND] = CLOSED
        :: else /* paused, or nobody wants the pages */
        fi;
        mine[first] = 0; mine[SECOND] = 0;
        p = 0; made = 0; faults_then = 0; how = 0; wake = false; stalled = false
    };
end_gone:
    false
}
