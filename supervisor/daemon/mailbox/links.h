/* Works out how programs that name each other are connected: `reads`, `feeds` and `peer`. */
#ifndef MAILBOX_LINKS_H
#define MAILBOX_LINKS_H

#include "daemon/mailbox/mailbox.h"

/* The lockstep image that is loaded or on its way, unless it is of the program `but`. Or NULL. */
const struct manifest *links_lockstep(const struct mailbox *mailbox, const char *but);

/* False if it would be a second lockstep program, or a pipe's ends differ in record type. */
bool links_check(const struct mailbox *mailbox, const struct manifest *manifest,
                 struct error *error);

/* The slots that a loaded one may read, those that it feeds, and those that feed it. */
struct link_masks {
    uint32_t reads, feeds, fed;
};

struct link_masks links_masks(const struct slot *slot);

#endif
