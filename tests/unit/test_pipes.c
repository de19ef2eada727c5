/* An inbox: the contract's sums, a model queue with deaths, and the real code between threads. */
#include "abi/atomics.h"
#include "abi/pipes.h"
#include "base/array.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

static _Alignas(64) uint8_t memory[64 * 1024];
static struct inbox inbox;

static uint32_t *word_at(size_t off)
{
    return mesh_mailbox_word((mesh_mailbox){memory}, off);
}

static uint32_t *lap_of(uint32_t position)
{
    return word_at(MESH_PIPE_PI_LAPS + 4 * (position % inbox.cells));
}

static void start_at(uint32_t position, uint32_t cells, uint32_t record_bytes)
{
    ck_assert_uint_le(mesh_inbox_bytes(2 * cells, record_bytes), sizeof memory);
    memset(memory, 0, sizeof memory);
    inbox = (struct inbox){memory, cells, record_bytes};
    *word_at(MESH_PIPE_PI_HEAD) = *word_at(MESH_PIPE_PI_TAIL) = position;
    for (uint32_t i = 0; i < cells; i++)
        *lap_of(position + i) = 2 * ((position + i) / cells);
}

static const struct {
    const char *bytes;
    uint32_t len, position, sum;
} known_sums[] = {
    {"\xe0\xbd\xc5\xbe", 4, 2915532242, 1447468841},
    {"\x52\xa1\x2a\x01\x20\x6b\xf3\x2a\x48\x32\xf4\xe8\x6c\xf7\x71\x77", 16, 3173662836,
     3878321905},
};

START_TEST(the_sums_are_the_contracts)
{
    start_at(known_sums[_i].position, 2, known_sums[_i].len);
    ck_assert(mesh_inbox_push(&inbox, 0, known_sums[_i].bytes));
    ck_assert_uint_eq(lap_of(known_sums[_i].position)[inbox.cells], known_sums[_i].sum);
}
END_TEST

/* What the ring should hold, with 0 for a hole. */
struct model {
    uint32_t cells[64], first, count, next;
};

static void push_or_die(struct model *model, bool dies)
{
    uint32_t head = *word_at(MESH_PIPE_PI_HEAD), value = ++model->next;
    bool pushed = mesh_inbox_push(&inbox, 0, &value);

    ck_assert_int_eq(pushed, model->count < inbox.cells);
    if (pushed)
        model->cells[(model->first + model->count++) % ARRAY_LEN(model->cells)] = dies ? 0 : value;
    if (pushed && dies)
        --*lap_of(head);
}

static void pop_or_die(struct model *model, bool dies)
{
    uint32_t tail = *word_at(MESH_PIPE_PI_TAIL), lap = *lap_of(tail), value;
    uint32_t expected = model->count > 0 ? model->cells[model->first % ARRAY_LEN(model->cells)] : 0;

    ck_assert_uint_eq(mesh_inbox_pop(&inbox, &value) ? value : 0, expected);
    if (expected == 0)
        return;
    model->first++, model->count--;
    if (dies)
        *lap_of(tail) = lap;
    ck_assert_uint_eq(mesh_inbox_free_taken(&inbox, 0), dies);
}

static void repair(struct model *model)
{
    uint32_t end = *word_at(MESH_PIPE_PI_HEAD), tail, at_the_tail = 0, in_all = 0;
    uint64_t skipped = 0;

    for (uint32_t i = 0; i < model->count; i++) {
        in_all += model->cells[(model->first + i) % ARRAY_LEN(model->cells)] == 0;
        at_the_tail += in_all == i + 1;
    }
    ck_assert_int_eq(mesh_inbox_examine(&inbox, 0, &tail),
                     at_the_tail > 0 ? RING_HOLE : RING_SOUND);
    ck_assert_int_eq(mesh_inbox_find_holes(&inbox, 0, &end), in_all > 0);
    ck_assert_int_eq(mesh_inbox_skip_holes(&inbox, 0, end, &skipped), in_all > at_the_tail);
    ck_assert_uint_eq(skipped, at_the_tail);
    model->first += at_the_tail;
    model->count -= at_the_tail;
}

START_TEST(a_ring_with_deaths_is_a_queue_across_the_wrap)
{
    uint64_t random = (uint64_t)_i;
    struct model model = {0};

    start_at(UINT32_MAX - unit_random(&random, 500), 2U << _i, 4);
    for (int step = 0; step < 5000; step++) {
        uint32_t choice = unit_random(&random, 5);

        if (choice == 4)
            repair(&model);
        else
            (choice < 2 ? push_or_die : pop_or_die)(&model, unit_random(&random, 8) == 0);
        ck_assert_uint_eq(mesh_inbox_used(&inbox, 0), model.count);
    }
    ck_assert_uint_lt(*word_at(MESH_PIPE_PI_TAIL), 5000);
}
END_TEST

enum {
    THREADS = 3, /* of each kind */
    EACH = 20000,
    WORDS = 12
};

static uint32_t seen[THREADS][EACH], taken, out_of_order, torn;

static void *produce(void *argument)
{
    uint32_t record[WORDS] = {*(const uint32_t *)argument};

    for (uint32_t number = 0; number < EACH; number++) {
        for (size_t i = 1; i < WORDS; i++)
            record[i] = number;
        while (!mesh_inbox_push(&inbox, 0, record))
            sched_yield();
    }
    return NULL;
}

static void *consume(void *unused)
{
    uint32_t record[WORDS], next[THREADS] = {0};

    while (LOAD_RELAXED(&taken) < THREADS * EACH) {
        if (!mesh_inbox_pop(&inbox, record)) {
            sched_yield();
            continue;
        }
        ADD_ORDERED(&torn, memcmp(record + 1, record + 2, sizeof record - 8) != 0);
        ADD_ORDERED(&out_of_order, record[1] < next[record[0]]);
        next[record[0]] = record[1] + 1;
        ADD_ORDERED(&seen[record[0]][record[1]], 1);
        ADD_ORDERED(&taken, 1);
    }
    return unused;
}

START_TEST(threads_get_each_record_once_whole_and_in_order)
{
    static const uint32_t senders[THREADS] = {0, 1, 2};
    pthread_t threads[2 * THREADS];
    uint32_t not_once = 0;

    start_at(UINT32_MAX - EACH, 64, 4 * WORDS);
    for (int i = 0; i < 2 * THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, i < THREADS ? produce : consume,
                                        (void *)&senders[i % THREADS]),
                         0);
    for (int i = 0; i < 2 * THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS * EACH; i++)
        not_once += seen[i / EACH][i % EACH] != 1;
    ck_assert_uint_eq(not_once + torn + out_of_order, 0);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_sums_are_the_contracts, 0, ARRAY_LEN(known_sums));
    tcase_add_loop_test(tests, a_ring_with_deaths_is_a_queue_across_the_wrap, 0, 5);
    tcase_add_test(tests, threads_get_each_record_once_whole_and_in_order);
}
