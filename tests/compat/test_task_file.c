/*
 * Version 2 of the task file and its kin, in plain numbers. Workers and callers that are built
 * already have these inside them, so none may change while TASK_FILE_VERSION stays. Padding may
 * gain members.
 */
#include "abi/areas.h"
#include "abi/causes.h"
#include "abi/notes.h"
#include "abi/shelf.h"
#include "abi/tickets.h"
#include "tests/unit/unit.h"

#include <mesh/abi/control_block.h>
#include <sys/socket.h>

#define IS(expression, number) _Static_assert((expression) == (number), #expression " has changed")
#define AT(type, member, off, bytes)                                                               \
    IS(offsetof(struct type, member), off);                                                        \
    IS(sizeof(((struct type *)0)->member), bytes)

IS(TASK_FILE_MAGIC, 0x4b534154);
IS(TASK_FILE_VERSION, 2);
IS(TASK_FILE_FD, 5);
IS(TASK_FILE_WAKE_FD, 6);
IS(TASK_FILE_SCRATCH_FD, 7);
IS(DEBUGGER_COMMANDS_FD, 8);
IS(TASK_FILE_SHELF_FD, 10);
IS(SHELF_BELL_FILE, 0);
IS(PAGE_FILES, 64);
IS(ADMINS_SERIAL, 64);
IS(WATCHED_NOT, 0xffffffff);
IS(WATCHED_NO_LIMIT, 0xfffffffe);
IS(HOLDING_NOTHING, 0x5ea10000);

IS(PAGE_FREE, 0);
IS(PAGE_QUEUED, 'Q');
IS(PAGE_RUNNING, 'R');
IS(PAGE_HELD, 'H');
IS(PAGE_EXPIRED, 'X');
IS(PAGE_LATE, 'L');
IS(PAGE_ACCEPTED, 'A');
IS(PAGE_ERROR, 'E');
IS(PAGE_FAILED, 1);
IS(PAGE_CRASHED, 2);
IS(PAGE_INTERRUPTED, 3);
IS(PAGE_TIMED_OUT, 4);
IS(PAGE_NOT_RUNNING, 5);
IS(PAGE_NO_PROGRAM, 6);
IS(PAGE_DISCONNECTED, 10);
IS(PAGE_IS_REQUEST, 1);
IS(PAGE_REQUEST_IN_AREA, 2);
IS(PAGE_IS_STREAM, 8);
IS(PAGE_WAS_LEFT, 16);
IS(STREAM_RING_BYTES, 0x40000);
IS(GATE_PAUSED, 0);
IS(GATE_OPEN, 1);
IS(GATE_STOPPED, 2);
IS(GATE_FAILED, 3);
IS(GATE_UNLOADED, 4);
IS(GATE_SHUT_DOWN, 5);
IS(GATE_MOVED, 6);

AT(task_limits, request_bytes, 0, 4);
AT(task_limits, response_bytes, 4, 4);
AT(task_limits, scratch_bytes, 8, 4);
AT(task_limits, max_tasks, 12, 4);
AT(task_limits, sandbox, 16, 4);
IS(sizeof(struct task_limits), 20);

AT(process_words, halt, 0, 4);
AT(process_words, online, 4, 4);
AT(process_words, fault, 8, 4);
AT(process_words, spent, 12, 4);
AT(process_words, blamed, 16, 32);
AT(process_words, children_cpu_us, 48, 8);
AT(process_words, stack_wanted, 56, 4);
AT(process_words, halted, 60, 4);
IS(sizeof(struct process_words), 64);

AT(node_words, holding, 0, 8);
AT(node_words, serial, 8, 4);
AT(node_words, limit_ms, 12, 4);
AT(node_words, started, 16, 8);
AT(node_words, done, 24, 8);
AT(node_words, has_emitted, 32, 4);
AT(node_words, output_pipe, 40, 8);
IS(sizeof(struct node_words), 64);

AT(ticket_words, claim, 0, 8);
AT(ticket_words, seed, 8, 8);
AT(ticket_words, failed, 16, 4);
AT(ticket_words, cancelled, 20, 4);
AT(ticket_words, stamp, 24, 4);
IS(sizeof(struct ticket_words), 32);

AT(mesh_doorbell, nodes, 0, 64);
AT(mesh_doorbell, rings, 64, 4);
IS(sizeof(struct mesh_doorbell), 128);

AT(page_error, status, 0, 4);
AT(page_error, started, 4, 4);
AT(page_error, signal, 8, 4);
AT(page_error, cause, 12, 4);
AT(page_error, crash_id, 16, 8);
AT(page_error, message, 24, 512);
IS(sizeof(struct page_error), 536);

AT(page, state, 0, 8);
AT(page, deadline, 8, 8);
AT(page, seed, 16, 8);
AT(page, op, 24, 4);
AT(page, arg, 28, 4);
AT(page, request_len, 32, 4);
AT(page, flags, 36, 4);
AT(page, result, 40, 4);
AT(page, response_len, 44, 4);
AT(page, bell_page, 48, 4);
AT(page, cpu, 52, 4);
AT(page, stamp, 56, 4);
AT(page, limit_ms, 60, 4);
AT(page, stream_head.produced, 64, 4);
AT(page, use, 128, 4);
AT(page, tries, 132, 4);
AT(page, stream_tail.consumed, 192, 4);
AT(page, stream_tail.writer_waits, 196, 4);
AT(page, waiting, 256, 4);
AT(page, rings, 260, 4);
AT(page, warm, 384, 4);
AT(page, error, 392, 536);
AT(page, request, 2048, 1024);
AT(page, response, 3072, 1024);
IS(sizeof(struct page), 4096);

AT(task_file, magic, 0, 4);
AT(task_file, version, 4, 4);
AT(task_file, limits, 8, 20);
AT(task_file, slot, 28, 4);
AT(task_file, nodes, 32, 4);
AT(task_file, gate, 36, 4);
AT(task_file, has_guests, 40, 4);
AT(task_file, host_waiting, 128, 4);
AT(task_file, inbox_has_holes, 256, 4);
AT(task_file, watched_ms, 260, 4);
AT(task_file, serials, 384, 4096);
AT(task_file, tickets, 4480, 2048);
AT(task_file, processes, 6528, 32768);
AT(task_file, node_words, 39296, 16384);
AT(task_file, ticket_messages, 55680, 32768);
AT(task_file, tallies, 88448, 196608);
IS(sizeof(struct task_file), 285056);

IS(TALLY_CANCELLED, 11);
IS(STAMP_SHIFT, 10);
IS(CRASH_EXIT, 1);
IS(CRASH_PAST_LIMIT, 11);
AT(node_tally, counts.verdicts, 0, 96);
AT(node_tally, counts.running.sum_ns, 96, 8);
AT(node_tally, counts.running.buckets, 104, 136);
AT(node_tally, counts.queued, 240, 144);
AT(node_tally, failure.at, 384, 8);
AT(node_tally, failure.message, 392, 256);
IS(sizeof(struct node_tally), 768);

AT(bell_file, bell, 0, 128);
AT(bell_file, hints, 128, 128);
AT(bell_file, yielding, 256, 128);
AT(bell_file, unserved, 384, 96);
IS(sizeof(struct bell_file), 512);

AT(page_file, gate, 0, 4);
AT(page_file, pages, 4096, 4194304);
IS(sizeof(struct page_file), 4198400);

IS(NOTE_SETTLED, 0);
IS(NOTE_AWAITED, 1);
IS(NOTE_ABANDONED, 2);
IS(NOTE_TAKEN, 1);
IS(NOTE_BORROWED, 2);
IS(NOTE_ONE_TAKE, 4);

AT(page_note, call, 0, 8);
AT(page_note, deadline, 8, 8);
AT(page_note, limit_ms, 16, 4);
AT(page_note, tries, 20, 4);
AT(page_note, use, 24, 4);
AT(page_note, judged, 28, 4);
AT(page_note, answerers, 32, 32);
AT(page_note, is_stream, 64, 4);
AT(page_note, consumed, 68, 4);
IS(sizeof(struct page_note), 128);

AT(noted_verdict, status, 0, 4);
AT(noted_verdict, started, 4, 4);
AT(noted_verdict, signal, 8, 4);
AT(noted_verdict, cause, 12, 4);
AT(noted_verdict, crash_id, 16, 8);
AT(noted_verdict, message, 24, 4072);
IS(sizeof(struct noted_verdict), 4096);

AT(note_file, gate, 0, 4);
AT(note_file, notes, 128, 131072);
AT(note_file, verdicts, 131200, 4194304);
IS(sizeof(struct note_file), 4325504);

static struct task_file file;
static struct bell_file bells;
static struct page_file pages;
static struct page_claim claim;

/* Node 0xab takes the first call on page 65. */
static void claim_a_call(void)
{
    struct page_finder finder = {&file, &bells, 0xab, .known = {[3] = {0x83, &pages}}};

    file.gate = GATE_OPEN;
    file.serials[65] = 0x83;
    ck_assert(mesh_page_take(&pages.pages[65]));
    mesh_page_queue(&pages.pages[65], &bells, 65);
    ck_assert_uint_eq(pages.pages[65].state, 0x100000051);
    ck_assert_uint_eq(bells.hints[1], 2);
    ck_assert(mesh_pages_claim(&finder, &claim));
}

START_TEST(a_state_word_holds_the_stage_the_node_the_retries_and_the_call)
{
    claim_a_call();
    ck_assert_uint_eq(claim.page->state, 0x10000ab52);
    ck_assert(mesh_page_retry(claim.page, &bells, claim.index, claim.state));
    ck_assert_uint_eq(claim.page->state, 0x100010051);
}
END_TEST

START_TEST(an_expired_call_keeps_its_node)
{
    claim_a_call();
    mesh_page_expire(&pages, claim.page, claim.state);
    ck_assert_uint_eq(claim.page->state, 0x10000ab58);
}
END_TEST

START_TEST(a_holding_word_holds_the_claims_the_seal_and_the_page)
{
    claim_a_call();
    ck_assert_uint_eq(file.node_words[0xab].holding, 0x15ea10042);
}
END_TEST

START_TEST(the_shelf_has_a_word_of_name_for_each_descriptor)
{
    uint32_t names[3];
    int ends[2];

    ck_assert(mesh_shelf_open(ends));
    ck_assert(mesh_shelf_put(ends, &(struct shelf_stock){2, {0x83, 0x40}, {1, 2}}));
    ck_assert_int_eq(recv(ends[1], names, sizeof names, 0), 8);
    ck_assert(names[0] == 0x83 && names[1] == 0x40);
}
END_TEST

START_TEST(the_use_word_holds_three_flags_and_a_count)
{
    struct page *page = &pages.pages[0];
    uint32_t keep;

    ck_assert(mesh_page_take(page));
    ck_assert_uint_eq(page->use, 8 | 1);
    mesh_page_keep_response(page);
    ck_assert_uint_eq(page->use, 8 | 2);
    ck_assert(mesh_page_borrow_area(page, page->use, &keep));
    ck_assert_uint_eq(page->use, 8 | 4 | 2);
}
END_TEST

START_TEST(a_note_holds_the_number_and_the_stage_whatever_its_page_held)
{
    struct page_note note = {0};

    pages.pages[0].state = UINT64_MAX;
    ck_assert(mesh_note_take(&note, &pages.pages[0]));
    mesh_note_queue(&note, &pages.pages[0], &bells, 0);
    ck_assert_uint_eq(note.call, 0x100000001);
    ck_assert_uint_eq(pages.pages[0].state, 0x100000051);
}
END_TEST

static bool note_the_word(void *word)
{
    *(uint64_t *)word = bells.bell.nodes[1];
    return true;
}

START_TEST(a_node_searches_in_the_low_half_and_sleeps_in_the_high)
{
    uint64_t asleep = 0;

    mesh_doorbell_sleep(&bells.bell, 34, note_the_word, &asleep, NULL);
    ck_assert_uint_eq(asleep, 0x400000000);
    ck_assert_uint_eq(bells.bell.nodes[1], 4);
}
END_TEST

START_TEST(a_claim_word_holds_the_ticket_and_the_node)
{
    static uint64_t control[MESH_PROG_CTL_BYTES / 8];
    struct ticket_host host = {.ring = {{(uint8_t *)control}, &file}};
    struct ticket ticket;

    mesh_tickets_publish(&host, 0, 0, 0);
    ck_assert_uint_eq(file.tickets[0].claim, 0x100000000);
    ck_assert(mesh_tickets_claim(&host.ring, 6, &ticket));
    ck_assert_uint_eq(file.tickets[0].claim, 0x100000007);
}
END_TEST

START_TEST(areas_follow_the_pages_at_multiples_of_64_kib)
{
    struct page_area area = mesh_page_area(&(struct task_limits){1025, 0x10001, 0, 0, 0}, 2);

    ck_assert_uint_eq(area.off, 0x410000 + 2 * 0x30000);
    ck_assert_uint_eq(area.request_bytes, 0x10000);
    ck_assert_uint_eq(area.response_bytes, 0x20000);
    area = mesh_page_area(&(struct task_limits){1024, 1024, 0, 0, 0}, 2);
    ck_assert_uint_eq(area.request_bytes + area.response_bytes, 0);
    ck_assert_uint_eq(page_ring_off(&(struct task_limits){1025, 0, 0, 0, 0}, 2),
                      0x410000 + 1024 * 0x10000 + 2 * 0x40000);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_state_word_holds_the_stage_the_node_the_retries_and_the_call);
    tcase_add_test(tests, an_expired_call_keeps_its_node);
    tcase_add_test(tests, a_holding_word_holds_the_claims_the_seal_and_the_page);
    tcase_add_test(tests, the_shelf_has_a_word_of_name_for_each_descriptor);
    tcase_add_test(tests, the_use_word_holds_three_flags_and_a_count);
    tcase_add_test(tests, a_note_holds_the_number_and_the_stage_whatever_its_page_held);
    tcase_add_test(tests, a_node_searches_in_the_low_half_and_sleeps_in_the_high);
    tcase_add_test(tests, a_claim_word_holds_the_ticket_and_the_node);
    tcase_add_test(tests, areas_follow_the_pages_at_multiples_of_64_kib);
}
