#include "daemon/pool/lifecycle.h"

#include "abi/clock.h"

#define IN(phase) (1U << (phase))

enum {
    STARTING_UP = IN(PHASE_SPAWNED) | IN(PHASE_READY) | IN(PHASE_LAUNCHED),
    MAY_TOUCH_VIEW = IN(PHASE_LAUNCHED) | IN(PHASE_ONLINE) | IN(PHASE_HALTING) | IN(PHASE_KILLED),
    ALIVE = (IN(PHASE_KILLED) << 1) - 1 - IN(PHASE_DOWN),
};

/* So that starting a new standby does not slow the one that has just taken over. */
#define STANDBY_DELAY_NS (5 * NS_PER_MS)

static bool any_in(const struct lifecycle *lc, unsigned phases)
{
    for (uint32_t i = 0; i < lc->count; i++)
        if (IN(lc->members[i].phase) & phases)
            return true;
    return false;
}

/* Templates aside. */
static bool any_worker_in(const struct lifecycle *lc, unsigned phases)
{
    for (uint32_t i = 0; i < lc->count; i++)
        if (lc->members[i].role != ROLE_TEMPLATE && (IN(lc->members[i].phase) & phases))
            return true;
    return false;
}

static bool any_worker_retiring(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++)
        if (lc->members[i].role != ROLE_TEMPLATE && lc->members[i].retiring)
            return true;
    return false;
}

static bool awaits_template(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count && lc->manifest->preload; i++)
        if (lc->members[i].role == ROLE_TEMPLATE)
            return lifecycle_template(lc) < 0;
    return false;
}

static bool is_forked_ahead(const struct lifecycle *lc, const struct member *m)
{
    return m->role == ROLE_STANDBY && lc->manifest->preload && !lc->manifest->standby;
}

static bool may_spawn(const struct lifecycle *lc, const struct member *m)
{
    if (lc->barred || m->role == ROLE_NONE || (is_forked_ahead(lc, m) && !lc->up))
        return false;
    return m->role == ROLE_TEMPLATE || !awaits_template(lc);
}

static bool takes_tickets(const struct member *m)
{
    return m->phase == PHASE_ONLINE && !m->retiring && !m->rerun && !m->paused && !m->condemned;
}

static bool any_takes_tickets(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++)
        if (takes_tickets(&lc->members[i]))
            return true;
    return false;
}

/* Serving, or only between one process and the next on purpose. */
static bool in_service(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++)
        if (lc->members[i].renewing)
            return lc->view->state == VIEW_READY;
    return lifecycle_serving(lc);
}

static bool any_retiring(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++)
        if (lc->members[i].retiring && !lc->members[i].replaced)
            return true;
    return false;
}

static bool has_run_a_second(const struct member *m, uint64_t now)
{
    return m->has_served && now - m->spawned_at >= NS_PER_S;
}

void lifecycle_init(struct lifecycle *lc, const struct manifest *manifest, struct view *view,
                    struct member *members, uint32_t count)
{
    *lc =
        (struct lifecycle){.manifest = manifest, .view = view, .members = members, .count = count};
    for (uint32_t i = 0; i < count; i++)
        members[i] = (struct member){.phase = PHASE_DOWN};
}

static void retire_all(struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++) {
        lc->members[i].retiring = lc->members[i].phase != PHASE_DOWN;
        lc->members[i].replaced = lc->members[i].renewing = false;
    }
    lc->has_been_up = false;
}

static void retire_alone(struct member *m)
{
    if (m->phase != PHASE_DOWN && !m->retiring)
        m->retiring = m->replaced = true;
}

static void condemn(struct member *m, enum ending ending)
{
    if (m->phase == PHASE_DOWN || m->phase == PHASE_KILLED)
        return;
    m->condemned = true;
    m->ending = ending;
}

void lifecycle_start(struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++) {
        struct member *m = &lc->members[i];

        if (!lifecycle_active(lc))
            m->failures = 0;
        if (m->phase == PHASE_DOWN)
            m->deadline = 0;
    }
    lc->wanted = true;
    lc->given_up = false;
}

void lifecycle_stop(struct lifecycle *lc)
{
    lc->wanted = lc->given_up = false;
    lc->stops++;
    retire_all(lc);
}

void lifecycle_wind_down(struct lifecycle *lc)
{
    lifecycle_stop(lc);
    /* Before the view is ready there is no call to wait for, and init may hang. */
    for (uint32_t i = 0; i < lc->count && lc->view->state == VIEW_READY; i++)
        lc->members[i].replaced = IN(lc->members[i].phase) & (IN(PHASE_ONLINE) | IN(PHASE_HALTING));
}

void lifecycle_restart(struct lifecycle *lc)
{
    lifecycle_stop(lc);
    lifecycle_start(lc);
}

void lifecycle_reset_view(struct lifecycle *lc)
{
    view_reset(lc->view);
}

void lifecycle_set_role(struct lifecycle *lc, uint32_t member, enum role role)
{
    struct member *m = &lc->members[member];

    if (m->role == role)
        return;
    retire_alone(m);
    m->role = role;
    m->renewing = false;
    m->failures = 0;
    if (m->phase == PHASE_DOWN)
        m->deadline = 0;
}

void lifecycle_rerun(struct lifecycle *lc, uint32_t member)
{
    struct member *m = &lc->members[member];

    m->renewing = false;
    m->rerun = m->phase == PHASE_LAUNCHED || m->phase == PHASE_ONLINE || m->phase == PHASE_HALTING;
}

void lifecycle_pause(struct lifecycle *lc, uint32_t member, bool paused)
{
    struct member *m = &lc->members[member];

    if (paused && takes_tickets(m))
        m->renewing = true;
    else if (!paused && m->phase == PHASE_ONLINE) /* it was never told to halt */
        m->renewing = false;
    m->paused = paused;
}

void lifecycle_pause_all(struct lifecycle *lc, bool paused)
{
    for (uint32_t i = 0; i < lc->count; i++)
        lifecycle_pause(lc, i, paused);
}

void lifecycle_dismiss(struct lifecycle *lc, uint32_t member)
{
    lifecycle_set_role(lc, member, ROLE_NONE);
    condemn(&lc->members[member], ENDING_ASKED);
}

void lifecycle_dismiss_all(struct lifecycle *lc)
{
    lifecycle_stop(lc);
    for (uint32_t i = 0; i < lc->count; i++)
        condemn(&lc->members[i], ENDING_ASKED);
}

void lifecycle_take_over(struct lifecycle *lc, const struct lifecycle *old)
{
    if (old->wanted)
        lifecycle_start(lc);
    lc->failures = old->failures;
}

void lifecycle_give_up(struct lifecycle *lc)
{
    lc->given_up = lc->wanted;
    retire_all(lc);
}

void lifecycle_spent(struct lifecycle *lc, uint32_t member)
{
    struct member *m = &lc->members[member];

    m->renewing = !m->retiring;
    retire_alone(m);
    m->phase = PHASE_READY;
    m->failures = 0;
}

void lifecycle_withdraw(struct lifecycle *lc, uint32_t member)
{
    lifecycle_ready(lc, member); /* or it would get SIGTERM, in the middle of its exit handlers */
    retire_alone(&lc->members[member]);
    lc->members[member].ending = ENDING_ASKED;
}

void lifecycle_ready(struct lifecycle *lc, uint32_t member)
{
    if (lc->members[member].phase == PHASE_SPAWNED)
        lc->members[member].phase = PHASE_READY;
}

void lifecycle_online(struct lifecycle *lc, uint32_t member)
{
    struct member *m = &lc->members[member];

    if (m->phase != PHASE_LAUNCHED)
        return;
    m->phase = PHASE_ONLINE;
    m->renewing = false;
}

void lifecycle_halted(struct lifecycle *lc, uint32_t member)
{
    struct member *m = &lc->members[member];

    if (m->phase != PHASE_HALTING)
        return;
    m->phase = PHASE_READY;
    m->rerun = false;
    if (m->retiring) /* its exit falls under the same stop_ms */
        return;
    m->stop_asked = false;
    m->deadline = CLOCK_NEVER;
}

void lifecycle_misbehaved(struct lifecycle *lc, uint32_t member)
{
    condemn(&lc->members[member], ENDING_CRASH);
}

void lifecycle_evict(struct lifecycle *lc, uint32_t member)
{
    condemn(&lc->members[member], ENDING_EVICTED);
}

void lifecycle_call_answered(struct lifecycle *lc)
{
    lc->crashes_in_a_row = 0;
}

static uint64_t backoff(const struct manifest *manifest, uint32_t failures)
{
    uint64_t ms = (uint64_t)manifest->backoff_ms << (failures <= 32 ? failures - 1 : 32);

    return clock_earlier(ms, manifest->backoff_max_ms) * NS_PER_MS;
}

/* A streak ends once the replacement has lasted a second, unless bad inputs are what caused it. */
static void end_streak_if_lasting(struct lifecycle *lc, struct member *m, uint64_t now)
{
    if (!m->follows_crash || !has_run_a_second(m, now))
        return;
    m->follows_crash = false;
    if (!lc->streak_on_calls)
        lc->crashes_in_a_row = 0;
}

static void count_crash(struct lifecycle *lc, struct member *m, const struct member *was,
                        bool on_a_call, uint64_t now)
{
    const struct manifest *manifest = lc->manifest;

    m->follows_crash = true;
    lc->crashes_in_a_row++;
    lc->streak_on_calls = on_a_call;
    if (manifest->reset_on_crash && m->role != ROLE_STANDBY && m->role != ROLE_TEMPLATE)
        view_reset(lc->view);
    if ((was->retiring && !was->replaced) || was->ending == ENDING_EVICTED)
        return;

    if (on_a_call || has_run_a_second(was, now)) {
        m->failures = 0;
    } else {
        lc->failures++;
        m->failures += m->failures < UINT32_MAX;
        m->deadline = now + backoff(manifest, m->failures);
        /* Those that wait for a fork are then no longer just between two processes. */
        for (uint32_t i = 0; i < lc->count && m->role == ROLE_TEMPLATE; i++)
            lc->members[i].renewing &= lc->members[i].phase != PHASE_DOWN;
    }
    /* The troubles of these two are no reason to stop processes that work. */
    if (m->role == ROLE_STANDBY ||
        (m->role == ROLE_TEMPLATE && any_in(lc, ALIVE & ~IN(PHASE_SPAWNED))))
        return;
    if (manifest->counts_only_starts && was->has_served)
        return;
    if (!manifest->restart || (manifest->max_failures > 0 && m->failures >= manifest->max_failures))
        lifecycle_give_up(lc);
}

static void vacate(struct member *m)
{
    *m = (struct member){.role = m->role,
                         .phase = PHASE_DOWN,
                         .failures = m->failures,
                         .follows_crash = m->follows_crash,
                         .paused = m->paused};
}

enum ending lifecycle_ended(struct lifecycle *lc, uint32_t member, bool on_a_call, uint64_t now)
{
    struct member *m = &lc->members[member];

    end_streak_if_lasting(lc, m, now);
    const struct member was = *m;
    vacate(m);
    if (ending_is_crash(was.ending)) {
        count_crash(lc, m, &was, on_a_call, now);
        return was.ending;
    }
    m->renewing = was.renewing;
    if (has_run_a_second(&was, now))
        m->failures = 0;
    return was.ending;
}

static enum action_kind kill_member(struct member *m, enum ending ending)
{
    m->phase = PHASE_KILLED;
    m->deadline = CLOCK_NEVER;
    m->ending = ending;
    return ACTION_KILL;
}

/* The active member need not wait out its delay. The next standby does, or a crash loop would have
 * none. */
static bool adopt_standby(struct lifecycle *lc, struct member *active, uint64_t now)
{
    struct member *standby = &lc->members[lc->count - 1];
    uint64_t delay_ends =
        active->deadline > now + STANDBY_DELAY_NS ? active->deadline : now + STANDBY_DELAY_NS;

    if (active->role != ROLE_ACTIVE || standby->role != ROLE_STANDBY || standby->retiring ||
        standby->condemned || (standby->phase != PHASE_SPAWNED && standby->phase != PHASE_READY))
        return false;
    active->phase = standby->phase;
    active->deadline = standby->deadline;
    active->spawned_at = standby->spawned_at;
    vacate(standby);
    standby->deadline = delay_ends;
    return true;
}

static bool decide_when_down(struct lifecycle *lc, struct member *m, uint64_t now,
                             enum action_kind *kind)
{
    if (!lifecycle_active(lc) || lc->dormant || m->role == ROLE_NONE)
        return false;
    if (adopt_standby(lc, m, now)) {
        *kind = ACTION_ADOPT;
        return true;
    }
    if (now < m->deadline || !may_spawn(lc, m))
        return false;
    m->phase = PHASE_SPAWNED;
    m->spawned_at = now;
    m->deadline = now + lc->manifest->ready_ms * NS_PER_MS;
    *kind = ACTION_SPAWN;
    return true;
}

/* The first request starts stop_ms, which then covers both halting and exiting. */
static void ask_to_stop(const struct lifecycle *lc, struct member *m, enum phase phase,
                        uint64_t now)
{
    if (!m->stop_asked)
        m->deadline = now + lc->manifest->stop_ms * NS_PER_MS;
    m->stop_asked = true;
    m->phase = phase;
}

static bool decide_when_idle(struct lifecycle *lc, struct member *m, uint64_t now,
                             enum action_kind *kind)
{
    /* A template goes last, since its exit handlers may remove what its forks use. */
    if (m->role == ROLE_TEMPLATE && m->phase == PHASE_READY &&
        (!m->retiring || any_worker_retiring(lc)))
        return false;
    if (m->retiring) {
        *kind = m->phase == PHASE_SPAWNED ? ACTION_TERMINATE : ACTION_EXIT;
        m->ending = ENDING_ASKED;
        ask_to_stop(lc, m, PHASE_EXITING, now);
        return true;
    }
    if (m->phase != PHASE_READY || m->role == ROLE_STANDBY)
        return false;
    if (lc->view->state == VIEW_STALE || lc->on_hold || m->paused) {
        m->deadline = CLOCK_NEVER; /* it waits for others, which is not its fault */
        return false;
    }
    m->phase = PHASE_LAUNCHED;
    m->deadline = clock_earlier(m->deadline, now + lc->manifest->ready_ms * NS_PER_MS);
    *kind = ACTION_RUN;
    return true;
}

static bool decide_when_running(struct lifecycle *lc, struct member *m, uint64_t now,
                                enum action_kind *kind)
{
    bool urgent = (m->retiring && !m->replaced) || lc->view->state == VIEW_STALE;
    bool halting = m->phase == PHASE_HALTING;

    if (urgent) {
        ask_to_stop(lc, m, PHASE_HALTING, now);
    } else if (!halting && (m->retiring || m->rerun || m->paused)) {
        m->phase = PHASE_HALTING;
        /* A node may have a task before all are online. Only task_ms bounds the wait for that. */
        if (lc->view->state == VIEW_READY)
            m->deadline = CLOCK_NEVER;
    } else {
        return false;
    }
    *kind = ACTION_HALT;
    return !halting;
}

static bool decide(struct lifecycle *lc, struct member *m, uint64_t now, enum action_kind *kind)
{
    if (m->phase == PHASE_DOWN)
        return decide_when_down(lc, m, now, kind);
    if (m->phase == PHASE_KILLED)
        return false;
    if ((m->phase == PHASE_ONLINE && lc->view->state == VIEW_READY) ||
        (m->phase == PHASE_READY && (m->role == ROLE_STANDBY || m->role == ROLE_TEMPLATE))) {
        /* A template is on trial for as long as a fork is awaited. */
        m->has_served |= m->role != ROLE_TEMPLATE || !(m->condemned || lifecycle_is_spawning(lc));
        m->deadline = CLOCK_NEVER;
    }
    if (m->condemned || now >= m->deadline) {
        bool asked = m->stop_asked || m->retiring;

        *kind = kill_member(m, m->condemned ? m->ending : asked ? ENDING_FORCED : ENDING_NOT_READY);
        return true;
    }
    if (m->phase == PHASE_SPAWNED || m->phase == PHASE_READY)
        return decide_when_idle(lc, m, now, kind);
    return m->phase != PHASE_EXITING && decide_when_running(lc, m, now, kind);
}

static bool decide_for_view(struct lifecycle *lc, enum action_kind *kind)
{
    if (lc->dormant)
        return false;
    if (lc->view->state == VIEW_STALE && !lifecycle_runs_nodes(lc) && !lc->view->is_fed) {
        view_note_zeroed(lc->view);
        *kind = ACTION_ZERO_VIEW;
        return true;
    }
    if (lc->view->state == VIEW_BLANK && any_takes_tickets(lc)) {
        view_begin_init(lc->view);
        *kind = ACTION_INIT;
        return true;
    }
    return false;
}

/* A first start waits for the standby too. After a takeover the program runs without one. */
static bool any_starting_up(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++) {
        const struct member *m = &lc->members[i];

        if (m->role == ROLE_TEMPLATE)
            continue;
        if (m->role == ROLE_STANDBY ? m->phase == PHASE_SPAWNED && !lc->has_been_up
                                    : (IN(m->phase) & STARTING_UP) && !m->renewing)
            return true;
    }
    return false;
}

bool lifecycle_next(struct lifecycle *lc, uint64_t now, struct action *action)
{
    for (action->member = 0; action->member < lc->count; action->member++)
        if (decide(lc, &lc->members[action->member], now, &action->kind))
            return true;
    action->member = 0;
    if (decide_for_view(lc, &action->kind))
        return true;

    for (uint32_t i = 0; i < lc->count; i++)
        end_streak_if_lasting(lc, &lc->members[i], now);
    lc->up = in_service(lc) && (lc->up || !(any_starting_up(lc) || any_retiring(lc)));
    lc->has_been_up |= lc->up;
    return false;
}

uint64_t lifecycle_next_start(const struct lifecycle *lc)
{
    uint64_t next = CLOCK_NEVER;

    for (uint32_t i = 0; i < lc->count && lifecycle_active(lc) && !lc->dormant; i++)
        if (lc->members[i].phase == PHASE_DOWN && may_spawn(lc, &lc->members[i]))
            next = clock_earlier(next, lc->members[i].deadline);
    return next;
}

uint64_t lifecycle_deadline(const struct lifecycle *lc)
{
    uint64_t next = lifecycle_next_start(lc);

    for (uint32_t i = 0; i < lc->count; i++)
        if (lc->members[i].phase != PHASE_DOWN)
            next = clock_earlier(next, lc->members[i].deadline);
    return next;
}

bool lifecycle_complete(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++) {
        const struct member *m = &lc->members[i];

        if (m->role == ROLE_ACTIVE ? !takes_tickets(m) && !m->renewing
                                   : m->role == ROLE_NONE && m->phase != PHASE_DOWN)
            return false;
    }
    return in_service(lc);
}

bool lifecycle_all_ready(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count; i++) {
        const struct member *m = &lc->members[i];

        if (m->role != ROLE_NONE && !is_forked_ahead(lc, m) &&
            (m->phase != PHASE_READY || m->condemned))
            return false;
    }
    return true;
}

bool lifecycle_runs_nodes(const struct lifecycle *lc)
{
    return any_in(lc, MAY_TOUCH_VIEW);
}

bool lifecycle_member_runs_nodes(const struct lifecycle *lc, uint32_t member)
{
    return IN(lc->members[member].phase) & MAY_TOUCH_VIEW;
}

bool lifecycle_can_fork(const struct lifecycle *lc, uint32_t member)
{
    const struct member *m = &lc->members[member];

    return m->role == ROLE_TEMPLATE && m->phase == PHASE_READY && !m->retiring && !m->condemned;
}

int lifecycle_template(const struct lifecycle *lc)
{
    for (uint32_t i = 0; i < lc->count && lc->manifest->preload; i++)
        if (lifecycle_can_fork(lc, i))
            return (int)i;
    return -1;
}

bool lifecycle_is_spawning(const struct lifecycle *lc)
{
    return any_worker_in(lc, IN(PHASE_SPAWNED));
}

bool lifecycle_active(const struct lifecycle *lc)
{
    return lc->wanted && !lc->given_up;
}

bool lifecycle_serving(const struct lifecycle *lc)
{
    return lc->view->state == VIEW_READY && any_takes_tickets(lc);
}

enum state lifecycle_state(const struct lifecycle *lc)
{
    if (!lifecycle_active(lc))
        return any_in(lc, ALIVE) ? STATE_STOPPING : lc->given_up ? STATE_FAILED : STATE_STOPPED;
    if (in_service(lc))
        return lc->up ? STATE_RUNNING : STATE_STARTING;
    if (any_retiring(lc))
        return STATE_STOPPING;
    if (any_worker_in(lc, ALIVE) || any_in(lc, ALIVE & ~IN(PHASE_READY)))
        return STATE_STARTING;
    return lc->dormant || lc->barred || lifecycle_next_start(lc) == 0 ? STATE_STARTING
                                                                      : STATE_BACKOFF;
}

const char *lifecycle_state_name(enum state state)
{
    static const char *const names[] = {
        [STATE_STOPPED] = "stopped", [STATE_STARTING] = "starting", [STATE_RUNNING] = "running",
        [STATE_BACKOFF] = "backoff", [STATE_STOPPING] = "stopping", [STATE_FAILED] = "failed",
    };

    return names[state];
}
