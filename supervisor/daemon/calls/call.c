#include "daemon/calls/call.h"

#include "abi/pages.h"
#include "base/text.h"

#include <inttypes.h>

struct verdict verdict_at_gate(uint32_t gate)
{
    struct refusal refusal = mesh_gate_refusal(gate);

    return (struct verdict){.status = (Meshpb__Status)refusal.status, .message = refusal.message};
}

void verdict_describe(const struct verdict *verdict, bool with_output, char *out, size_t size)
{
    const struct crash *crash = verdict->crash;

    if (!crash) {
        snprintf(out, size, "%s", verdict->message ? verdict->message : "");
        return;
    }
    const char *preface = verdict->preface                                 ? verdict->preface
                          : verdict->status == MESHPB__STATUS__INTERRUPTED ? "interrupted: "
                                                                           : "";
    with_output = with_output && crash->output[0];
    snprintf(out, size, "%s%s (crash %" PRIu64 ")%s%s", preface, crash->message, crash->id,
             with_output ? TEXT_BEFORE_OUTPUT : "", with_output ? crash->output : "");
}
