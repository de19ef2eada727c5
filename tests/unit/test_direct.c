/*
 * libmesh-client's direct calls, at moments too brief to meet with a real supervisor. The lease
 * is made by hand, and the linker's --wrap lets the host or a node move between two of the client's
 * steps.
 */
#include "client-sdk/router.h"
#include "tests/unit/unit.h"

#include <string.h>

static struct task_file tasks;
static struct bell_file bells;
static struct page_file file;
static struct page_finder finder = {
    .file = &tasks, .bells = &bells, .known = {{ADMINS_SERIAL, &file}}};
static struct page_claim claim;
static struct lease lease;
static struct call_table calls;
static struct direct direct;
static void (*before_withdrawal)(void);
static bool (*host_is_alive)(void);
static enum gate gate_at_ring; /* as callers see it; nodes still find theirs open */

bool __wrap_mesh_doorbell_ring(struct mesh_doorbell *bell);
bool __wrap_mesh_link_alive(const struct link *link);
bool __wrap_mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state);
bool __real_mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state);

bool __wrap_mesh_doorbell_ring(struct mesh_doorbell *bell)
{
    (void)bell;
    file.gate = gate_at_ring;
    return false;
}

bool __wrap_mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state)
{
    if (before_withdrawal)
        before_withdrawal();
    return __real_mesh_page_withdraw(page, call, state);
}

bool __wrap_mesh_link_alive(const struct link *link)
{
    (void)link;
    return host_is_alive();
}

/* A client with all the pages that it may have, so that it never asks for more. */
static void set_up(void)
{
    memset(&file, 0, sizeof file);
    memset(&bells, 0, sizeof bells);
    tasks.gate = file.gate = GATE_OPEN;
    lease = (struct lease){.file = &file, .bells = &bells, .link = LINK_CLOSED};
    for (uint32_t i = 0; i < LEASE_MAX_PAGES; i++) {
        tasks.serials[i] = ADMINS_SERIAL;
        lease.pages[lease.page_count++] =
            (struct leased_page){.lease = &lease, .page = &file.pages[i], .index = i};
        lease.spare[lease.spare_count++] = &lease.pages[i];
    }
    calls = (struct call_table){0};
    mesh_calls_init(&calls);
    direct = (struct direct){.base.calls = &calls, .lease = &lease};
    TAILQ_INIT(&direct.base.in_flight);
    before_withdrawal = NULL;
    gate_at_ring = GATE_OPEN;
}

static void tear_down(void)
{
    mesh_call_recycle(&calls, &calls.slots[0]);
}

static struct call *start_call(uint64_t deadline)
{
    struct call *call = mesh_call_new(&calls);

    call->params = (struct call_params){.op = 7, .deadline = deadline, .limit_ms = 30};
    mesh_direct_ops.start(&direct.base, call);
    return call;
}

static const struct {
    enum gate gate;
    mesh_status status;
} refusals[] = {{GATE_STOPPED, MESH_CALL_NOT_RUNNING},
                {GATE_FAILED, MESH_CALL_NOT_RUNNING},
                {GATE_UNLOADED, MESH_CALL_NO_PROGRAM},
                {GATE_SHUT_DOWN, MESH_CALL_DISCONNECTED}};

START_TEST(a_call_queued_as_the_gate_shuts_is_refused)
{
    gate_at_ring = refusals[_i].gate;
    const struct call *call = start_call(CLOCK_NEVER);

    ck_assert_ptr_eq(call->list, &calls.ended);
    ck_assert_int_eq(call->reply.status, refusals[_i].status);
    ck_assert(!call->reply.started);
    ck_assert(!mesh_pages_waiting(&finder));
}
END_TEST

static void claim_as_a_node(void)
{
    ck_assert(mesh_pages_claim(&finder, &claim));
}

START_TEST(a_call_claimed_as_the_gate_shuts_gets_its_answer)
{
    gate_at_ring = GATE_STOPPED;
    before_withdrawal = claim_as_a_node;
    struct call *call = start_call(CLOCK_NEVER);

    ck_assert_ptr_eq(call->list, &direct.base.in_flight);
    claim.page->result = 42;
    mesh_page_finish(&file, claim.page, claim.state, PAGE_ACCEPTED);
    mesh_direct_collect(&direct, call);
    ck_assert_int_eq(call->reply.status, MESH_CALL_OK);
    ck_assert_uint_eq(call->reply.result, 42);
}
END_TEST

/* The second time, the task ends before the caller looks. */
START_TEST(a_call_past_its_limit_times_out_whatever_its_task_answers)
{
    struct call *call = start_call(CLOCK_NEVER);

    claim_as_a_node();
    ck_assert_uint_eq(claim.page->limit_ms, 30);
    ck_assert(!mesh_direct_has_ended(&direct, call));
    mesh_page_expire(&file, claim.page, claim.state);
    if (_i == 1)
        mesh_page_finish(&file, claim.page, claim.state, PAGE_ACCEPTED);
    ck_assert(mesh_direct_has_ended(&direct, call));
    mesh_direct_collect(&direct, call);
    ck_assert_int_eq(call->reply.status, MESH_CALL_TIMED_OUT);
    ck_assert(call->reply.started && strstr(call->reply.message, "(30 ms)"));
}
END_TEST

START_TEST(the_page_of_an_expired_call_carries_no_other_while_its_task_runs)
{
    struct call *call = start_call(CLOCK_NEVER);

    claim_as_a_node();
    mesh_page_expire(&file, claim.page, claim.state);
    mesh_direct_collect(&direct, call);
    mesh_call_recycle(&calls, call);
    ck_assert_ptr_ne(start_call(CLOCK_NEVER)->page->page, claim.page);
}
END_TEST

static void borrow_every_page(void)
{
    for (uint32_t i = 0, keep; i < LEASE_MAX_PAGES; i++)
        ck_assert(mesh_page_borrow_area(&file.pages[i], 0, &keep));
}

static bool host_returns_a_page(void)
{
    mesh_page_return_area(&file.pages[5]);
    return true;
}

START_TEST(a_call_waits_for_a_page_that_the_host_has_borrowed)
{
    borrow_every_page();
    host_is_alive = host_returns_a_page;
    const struct call *call = start_call(CLOCK_NEVER);

    ck_assert_ptr_eq(call->list, &direct.base.in_flight);
    ck_assert_uint_eq(call->page->index, 5);
}
END_TEST

static bool host_is_stuck(void)
{
    return true;
}

START_TEST(the_wait_for_a_borrowed_page_ends_at_the_deadline)
{
    borrow_every_page();
    host_is_alive = host_is_stuck;
    ck_assert_int_eq(start_call(clock_after_ms(5))->reply.status, MESH_CALL_BUSY);
}
END_TEST

static bool host_is_dead(void)
{
    return false;
}

START_TEST(the_wait_for_a_borrowed_page_ends_with_the_host)
{
    borrow_every_page();
    host_is_alive = host_is_dead;
    ck_assert_int_eq(start_call(CLOCK_NEVER)->reply.status, MESH_CALL_BUSY);
}
END_TEST

START_TEST(a_call_does_not_wait_for_pages_that_hold_calls)
{
    for (uint32_t i = 0; i < LEASE_MAX_PAGES; i++)
        mesh_page_queue(&file.pages[i], &bells, i);
    host_is_alive = host_is_stuck;
    ck_assert_int_eq(start_call(CLOCK_NEVER)->reply.status, MESH_CALL_BUSY);
}
END_TEST

static const struct {
    uint64_t last_wait_ms;
    bool node_sleeps;
    uint64_t first_nudge_ms;
} patience[] = {{0, false, 1}, {20, false, 40}, {20, true, 1}, {5000, false, 250}};

START_TEST(a_caller_in_a_queue_sleeps_until_its_turn_unless_a_node_sleeps_too)
{
    direct.spin.slept_ns = patience[_i].last_wait_ms * NS_PER_MS;
    bells.bell.nodes[0] = 1; /* node 0 searches */
    bells.bell.nodes[1] = (uint64_t)patience[_i].node_sleeps << 32;
    start_call(CLOCK_NEVER);
    ck_assert_uint_eq(direct.base.poll_at - calls.now, patience[_i].first_nudge_ms * NS_PER_MS);
}
END_TEST

static const struct {
    bool woke_a_node, shares_cpu, spins;
} crowded[] = {{false, false, true}, {true, false, false}, {false, true, false}};

START_TEST(after_a_long_wait_a_caller_still_spins_briefly_for_a_node_that_is_awake)
{
    struct call *call = start_call(CLOCK_NEVER);

    direct.spin = (struct mesh_spin){.slept_ns = NS_PER_S, .shares_cpu = crowded[_i].shares_cpu};
    direct.woke_a_node = crowded[_i].woke_a_node;
    ck_assert(!mesh_direct_spin(&direct, call));
    claim_as_a_node();
    mesh_page_finish(&file, claim.page, claim.state, PAGE_ACCEPTED);
    ck_assert_int_eq(mesh_direct_spin(&direct, call), crowded[_i].spins);
    ck_assert_uint_eq(direct.spin.slept_ns, crowded[_i].spins ? 0 : NS_PER_S);
}
END_TEST

/* Its own clock may be an hour behind, in a new time namespace. */
START_TEST(a_forked_child_does_not_go_by_its_parents_time)
{
    static struct router router;

    start_call(CLOCK_NEVER);
    mesh_router_init(&router, &calls);
    calls.now = clock_now() + 3600 * NS_PER_S;
    mesh_router_leave_parent(&router);
    ck_assert_uint_lt(calls_glance_at_clock(&calls), clock_after_ms(1000));
    mesh_router_close(&router);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_call_queued_as_the_gate_shuts_is_refused, 0,
                        sizeof refusals / sizeof *refusals);
    tcase_add_test(tests, a_call_claimed_as_the_gate_shuts_gets_its_answer);
    tcase_add_loop_test(tests, a_call_past_its_limit_times_out_whatever_its_task_answers, 0, 2);
    tcase_add_test(tests, the_page_of_an_expired_call_carries_no_other_while_its_task_runs);
    tcase_add_test(tests, a_call_waits_for_a_page_that_the_host_has_borrowed);
    tcase_add_test(tests, the_wait_for_a_borrowed_page_ends_at_the_deadline);
    tcase_add_test(tests, the_wait_for_a_borrowed_page_ends_with_the_host);
    tcase_add_test(tests, a_forked_child_does_not_go_by_its_parents_time);
    tcase_add_test(tests, a_call_does_not_wait_for_pages_that_hold_calls);
    tcase_add_loop_test(tests, a_caller_in_a_queue_sleeps_until_its_turn_unless_a_node_sleeps_too,
                        0, sizeof patience / sizeof *patience);
    tcase_add_loop_test(tests,
                        after_a_long_wait_a_caller_still_spins_briefly_for_a_node_that_is_awake, 0,
                        sizeof crowded / sizeof *crowded);
}
