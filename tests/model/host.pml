/* The host of calls.pml. */

#if PAGES > 1
#define FOR_PAGES(action) action(0); action(1)
#else
#define FOR_PAGES(action) action(0)
#endif

inline retry_or_answer(page)
{
    if
    :: d_step {
           holding[dead] == page + 1 && NAMES(state[page], dead);
#ifdef WATCHDOG
           assert(request[page] == 1);
#endif
           p = page; seen = state[p]
       };
       if
       :: d_step {
              lease[p] != DRAINING && calls[request[p]].retries < RETRIES && IS_WANTED(p);
              calls[request[p]].retries++
          };
#ifdef BUG_RETRY_UNMARKED
          d_step { state[p] = NUMBER(seen) << 6 | QUEUED; p = 0; seen = 0 };
#else
          d_step { state[p] = NUMBER(seen) << 6 | RETRIED | QUEUED; p = 0; seen = 0 };
#endif
          hint(page)
       :: else -> finish(ERROR, p)
       fi
    :: else
    fi
}

inline wake_lease(page)
{
    if
    :: d_step {
           page == BELL(page) && (lease[page] == LEASED || lease[page] == CLOSED);
           COUNT(page_futex[page])
       };
       WAKE(page_futex[page])
    :: else
    fi
}

inline refuse_or_hint(page)
{
    if
    :: d_step {
           gate_shut && STAGE(state[page]) == QUEUED;
           p = page; seen = WITH(state[p], HELD, 0); state[p] = seen;
           calls[request[p]].never_started = !(seen & RETRIED);
           assert(seen & RETRIED || calls[request[p]].runs == 0)
       };
       finish(ERROR, p)
    :: !gate_shut && STAGE(state[page]) == QUEUED -> d_step { hint(page); wake = true }
    :: else
    fi
}

inline enforce_gate()
{
    FOR_PAGES(refuse_or_hint);
    if
    :: d_step { wake; wake = false }; wake_all()
    :: else
    fi
}

inline forget_node(how)
{
    health[dead] = how; holding[dead] = 0; started[dead] = 0; dead = 0
}

/*
 * running_bury, direct_recover and extension_forget_nodes. After a crash the replacement may never
 * come, as in a long backoff.
 */
inline bury()
{
    FOR_PAGES(retry_or_answer);
#ifndef SPINS
#ifndef BUG_NO_WAKE_AFTER_DEATH
    FOR_PAGES(wake_lease);
#endif
    enforce_gate();
#ifndef BUG_DEAD_NODE_STAYS_IN_BELL
    bell[dead] = BUSY;
    wake_all();
#endif
#endif
    if
    :: d_step { forget_node(ALIVE) }
#ifndef WATCHDOG
    :: d_step { health[1 - dead] != BURIED; forget_node(BURIED) }
#endif
    fi
}

/* Left DRAINING, the page is tried again once that can work. */
inline reclaim(page)
{
    seen = state[page]; use_call[page] = false; p = page; lease[p] = DRAINING
}

#define TO_RECLAIM(q) (lease[q] == CLOSED || lease[q] == DRAINING && !WITH_A_NODE(state[q]))
#define ALL_ALIVE     (health[0] == ALIVE && health[1] == ALIVE)

active proctype host()
{
    byte p, seen, dead;
#ifdef WATCHDOG
    byte halted_then, tasks, overdue, process, task, late;
#endif
    bool wake;

end_idle:
    do
    :: d_step { health[0] == CRASHED || health[1] == CRASHED; dead = health[0] != CRASHED };
       bury()
    :: d_step {
           TO_RECLAIM(0) || TO_RECLAIM(PAGES - 1);
           reclaim((TO_RECLAIM(0) -> 0 : PAGES - 1))
       };
       d_step {
           if
           :: STAGE(seen) == QUEUED && state[p] == seen ->
              state[p] = WITH(seen, FREE, 0); lease[p] = UNLEASED
#ifdef BUG_RECLAIM_WHILE_RUNNING
           :: STAGE(seen) == RUNNING -> state[p] = WITH(seen, FREE, 0); lease[p] = UNLEASED
#endif
           :: !IN_FLIGHT(seen) -> lease[p] = UNLEASED
           :: else
           fi;
           p = 0; seen = 0
       }
#ifdef WATCHDOG
    :: if
       :: d_step { ALL_ALIVE && (NEEDS_A_LOOK(0) || NEEDS_A_LOOK(1)); halted_then = halted }
       :: d_step { ALL_ALIVE && looks_left; looks_left--; halted_then = halted }
       fi;
       deal_with_overdue()
    :: d_step { HAS_HALTED(0); run_again(0) }
    :: d_step { HAS_HALTED(1); run_again(1) }
#endif
#ifdef MEND
    :: if
       :: d_step { SEEMS_DAMAGED(state[0], 0); seen = state[0] }
       :: d_step { looks_left; looks_left--; seen = state[0] }
       fi;
       mend_page()
#endif
#ifdef STOP
    :: d_step { !gate_shut; gate_shut = true };
       enforce_gate()
#endif
    od
}
