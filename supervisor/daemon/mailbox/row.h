/* A manifest, as the words of a table entry, its extension and its pipe block. */
#ifndef MAILBOX_ROW_H
#define MAILBOX_ROW_H

#include "daemon/mailbox/mailbox.h"

/* Keeps PT_GEN. PT_VIEW_OFF and the masks depend on other slots, and are left at 0. */
void row_fill(struct table_row *row, const struct manifest *manifest,
              const struct slot_image *image);

void row_set_nodes(struct table_row *row, uint32_t nodes);

#endif
