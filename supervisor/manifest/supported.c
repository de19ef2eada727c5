/* Valid manifests that are not ours to run. */
#include "manifest/keys.h"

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
    struct reading place = {.path = path, .error = error, .line = keys_line(manifest, "backends")};

    return manifest->native || another_backend(&place);
}
