/*
 * What one member knows of its group, and what follows from that. It does no I/O.
 *
 * An epoch is named by a hash of its members' lives. A fresh member proposes the one that it can
 * see, and joins it once everyone proposes the same. A member that comes back with another life
 * therefore fits no epoch of the others', and all of them can tell.
 *
 * A regroup names the lives that are to end. Their members reset, and so are fresh again.
 */
#ifndef BRIDGE_ROSTER_H
#define BRIDGE_ROSTER_H

#include "proto/control.pb-c.h"

#include <mesh/abi/base.h>

struct member {
    uint64_t heard_at; /* or 0 */
    uint32_t size;
    uint64_t image, life, epoch, proposal;
    bool fresh, stopped;
    uint64_t doomed[MESH_MAX_SYSTEMS];
    uint64_t has_of_ours; /* the latest of our rounds that it has, in its epoch */
};

struct roster {
    uint32_t rank, size;
    struct member members[MESH_MAX_SYSTEMS]; /* ourselves among them */
    uint64_t twin_heard_at;                  /* from another machine with our rank; or 0 */

    uint64_t regroup, regroup_since; /* the number of the one that we lead, or 0 */
    bool has_doomed;
    uint64_t regroup_ended;
    bool regroup_failed;
};

struct judgement {
    Meshpb__GroupState state;
    char why[200];
    bool is_settled; /* nothing is under way that quicker news would hasten */
    bool must_reset;
    uint64_t join; /* an epoch, or 0 */
};

/* Also brings our own proposal and any regroup up to date. `wanted` is the supervisor's, or 0. */
void roster_judge(struct roster *roster, uint64_t wanted_regroup, uint64_t now,
                  struct judgement *judgement);

/* Whether a member's rounds belong with ours. */
bool roster_is_in_step(const struct roster *roster, uint32_t rank);

#endif
