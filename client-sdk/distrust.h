/*
 * The verdict of a direct call to a sandboxed program, whose worker may write anything on a page.
 *
 * The supervisor's verdict, from the page's note, comes first. Without one, the page may say only
 * what a task could bring about: an answer, a failure, or a timeout once the deadline has passed.
 */
#ifndef CLIENT_DISTRUST_H
#define CLIENT_DISTRUST_H

#include "client-sdk/call.h"

/*
 * For a call that has ended with its page in this state. Ends it and returns true, unless the page
 * has a response for it.
 */
bool mesh_distrust_end(struct call_table *calls, struct call *call, uint64_t state);

#endif
