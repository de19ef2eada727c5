/* What the table says of programs in one another's manifests: `reads` and `feeds`. */
#ifndef MAILBOX_LINKS_H
#define MAILBOX_LINKS_H

#include "daemon/mailbox/mailbox.h"

/* False if this would join two types, with any loaded image or any that an upgrade may bring. */
bool links_check(const struct mailbox *mailbox, const struct manifest *manifest,
                 struct error *error);

/* Each updates our copy of a loaded slot's row, and returns whether that changed. */
bool links_update_reads(struct slot *slot);
bool links_update_feeds(struct slot *slot);

/* Whether a producer's manifest sends to a consumer's inbox. */
bool links_feeds(const struct manifest *producer, const struct manifest *consumer);

#endif
