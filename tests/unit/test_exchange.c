/* The exchange page, with a thread for each machine's node and one for each relay. */
#include "abi/atomics.h"
#include "abi/clock.h"
#include "abi/exchange.h"
#include "tests/unit/unit.h"

#include <mesh/abi/header.h>
#include <pthread.h>

enum {
    MACHINES = 3,
    ROUNDS = 3000,
    EPOCH = 7
};

static uint64_t memory[MACHINES][(MESH_EX_BASE + MESH_EX_BYTES) / 8];
static uint32_t wrong_sums;

static mesh_mailbox box_of(uint32_t rank)
{
    return (mesh_mailbox){(uint8_t *)memory[rank]};
}

static void *be_a_node(void *argument)
{
    uint32_t rank = *(const uint32_t *)argument;
    float values[EXCHANGE_VALUES];

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        for (uint32_t i = 0; i < EXCHANGE_VALUES; i++)
            values[i] = (float)(round * (rank + 1) + i);
        mesh_exchange_publish(box_of(rank), rank, round, values);
        mesh_exchange_await(box_of(rank), MACHINES, round, CLOCK_NEVER, NS_PER_S);
        mesh_exchange_add(box_of(rank), MACHINES, round, values);
        for (uint32_t i = 0; i < EXCHANGE_VALUES; i++)
            ADD_ORDERED(&wrong_sums, values[i] != (float)(6 * round + MACHINES * i));
    }
    return NULL;
}

/* It repeats the copy before, too. */
static void *be_a_relay(void *argument)
{
    uint32_t rank = *(const uint32_t *)argument;

    for (struct exchange_rank copy = {0}, before; copy.round < ROUNDS;) {
        before = copy;
        mesh_exchange_wait(box_of(rank), rank, copy.round, clock_now() + NS_PER_S);
        mesh_exchange_read(box_of(rank), EPOCH, rank, &copy);
        for (uint32_t other = 0; other < MACHINES; other++) {
            if (other == rank)
                continue;
            mesh_exchange_apply(box_of(other), EPOCH, rank, &copy);
            mesh_exchange_apply(box_of(other), EPOCH, rank, &before);
        }
    }
    return NULL;
}

START_TEST(every_machine_gets_every_rounds_sum)
{
    static const uint32_t ranks[MACHINES] = {0, 1, 2};
    pthread_t threads[2 * MACHINES];

    for (uint32_t rank = 0; rank < MACHINES; rank++)
        mesh_mailbox_set(box_of(rank), MESH_H_GROUP_EPOCH, EPOCH);
    for (int i = 0; i < 2 * MACHINES; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, i < MACHINES ? be_a_node : be_a_relay,
                                        (void *)&ranks[i % MACHINES]),
                         0);
    for (int i = 0; i < 2 * MACHINES; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(wrong_sums, 0);
}
END_TEST

START_TEST(a_relay_can_skip_a_copy_and_cannot_cross_an_epoch)
{
    struct exchange_rank copy = {.round = 2, .slots = {{20}, {10}}};

    ck_assert(!mesh_exchange_apply(box_of(0), EPOCH, 1, &copy));
    mesh_mailbox_set(box_of(0), MESH_H_GROUP_EPOCH, EPOCH);
    ck_assert(mesh_exchange_apply(box_of(0), EPOCH, 1, &copy));
    copy = (struct exchange_rank){.round = 2};
    ck_assert(!mesh_exchange_apply(box_of(0), EPOCH, 1, &copy));
    ck_assert(mesh_exchange_read(box_of(0), EPOCH, 1, &copy));
    ck_assert(copy.round == 2 && copy.slots[0][0] == 20 && copy.slots[1][0] == 10);
    ck_assert(!mesh_exchange_read(box_of(0), EPOCH + 1, 1, &copy));
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, every_machine_gets_every_rounds_sum);
    tcase_add_test(tests, a_relay_can_skip_a_copy_and_cannot_cross_an_epoch);
}
