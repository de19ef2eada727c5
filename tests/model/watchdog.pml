/*
 * The host's watch over tasks and pages, for calls.pml.
 *
 * There is no clock. A task is overdue as soon as one look finds it unwanted or with a limit, which
 * covers every value of cancel_ms and of the limit. A look that would change nothing is made only
 * LOOKS times, since a host that could always look would hide every deadlock.
 */

#ifdef THREADS
#define PROCESS_OF(n) 3
#else
#define PROCESS_OF(n) (1 << (n))
#endif
#define HOW_MANY(nodes) (((nodes) & 1) + ((nodes) >> 1))

#define HELD_BY(n)  (holding[n] - 1)
#define NAMES(s, n) (WITH_A_NODE(s) && OWNER(s) == (n))
#ifdef BUG_LIMIT_IGNORED
#define IS_PAST(n) false
#else
#define IS_PAST(n) (HAS_LIMIT && started[n] == 1)
#endif
#define IS_DESERTED(n) (NAMES(state[HELD_BY(n)], n) && !IS_WANTED(HELD_BY(n)))
#define IS_OVERDUE(n)  (holding[n] && (IS_PAST(n) || IS_DESERTED(n)))
#define CAN_EXPIRE(n)  (IS_PAST(n) && STAGE(state[HELD_BY(n)]) == RUNNING && holding[1 - (n)])
#define NEEDS_A_LOOK(n)                                                                            \
    (IS_OVERDUE(n) &&                                                                              \
     (!(halt >> (n) & 1) || (halted | 1 << (n)) == PROCESS_OF(n) || CAN_EXPIRE(n)))

/* A node that names a page may have yet to claim it. */
#ifdef BUG_CLAIM_SEEMS_ABANDONED
#define HAS_LOST_ITS_PAGE true
#else
#define HAS_LOST_ITS_PAGE (task != 0)
#endif

inline list_node(n)
{
    if
    :: d_step { holding[n]; p = HELD_BY(n); task = started[n]; tasks = tasks | 1 << n };
       d_step {
           if
           :: HAS_LIMIT && task == 1 ->
              overdue = overdue | 1 << n;
              seen = (NAMES(state[p], n) -> state[p] : 0); late = p
           :: else ->
              overdue = overdue | (NAMES(state[p], n) -> !IS_WANTED(p) : HAS_LOST_ITS_PAGE) << n
           fi;
           p = 0; task = 0
       }
    :: !holding[n]
    fi
}

inline expire()
{
    if
    :: d_step {
           STAGE(seen) == RUNNING && state[late] == seen;
           p = late; answer(); state[p] = WITH(seen, EXPIRED, OWNER(seen))
       };
       wake_caller(seen)
    :: else
    fi
}

inline kill()
{
    d_step {
        health[0] = (process & 1 -> DOOMED : health[0]);
        health[1] = (process & 2 -> DOOMED : health[1])
    };
    d_step {
        health[0] != DOOMED && health[1] != DOOMED;
        halt = halt & ~process; halted = halted & ~process
    }
}

#ifdef BUG_HALTED_READ_LATE
#define HALTED_SEEN halted
#else
#define HALTED_SEEN halted_then
#endif
#ifdef BUG_KILL_WITHOUT_SECOND_LOOK
#define MAY_KILL true
#else
#define MAY_KILL                                                                                   \
    ((tasks & process) == (overdue & process) &&                                                   \
     HOW_MANY(overdue & process) + HOW_MANY(HALTED_SEEN & process) >= HOW_MANY(process))
#endif

/* overdue_step, once the halted nodes have been counted. */
inline deal_with_overdue()
{
    list_node(0);
    list_node(1);
    process = (overdue -> PROCESS_OF((overdue & 1 -> 0 : 1)) : 0);
    if
#ifdef BUG_KILL_WITHOUT_HALT
    :: process && (tasks & process) == (overdue & process) -> kill()
#else
    :: d_step { process && !(halt & process); halt = halt | process };
#if !defined(SPINS) && !defined(BUG_HALT_WAKES_NOBODY)
       wake_all()
#endif
    :: halt & process && MAY_KILL -> kill()
    :: halt & process && !MAY_KILL && tasks & process & ~overdue -> expire()
#endif
    :: else
    fi;
    d_step { halted_then = 0; tasks = 0; overdue = 0; process = 0; seen = 0; late = 0 }
}

#define HAS_HALTED(n) ((halted & PROCESS_OF(n)) == PROCESS_OF(n))

/* Its overdue task ended in time. */
inline run_again(n)
{
    halt = halt & ~PROCESS_OF(n); halted = halted & ~PROCESS_OF(n)
}

#define MAY_HOLD(s, page)      (holding[OWNER(s)] == (page) + 1)
#define SEEMS_DAMAGED(s, page) (STAGE(s) == HELD || WITH_A_NODE(s) && !MAY_HOLD(s, page))

/* For page p, whose word was `seen`. It must free a damaged page, and leave any other alone. */
inline mend_page()
{
    if
    :: SEEMS_DAMAGED(seen, p) ->
       if
       :: d_step {
#ifndef BUG_MEND_WITHOUT_CAS
              state[p] == seen;
#endif
              assert(damaged[p]); damaged[p] = false; seen = WITH(seen, HELD, 0); state[p] = seen
          };
          finish(ERROR, p)
       :: else -> d_step { p = 0; seen = 0 }
       fi
    :: d_step { !SEEMS_DAMAGED(seen, p); p = 0; seen = 0 }
    fi
}
