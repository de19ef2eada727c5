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
           LETTER(state[page]) == RUNNING && OWNER(state[page]) == dead;
           p = page; seen = state[p]
       };
       if
       :: d_step {
              lease[p] != DRAINING && calls[request[p]].retries < RETRIES && use_call[p];
              calls[request[p]].retries++
          };
#ifdef BUG_RETRY_UNMARKED
          d_step { state[p] = NUMBER(seen) << 6 | QUEUED; p = 0; seen = 0 };
#else
          d_step { state[p] = NUMBER(seen) << 6 | RETRIED | QUEUED; p = 0; seen = 0 };
#endif
          hint(page)
       :: else -> finish(ERROR)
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
           gate_shut && LETTER(state[page]) == QUEUED;
           p = page; seen = WITH(state[p], HELD, 0); state[p] = seen;
           calls[request[p]].never_started = !(seen & RETRIED);
           assert(seen & RETRIED || calls[request[p]].runs == 0)
       };
       finish(ERROR)
    :: !gate_shut && LETTER(state[page]) == QUEUED -> d_step { hint(page); wake = true }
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

/* direct_bury and extension_forget_nodes. The replacement may never come, as in a long backoff. */
inline bury()
{
    FOR_PAGES(retry_or_answer);
#ifndef BUG_NO_WAKE_AFTER_DEATH
    FOR_PAGES(wake_lease);
#endif
    enforce_gate();
#ifndef BUG_DEAD_NODE_STAYS_IN_BELL
    bell[dead] = BUSY;
    wake_all();
#endif
    if
    :: d_step { health[dead] = ALIVE; dead = 0 }
    :: d_step { health[1 - dead] != BURIED; health[dead] = BURIED; dead = 0 }
    fi
}

/* Left DRAINING, the page is tried again once that can work. */
inline reclaim(page)
{
    seen = state[page]; use_call[page] = false; p = page; lease[p] = DRAINING
}

#define TO_RECLAIM(q) (lease[q] == CLOSED || lease[q] == DRAINING && LETTER(state[q]) != RUNNING)

active proctype host()
{
    byte p, seen, dead;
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
           :: LETTER(seen) == QUEUED && state[p] == seen ->
              state[p] = WITH(seen, FREE, 0); lease[p] = UNLEASED
#ifdef BUG_RECLAIM_WHILE_RUNNING
           :: LETTER(seen) == RUNNING -> state[p] = WITH(seen, FREE, 0); lease[p] = UNLEASED
#endif
           :: !IN_FLIGHT(seen) -> lease[p] = UNLEASED
           :: else
           fi;
           p = 0; seen = 0
       }
#ifdef STOP
    :: d_step { !gate_shut; gate_shut = true };
       enforce_gate()
#endif
    od
}
