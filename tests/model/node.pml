/* The nodes of calls.pml. */

#define LOWEST    (bits & 1 -> 0 : 1)
#define MUST_HALT (halt >> me & 1)

/* find_queued reads the hints, and then each hinted page. The rotation may put either first. */
inline read_hints()
{
#ifdef STOP
    if
    :: gate_shut
    :: else -> bits = hints
    fi
#else
    bits = hints
#endif
}

#define TO_CLAIM true
#define TO_KNOW  false

/* In the same step as the look: to the host, a node just after that is like one just before. */
inline name_page()
{
#ifdef BUG_HOLDING_NAMED_LATE
    skip
#else
    holding[me] = p + 1
#endif
}

inline look_at(page, to_claim)
{
    d_step {
        bits >> page & 1;
        if
        :: STAGE(state[page]) == QUEUED && to_claim ->
           bits = 0; p = page; seen = state[p]; name_page()
        :: STAGE(state[page]) == QUEUED && !to_claim -> bits = 0; work_waits = true
        :: else -> bits = bits & ~(1 << page)
        fi
    }
}

inline look(why)
{
    if
    :: look_at(0, why)
#if PAGES > 1
    :: look_at(1, why)
#endif
    fi
}

inline tidy()
{
    bits = hints;
    do
    :: d_step { bits && IN_FLIGHT(state[LOWEST]); bits = bits & bits - 1 }
    :: bits && !IN_FLIGHT(state[LOWEST]) ->
#ifdef BUG_NO_REREAD
       d_step { hints = hints & ~(1 << LOWEST); bits = bits & bits - 1 }
#else
       hints = hints & ~(1 << LOWEST);
       if
       :: IN_FLIGHT(state[LOWEST]) -> d_step { hint(LOWEST); bits = bits & bits - 1 }
       :: d_step { !IN_FLIGHT(state[LOWEST]); bits = bits & bits - 1 }
       fi
#endif
    :: d_step { !bits; node_futex[me] = READ }; break
    od
}

/* Spinning is left out: it only puts off the next claim. */
inline sleep()
{
    if
    :: node_futex[me] = READ
#ifdef TIDY
    :: tidy()
#endif
    fi;
    bell[me] = SLEEPING;
#ifndef BUG_NO_LAST_LOOK
    read_hints();
#endif
    do
#ifdef BUG_LAST_LOOK_TRUSTS_HINTS
    :: d_step { bits; bits = 0; work_waits = true }
#else
    :: look(TO_KNOW)
#endif
#ifdef WATCHDOG
    :: d_step { MUST_HALT && !work_waits; bits = 0; work_waits = true }
#endif
    :: d_step { work_waits; work_waits = false; node_futex[me] = AWAKE; bell[me] = SEARCHING };
       break
    :: d_step {
           !bits && !work_waits && !MUST_HALT;
#ifdef BUG_COUNT_READ_LATE
           node_futex[me] = READ;
#endif
           WAIT(node_futex[me])
       };
end_asleep:
       d_step { node_futex[me] == AWAKE; bell[me] = SEARCHING };
       break
    od
}

inline start_task()
{
    id = request[p];
#ifdef WATCHDOG
    started[me] = id;
#endif
    calls[id].runs++;
    assert(calls[id].runs <= 1 + calls[id].retries && !calls[id].never_started)
}

/* Two options of a loop, which is done once `bits` and `work_waits` are both 0. */
#define RING_IF_WORK_WAITS                                                                         \
    :: look(TO_KNOW)                                                                               \
    :: d_step { work_waits; work_waits = false }; ring()

inline stop_searching_and_start_task()
{
    bell[me] = BUSY;
#ifndef BUG_NO_RING_AFTER_CLAIM
    read_hints();
#endif
    do
    RING_IF_WORK_WAITS
    :: d_step { !bits && !work_waits; start_task() }; break
    od
}

inline end_task()
{
    assert(request[p] == id);
    response[p] = id; id = 0;
#ifdef BUG_LET_GO_EARLY
    holding[me] = 0;
#endif
#ifndef SPINS
    bell[me] = SEARCHING
#endif
}

inline run_page()
{
    if
#ifndef SPINS
    :: stop_searching_and_start_task()
#endif
#if defined(QUICK) || defined(SPINS)
    :: d_step { start_task() }
#endif
    fi;
    if
#ifdef SLOW
    :: d_step { id != 1 || calls[2].answered; end_task() };
#else
    :: d_step { end_task() };
#endif
       finish(ACCEPTED, holding[me])
#ifdef WATCHDOG
    :: id == 1 -> false /* it hangs */
    :: id == 1 -> /* it heeds mesh_ctx_cancelled, and then has only a part of an answer */
       d_step { !IS_WANTED(p); calls[id].was_told = true; end_task() };
#ifdef BUG_CANCELLED_ANSWERS_OK
       finish(ACCEPTED, holding[me])
#else
       finish(ERROR, holding[me])
#endif
#endif
    fi
}

inline claim()
{
#if defined(BUG_OWNER_NAMED_LATE)
    d_step { seen && state[p] == seen; state[p] = WITH(seen, RUNNING, NOBODY) };
    d_step { seen = WITH(seen, RUNNING, me); state[p] = seen }
#elif defined(BUG_HOLDING_NAMED_LATE)
    d_step { seen && state[p] == seen; seen = WITH(seen, RUNNING, me); state[p] = seen };
    holding[me] = p + 1
#elif defined(BUG_CLAIM_WITHOUT_CAS)
    d_step { seen; seen = WITH(seen, RUNNING, me); state[p] = seen }
#else
    d_step { seen && state[p] == seen; seen = WITH(seen, RUNNING, me); state[p] = seen }
#endif
}

#define CAN_CLAIM(q) (hints >> (q) & 1 && STAGE(state[q]) == QUEUED)

inline serve()
{
    read_hints();
    do
    :: look(TO_CLAIM)
    :: claim(); run_page(); break
    :: d_step { seen && state[p] != seen; p = 0; seen = 0; holding[me] = 0 };
#ifdef WATCHDOG
       read_hints() /* with no look at its halt word */
#else
       break
#endif
#ifdef SPINS
    :: !bits && !seen ->
end_spinning:
       CAN_CLAIM(0) || CAN_CLAIM(PAGES - 1) || MUST_HALT;
       break
#else
    :: d_step { !bits && !seen; bell[me] = SEARCHING }; sleep(); break
#endif
    od
}

inline stay_halted()
{
#ifndef SPINS
    bell[me] = BUSY;
    read_hints();
#endif
    do
    RING_IF_WORK_WAITS
    :: d_step { !bits && !work_waits; halted = halted | 1 << me }; break
    od;
    !(halted >> me & 1)
}

inline forget_all()
{
    node_futex[me] = AWAKE;
    p = 0; seen = 0; bits = 0; id = 0; work_waits = false
}

active [NODES] proctype node()
{
    byte me = _pid, p, seen, bits, id;
    bool work_waits;

start:
    {
accept_turn: /* every run is finite, so any cycle is a livelock */
        do
#ifdef WATCHDOG
        :: d_step { !MUST_HALT; started[me] = 0 }; serve()
        :: d_step { MUST_HALT; started[me] = 0 }; stay_halted()
#else
        :: serve()
#endif
        od
    } unless {
#ifdef WATCHDOG
        d_step { health[me] == DOOMED; health[me] = CRASHED; forget_all() }
#else
        atomic { blow?eval(me), health[me]; faults_left--; forget_all() }
#endif
    };
end_down:
    health[me] == ALIVE;
    goto start
}
