#include "tests/fuzz/members.h"

#include "abi/clock.h"
#include "abi/exchange.h"
#include "bridge/news.h"
#include "tests/fuzz/machine.h"

#include <mesh/abi/header.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLOT = 0,
    MOST_CONFERENCES = 12, /* that a regroup may take */
};

static struct machine {
    struct roster roster;
    mesh_mailbox box;
    struct judgement judgement;
    uint64_t regroup_wanted;
} machines[MESH_MAX_SYSTEMS];

static uint32_t size;
static uint64_t lives, regroups;

static void set_epoch(struct machine *machine, uint64_t epoch)
{
    struct member *us = &machine->roster.members[machine->roster.rank];

    us->epoch = epoch;
    us->fresh = epoch == 0;
    mesh_mailbox_set(machine->box, MESH_H_GROUP_EPOCH, (uint32_t)epoch);
}

static void start_afresh(struct machine *machine)
{
    struct member *us = &machine->roster.members[machine->roster.rank];

    us->size = size;
    us->life = ++lives;
    us->proposal = 0;
    set_epoch(machine, 0);
    memset(machine->box.base + MESH_EX_BASE, 0, MESH_EX_BYTES);
}

void members_start(struct input *input)
{
    size = 2 + input_choice(input, MESH_MAX_SYSTEMS - 1);
    lives = regroups = 0;
    for (uint32_t rank = 0; rank < size; rank++) {
        mesh_mailbox box = machines[rank].box;

        CHECK(box.base || (box.base = calloc(1, MESH_MAILBOX_BYTES)));
        machines[rank] = (struct machine){.roster = {.rank = rank, .size = size}, .box = box};
        start_afresh(&machines[rank]);
    }
}

static struct machine *choose(struct input *input)
{
    if (size == 0)
        members_start(&(struct input){0});
    return &machines[input_choice(input, size)];
}

static void copy_page(const struct machine *machine, struct exchange_rank copy[MESH_MAX_SYSTEMS])
{
    for (uint32_t rank = 0; rank < MESH_MAX_SYSTEMS; rank++)
        mesh_exchange_read(machine->box, 0, rank, &copy[rank]);
}

/* No message may change our own words or a stranger's, or take a counter back or too far on. */
static void deliver(struct machine *machine, const uint8_t *bytes, size_t len)
{
    struct exchange_rank before[MESH_MAX_SYSTEMS], after[MESH_MAX_SYSTEMS];
    uint32_t ours = machine->roster.rank;
    uint64_t life = machine->roster.members[ours].life;

    copy_page(machine, before);
    news_take(&machine->roster, machine->box, SLOT, bytes, len);
    copy_page(machine, after);
    CHECK(machine->roster.members[ours].life == life);
    for (uint32_t rank = 0; rank < MESH_MAX_SYSTEMS; rank++)
        CHECK(memcmp(&before[rank], &after[rank], sizeof *after) == 0 ||
              (rank != ours && rank < size && after[rank].round > before[rank].round &&
               after[rank].round <= after[ours].round + 1));
}

static size_t pack(struct machine *machine, uint8_t bytes[NEWS_BYTES])
{
    uint64_t round;

    return news_pack(&machine->roster, machine->box, SLOT, bytes, &round);
}

void members_forge(struct input *input)
{
    struct machine *hearer = choose(input), *sender = choose(input);
    uint8_t truth[NEWS_BYTES];
    size_t len = pack(sender, truth);
    uint8_t *bytes = malloc(len + input->len);

    memcpy(bytes, truth, len);
    memcpy(bytes + len, input->bytes, input->len);
    deliver(hearer, bytes, len + input->len);
    free(bytes);
}

static void broadcast(struct machine *sender)
{
    uint8_t bytes[NEWS_BYTES];
    size_t len = pack(sender, bytes);

    for (struct machine *hearer = machines; hearer < machines + size; hearer++)
        if (hearer != sender)
            deliver(hearer, bytes, len);
}

static void judge(struct machine *machine)
{
    struct judgement *judgement = &machine->judgement;

    roster_judge(&machine->roster, machine->regroup_wanted, clock_now(), judgement);
    CHECK(fuzz_is_harmless(judgement->why));
    CHECK((judgement->state == MESHPB__GROUP_STATE__RUNNING) == (judgement->why[0] == '\0'));
    if (judgement->must_reset)
        start_afresh(machine);
    else if (judgement->join != 0)
        set_epoch(machine, judgement->join);
}

void members_confer(struct input *input)
{
    (void)input;
    for (uint32_t rank = 0; rank < size; rank++)
        judge(&machines[rank]);
    for (uint32_t rank = 0; rank < size; rank++)
        broadcast(&machines[rank]);
}

static void publish(const struct machine *machine)
{
    uint32_t rank = machine->roster.rank;
    uint64_t round = mesh_exchange_round(machine->box, rank);
    const float values[EXCHANGE_VALUES] = {(float)(1 << rank), (float)(round + 1)};

    if (mesh_exchange_await(machine->box, size, round, 0, 0))
        mesh_exchange_publish(machine->box, rank, round + 1, values);
}

void members_publish(struct input *input)
{
    publish(choose(input));
}

void members_restart(struct input *input)
{
    start_afresh(choose(input));
}

void members_regroup(struct input *input)
{
    struct machine *machine = choose(input);

    machine->regroup_wanted = ++regroups;
}

static void check_round(uint64_t round)
{
    for (uint32_t rank = 0; rank < size; rank++)
        publish(&machines[rank]);
    members_confer(NULL);
    for (const struct machine *machine = machines; machine < machines + size; machine++) {
        float sum[EXCHANGE_VALUES];

        CHECK(machine->judgement.state == MESHPB__GROUP_STATE__RUNNING);
        CHECK(mesh_exchange_await(machine->box, size, round, 0, 0));
        mesh_exchange_add(machine->box, size, round, sum);
        CHECK((uint32_t)sum[0] == (1U << size) - 1 && (uint64_t)sum[1] == round * size);
    }
}

static void confer_at_length(void)
{
    for (int i = 0; i < MOST_CONFERENCES; i++)
        members_confer(NULL);
}

void members_finish(void)
{
    if (size == 0)
        return;
    machine_pass_time(3 * NS_PER_S); /* so that those who were made up are forgotten */
    confer_at_length();
    machines[0].regroup_wanted = ++regroups;
    confer_at_length();
    CHECK(machines[0].roster.regroup_ended == regroups && !machines[0].roster.regroup_failed);
    for (uint64_t round = 1; round <= 3; round++)
        check_round(round);
    size = 0;
}
