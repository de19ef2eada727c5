/*
 * All three ends of the task pages, between real threads. Seeds fix each thread's choices; the
 * scheduler supplies the interleavings. Nobody nudges or has a timeout, so a lost wake-up is a
 * hang.
 *
 * Payloads and areas are plain memory, so that `make tsan` sees any hand-over that is not ordered.
 * For the same reason the accounts are RELAXED, and loops use REQUIRE, which calls Check only to
 * fail: neither may order the threads.
 */
#include "abi/pages.h"
#include "base/array.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : ck_abort_msg("not so: %s", #condition))
#define COUNT(word)        __atomic_fetch_add(word, 1, __ATOMIC_RELAXED)

enum {
    MOST_CALLERS = 3,
    MOST_NODES = 4,
    LEASE = 4,
    LEASE_STRIDE = 340,
    LEASED_PAGES = MOST_CALLERS * LEASE,
    MOST_CALLS = 1 << 20, /* of one caller; it needs few of them, unless some race is very rare */
    ENOUGH_CALLS = 5000,
    ENOUGH_EVENTS = 20,
};

enum event {
    WITHDRAWN,
    ABANDONED,
    RETRIED,
    BURIED,
    REFUSED,
    RECLAIMED,
    BORROWED,
    SEEN_EXPIRED,
    SEEN_LATE,
    EVENTS
};

static const struct load {
    uint32_t callers, in_flight, nodes;
    bool give_ups, deaths, refusals, borrowing, limits;
} loads[] = {
    {.callers = 1, .in_flight = 1, .nodes = 1},
    {.callers = 2, .in_flight = LEASE, .nodes = 2},
    {.callers = 3, .in_flight = 2, .nodes = 4, .give_ups = true},
    {.callers = 2, .in_flight = 2, .nodes = 2, .deaths = true},
    {.callers = 2, .in_flight = 2, .nodes = 2, .borrowing = true},
    {.callers = 2, .in_flight = 2, .nodes = 2, .limits = true},
    {3, LEASE, 4, .give_ups = true, .deaths = true, .refusals = true, .borrowing = true,
     .limits = true},
};

enum outcome {
    NO_OUTCOME,
    NEVER_STARTED,
    STARTED, /* or it may have been */
    ANSWERED
};

struct account {
    uint8_t runs, retries, answers, outcome;
};

struct node {
    pthread_t id;
    uint32_t number, dead;
    uint64_t random;
    struct page_finder finder;
};

struct caller {
    pthread_t id;
    uint32_t number, made, in_flight, gone;
    uint64_t random;
    struct {
        uint32_t id, number; /* id is 0 if there is no call */
        uint32_t kept;       /* the call whose response is still held */
    } calls[LEASE];
};

static const struct load *load;
static struct task_file tasks;
static struct bell_file bells;
static struct page_file files[MOST_CALLERS]; /* each caller is another user */
static struct area {
    uint32_t request, response;
} areas[TASK_FILE_PAGES];
static struct node nodes[MOST_NODES];
static struct caller callers[MOST_CALLERS];
static struct account accounts[MOST_CALLERS * MOST_CALLS];
static uint32_t events[EVENTS], callers_done, stopping;

/* Leases share hint words, and each spans several. */
static uint32_t index_of(uint32_t caller, uint32_t slot)
{
    return slot * LEASE_STRIDE + caller;
}

static uint32_t nth_index(uint32_t n)
{
    return index_of(n / LEASE, n % LEASE);
}

static struct page_file *file_at(uint32_t index)
{
    return &files[index % LEASE_STRIDE];
}

static struct page *page_at(uint32_t index)
{
    return &file_at(index)->pages[index];
}

static bool one_in(uint64_t *random, uint32_t n)
{
    return unit_random(random, n) == 0;
}

/* Shifts this thread against the others. Yields are rare: on a busy machine each costs a slice. */
static void dawdle(uint64_t *random)
{
    if (one_in(random, 512))
        sched_yield();
    for (uint32_t n = unit_random(random, 16); n > 0; n--)
        cpu_relax();
}

/* For polling what has no wake-up. */
static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

static struct account *account_at(uint32_t index)
{
    return &accounts[LOAD_RELAXED(&page_at(index)->arg)];
}

static void finish(uint32_t index, uint64_t state, enum page_stage stage)
{
    uint64_t found = LOAD_RELAXED(&page_at(index)->state);

    REQUIRE(found == state || (page_stage(found) == PAGE_EXPIRED && found >> 8 == state >> 8));
    REQUIRE(COUNT(&account_at(index)->answers) == 0);
    mesh_page_finish(file_at(index), page_at(index), state, stage);
}

/* Nodes. */

static void learn(struct page_finder *finder, uint32_t serial)
{
    finder->known[serial % PAGE_FILES] = (struct known_file){serial, &files[serial % PAGE_FILES]};
}

static bool is_wanted(void *argument)
{
    struct node *self = argument;
    bool wanted = mesh_pages_waiting(&self->finder) || LOAD_ORDERED(&stopping);

    /* Between the last look and the sleep is where a wake-up would get lost. */
    dawdle(&self->random);
    return wanted;
}

/* The thread then goes on as the dead node's replacement. */
static bool dies(struct node *self)
{
    if (!load->deaths || !one_in(&self->random, 100))
        return false;
    STORE_RELEASE(&self->dead, true);
    while (LOAD_ACQUIRE(&self->dead))
        nap();
    return true;
}

static void serve(struct node *self, const struct page_claim *claim)
{
    struct page *page = claim->page;
    uint32_t index = claim->index, id = LOAD_RELAXED(&page->arg);

    mesh_doorbell_leave(&bells.bell, self->number);
    if (mesh_pages_waiting(&self->finder))
        mesh_doorbell_ring(&bells.bell);
    COUNT(&accounts[id].runs);
    dawdle(&self->random);
    if (load->limits && one_in(&self->random, 50))
        nap(); /* or on one CPU the host would hardly ever find a task running */
    REQUIRE(areas[index].request == id && page->request[0] == (uint8_t)id);
    areas[index].response = ~id;
    page->response[0] = (uint8_t)~id;
    STORE_RELAXED(&page->response_len, sizeof areas[index].response);
    mesh_doorbell_search(&bells.bell, self->number);
    if (dies(self))
        return;
    finish(index, claim->state, PAGE_ACCEPTED);
    mesh_pages_let_go(&self->finder);
}

static void *run_node(void *argument)
{
    struct node *self = argument;
    struct page_claim claim;

    while (!LOAD_ORDERED(&stopping)) {
        if (mesh_pages_claim(&self->finder, &claim)) {
            serve(self, &claim);
            continue;
        }
        mesh_doorbell_search(&bells.bell, self->number);
        mesh_pages_tidy(&self->finder);
        if (!dies(self))
            mesh_doorbell_sleep(&bells.bell, self->number, is_wanted, self, NULL);
    }
    return NULL;
}

/* Callers. */

static struct page *page_of(const struct caller *self, uint32_t slot)
{
    return page_at(index_of(self->number, slot));
}

static void end_call(struct caller *self, uint32_t slot, enum outcome outcome)
{
    STORE_RELAXED(&accounts[self->calls[slot].id].outcome, (uint8_t)outcome);
    self->calls[slot].id = 0;
    self->in_flight--;
}

static bool withdraw(struct caller *self, uint32_t slot)
{
    uint64_t state;

    if (!mesh_page_withdraw(page_of(self, slot), self->calls[slot].number, &state))
        return false;
    COUNT(&events[WITHDRAWN]);
    end_call(self, slot, page_was_retried(state) ? STARTED : NEVER_STARTED);
    mesh_page_put(page_of(self, slot));
    return true;
}

static void give_up(struct caller *self, uint32_t slot)
{
    if (withdraw(self, slot))
        return;
    COUNT(&events[ABANDONED]);
    end_call(self, slot, STARTED);
    mesh_page_put(page_of(self, slot));
}

/* The host may be borrowing the area meanwhile, and must leave the response alone. */
static void check_kept_response(const struct caller *self, uint32_t slot)
{
    uint32_t id = self->calls[slot].kept;

    REQUIRE(id == 0 || areas[index_of(self->number, slot)].response == ~id);
}

static void start_call(struct caller *self, uint32_t slot)
{
    struct page *page = page_of(self, slot);
    uint32_t index = index_of(self->number, slot);

    check_kept_response(self, slot);
    if (!mesh_page_take(page))
        return;
    REQUIRE(++self->made < MOST_CALLS);
    uint32_t id = self->number * MOST_CALLS + self->made;

    areas[index].request = id;
    page->request[0] = (uint8_t)id;
    STORE_RELAXED(&page->arg, id);
    STORE_RELAXED(&page->bell_page, index_of(self->number, 0));
    self->calls[slot].id = id;
    self->calls[slot].kept = 0;
    self->calls[slot].number = mesh_page_queue(page, &bells, index);
    self->in_flight++;
    mesh_doorbell_ring(&bells.bell);
    if (gate_refuses(LOAD_ORDERED(&files[self->number].gate)))
        withdraw(self, slot);
}

static bool collect(struct caller *self, uint32_t slot)
{
    struct page *page = page_of(self, slot);
    uint32_t id = self->calls[slot].id;
    uint64_t state = LOAD_ORDERED(&page->state);

    if (id == 0 || (page_in_flight(state) && page_stage(state) != PAGE_EXPIRED))
        return false;
    REQUIRE(page_call(state) == self->calls[slot].number);
    if (page_stage(state) == PAGE_ACCEPTED) {
        REQUIRE(page->response[0] == (uint8_t)~id);
        self->calls[slot].kept = id;
        check_kept_response(self, slot);
        end_call(self, slot, ANSWERED);
    } else if (page_stage(state) == PAGE_EXPIRED || page_stage(state) == PAGE_LATE) {
        REQUIRE(load->limits);
        COUNT(&events[page_stage(state) == PAGE_LATE ? SEEN_LATE : SEEN_EXPIRED]);
        end_call(self, slot, STARTED);
    } else {
        REQUIRE(page_stage(state) == PAGE_ERROR && page->error.crash_id == id);
        end_call(self, slot, page->error.started ? STARTED : NEVER_STARTED);
    }
    mesh_page_keep_response(page);
    return true;
}

static bool collect_any(struct caller *self)
{
    for (uint32_t slot = 0; slot < LEASE; slot++)
        if (collect(self, slot))
            return true;
    return false;
}

static void await_one(struct caller *self)
{
    struct page *bell_page = page_of(self, 0);

    for (bool found = collect_any(self); !found;) {
        uint32_t rings = mesh_page_ask_for_wake(bell_page);

        found = collect_any(self);
        dawdle(&self->random);
        if (!found)
            futex_wait(&bell_page->rings, rings, FUTEX_BITSET_MATCH_ANY, NULL);
        STORE_RELAXED(&bell_page->waiting, 0);
    }
}

/* The thread then goes on as the next caller to lease these pages. */
static void vanish(struct caller *self)
{
    for (uint32_t slot = 0; slot < LEASE; slot++) {
        self->calls[slot].kept = 0;
        if (self->calls[slot].id != 0)
            end_call(self, slot, STARTED);
    }
    STORE_RELEASE(&self->gone, true);
    while (LOAD_ACQUIRE(&self->gone))
        nap();
}

/* So that no load passes without the events that it is there for. */
static bool has_seen_enough(void)
{
    const bool wanted[EVENTS] = {
        [WITHDRAWN] = load->give_ups, [ABANDONED] = load->give_ups,  [RETRIED] = load->deaths,
        [BURIED] = load->deaths,      [REFUSED] = load->refusals,    [RECLAIMED] = load->deaths,
        [BORROWED] = load->borrowing, [SEEN_EXPIRED] = load->limits, [SEEN_LATE] = load->limits,
    };

    for (int event = 0; event < EVENTS; event++)
        if (wanted[event] && LOAD_RELAXED(&events[event]) < ENOUGH_EVENTS)
            return false;
    return true;
}

static void take_a_turn(struct caller *self)
{
    uint32_t slot = unit_random(&self->random, LEASE);

    if (self->calls[slot].id != 0 && load->give_ups && one_in(&self->random, 4))
        give_up(self, slot);
    else if (load->deaths && one_in(&self->random, 200))
        vanish(self);
    else if (self->calls[slot].id != 0 || self->in_flight == load->in_flight)
        await_one(self);
    else if (gate_refuses(LOAD_RELAXED(&files[self->number].gate)))
        nap();
    else
        start_call(self, slot);
}

static void *run_caller(void *argument)
{
    struct caller *self = argument;

    while (self->made < ENOUGH_CALLS || !has_seen_enough()) {
        take_a_turn(self);
        dawdle(&self->random);
        /* Often all of them, so that no later ring can make up for one that was lost. */
        for (bool all = one_in(&self->random, 8); all && self->in_flight > 0;)
            await_one(self);
    }
    while (self->in_flight > 0)
        await_one(self);
    ADD_ORDERED(&callers_done, 1);
    return NULL;
}

/* The host. */

static void answer(uint32_t index, uint64_t state, bool started)
{
    page_at(index)->error.started = started;
    page_at(index)->error.crash_id = LOAD_RELAXED(&page_at(index)->arg);
    finish(index, state, PAGE_ERROR);
}

static void retry_or_answer(uint32_t index, uint64_t state)
{
    struct account *account = account_at(index);

    if (account->retries == 0 && page_stage(state) == PAGE_RUNNING && page_call(state) % 2 &&
        mesh_page_retry(page_at(index), &bells, index, state)) {
        account->retries++;
        COUNT(&events[RETRIED]);
    } else {
        answer(index, state, true);
        COUNT(&events[BURIED]);
    }
}

static bool is_with_a_node(uint64_t state)
{
    return page_stage(state) == PAGE_RUNNING || page_stage(state) == PAGE_EXPIRED;
}

static int page_held_by(uint32_t node)
{
    uint64_t holding = LOAD_ORDERED(&tasks.node_words[node].holding);

    REQUIRE(holding_is_sealed(holding));
    return holding_page(holding);
}

/* Or the host would take a call that is running well for a stray store, and end it. */
static void check_owner(uint32_t index)
{
    uint64_t state = LOAD_ORDERED(&page_at(index)->state);

    REQUIRE(!is_with_a_node(state) || page_held_by(page_owner(state)) == (int)index ||
            LOAD_ORDERED(&page_at(index)->state) != state);
}

static void expire_task_of(uint32_t node)
{
    int index = page_held_by(node);

    if (index < 0)
        return;
    struct page *page = page_at((uint32_t)index);
    mesh_page_expire(file_at((uint32_t)index), page, LOAD_ORDERED(&page->state));
}

static void bury(struct node *node)
{
    int index = page_held_by(node->number);

    if (index >= 0) {
        uint64_t state = LOAD_ACQUIRE(&page_at((uint32_t)index)->state);

        REQUIRE(is_with_a_node(state) && page_owner(state) == node->number);
        retry_or_answer((uint32_t)index, state);
    }
    STORE_RELAXED(&tasks.node_words[node->number].holding, HOLDING_NOTHING);
    mesh_doorbell_leave(&bells.bell, node->number);
    mesh_doorbell_wake_all(&bells.bell);
    STORE_RELEASE(&node->dead, false);
}

static void bury_the_dead(void)
{
    for (uint32_t i = 0; i < load->nodes; i++)
        if (LOAD_ACQUIRE(&nodes[i].dead))
            bury(&nodes[i]);
}

static void reclaim(struct caller *caller)
{
    bool all = true;

    for (uint32_t slot = 0; slot < LEASE; slot++)
        all &= mesh_page_reclaim(page_of(caller, slot));
    if (!all)
        return;
    for (uint32_t slot = 0; slot < LEASE; slot++)
        REQUIRE(!page_in_flight(LOAD_RELAXED(&page_of(caller, slot)->state)));
    COUNT(&events[RECLAIMED]);
    STORE_RELEASE(&caller->gone, false);
}

static void set_gate(enum gate gate)
{
    STORE_ORDERED(&tasks.gate, gate);
    for (uint32_t i = 0; i < MOST_CALLERS; i++)
        STORE_ORDERED(&files[i].gate, gate);
}

static void stop_and_start(void)
{
    set_gate(GATE_STOPPED);
    nap();
    for (uint32_t n = 0; n < LEASED_PAGES; n++) {
        struct page *page = page_at(nth_index(n));
        uint64_t state = LOAD_ORDERED(&page->state);

        if (page_stage(state) == PAGE_QUEUED && mesh_page_hold(page, &state)) {
            answer(nth_index(n), state, page_was_retried(state));
            COUNT(&events[REFUSED]);
        }
    }
    set_gate(GATE_OPEN);
    mesh_doorbell_wake_all(&bells.bell);
}

static void trim(uint32_t index, uint64_t *random)
{
    struct page *page = page_at(index);
    uint32_t use = LOAD_RELAXED(&page->use), keep;

    dawdle(random);
    if (!mesh_page_borrow_area(page, use, &keep))
        return;
    nap();
    areas[index].request = 0;
    if (keep == 0)
        areas[index].response = 0;
    COUNT(&events[BORROWED]);
    mesh_page_return_area(page);
}

static void run_host(uint64_t random)
{
    while (LOAD_ORDERED(&callers_done) < load->callers) {
        bury_the_dead();
        for (uint32_t i = 0; i < load->callers; i++)
            if (LOAD_ACQUIRE(&callers[i].gone))
                reclaim(&callers[i]);
        for (uint32_t n = 0; n < LEASED_PAGES; n++)
            check_owner(nth_index(n));
        if (load->limits)
            expire_task_of(nodes[unit_random(&random, load->nodes)].number);
        if (load->refusals && one_in(&random, 8))
            stop_and_start();
        if (load->borrowing)
            trim(nth_index(unit_random(&random, load->callers * LEASE)), &random);
        nap();
    }
}

/* The test. */

static void start_threads(uint64_t seed)
{
    /* Some of these share a doorbell word, and some share only a futex bit. */
    static const uint32_t numbers[MOST_NODES] = {0, 1, 32, 255};

    for (uint32_t i = 0; i < load->nodes; i++) {
        nodes[i] = (struct node){.number = numbers[i], .random = seed + i};
        nodes[i].finder = (struct page_finder){&tasks, &bells, numbers[i], .learn = learn};
        tasks.node_words[numbers[i]].holding = HOLDING_NOTHING;
        REQUIRE(pthread_create(&nodes[i].id, NULL, run_node, &nodes[i]) == 0);
    }
    for (uint32_t i = 0; i < load->callers; i++) {
        callers[i] = (struct caller){.number = i, .random = seed + MOST_NODES + i};
        REQUIRE(pthread_create(&callers[i].id, NULL, run_caller, &callers[i]) == 0);
    }
}

static void stop_threads(void)
{
    for (uint32_t i = 0; i < load->callers; i++)
        pthread_join(callers[i].id, NULL);
    STORE_ORDERED(&stopping, true);
    mesh_doorbell_wake_all(&bells.bell);
    for (uint32_t i = 0; i < load->nodes; i++)
        for (; pthread_tryjoin_np(nodes[i].id, NULL) != 0; nap())
            bury_the_dead();
}

static void check_account(const struct account *account)
{
    REQUIRE(account->outcome != NO_OUTCOME && account->runs <= 1 + account->retries);
    REQUIRE(account->outcome != NEVER_STARTED || account->runs == 0);
    REQUIRE(account->outcome != ANSWERED || account->runs == 1 + account->retries);
    REQUIRE(account->outcome == ANSWERED || load->give_ups || load->deaths || load->refusals ||
            load->limits);
}

static void start_files(void)
{
    memset(&tasks, 0, sizeof tasks);
    memset(&bells, 0, sizeof bells);
    for (uint32_t n = 0; n < LEASED_PAGES; n++) {
        memset(page_at(nth_index(n)), 0, sizeof(struct page));
        tasks.serials[nth_index(n)] = ADMINS_SERIAL + n / LEASE;
    }
    set_gate(GATE_OPEN);
}

START_TEST(every_call_is_accounted_for)
{
    load = &loads[_i];
    start_files();
    memset(events, 0, sizeof events);
    callers_done = stopping = 0;

    start_threads(100 * (uint64_t)_i + 1);
    run_host(100 * (uint64_t)_i);
    stop_threads();
    for (uint32_t i = 0; i < load->callers; i++) {
        for (uint32_t n = 1; n <= callers[i].made; n++) {
            check_account(&accounts[i * MOST_CALLS + n]);
            accounts[i * MOST_CALLS + n] = (struct account){0};
        }
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_call_is_accounted_for, 0, ARRAY_LEN(loads));
}
