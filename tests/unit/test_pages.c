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
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : ck_abort_msg("not so: %s", #condition))
#define COUNT(word)        __atomic_fetch_add(word, 1, __ATOMIC_RELAXED)

enum {
    MOST_CALLERS = 3,
    MOST_NODES = 4,
    LEASE = 4,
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
    EVENTS
};

static const struct load {
    uint32_t callers, in_flight, nodes;
    bool give_ups, deaths, refusals, borrowing;
} loads[] = {
    {.callers = 1, .in_flight = 1, .nodes = 1},
    {.callers = 2, .in_flight = LEASE, .nodes = 2},
    {.callers = 3, .in_flight = 2, .nodes = 4, .give_ups = true},
    {.callers = 2, .in_flight = 2, .nodes = 2, .deaths = true},
    {.callers = 2, .in_flight = 2, .nodes = 2, .borrowing = true},
    {3, LEASE, 4, .give_ups = true, .deaths = true, .refusals = true, .borrowing = true},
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
static struct task_file file;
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
    return slot * 340 + caller;
}

static uint32_t nth_index(uint32_t n)
{
    return index_of(n / LEASE, n % LEASE);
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
    return &accounts[LOAD_RELAXED(&file.pages[index].arg)];
}

static void finish(uint32_t index, uint64_t state, enum page_letter letter)
{
    REQUIRE(LOAD_RELAXED(&file.pages[index].state) == state);
    REQUIRE(COUNT(&account_at(index)->answers) == 0);
    mesh_page_finish(&file, &file.pages[index], state, letter);
}

/* Nodes. */

static bool is_wanted(void *self)
{
    bool wanted = mesh_pages_waiting(&file) || LOAD_ORDERED(&stopping);

    /* Between the last look and the sleep is where a wake-up would get lost. */
    dawdle(&((struct node *)self)->random);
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

static void serve(struct node *self, uint32_t index, uint64_t state)
{
    struct page *page = &file.pages[index];
    uint32_t id = LOAD_RELAXED(&page->arg);

    mesh_doorbell_leave(&file.bell, self->number);
    if (mesh_pages_waiting(&file))
        mesh_doorbell_ring(&file.bell);
    COUNT(&accounts[id].runs);
    dawdle(&self->random);
    REQUIRE(areas[index].request == id && page->request[0] == (uint8_t)id);
    areas[index].response = ~id;
    page->response[0] = (uint8_t)~id;
    STORE_RELAXED(&page->response_len, sizeof areas[index].response);
    mesh_doorbell_search(&file.bell, self->number);
    if (!dies(self))
        finish(index, state, PAGE_ACCEPTED);
}

static void *run_node(void *argument)
{
    struct node *self = argument;
    struct page_cursor cursor = {0};
    uint32_t index;
    uint64_t state;

    while (!LOAD_ORDERED(&stopping)) {
        if (mesh_pages_claim(&file, &cursor, self->number, &index, &state)) {
            serve(self, index, state);
            continue;
        }
        mesh_doorbell_search(&file.bell, self->number);
        mesh_pages_tidy(&file);
        if (!dies(self))
            mesh_doorbell_sleep(&file.bell, self->number, is_wanted, self);
    }
    return NULL;
}

/* Callers. */

static struct page *page_of(const struct caller *self, uint32_t slot)
{
    return &file.pages[index_of(self->number, slot)];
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
    self->calls[slot].number = mesh_page_queue(&file, index);
    self->in_flight++;
    mesh_doorbell_ring(&file.bell);
    if (gate_refuses(LOAD_ORDERED(&file.gate)))
        withdraw(self, slot);
}

static bool collect(struct caller *self, uint32_t slot)
{
    struct page *page = page_of(self, slot);
    uint32_t id = self->calls[slot].id;
    uint64_t state = LOAD_ORDERED(&page->state);

    if (id == 0 || page_in_flight(state))
        return false;
    REQUIRE(page_call(state) == self->calls[slot].number);
    if (page_letter(state) == PAGE_ACCEPTED) {
        REQUIRE(page->response[0] == (uint8_t)~id);
        self->calls[slot].kept = id;
        check_kept_response(self, slot);
        end_call(self, slot, ANSWERED);
    } else {
        REQUIRE(page_letter(state) == PAGE_ERROR && page->error.crash_id == id);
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
        [WITHDRAWN] = load->give_ups, [ABANDONED] = load->give_ups, [RETRIED] = load->deaths,
        [BURIED] = load->deaths,      [REFUSED] = load->refusals,   [RECLAIMED] = load->deaths,
        [BORROWED] = load->borrowing,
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
    else if (gate_refuses(LOAD_RELAXED(&file.gate)))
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
    file.pages[index].error.started = started;
    file.pages[index].error.crash_id = LOAD_RELAXED(&file.pages[index].arg);
    finish(index, state, PAGE_ERROR);
}

static void retry_or_answer(uint32_t index, uint64_t state)
{
    struct account *account = account_at(index);

    if (account->retries == 0 && page_call(state) % 2 && mesh_page_retry(&file, index, state)) {
        account->retries++;
        COUNT(&events[RETRIED]);
    } else {
        answer(index, state, true);
        COUNT(&events[BURIED]);
    }
}

static void bury(struct node *node)
{
    for (uint32_t n = 0; n < LEASED_PAGES; n++) {
        uint64_t state = LOAD_ACQUIRE(&file.pages[nth_index(n)].state);

        if (page_letter(state) == PAGE_RUNNING && page_owner(state) == node->number)
            retry_or_answer(nth_index(n), state);
    }
    mesh_doorbell_leave(&file.bell, node->number);
    mesh_doorbell_wake_all(&file.bell);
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

static void stop_and_start(void)
{
    uint64_t state;

    STORE_ORDERED(&file.gate, GATE_STOPPED);
    nap();
    for (uint32_t n = 0; n < LEASED_PAGES; n++) {
        if (mesh_page_hold(&file.pages[nth_index(n)], &state)) {
            answer(nth_index(n), state, page_was_retried(state));
            COUNT(&events[REFUSED]);
        }
    }
    STORE_ORDERED(&file.gate, GATE_OPEN);
    mesh_doorbell_wake_all(&file.bell);
}

static void trim(uint32_t index, uint64_t *random)
{
    struct page *page = &file.pages[index];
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
    mesh_doorbell_wake_all(&file.bell);
    for (uint32_t i = 0; i < load->nodes; i++)
        for (; pthread_tryjoin_np(nodes[i].id, NULL) != 0; nap())
            bury_the_dead();
}

static void check_account(const struct account *account)
{
    REQUIRE(account->outcome != NO_OUTCOME && account->runs <= 1 + account->retries);
    REQUIRE(account->outcome != NEVER_STARTED || account->runs == 0);
    REQUIRE(account->outcome != ANSWERED || account->runs == 1 + account->retries);
    REQUIRE(account->outcome == ANSWERED || load->give_ups || load->deaths || load->refusals);
}

START_TEST(every_call_is_accounted_for)
{
    load = &loads[_i];
    memset(&file, 0, sizeof file);
    memset(events, 0, sizeof events);
    callers_done = stopping = 0;
    file.gate = GATE_OPEN;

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

static struct task_file *mapped;
static void *trap;

/* What the host does while the node is held at its first look at the page. */
static void pause_and_requeue(int number)
{
    (void)number;
    mprotect(trap, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
    STORE_ORDERED(&mapped->gate, GATE_PAUSED);
    mesh_page_queue(mapped, TASK_FILE_PAGES / 2);
}

START_TEST(a_page_that_is_queued_after_the_gate_has_closed_is_not_claimed)
{
    uint32_t index;
    uint64_t state;

    mapped = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(mapped != MAP_FAILED);
    mapped->gate = GATE_OPEN;
    mesh_page_hint(mapped, TASK_FILE_PAGES / 2);

    char *page = (char *)&mapped->pages[TASK_FILE_PAGES / 2];
    trap = page - (uintptr_t)page % (size_t)getpagesize();
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = pause_and_requeue}, NULL);
    ck_assert(mprotect(trap, (size_t)getpagesize(), PROT_NONE) == 0);
    ck_assert(!mesh_pages_claim(mapped, &(struct page_cursor){0}, 0, &index, &state));
    ck_assert_uint_eq(LOAD_ORDERED(&mapped->gate), GATE_PAUSED);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_page_that_is_queued_after_the_gate_has_closed_is_not_claimed);
    tcase_add_loop_test(tests, every_call_is_accounted_for, 0, ARRAY_LEN(loads));
}
