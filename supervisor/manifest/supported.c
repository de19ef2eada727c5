/* Valid manifests that this version cannot run. A feature that lands deletes its row. */
#include "base/array.h"
#include "manifest/keys.h"

#include <mesh/abi/program_table.h>

static bool another_backend(const struct reading *place)
{
    if (place->line == 0)
        return value_fail(place, "without a backends key this is a \"cuda\" program, which "
                                 "meshvisor does not run; add backends = [\"native\"]");
    return value_fail(place, "this program is for another backend, which meshvisor does not run; "
                             "a native one has backends = [\"native\"]");
}

bool manifest_supported(const struct manifest *manifest, const char *path, struct error *error)
{
    const struct {
        const char *key, *values;
        bool used;
    } missing[] = {
        {"job_base", "", manifest->job_base.len > 0},
        {"job_out", "", manifest->job_out.record_bytes > 0},
        {"job_payload", "", manifest->job_payload.record_bytes > 0},
        {"policy", " = \"job\"", manifest->policy == MESH_POLICY_JOB},
    };
    struct reading place = {.path = path, .error = error, .line = keys_line(manifest, "backends")};

    if (!manifest->native)
        return another_backend(&place);
    for (size_t i = 0; i < ARRAY_LEN(missing); i++) {
        if (!missing[i].used)
            continue;
        place.line = keys_line(manifest, missing[i].key);
        return value_fail(&place, "this version of meshvisor does not support %s%s; %s",
                          missing[i].key, missing[i].values,
                          missing[i].values[0] ? "choose another value" : "remove the key");
    }
    return true;
}
