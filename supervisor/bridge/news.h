/*
 * The messages of a lockstep group (proto/group.proto): what one does to the roster and to the
 * exchange page, and what ours says. It does no I/O. `slot` is the lockstep program's.
 */
#ifndef BRIDGE_NEWS_H
#define BRIDGE_NEWS_H

#include "bridge/roster.h"

#include <mesh/mailbox.h>

enum {
    NEWS_BYTES = 512
};

/* From the mailbox, since not one round may be mixed while we have yet to hear of an upgrade. */
void news_read_image(struct roster *roster, mesh_mailbox box, uint32_t slot);

/* Bytes that are no news are ignored. */
void news_take(struct roster *roster, mesh_mailbox box, uint32_t slot, const uint8_t *bytes,
               size_t len);

/* Returns its length, or 0 if there is nothing to say. Either way, *round is our latest. */
size_t news_pack(struct roster *roster, mesh_mailbox box, uint32_t slot, uint8_t bytes[NEWS_BYTES],
                 uint64_t *round);

#endif
