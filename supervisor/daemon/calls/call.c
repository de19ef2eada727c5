#include "daemon/calls/call.h"

#include <inttypes.h>
#include <stdio.h>

void verdict_describe(const struct verdict *verdict, bool with_output, char *out, size_t size)
{
    const struct crash *crash = verdict->crash;

    if (!crash) {
        snprintf(out, size, "%s", verdict->message ? verdict->message : "");
        return;
    }
    with_output = with_output && crash->output[0];
    snprintf(out, size, "%s%s (crash %" PRIu64 ")%s%s",
             verdict->status == MESHPB__STATUS__INTERRUPTED ? "interrupted: " : "", crash->message,
             crash->id, with_output ? "; its last output:\n" : "",
             with_output ? crash->output : "");
}
