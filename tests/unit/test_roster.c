/*
 * Groups on a fake clock, whose news is lost, late and repeated. Members lose their state, and
 * somebody regroups. Nobody is reset unasked, and nobody counts rounds with a stranger.
 */
#include "abi/clock.h"
#include "bridge/roster.h"
#include "tests/unit/unit.h"

#include <string.h>

enum {
    HISTORIES = 300,
    MEMORY = 8, /* of news that may yet be delivered */
    TURNS_TO_SETTLE = 150
};

struct machine {
    struct roster roster;
    struct member said[MEMORY]; /* the latest first */
    struct judgement judgement;
    uint64_t wanted_regroup, resets;
    uint64_t lives_at_joining[MESH_MAX_SYSTEMS];
};

static struct machine machines[MESH_MAX_SYSTEMS];
static uint32_t size;
static uint64_t dice, now, lives, regroups;

static struct member *self_of(uint32_t rank)
{
    return &machines[rank].roster.members[rank];
}

static void begin_life(uint32_t rank)
{
    self_of(rank)->life = ++lives;
    self_of(rank)->epoch = self_of(rank)->proposal = 0;
    self_of(rank)->fresh = true;
}

static void boot(uint32_t rank)
{
    machines[rank].roster = (struct roster){.rank = rank, .size = size};
    self_of(rank)->size = size;
    begin_life(rank);
}

static void act(uint32_t rank)
{
    struct machine *machine = &machines[rank];

    roster_judge(&machine->roster, machine->wanted_regroup, now, &machine->judgement);
    if (machine->judgement.must_reset) {
        machine->resets++;
        begin_life(rank);
    } else if (machine->judgement.join) {
        self_of(rank)->epoch = machine->judgement.join;
        self_of(rank)->fresh = false;
        for (uint32_t i = 0; i < size; i++)
            machine->lives_at_joining[i] = machine->roster.members[i].life;
    }
    memmove(machine->said + 1, machine->said, sizeof machine->said - sizeof *machine->said);
    machine->said[0] = *self_of(rank);
}

static void hear(uint32_t rank, uint32_t from, bool lossy)
{
    struct machine *machine = &machines[rank];
    uint32_t age = lossy && unit_random(&dice, 5) == 0 ? unit_random(&dice, MEMORY) : 0;

    if (machines[from].said[age].life == 0 || (lossy && unit_random(&dice, 4) == 0))
        return;
    machine->roster.members[from] = machines[from].said[age];
    machine->roster.members[from].heard_at = now;
    if (roster_is_in_step(&machine->roster, from))
        ck_assert_uint_eq(machine->roster.members[from].life, machine->lives_at_joining[from]);
}

static void settle(void)
{
    for (int turn = 0; turn < TURNS_TO_SETTLE; turn++) {
        now += 20 * NS_PER_MS;
        for (uint32_t rank = 0; rank < size; rank++) {
            for (uint32_t from = 0; from < size; from++)
                if (from != rank)
                    hear(rank, from, turn < TURNS_TO_SETTLE - 20);
            act(rank);
        }
    }
}

static void require_all(Meshpb__GroupState state, uint64_t resets)
{
    for (uint32_t rank = 0; rank < size; rank++) {
        ck_assert_msg(machines[rank].judgement.state == state, "%s", machines[rank].judgement.why);
        ck_assert_uint_eq(machines[rank].resets, resets);
    }
}

static void live_one_history(void)
{
    memset(machines, 0, sizeof machines);
    size = 2 + unit_random(&dice, MESH_MAX_SYSTEMS - 1);
    for (uint32_t rank = 0; rank < size; rank++)
        boot(rank);
    settle();
    require_all(MESHPB__GROUP_STATE__RUNNING, 0);

    for (uint64_t round = 0; round < 2; round++) {
        struct machine *leader = &machines[unit_random(&dice, size)];

        boot(unit_random(&dice, size));
        settle();
        require_all(MESHPB__GROUP_STATE__PAUSED, round);
        leader->wanted_regroup = ++regroups;
        settle();
        require_all(MESHPB__GROUP_STATE__RUNNING, round + 1);
        ck_assert(leader->roster.regroup_ended == regroups && !leader->roster.regroup_failed);
        leader->wanted_regroup = 0;
    }
}

START_TEST(a_group_meets_pauses_and_regroups_over_a_bad_network)
{
    for (uint64_t seed = 0; seed < HISTORIES; seed++) {
        dice = seed;
        live_one_history();
    }
}
END_TEST

START_TEST(a_regroup_resets_nobody_once_its_asker_has_gone_or_a_member_has)
{
    size = 2;
    boot(0);
    boot(1);
    settle();
    machines[0].wanted_regroup = 1;
    now += NS_PER_MS;
    act(0); /* rank 1 was heard from a moment ago, and may be dead by now */
    ck_assert_uint_eq(machines[0].resets, 0);

    hear(0, 1, false);
    act(0);
    ck_assert_uint_eq(machines[0].resets, 1);
    machines[0].wanted_regroup = 0;
    for (int i = 0; i < MEMORY + 1; i++)
        act(0);
    settle();
    ck_assert(machines[1].resets == 0 && machines[0].roster.regroup_failed);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_regroup_resets_nobody_once_its_asker_has_gone_or_a_member_has);
    tcase_add_test(tests, a_group_meets_pauses_and_regroups_over_a_bad_network);
}
