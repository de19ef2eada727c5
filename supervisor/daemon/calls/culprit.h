/* The whole input of the call that a process died on. Read it before the call gets its verdict. */
#ifndef CALLS_CULPRIT_H
#define CALLS_CULPRIT_H

#include "daemon/calls/dispatch.h"
#include "daemon/mailbox/extension.h"

/* For one that has a page. False if the page's words cannot be true. */
bool culprit_read_page(struct culprit *culprit, const struct extension *extension);

/* For any other. */
void culprit_read_ticket(struct culprit *culprit, const struct dispatch *dispatch);

#endif
