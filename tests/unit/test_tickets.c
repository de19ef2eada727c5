/* The ticket ring a step at a time: deaths between steps, damage, and rebuilding. */
#include "abi/tickets.h"
#include "base/array.h"
#include "tests/unit/unit.h"

#include <string.h>

static uint64_t control[MESH_PROG_CTL_BYTES / 8];
static struct task_file file;
static struct ticket_host host;

/* The second is close enough to the wrap that the first few tickets straddle it. */
static const uint32_t first_numbers[] = {0, UINT32_MAX - 1};

static void start_ring(uint32_t first)
{
    memset(control, 0, sizeof control);
    memset(&file, 0, sizeof file);
    host = (struct ticket_host){.ring = {{(uint8_t *)control}, &file}, .tail = first};
    mesh_tickets_rebuild(&host);
}

static uint32_t claim_as(uint32_t node)
{
    struct ticket ticket;

    ck_assert(mesh_tickets_claim(&host.ring, node, &ticket));
    return ticket.number;
}

/* What a node leaves when it dies after its claim, and before it has moved the head. */
static void claim_and_die(uint32_t number, uint32_t node)
{
    file.tickets[number % MESH_PROG_RING].claim |= node + 1;
}

static bool is_finished(uint32_t number)
{
    return host.cells[number % MESH_PROG_RING].finished;
}

static void assert_a_lap_is_served(void)
{
    for (uint32_t i = 0; i <= MESH_PROG_RING; i++) {
        ck_assert(!mesh_tickets_waiting(&host.ring));
        uint32_t number = mesh_tickets_publish(&host, 9, i, 0);
        ck_assert(mesh_tickets_poll(&host, true) && !is_finished(number));
        ck_assert_uint_eq(claim_as(0), number);
        mesh_tickets_finish(&host.ring, number, i);
        ck_assert(mesh_tickets_poll(&host, true) && is_finished(number));
        ck_assert_uint_eq(mesh_tickets_result(&host, number), i);
        mesh_tickets_release(&host, number);
    }
}

START_TEST(zeroed_words_pass_for_neither_a_ticket_nor_a_mark_at_the_wrap)
{
    start_ring(UINT32_MAX - (uint32_t)_i);
    assert_a_lap_is_served();
}
END_TEST

START_TEST(one_slow_ticket_holds_back_the_next_lap)
{
    start_ring(first_numbers[_i]);
    while (mesh_tickets_room(&host) > 0)
        mesh_tickets_publish(&host, 9, 0, 0);
    uint32_t slow = claim_as(0);
    while (mesh_tickets_waiting(&host.ring)) {
        uint32_t number = claim_as(1);

        mesh_tickets_finish(&host.ring, number, 0);
        ck_assert(mesh_tickets_poll(&host, true));
        mesh_tickets_release(&host, number);
    }
    ck_assert_uint_eq(host.tail - slow, MESH_PROG_RING);
    ck_assert_uint_eq(mesh_tickets_room(&host), 0);
    mesh_tickets_release(&host, slow);
    ck_assert_uint_eq(mesh_tickets_room(&host), MESH_PROG_RING);
}
END_TEST

START_TEST(others_go_on_past_a_node_that_died_in_its_claim)
{
    start_ring(first_numbers[_i]);
    uint32_t lost = mesh_tickets_publish(&host, 9, 0, 0);
    uint32_t next = mesh_tickets_publish(&host, 9, 0, 0);

    claim_and_die(lost, 255);
    ck_assert(mesh_tickets_poll(&host, true));
    ck_assert_int_eq(mesh_tickets_owner(&host, lost), 255);
    ck_assert_int_eq(mesh_tickets_owner(&host, next), TICKET_UNCLAIMED);
    ck_assert_uint_eq(claim_as(0), next);
    ck_assert(mesh_tickets_poll(&host, true));
    ck_assert_int_eq(mesh_tickets_owner(&host, next), 0);
}
END_TEST

START_TEST(releasing_a_dead_nodes_ticket_moves_the_head_for_it)
{
    start_ring(first_numbers[_i]);
    uint32_t lost = mesh_tickets_publish(&host, 9, 0, 0);

    claim_and_die(lost, 3);
    ck_assert(mesh_tickets_poll(&host, true));
    mesh_tickets_release(&host, lost);
    assert_a_lap_is_served();
}
END_TEST

START_TEST(only_the_first_node_to_finish_after_the_host_asked_wakes_it)
{
    start_ring(0);
    for (int i = 0; i < 3; i++)
        mesh_tickets_publish(&host, 9, 0, 0);
    ck_assert(!mesh_tickets_finish(&host.ring, claim_as(0), 0));
    mesh_tickets_ask_for_wake(&host);
    ck_assert(mesh_tickets_finish(&host.ring, claim_as(0), 0));
    ck_assert(!mesh_tickets_finish(&host.ring, claim_as(0), 0));
}
END_TEST

START_TEST(a_cancellation_reaches_one_ticket_and_not_the_next_in_its_cell)
{
    start_ring(first_numbers[_i]);
    uint32_t unwanted = mesh_tickets_publish(&host, 9, 0, 0);
    uint32_t wanted = mesh_tickets_publish(&host, 9, 0, 0);

    mesh_tickets_cancel(&host, unwanted);
    ck_assert(mesh_tickets_is_cancelled(&host.ring, unwanted));
    ck_assert(!mesh_tickets_is_cancelled(&host.ring, wanted));
    ck_assert(!mesh_tickets_is_cancelled(&(struct ticket_ring){host.ring.control, NULL}, unwanted));
    while (mesh_tickets_waiting(&host.ring)) {
        uint32_t number = claim_as(0);

        mesh_tickets_finish(&host.ring, number, 0);
        ck_assert(mesh_tickets_poll(&host, true));
        mesh_tickets_release(&host, number);
    }
    assert_a_lap_is_served();
    ck_assert(!mesh_tickets_is_cancelled(&host.ring, unwanted + MESH_PROG_RING));
}
END_TEST

enum place {
    CONTROL,
    ENTRY,
    MARK,
    CLAIM
};

/* Made to a ring where ticket 0 is finished, 1 is running, and 2 and 3 wait. */
static const struct damage {
    const char *what;
    enum place place;
    uint32_t ticket, off;
    uint64_t added;
} damages[] = {
    {"the head moved back", CONTROL, 0, MESH_P_RING_HEAD, UINT32_MAX},
    {"the head past the tail", CONTROL, 0, MESH_P_RING_HEAD, 3},
    {"the head past an unclaimed ticket", CONTROL, 0, MESH_P_RING_HEAD, 1},
    {"another tail", CONTROL, 0, MESH_P_RING_TAIL, 1},
    {"a high half in the tail", CONTROL, 0, MESH_P_RING_TAIL + 4, 1},
    {"another op", ENTRY, 2, MESH_E_OP, 1},
    {"another arg", ENTRY, 1, MESH_E_ARG, 1},
    {"another result slot", ENTRY, 3, MESH_E_SLOT, 1},
    {"another sequence word", ENTRY, 2, MESH_E_SEQ, MESH_PROG_RING},
    {"a finished ticket's mark changed", MARK, 0, 0, 7},
    {"a running ticket with another's mark", MARK, 1, 0, 7},
    {"a waiting ticket marked", MARK, 2, 0, 0},
    {"a claim for another ticket", CLAIM, 2, 0, UINT64_C(1) << 32},
    {"an owner that is no node", CLAIM, 1, 0, TASK_FILE_NODES},
    {"a running ticket with no owner", CLAIM, 1, 0, UINT64_MAX},
    {"an owner for a ticket that the head has not reached", CLAIM, 3, 0, 1},
};

static void inflict(const struct damage *damage, uint32_t first)
{
    mesh_mailbox words = host.ring.control;
    uint32_t number = first + damage->ticket, cell = number % MESH_PROG_RING;
    uint32_t added = (uint32_t)damage->added;

    if (damage->place == CONTROL)
        mesh_mailbox_fetch_add(words, damage->off, added);
    else if (damage->place == ENTRY)
        mesh_mailbox_fetch_add(words, MESH_P_RING + MESH_ENTRY_BYTES * cell + damage->off, added);
    else if (damage->place == MARK)
        mesh_mailbox_set(words, MESH_P_MARKS + 4 * cell, number + 1 + added);
    else
        file.tickets[cell].claim += damage->added;
}

START_TEST(the_poll_refuses_damage_and_a_rebuild_mends_it)
{
    for (size_t i = 0; i < ARRAY_LEN(first_numbers); i++) {
        start_ring(first_numbers[i]);
        for (uint32_t arg = 0; arg < 4; arg++)
            mesh_tickets_publish(&host, 9, arg, 0);
        mesh_tickets_finish(&host.ring, claim_as(0), 0);
        claim_as(0);
        ck_assert(mesh_tickets_poll(&host, true));

        inflict(&damages[_i], first_numbers[i]);
        ck_assert_msg(!mesh_tickets_poll(&host, true), "accepted %s", damages[_i].what);
        mesh_tickets_rebuild(&host);
        ck_assert_uint_eq(host.tail, first_numbers[i] + 4);
        assert_a_lap_is_served();
    }
}
END_TEST

/* Small numbers, so that many words look like the tickets and marks that come next. */
START_TEST(a_rebuild_mends_garbage_that_looks_like_tickets)
{
    uint64_t random = (uint64_t)_i;

    start_ring(UINT32_MAX - unit_random(&random, 100));
    for (size_t off = 0; off < sizeof control; off += 4)
        mesh_mailbox_set(host.ring.control, off, host.tail + unit_random(&random, 130));
    mesh_tickets_rebuild(&host);
    assert_a_lap_is_served();
}
END_TEST

void unit_add_tests(TCase *tests)
{
    const int firsts = ARRAY_LEN(first_numbers);

    tcase_add_loop_test(tests, zeroed_words_pass_for_neither_a_ticket_nor_a_mark_at_the_wrap, 0, 3);
    tcase_add_loop_test(tests, one_slow_ticket_holds_back_the_next_lap, 0, firsts);
    tcase_add_loop_test(tests, others_go_on_past_a_node_that_died_in_its_claim, 0, firsts);
    tcase_add_loop_test(tests, releasing_a_dead_nodes_ticket_moves_the_head_for_it, 0, firsts);
    tcase_add_test(tests, only_the_first_node_to_finish_after_the_host_asked_wakes_it);
    tcase_add_loop_test(tests, a_cancellation_reaches_one_ticket_and_not_the_next_in_its_cell, 0,
                        firsts);
    tcase_add_loop_test(tests, the_poll_refuses_damage_and_a_rebuild_mends_it, 0,
                        ARRAY_LEN(damages));
    tcase_add_loop_test(tests, a_rebuild_mends_garbage_that_looks_like_tickets, 0, 20);
}
