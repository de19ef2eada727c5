/*
 * Every decision about starting, stopping and restarting processes. It does no I/O and reads no
 * clock: its owner reports events, and then carries out actions until there are none.
 *
 * A pool is a set of members, each a place for one process:
 *
 *     DOWN -spawn-> SPAWNED -ready-> READY -run-> LAUNCHED -online-> ONLINE
 *     LAUNCHED or ONLINE -halt-> HALTING -halted-> READY
 *     SPAWNED or READY -exit-> EXITING          any -kill-> KILLED          any -ended-> DOWN
 *
 * While any member is a template, the others are spawned only when a template is READY. A standby
 * that the manifest does not ask for is then only a fork made ahead of need: nothing waits for it.
 */
#ifndef POOL_LIFECYCLE_H
#define POOL_LIFECYCLE_H

#include "daemon/pool/view.h"
#include "manifest/manifest.h"

enum phase {
    PHASE_DOWN,
    PHASE_SPAWNED,
    PHASE_READY,
    PHASE_LAUNCHED,
    PHASE_ONLINE,
    PHASE_HALTING,
    PHASE_EXITING,
    PHASE_KILLED,
};

/* Why a process ended. */
enum ending {
    ENDING_CRASH,
    ENDING_NOT_READY, /* also a crash: it missed ready_ms */
    ENDING_EVICTED,   /* also a crash, but never a failure: we killed it on a caller's account */
    ENDING_ASKED,
    ENDING_FORCED, /* it was asked, and missed stop_ms */
};

static inline bool ending_is_crash(enum ending ending)
{
    return ending != ENDING_ASKED && ending != ENDING_FORCED;
}

enum role {
    ROLE_ACTIVE,  /* its process runs nodes */
    ROLE_STANDBY, /* its process waits at READY, to move to the first active member that is empty */
    ROLE_TEMPLATE, /* its process waits at READY, and the others are forks of it */
    ROLE_NONE,
};

struct member {
    enum role role;
    enum phase phase;
    uint64_t deadline;  /* of the phase; when DOWN, of the delay before the next spawn */
    uint32_t failures;  /* in a row */
    bool follows_crash; /* and has not lasted a second since */
    bool renewing;      /* from a halt for max_tasks, or for a pause, until it is online again */
    bool paused;        /* its process is to halt in good order, and wait at READY */

    /* Of the current process. */
    uint64_t spawned_at;
    bool has_served;
    bool retiring;   /* it is to end in good order */
    bool replaced;   /* retiring alone, while the program goes on */
    bool rerun;      /* it is to halt, and run again */
    bool stop_asked; /* stop_ms is running */
    bool condemned;  /* it is to be killed */
    enum ending ending;
};

struct lifecycle {
    const struct manifest *manifest;
    bool wanted, given_up;
    bool up; /* it serves, any restart is over, and every active member has had its first try */
    bool has_been_up; /* since it was last started */
    struct view *view;
    bool on_hold; /* no process may be told to run just now */
    bool barred;  /* none may be started */
    bool dormant; /* likewise, and the view is not to be touched */
    struct member *members;
    uint32_t count;

    uint64_t stops;    /* ever, restarts included */
    uint64_t failures; /* ever */
    uint64_t crashes_in_a_row;
    bool streak_on_calls; /* so that only an answered call ends it */
};

enum state {
    STATE_STOPPED,
    STATE_STARTING,
    STATE_RUNNING,
    STATE_BACKOFF,
    STATE_STOPPING,
    STATE_FAILED,
};

enum action_kind {
    ACTION_SPAWN,
    ACTION_ADOPT, /* move the standby's process to this member */
    ACTION_RUN,
    ACTION_HALT,
    ACTION_EXIT,
    ACTION_TERMINATE, /* exit, for one that is still in its own set-up and reads no commands */
    ACTION_KILL,
    ACTION_ZERO_VIEW, /* these two are for the whole program */
    ACTION_INIT,
};

struct action {
    enum action_kind kind;
    uint32_t member;
};

/* It borrows all three. The members start as active ones. */
void lifecycle_init(struct lifecycle *lc, const struct manifest *manifest, struct view *view,
                    struct member *members, uint32_t count);

/* What an administrator wants. */
void lifecycle_start(struct lifecycle *lc);
void lifecycle_stop(struct lifecycle *lc);
void lifecycle_restart(struct lifecycle *lc);
void lifecycle_reset_view(struct lifecycle *lc);

/* These wait for running tasks, for as long as they take. Only the last member may be a standby. */
void lifecycle_wind_down(struct lifecycle *lc); /* as stop, which may follow to hurry it */
void lifecycle_set_role(struct lifecycle *lc, uint32_t member, enum role role);
void lifecycle_rerun(struct lifecycle *lc, uint32_t member);
void lifecycle_pause(struct lifecycle *lc, uint32_t member, bool paused);
void lifecycle_pause_all(struct lifecycle *lc, bool paused);

/* Takes a member out of the pool at once, by a kill that is no crash. */
void lifecycle_dismiss(struct lifecycle *lc, uint32_t member);
void lifecycle_dismiss_all(struct lifecycle *lc); /* and stops it */

/* An upgrade has succeeded, so the new image is wanted as the old one was. */
void lifecycle_take_over(struct lifecycle *lc, const struct lifecycle *old);

static inline void lifecycle_set_manifest(struct lifecycle *lc, const struct manifest *manifest)
{
    lc->manifest = manifest;
}

static inline void lifecycle_hold_runs(struct lifecycle *lc, bool on_hold)
{
    lc->on_hold = on_hold;
}

static inline void lifecycle_hold_spawns(struct lifecycle *lc, bool barred)
{
    lc->barred = barred;
}

static inline void lifecycle_set_dormant(struct lifecycle *lc, bool dormant)
{
    lc->dormant = dormant;
}

/* What happened. */
void lifecycle_ready(struct lifecycle *lc, uint32_t member);
void lifecycle_online(struct lifecycle *lc, uint32_t member);
void lifecycle_halted(struct lifecycle *lc, uint32_t member);
void lifecycle_spent(struct lifecycle *lc, uint32_t member); /* it halted, having done max_tasks */
void lifecycle_withdraw(struct lifecycle *lc, uint32_t member); /* it is ending, through no fault */
void lifecycle_give_up(struct lifecycle *lc);
void lifecycle_misbehaved(struct lifecycle *lc, uint32_t member);
void lifecycle_evict(struct lifecycle *lc, uint32_t member);
void lifecycle_call_answered(struct lifecycle *lc);
enum ending lifecycle_ended(struct lifecycle *lc, uint32_t member, bool on_a_call, uint64_t now);

/* False when there is nothing more to do before the deadline or the next event. */
bool lifecycle_next(struct lifecycle *lc, uint64_t now, struct action *action);
uint64_t lifecycle_deadline(const struct lifecycle *lc);

enum state lifecycle_state(const struct lifecycle *lc);
const char *lifecycle_state_name(enum state state);

/* Whether calls should wait for it, and whether they can be handed over now. */
bool lifecycle_active(const struct lifecycle *lc);
bool lifecycle_serving(const struct lifecycle *lc);

/* Whether every active member's process is online, and no other member but the standby has one. */
bool lifecycle_complete(const struct lifecycle *lc);

/* Whether every active member, and any standby, has a process that waits at READY. */
bool lifecycle_all_ready(const struct lifecycle *lc);

/* Whether any process, or this member's, may be touching the view. */
bool lifecycle_runs_nodes(const struct lifecycle *lc);
bool lifecycle_member_runs_nodes(const struct lifecycle *lc, uint32_t member);

/* Whether this member is a template that is ready, and the first such member or -1. */
bool lifecycle_can_fork(const struct lifecycle *lc, uint32_t member);
int lifecycle_template(const struct lifecycle *lc);

/* Whether any process but a template is yet to be ready. */
bool lifecycle_is_spawning(const struct lifecycle *lc);

/* When the next delayed spawn is due, or CLOCK_NEVER. */
uint64_t lifecycle_next_start(const struct lifecycle *lc);

#endif
