/* Finds room for views. The slots are the only record of what is in use, so nothing is freed. */
#ifndef MAILBOX_HEAP_H
#define MAILBOX_HEAP_H

#include "daemon/mailbox/mailbox.h"

/* First fit, as if `except`, which may be NULL, held nothing. An empty view has offset 0. */
bool heap_find(const struct mailbox *mailbox, const struct slot *except, uint32_t bytes,
               struct heap_run *found, struct error *error);

struct heap_run heap_run_of(const struct table_row *row);

/* Whether two have a page in common. */
bool heap_overlap(struct heap_run a, struct heap_run b);

#endif
