/*
 * This machine's part in a lockstep group. The relay, in meshvisor-nats, finds the other members
 * and moves their rounds; we keep what must outlast it, and alone clear the exchange page.
 *
 * A *life* is the lockstep program's view and exchange page, from when they were last cleared. An
 * *epoch* is a set of lives, one for each rank, that have agreed to count rounds together.
 */
#ifndef PROGRAM_GROUP_H
#define PROGRAM_GROUP_H

#include "base/record.h"
#include "daemon/program/exclusive.h"
#include "proto/control.pb-c.h"

struct membership {
    uint32_t rank, size;
    struct program *program; /* the lockstep one, or NULL */
    uint64_t life, epoch;    /* the epoch is 0 until it joins one */
    bool is_restored;        /* its view came from a checkpoint, without the page */

    struct exclusive_work joining; /* `run` is set while it waits */
    uint64_t joining_life, joining_epoch;

    /* The relay's connection, or 0, and its last report. */
    uint64_t relay;
    uint64_t reported_at;
    Meshpb__GroupState state;
    char why[256];

    uint64_t regroups;       /* ever asked for */
    uint64_t regroup_wanted; /* the number of the one that somebody awaits, or 0 */
    uint64_t regroup_ended;
    bool regroup_failed;
};

/*
 * After a load or an upgrade, either of which may change whether it is the lockstep program. A view
 * with a history counts as a restored one.
 */
void group_follow(struct program *program, bool has_history);
void group_forget(struct program *program);

/* Its view has been zeroed, replaced or restored, and no node runs a task. */
void group_start_afresh(struct program *program, bool is_restored);

/* Once its node has halted, if it then has the same life and has counted no round with others. */
void group_join(struct membership *group, uint64_t epoch);

/* Takes the relay's report, and logs what is news. */
void group_hear(struct membership *group, const Meshpb__GroupReport *report);

/* False if another connection is the relay: two would spoil each other's writes. */
bool group_take_relay(struct membership *group, uint64_t connection);
void group_lose_relay(struct membership *group);
bool group_is_relayed(const struct membership *group);

/* Returns the regroup's number. Those who ask before it has ended share one. */
uint64_t group_ask_to_regroup(struct membership *group);
void group_call_off_regroup(struct membership *group, uint64_t number);

/* The message borrows from the group. There must be a lockstep program. */
void group_describe(const struct membership *group, Meshpb__Group *out);

/*
 * For `persist`, at a clean stop and while the program goes on. False if it has no place to come
 * back to. `pages` is room for the message to borrow.
 */
typedef bool group_saver(const struct program *program, Meshpb__StoredGroup *out,
                         struct buffer *pages);
group_saver group_save, group_save_in_mid_run;

void group_resume(struct program *program, const Meshpb__StoredGroup *stored);

#endif
