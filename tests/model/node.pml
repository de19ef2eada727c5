/* The nodes of calls.pml. */

#define LOWEST (bits & 1 -> 0 : 1)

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

inline look_at(page, to_claim)
{
    d_step {
        bits >> page & 1;
        if
        :: LETTER(state[page]) == QUEUED && to_claim -> bits = 0; p = page; seen = state[p]
        :: LETTER(state[page]) == QUEUED && !to_claim -> bits = 0; work_waits = true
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
    :: d_step { work_waits; work_waits = false; node_futex[me] = AWAKE; bell[me] = SEARCHING };
       break
    :: d_step {
           !bits && !work_waits;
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
    calls[id].runs++;
    assert(calls[id].runs <= 1 + calls[id].retries && !calls[id].never_started)
}

inline stop_searching_and_start_task()
{
    bell[me] = BUSY;
#ifndef BUG_NO_RING_AFTER_CLAIM
    read_hints();
#endif
    do
    :: look(TO_KNOW)
    :: d_step { work_waits; work_waits = false }; ring()
    :: d_step { !bits && !work_waits; start_task() }; break
    od
}

inline run_page()
{
    if
    :: stop_searching_and_start_task()
#ifdef QUICK
    :: d_step { start_task() }
#endif
    fi;
    atomic {
#ifdef SLOW
        id != 1 || calls[2].answered;
#endif
        assert(request[p] == id);
        response[p] = id; id = 0; bell[me] = SEARCHING
    };
    finish(ACCEPTED)
}

inline claim()
{
#if defined(BUG_OWNER_NAMED_LATE)
    d_step { seen && state[p] == seen; state[p] = WITH(seen, RUNNING, NOBODY) };
    d_step { seen = WITH(seen, RUNNING, me); state[p] = seen }
#elif defined(BUG_CLAIM_WITHOUT_CAS)
    d_step { seen; seen = WITH(seen, RUNNING, me); state[p] = seen }
#else
    d_step { seen && state[p] == seen; seen = WITH(seen, RUNNING, me); state[p] = seen }
#endif
}

inline serve()
{
    read_hints();
    do
    :: look(TO_CLAIM)
    :: claim(); run_page(); break
    :: d_step { seen && state[p] != seen; p = 0; seen = 0 }; break
    :: d_step { !bits && !seen; bell[me] = SEARCHING }; sleep(); break
    od
}

active [NODES] proctype node()
{
    byte me = _pid, p, seen, bits, id;
    bool work_waits;

start:
    {
accept_turn: /* every run is finite, so any cycle is a livelock */
        do
        :: serve()
        od
    } unless {
        atomic {
            blow?eval(me), health[me];
            faults_left--;
            node_futex[me] = AWAKE;
            p = 0; seen = 0; bits = 0; id = 0; work_waits = false
        }
    };
end_down:
    health[me] == ALIVE;
    goto start
}
