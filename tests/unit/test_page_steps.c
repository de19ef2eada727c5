/* A task page a step at a time: its limit, its node's own words, and the file that it is in. */
#include "abi/pages.h"
#include "base/array.h"
#include "tests/unit/unit.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    INDEX = TASK_FILE_PAGES / 2,
    NODE = 7,
    GUEST_SERIAL = PAGE_FILES + 1,
    DEADLINE = 1000
};

/* Check runs each test in a process of its own. */
static struct task_file tasks;
static struct bell_file bells;
static struct page_file admins, guests;
static struct page *const page = &admins.pages[INDEX];
static struct node_words *const words = &tasks.node_words[NODE];
static struct page_claim claim;
static uint32_t shelved_serial, lessons;

static void learn(struct page_finder *learner, uint32_t serial)
{
    lessons++;
    if (serial == shelved_serial)
        learner->known[serial % PAGE_FILES] = (struct known_file){serial, &guests};
}

static struct page_finder finder = {&tasks, &bells, NODE, learn,
                                    .known = {{ADMINS_SERIAL, &admins}}};

static void set_up(void)
{
    tasks.gate = GATE_OPEN;
    tasks.serials[INDEX] = ADMINS_SERIAL;
}

static void queue(struct page *in)
{
    ck_assert(mesh_page_take(in));
    in->deadline = DEADLINE;
    in->bell_page = INDEX;
    mesh_page_queue(in, &bells, INDEX);
}

static void start_call(void)
{
    queue(page);
    ck_assert(mesh_pages_claim(&finder, &claim));
}

START_TEST(an_expired_page_wakes_its_caller_and_stays_with_its_node)
{
    uint32_t rings = mesh_page_ask_for_wake(page), keep;

    start_call();
    mesh_page_expire(&admins, page, claim.state);
    ck_assert_int_eq(page_stage(page->state), PAGE_EXPIRED);
    ck_assert_uint_eq(page_owner(page->state), NODE);
    ck_assert_uint_ne(page->rings, rings);

    mesh_page_put(page);
    ck_assert(!mesh_page_take(page));
    ck_assert(!mesh_page_reclaim(page));
    ck_assert(!mesh_page_borrow_area(page, page->use, &keep));
}
END_TEST

/* By its node, which still has the state of its claim, or by the host once that is dead. */
static const struct {
    enum page_stage stage;
    bool by_host;
} endings[] = {{PAGE_ACCEPTED, false}, {PAGE_ERROR, false}, {PAGE_ERROR, true}};

START_TEST(an_expired_call_ends_late_and_frees_its_page)
{
    start_call();
    mesh_page_expire(&admins, page, claim.state);
    mesh_page_finish(&admins, page, endings[_i].by_host ? page->state : claim.state,
                     endings[_i].stage);
    ck_assert_int_eq(page_stage(page->state), PAGE_LATE);
    ck_assert_uint_eq(page_call(page->state), page_call(claim.state));
    ck_assert(mesh_page_take(page));
}
END_TEST

START_TEST(an_expiry_that_comes_late_harms_neither_the_answer_nor_the_next_call)
{
    start_call();
    uint64_t seen = claim.state;

    mesh_page_finish(&admins, page, claim.state, PAGE_ACCEPTED);
    mesh_page_expire(&admins, page, seen);
    mesh_page_expire(&admins, page, page->state);
    ck_assert_int_eq(page_stage(page->state), PAGE_ACCEPTED);
    start_call();
    mesh_page_expire(&admins, page, seen);
    ck_assert_uint_eq(page->state, claim.state);
}
END_TEST

START_TEST(a_call_is_wanted_until_its_deadline_or_its_caller_gives_up)
{
    start_call();
    ck_assert(mesh_page_is_wanted(page, claim.state, DEADLINE));
    ck_assert(!mesh_page_is_wanted(page, claim.state, DEADLINE + 1));
    mesh_page_put(page);
    ck_assert(!mesh_page_is_wanted(page, claim.state, 0));
}
END_TEST

START_TEST(a_page_is_marked_as_left_only_if_its_call_is_in_flight)
{
    start_call();
    mesh_page_finish(&admins, page, claim.state, PAGE_ACCEPTED);
    mesh_page_put(page);
    ck_assert_uint_eq(page->flags, 0);

    start_call();
    if (_i == 0)
        mesh_page_put(page);
    else
        ck_assert(!mesh_page_reclaim(page));
    ck_assert_uint_eq(page->flags, PAGE_WAS_LEFT);
}
END_TEST

START_TEST(a_sleeping_caller_is_woken_only_when_it_is_told)
{
    uint32_t rings = mesh_page_ask_for_wake(page);

    start_call();
    struct page *bell_page = mesh_page_end(&admins, page, claim.state, PAGE_ACCEPTED);
    ck_assert(page_stage(page->state) == PAGE_ACCEPTED && page->rings == rings);
    mesh_page_tell(bell_page);
    ck_assert_uint_ne(page->rings, rings);
}
END_TEST

static void serve_a_call(uint32_t index)
{
    tasks.serials[index] = ADMINS_SERIAL;
    mesh_page_queue(&admins.pages[index], &bells, index);
    ck_assert(mesh_pages_claim(&finder, &claim) && claim.index == index);
    mesh_page_finish(&admins, claim.page, claim.state, PAGE_ACCEPTED);
}

/* A watch that saw a call which cannot be claimed would keep the node from sleeping. */
START_TEST(a_node_watches_a_lone_callers_next_page_if_it_could_claim_that)
{
    serve_a_call(INDEX);
    serve_a_call(INDEX + (uint32_t)_i);
    ck_assert(!mesh_pages_watch(&finder));
    mesh_page_queue(page, &bells, INDEX);
    tasks.gate = GATE_PAUSED;
    ck_assert(!mesh_pages_watch(&finder));
    tasks.gate = GATE_OPEN;
    bells.hints[INDEX / 64] = 0;
    ck_assert(!mesh_pages_watch(&finder));

    mesh_page_hint(&bells, INDEX);
    ck_assert(mesh_pages_watch(&finder) && mesh_pages_claim(&finder, &claim));
    ck_assert_ptr_eq(claim.page, page);
}
END_TEST

START_TEST(a_search_counts_its_vain_looks_until_the_hints_are_tidied)
{
    for (uint32_t index = 0; index < TASK_FILE_PAGES; index += 8)
        serve_a_call(index);
    tasks.serials[8] = 0; /* its hint stays, though it is in no file */
    finder.vain_looks = 0;
    ck_assert(!mesh_pages_waiting(&finder));
    ck_assert_uint_eq(finder.vain_looks, TASK_FILE_PAGES / 8);

    mesh_pages_tidy(&finder);
    ck_assert(!mesh_pages_waiting(&finder));
    ck_assert_uint_eq(finder.vain_looks, 0);
}
END_TEST

START_TEST(an_expired_call_is_not_wanted)
{
    start_call();
    mesh_page_expire(&admins, page, claim.state);
    ck_assert(!mesh_page_is_wanted(page, claim.state, 0));
    ck_assert(!mesh_page_is_wanted(page, page->state, 0));
}
END_TEST

START_TEST(a_node_names_its_page_until_it_lets_go)
{
    start_call();
    uint64_t first = words->holding;

    mesh_pages_announce(&finder, 123, 45);
    ck_assert(holding_is_sealed(first) && holding_page(first) == INDEX);
    ck_assert(words->serial == ADMINS_SERIAL && words->started == 123 && words->limit_ms == 45);
    mesh_page_finish(&admins, page, claim.state, PAGE_ACCEPTED);
    mesh_pages_let_go(&finder);
    ck_assert(holding_is_sealed(words->holding) && holding_page(words->holding) == -1);
    ck_assert(words->started == 0 && words->limit_ms == 0);

    /* Or the host would time a run of calls on one page as one task. */
    start_call();
    ck_assert_uint_ne(words->holding, first);
}
END_TEST

START_TEST(no_fill_and_no_page_past_the_last_passes_for_a_holding_word)
{
    for (uint64_t byte = 0; byte <= UINT8_MAX; byte++)
        ck_assert(!holding_is_sealed(byte * UINT64_C(0x0101010101010101)));
    ck_assert(holding_is_sealed(HOLDING_NOTHING | TASK_FILE_PAGES));
    ck_assert(!holding_is_sealed(HOLDING_NOTHING | (TASK_FILE_PAGES + 1)));
}
END_TEST

static const struct {
    uint32_t watched_ms, limit_ms, watched_after;
} announcements[] = {
    {WATCHED_NOT, 0, WATCHED_NO_LIMIT},
    {WATCHED_NOT, UINT32_MAX, WATCHED_NO_LIMIT},
    {WATCHED_NO_LIMIT, 0, WATCHED_NO_LIMIT},
    {WATCHED_NO_LIMIT, 50, 50},
    {50, 49, 49},
    {50, 50, 50},
    {50, 51, 50},
    {50, 0, 50},
};

START_TEST(a_node_wakes_the_host_only_if_that_looks_too_seldom)
{
    tasks.watched_ms = announcements[_i].watched_ms;
    bool wakes = mesh_pages_announce(&finder, 1, announcements[_i].limit_ms);

    ck_assert_uint_eq(tasks.watched_ms, announcements[_i].watched_after);
    ck_assert_int_eq(wakes, tasks.watched_ms != announcements[_i].watched_ms);
}
END_TEST

START_TEST(a_page_is_served_only_from_the_file_that_the_host_names)
{
    shelved_serial = GUEST_SERIAL;
    queue(&guests.pages[INDEX]);
    ck_assert(!mesh_pages_waiting(&finder));
    queue(page);
    tasks.serials[INDEX] = 0;
    ck_assert(!mesh_pages_waiting(&finder));

    tasks.serials[INDEX] = GUEST_SERIAL;
    ck_assert(mesh_pages_waiting(&finder) && mesh_pages_claim(&finder, &claim));
    ck_assert(claim.page == &guests.pages[INDEX] && words->serial == GUEST_SERIAL);
    ck_assert_uint_eq(lessons, 1);
}
END_TEST

START_TEST(a_file_does_not_pass_for_the_next_in_its_place)
{
    tasks.serials[INDEX] = shelved_serial = GUEST_SERIAL;
    queue(&guests.pages[INDEX]);
    ck_assert(mesh_pages_waiting(&finder));
    tasks.serials[INDEX] += PAGE_FILES;
    ck_assert(!mesh_pages_waiting(&finder));
}
END_TEST

static struct page *trapped;
static void *trap;

/* What the host does while the node is held at its first look at the page. */
static void pause_and_requeue(int number)
{
    (void)number;
    mprotect(trap, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
    STORE_ORDERED(&tasks.gate, GATE_PAUSED);
    mesh_page_queue(trapped, &bells, INDEX);
}

START_TEST(a_page_that_is_queued_after_the_gate_has_closed_is_not_claimed)
{
    struct page_file *mapped =
        mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    ck_assert(mapped != MAP_FAILED);
    finder.known[0].file = mapped;
    mesh_page_hint(&bells, INDEX);
    trapped = &mapped->pages[INDEX];
    trap = (char *)trapped - (uintptr_t)trapped % (size_t)getpagesize();
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = pause_and_requeue}, NULL);
    ck_assert(mprotect(trap, (size_t)getpagesize(), PROT_NONE) == 0);
    ck_assert(!mesh_pages_claim(&finder, &claim));
    ck_assert_uint_eq(LOAD_ORDERED(&tasks.gate), GATE_PAUSED);
}
END_TEST

/* Each loop has pages up to another power of two, since a search skips the words that are unused.
 */
START_TEST(claims_go_once_round_the_pages_from_wherever_the_last_was)
{
    uint64_t random = (uint64_t)_i + 1;

    for (int round = 0; round < 50; round++) {
        const uint32_t start = finder.next = unit_random(&random, TASK_FILE_PAGES);

        for (int calls = 0; calls < 8; calls++) {
            uint32_t index = unit_random(&random, TASK_FILE_PAGES >> _i);

            tasks.serials[index] = ADMINS_SERIAL;
            mesh_page_queue(&admins.pages[index], &bells, index);
        }
        for (uint32_t step = 0; step < TASK_FILE_PAGES; step++) {
            uint32_t index = (start + step) % TASK_FILE_PAGES;

            if (page_stage(admins.pages[index].state) == PAGE_QUEUED)
                ck_assert(mesh_pages_claim(&finder, &claim) && claim.index == index);
        }
        ck_assert(!mesh_pages_spot(&finder));
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, an_expired_page_wakes_its_caller_and_stays_with_its_node);
    tcase_add_loop_test(tests, an_expired_call_ends_late_and_frees_its_page, 0, ARRAY_LEN(endings));
    tcase_add_test(tests, an_expiry_that_comes_late_harms_neither_the_answer_nor_the_next_call);
    tcase_add_test(tests, a_call_is_wanted_until_its_deadline_or_its_caller_gives_up);
    tcase_add_loop_test(tests, a_page_is_marked_as_left_only_if_its_call_is_in_flight, 0, 2);
    tcase_add_test(tests, a_sleeping_caller_is_woken_only_when_it_is_told);
    tcase_add_loop_test(tests, a_node_watches_a_lone_callers_next_page_if_it_could_claim_that, 0,
                        2);
    tcase_add_test(tests, a_search_counts_its_vain_looks_until_the_hints_are_tidied);
    tcase_add_test(tests, an_expired_call_is_not_wanted);
    tcase_add_test(tests, a_node_names_its_page_until_it_lets_go);
    tcase_add_test(tests, no_fill_and_no_page_past_the_last_passes_for_a_holding_word);
    tcase_add_loop_test(tests, a_node_wakes_the_host_only_if_that_looks_too_seldom, 0,
                        ARRAY_LEN(announcements));
    tcase_add_test(tests, a_page_is_served_only_from_the_file_that_the_host_names);
    tcase_add_test(tests, a_file_does_not_pass_for_the_next_in_its_place);
    tcase_add_test(tests, a_page_that_is_queued_after_the_gate_has_closed_is_not_claimed);
    tcase_add_loop_test(tests, claims_go_once_round_the_pages_from_wherever_the_last_was, 0, 6);
}
