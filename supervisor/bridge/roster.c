#include "bridge/roster.h"

#include "abi/clock.h"
#include "base/hash.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

#define SILENCE_NS          (2 * NS_PER_S)
#define REGROUP_PATIENCE_NS (5 * NS_PER_S)
#define REMEDY              "; meshadm regroup starts all of them afresh"

#define WAITING MESHPB__GROUP_STATE__WAITING
#define PAUSED  MESHPB__GROUP_STATE__PAUSED

/* Returns false, so that a check can end in it. */
__attribute__((format(printf, 3, 4))) static bool
hold_up(struct judgement *judgement, Meshpb__GroupState state, const char *format, ...)
{
    TEXT_FORMAT_ARGUMENTS(judgement->why, format);
    judgement->state = state;
    return false;
}

static bool is_recent(uint64_t heard_at, uint64_t now)
{
    return heard_at != 0 && now < heard_at + SILENCE_NS;
}

bool roster_is_in_step(const struct roster *roster, uint32_t rank)
{
    const struct member *us = &roster->members[roster->rank], *them = &roster->members[rank];

    return us->epoch != 0 && them->epoch == us->epoch && them->image == us->image &&
           them->size == roster->size;
}

/* Whether every rank is there, once, with our program. */
static bool all_are_alike(const struct roster *roster, uint64_t now, struct judgement *judgement)
{
    const struct member *us = &roster->members[roster->rank];

    if (is_recent(roster->twin_heard_at, now))
        return hold_up(judgement, PAUSED, "another machine also has rank %u", roster->rank);
    for (uint32_t rank = 0; rank < MESH_MAX_SYSTEMS; rank++) {
        const struct member *them = &roster->members[rank];

        if (is_recent(them->heard_at, now) && them->size != roster->size)
            return hold_up(judgement, PAUSED, "rank %u is in a group of %u, and this is one of %u",
                           rank, them->size, roster->size);
        if (is_recent(them->heard_at, now) && them->image != us->image)
            return hold_up(judgement, PAUSED,
                           "rank %u has another image, %016" PRIx64 ", and this has %016" PRIx64,
                           rank, them->image, us->image);
    }
    for (uint32_t rank = 0; rank < roster->size; rank++)
        if (!is_recent(roster->members[rank].heard_at, now))
            return hold_up(judgement, WAITING, "rank %u is not heard from", rank);
    return true;
}

static bool is_doomed(const struct roster *roster, uint32_t rank)
{
    for (uint32_t i = 0; i < roster->size; i++)
        if (roster->members[i].doomed[rank] == roster->members[rank].life)
            return roster->members[rank].heard_at != 0;
    return false;
}

static bool any_is_doomed(const struct roster *roster)
{
    for (uint32_t rank = 0; rank < roster->size; rank++)
        if (is_doomed(roster, rank))
            return true;
    return false;
}

/* Odd, so that the low half, which the mailbox holds, is never 0. */
static uint64_t epoch_of(const struct roster *roster)
{
    uint64_t hash = HASH_START;

    for (uint32_t rank = 0; rank < roster->size; rank++)
        hash_mix(&hash, &roster->members[rank].life, sizeof(uint64_t));
    return hash | 1;
}

/* Whether each member is in the epoch that these lives make, or can join it. */
static bool all_fit(const struct roster *roster, uint64_t epoch, struct judgement *judgement)
{
    uint64_t earlier = 0;

    for (uint32_t rank = 0; rank < roster->size; rank++) {
        const struct member *them = &roster->members[rank];

        if (them->epoch != 0 && them->epoch != epoch && (earlier == 0 || rank == roster->rank))
            earlier = them->epoch;
    }
    for (uint32_t rank = 0; rank < roster->size; rank++) {
        const struct member *them = &roster->members[rank];

        if (earlier != 0 && them->epoch != earlier)
            return hold_up(judgement, PAUSED, "rank %u came back without its state" REMEDY, rank);
        if (them->epoch == 0 && !them->fresh)
            return hold_up(judgement, PAUSED,
                           "rank %u has a view that is from no current round" REMEDY, rank);
    }
    return earlier == 0 || hold_up(judgement, PAUSED, "its members have changed ranks" REMEDY);
}

static bool all_agree(const struct roster *roster, uint64_t epoch)
{
    for (uint32_t rank = 0; rank < roster->size; rank++)
        if (roster->members[rank].epoch != epoch && roster->members[rank].proposal != epoch)
            return false;
    return true;
}

static bool all_have_joined(const struct roster *roster, struct judgement *judgement)
{
    for (uint32_t rank = 0; rank < roster->size; rank++)
        if (!roster_is_in_step(roster, rank))
            return hold_up(judgement, WAITING, "the members are meeting");
    return true;
}

static void check_that_all_run(const struct roster *roster, struct judgement *judgement)
{
    for (uint32_t rank = roster->size; rank-- > 0;)
        if (roster->members[rank].stopped)
            hold_up(judgement, WAITING, "rank %u's program is not running", rank);
}

static bool all_heard_since(const struct roster *roster, uint64_t time)
{
    for (uint32_t rank = 0; rank < roster->size; rank++)
        if (roster->members[rank].heard_at < time)
            return false;
    return true;
}

static void end_regroup(struct roster *roster, bool failed)
{
    roster->regroup_ended = roster->regroup;
    roster->regroup_failed = failed;
    roster->regroup = 0;
    roster->has_doomed = false;
    memset(roster->members[roster->rank].doomed, 0, sizeof roster->members->doomed);
}

/* Nobody is reset until all are heard from anew, nor once whoever asked has stopped waiting. */
static void lead_regroup(struct roster *roster, uint64_t wanted, bool all_there, uint64_t now)
{
    uint64_t *doomed = roster->members[roster->rank].doomed;

    if (wanted > roster->regroup_ended && wanted != roster->regroup) {
        roster->regroup = wanted;
        roster->regroup_since = now;
        roster->has_doomed = false;
    }
    if (roster->regroup == 0)
        return;
    if (wanted != roster->regroup ||
        (!roster->has_doomed && now > roster->regroup_since + REGROUP_PATIENCE_NS && !all_there)) {
        end_regroup(roster, true);
    } else if (!roster->has_doomed && all_there && all_heard_since(roster, roster->regroup_since)) {
        for (uint32_t rank = 0; rank < roster->size; rank++)
            doomed[rank] = roster->members[rank].life;
        roster->has_doomed = true;
    }
}

void roster_judge(struct roster *roster, uint64_t wanted_regroup, uint64_t now,
                  struct judgement *judgement)
{
    struct member *us = &roster->members[roster->rank];

    *judgement = (struct judgement){.state = MESHPB__GROUP_STATE__RUNNING, .is_settled = true};
    us->heard_at = now;
    us->proposal = 0;
    bool all_there = all_are_alike(roster, now, judgement);
    lead_regroup(roster, wanted_regroup, all_there, now);
    judgement->must_reset = is_doomed(roster, roster->rank);
    if (!all_there)
        return;
    if (any_is_doomed(roster)) {
        hold_up(judgement, WAITING, "it is regrouping");
        judgement->is_settled = false;
        return;
    }
    memset(us->doomed, 0, sizeof us->doomed);

    uint64_t epoch = epoch_of(roster);
    if (!all_fit(roster, epoch, judgement))
        return;
    us->proposal = epoch;
    if (us->epoch == 0 && all_agree(roster, epoch))
        judgement->join = epoch;
    judgement->is_settled = all_have_joined(roster, judgement);
    if (!judgement->is_settled)
        return;
    if (roster->has_doomed)
        end_regroup(roster, false);
    check_that_all_run(roster, judgement);
}
