/*
 * Both ends of each lock-free protocol, between real threads. Seeds fix each thread's choices; the
 * scheduler supplies the interleavings. Sleepers have no timeout, so a lost wake-up is a hang.
 *
 * Check logs every assertion that passes, which would slow and order the threads. So loops use
 * REQUIRE, which calls Check only to fail.
 */
#include "abi/input.h"
#include "abi/table.h"
#include "abi/tickets.h"
#include "base/array.h"
#include "tests/unit/unit.h"

#include <mesh/abi/input_queue.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : ck_abort_msg("not so: %s", #condition))

enum {
    MOST_THREADS = 8,
    TICKETS = 20000,
    INPUT_LEN = 64,
    INPUT_BYTES = 50000,
    TABLE_WRITES = 5000,
    TABLE_SLOT = 31,
};

struct thread {
    pthread_t id;
    uint32_t node;
    uint64_t random;
};

static struct thread threads[MOST_THREADS];
static uint32_t thread_count, stopping;

/* Some of these nodes share a doorbell word, and some share only a futex bit. */
static void start_threads(uint32_t count, void *(*body)(void *), uint64_t seed)
{
    static const uint32_t nodes[MOST_THREADS] = {0, 1, 32, 255, 2, 33, 64, 31};

    stopping = false;
    thread_count = count;
    for (uint32_t i = 0; i < count; i++) {
        threads[i] = (struct thread){.node = nodes[i], .random = seed * MOST_THREADS + i};
        REQUIRE(pthread_create(&threads[i].id, NULL, body, &threads[i]) == 0);
    }
}

static struct task_file file;
static struct mesh_doorbell bell;

static void stop_threads(void)
{
    STORE_ORDERED(&stopping, true);
    mesh_doorbell_wake_all(&bell);
    for (uint32_t i = 0; i < thread_count; i++)
        pthread_join(threads[i].id, NULL);
}

/* Shifts this thread against the others. Yields are rare: on a busy machine each costs a slice. */
static void dawdle(uint64_t *random)
{
    if (unit_random(random, 256) == 0)
        sched_yield();
    for (uint32_t n = unit_random(random, 16); n > 0; n--)
        cpu_relax();
}

/* For the protocols that have no wake-up. */
static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

/* Tickets and the doorbell. */

static uint64_t control[MESH_PROG_CTL_BYTES / 8];
static struct ticket_host host;
static sem_t host_wake;
static uint32_t first_ticket, runs[TICKETS];
static pthread_barrier_t *meeting; /* if set, every task waits there */

static void start_ring(uint32_t first)
{
    memset(control, 0, sizeof control);
    memset(&file, 0, sizeof file);
    memset(&bell, 0, sizeof bell);
    memset(runs, 0, sizeof runs);
    first_ticket = first;
    meeting = NULL;
    sem_init(&host_wake, 0, 0);
    host = (struct ticket_host){.ring = {{(uint8_t *)control}, &file}, .tail = first};
    mesh_tickets_rebuild(&host);
}

/* A ticket's op, arg and seed all follow from its place in the order, so a mix-up shows. */
static void publish_next(void)
{
    uint32_t index = host.tail - first_ticket;

    mesh_tickets_publish(&host, ~index, index, (uint64_t)index << 32 | 1);
}

static void run_ticket(const struct ticket_ring *ring, struct thread *self,
                       const struct ticket *ticket)
{
    uint32_t index = ticket->number - first_ticket;

    REQUIRE(index < TICKETS && ticket->op == ~index && ticket->arg == index);
    REQUIRE(ticket->seed == (ring->file ? (uint64_t)index << 32 | 1 : 0));
    ADD_ORDERED(&runs[index], 1);
    if (meeting)
        pthread_barrier_wait(meeting);
    dawdle(&self->random);
    if (mesh_tickets_finish(ring, ticket->number, index << 8 | self->node))
        sem_post(&host_wake);
}

static bool is_wanted(void *self)
{
    bool wanted = mesh_tickets_waiting(&host.ring) || LOAD_ORDERED(&stopping);

    /* Between the last look and the sleep is where a wake-up would get lost. */
    dawdle(&((struct thread *)self)->random);
    return wanted;
}

static void *extended_node(void *argument)
{
    struct thread *self = argument;
    struct ticket ticket;

    while (!LOAD_ORDERED(&stopping)) {
        if (mesh_tickets_claim(&host.ring, self->node, &ticket)) {
            mesh_doorbell_leave(&bell, self->node);
            if (mesh_tickets_waiting(&host.ring))
                mesh_doorbell_ring(&bell);
            run_ticket(&host.ring, self, &ticket);
        } else {
            mesh_doorbell_search(&bell, self->node);
            dawdle(&self->random);
            mesh_doorbell_sleep(&bell, self->node, is_wanted, self, NULL);
        }
    }
    return NULL;
}

static void *plain_node(void *argument)
{
    const struct ticket_ring ring = {host.ring.control, NULL};
    struct thread *self = argument;
    struct ticket ticket;

    while (!LOAD_ORDERED(&stopping)) {
        if (mesh_tickets_claim(&ring, self->node, &ticket))
            run_ticket(&ring, self, &ticket);
        else
            nap();
    }
    return NULL;
}

static uint32_t collect_finished(bool extended)
{
    uint32_t collected = 0;

    REQUIRE(mesh_tickets_poll(&host, extended));
    for (uint32_t number = host.oldest; number != host.tail; number++) {
        const struct ticket_cell *cell = &host.cells[number % MESH_PROG_RING];

        if (!cell->out || !cell->finished)
            continue;
        uint32_t result = mesh_tickets_result(&host, number);
        REQUIRE(result >> 8 == number - first_ticket);
        REQUIRE(mesh_tickets_owner(&host, number) ==
                (extended ? (int)(result & 0xff) : TICKET_SOME_NODE));
        mesh_tickets_release(&host, number);
        collected++;
    }
    return collected;
}

static void collect_some(bool extended)
{
    for (;;) {
        mesh_tickets_ask_for_wake(&host);
        if (collect_finished(extended) > 0)
            return;
        if (extended)
            sem_wait(&host_wake);
        else
            nap();
    }
}

static void collect_all(bool extended)
{
    while (host.oldest != host.tail)
        collect_some(extended);
}

static const struct load {
    bool extended;
    uint32_t nodes, longest_burst, first;
} loads[] = {
    {true, 1, 1, 0},
    {true, 2, 2, UINT32_MAX - TICKETS / 2},
    {true, 4, 8, UINT32_MAX - 10},
    {true, 8, MESH_PROG_RING, UINT32_MAX - TICKETS / 2},
    {false, 1, MESH_PROG_RING, 0},
    {false, 4, MESH_PROG_RING, UINT32_MAX - TICKETS / 2},
};

START_TEST(every_ticket_runs_once_and_the_poll_accepts_every_moment)
{
    const struct load *load = &loads[_i];
    uint64_t random = (uint64_t)_i;

    start_ring(load->first);
    start_threads(load->nodes, load->extended ? extended_node : plain_node, random);
    for (uint32_t left = TICKETS; left > 0;) {
        uint32_t burst = 1 + unit_random(&random, load->longest_burst);

        for (; burst > 0 && left > 0 && mesh_tickets_room(&host) > 0; burst--, left--)
            publish_next();
        mesh_doorbell_ring(&bell);
        dawdle(&random);
        /* Often all of them, so that no later ring can make up for one that was lost. */
        if (unit_random(&random, 2))
            collect_all(load->extended);
        else
            collect_some(load->extended);
    }
    collect_all(load->extended);
    stop_threads();

    for (uint32_t i = 0; i < TICKETS; i++)
        REQUIRE(runs[i] == 1);
    ck_assert_uint_eq(mesh_mailbox_get(host.ring.control, MESH_P_DONE), TICKETS);
}
END_TEST

START_TEST(one_ring_wakes_as_many_nodes_as_there_are_tickets)
{
    pthread_barrier_t barrier;

    start_ring(0);
    pthread_barrier_init(&barrier, NULL, MOST_THREADS);
    meeting = &barrier;
    start_threads(MOST_THREADS, extended_node, 1);
    for (int round = 0; round < 200; round++) {
        for (int i = 0; i < MOST_THREADS; i++)
            publish_next();
        mesh_doorbell_ring(&bell);
        collect_all(true);
    }
    stop_threads();
    ck_assert_uint_eq(mesh_mailbox_get(host.ring.control, MESH_P_DONE), 200 * MOST_THREADS);
}
END_TEST

START_TEST(a_dead_searcher_silences_the_bell_until_the_host_clears_it)
{
    const uint32_t dead = 200;

    start_ring(0);
    start_threads(1, extended_node, 1);
    while (LOAD_ORDERED(&bell.nodes[0]) >> 32 == 0)
        nap();
    mesh_doorbell_search(&bell, dead);
    publish_next();
    mesh_doorbell_ring(&bell);
    ck_assert_uint_eq(LOAD_ORDERED(&bell.rings), 0);

    mesh_doorbell_leave(&bell, dead);
    mesh_doorbell_ring(&bell);
    collect_all(true);
    stop_threads();
    ck_assert_uint_eq(runs[0], 1);
}
END_TEST

START_TEST(waking_all_gets_past_a_paused_searcher)
{
    start_ring(0);
    mesh_doorbell_search(&bell, 200);
    start_threads(2, extended_node, 1);
    for (int i = 0; i < 100; i++) {
        publish_next();
        mesh_doorbell_wake_all(&bell);
        collect_all(true);
    }
    stop_threads();
    ck_assert_uint_eq(mesh_mailbox_get(host.ring.control, MESH_P_DONE), 100);
}
END_TEST

/* The input queue. */

static uint32_t queue_memory[(MESH_IQ_DATA + INPUT_LEN) / 4];
static const struct input_queue queue = {{(uint8_t *)queue_memory}, INPUT_LEN};
static uint32_t times_popped[256];

/* A prime period, so that a byte left from the lap before is never the right one. */
static uint8_t input_byte(uint32_t index)
{
    return (uint8_t)(index % 251);
}

static void set_positions(uint32_t tail, uint32_t head)
{
    mesh_mailbox_set(queue.words, MESH_IQ_TAIL, tail);
    mesh_mailbox_set(queue.words, MESH_IQ_HEAD, head);
}

static void *input_reader(void *argument)
{
    struct thread *self = argument;
    uint32_t popped = 0;
    uint8_t byte;

    while (!LOAD_ORDERED(&stopping)) {
        REQUIRE(mesh_input_pending(&queue) <= INPUT_LEN);
        if (!mesh_input_pop(&queue, &byte)) {
            nap();
            continue;
        }
        REQUIRE(thread_count > 1 || byte == input_byte(popped++));
        ADD_ORDERED(&times_popped[byte], 1);
        dawdle(&self->random);
    }
    return NULL;
}

START_TEST(every_input_byte_is_popped_once_and_one_reader_gets_them_in_order)
{
    uint32_t head = UINT32_MAX - INPUT_BYTES / 2, times_written[256] = {0};
    uint64_t random = (uint64_t)_i;

    memset(times_popped, 0, sizeof times_popped);
    set_positions(head, head);
    start_threads((uint32_t)_i, input_reader, random);
    for (uint32_t written = 0; written < INPUT_BYTES;) {
        uint32_t n = 1 + unit_random(&random, INPUT_LEN);
        uint8_t bytes[INPUT_LEN];

        for (uint32_t i = 0; i < n; i++) {
            bytes[i] = input_byte(written++);
            times_written[bytes[i]]++;
        }
        while (mesh_input_mend(&queue, head) < n)
            nap();
        head = mesh_input_write(&queue, head, bytes, n);
    }
    while (mesh_input_pending(&queue) > 0)
        nap();
    stop_threads();
    ck_assert_mem_eq(times_popped, times_written, sizeof times_written);
}
END_TEST

START_TEST(mending_restores_the_head_and_keeps_what_is_pending)
{
    set_positions(100, 12345);
    ck_assert_uint_eq(mesh_input_mend(&queue, 103), INPUT_LEN - 3);
    ck_assert_uint_eq(mesh_input_pending(&queue), 3);
}
END_TEST

static const uint32_t impossible_tails[] = {101, 100 - INPUT_LEN - 1};

START_TEST(mending_empties_a_queue_whose_tail_is_impossible)
{
    set_positions(impossible_tails[_i], 100);
    ck_assert_uint_eq(mesh_input_mend(&queue, 100), INPUT_LEN);
    ck_assert_uint_eq(mesh_input_pending(&queue), 0);
}
END_TEST

START_TEST(draining_a_damaged_queue_comes_to_an_end)
{
    uint32_t popped = 0;
    uint8_t byte;

    set_positions(impossible_tails[_i], 100);
    while (popped <= INPUT_LEN && mesh_input_pop(&queue, &byte))
        popped++;
    ck_assert_uint_le(popped, INPUT_LEN);
}
END_TEST

/* The table's seqlock. */

static uint32_t table_memory[(MESH_PIPE_TABLE + MESH_PP_BYTES * MESH_PROG_SLOTS) / 4];
static const mesh_mailbox box = {(uint8_t *)table_memory};
static uint32_t rows_read;

/* Write number n fills the row with n, so a torn copy holds two values. */
static void fill_row(struct table_row *row, uint32_t n)
{
    for (size_t i = 0; i < ARRAY_LEN(row->entry); i++)
        if (i != WORD(MESH_PT_GEN))
            row->entry[i] = n;
    for (size_t i = 0; i < ARRAY_LEN(row->ext); i++)
        row->ext[i] = n;
}

static void *table_reader(void *argument)
{
    struct thread *self = argument;
    struct table_row row = {0}, whole = {0};

    while (!LOAD_ORDERED(&stopping)) {
        /* It may give up while the writer is off the CPU. */
        if (!mesh_table_read(box, TABLE_SLOT, row.entry, row.ext))
            continue;
        fill_row(&whole, row.ext[0]);
        whole.entry[WORD(MESH_PT_GEN)] = 2 * row.ext[0];
        REQUIRE(memcmp(&row, &whole, sizeof row) == 0);
        ADD_ORDERED(&rows_read, 1);
        dawdle(&self->random);
    }
    return NULL;
}

START_TEST(a_reader_never_sees_half_a_write)
{
    struct table_row row = {0};
    uint64_t random = 1;
    uint32_t writes = 0;

    memset(table_memory, 0, sizeof table_memory);
    start_threads(2, table_reader, random);
    while (writes < TABLE_WRITES) {
        fill_row(&row, ++writes);
        mesh_table_write(box, TABLE_SLOT, &row);
        for (uint32_t n = unit_random(&random, 8); n > 0; n--)
            dawdle(&random);
        /* A writer that never rests starves the readers, and then nothing is tested. */
        for (uint32_t read = LOAD_ORDERED(&rows_read);
             writes % 4 == 0 && LOAD_ORDERED(&rows_read) == read;)
            nap();
    }
    stop_threads();
    ck_assert_uint_eq(mesh_mailbox_get(box, mesh_prog_entry(TABLE_SLOT) + MESH_PT_GEN), 2 * writes);
}
END_TEST

START_TEST(a_reader_gives_up_on_a_writer_that_died_and_the_next_write_mends_the_lock)
{
    struct table_row row = {0}, copy = {0};

    mesh_mailbox_set(box, mesh_prog_entry(0) + MESH_PT_GEN, 1);
    ck_assert(!mesh_table_read(box, 0, copy.entry, NULL));
    fill_row(&row, 7);
    mesh_table_write(box, 0, &row);
    ck_assert(mesh_table_read(box, 0, copy.entry, copy.ext));
    ck_assert_mem_eq(&copy, &row, sizeof row);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    const int tails = ARRAY_LEN(impossible_tails);

    tcase_add_loop_test(tests, every_ticket_runs_once_and_the_poll_accepts_every_moment, 0,
                        ARRAY_LEN(loads));
    tcase_add_test(tests, one_ring_wakes_as_many_nodes_as_there_are_tickets);
    tcase_add_test(tests, a_dead_searcher_silences_the_bell_until_the_host_clears_it);
    tcase_add_test(tests, waking_all_gets_past_a_paused_searcher);
    tcase_add_loop_test(tests, every_input_byte_is_popped_once_and_one_reader_gets_them_in_order, 1,
                        4);
    tcase_add_test(tests, mending_restores_the_head_and_keeps_what_is_pending);
    tcase_add_loop_test(tests, mending_empties_a_queue_whose_tail_is_impossible, 0, tails);
    tcase_add_loop_test(tests, draining_a_damaged_queue_comes_to_an_end, 0, tails);
    tcase_add_test(tests, a_reader_never_sees_half_a_write);
    tcase_add_test(tests,
                   a_reader_gives_up_on_a_writer_that_died_and_the_next_write_mends_the_lock);
}
