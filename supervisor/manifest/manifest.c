#include "manifest/manifest.h"

#include "abi/seed.h"
#include "base/array.h"
#include "base/hash.h"
#include "manifest/keys.h"
#include "manifest/regions.h"
#include "manifest/spelling.h"

#include <stdlib.h>
#include <string.h>

static const struct manifest defaults = {
    .view_abi = 1,
    .nodes = 1,
    .warps = 1,
    .place = MESH_PLACE_CAP_NONE,
    .policy = MESH_POLICY_ON_DEMAND,
    .fanout = 1,
    .batch = true,
    .arg_mode = MESH_ARG_INDEX,
    .peer = MESH_PEER_MODE_NONE,
    .restart = true,
    .backoff_ms = 100,
    .backoff_max_ms = 30000,
    .ready_ms = 60000,
    .stop_ms = 5000,
    .cancel_ms = 5000,
    .crash_data = true,
};

bool manifest_name_valid(const char *name)
{
    return value_is_name(name, strlen(name), MESH_NAME_MAX, '-');
}

static bool has(const struct reading *reading, const char *key)
{
    return keys_line(reading->manifest, key) > 0;
}

static bool name_if_valid(struct manifest *manifest, const char *name)
{
    if (!manifest_name_valid(name))
        return false;
    memcpy(manifest->name, name, strlen(name) + 1);
    return true;
}

static bool settle_name(struct reading *reading, const char *folder)
{
    return has(reading, "name") || name_if_valid(reading->manifest, folder) ||
           value_fail(
               keys_blame(reading, "name"),
               "the folder's name \"%.64s\" cannot be the program's; add name = \"...\" with "
               "1 to %d of a-z, 0-9 and -",
               folder, MESH_NAME_MAX);
}

/* Whichever of the two was left out gives way to the other. */
static bool settle_backoff(struct reading *reading)
{
    struct manifest *manifest = reading->manifest;

    if (manifest->backoff_ms <= manifest->backoff_max_ms)
        return true;
    if (!has(reading, "backoff_max_ms"))
        manifest->backoff_max_ms = manifest->backoff_ms;
    else if (!has(reading, "backoff_ms"))
        manifest->backoff_ms = manifest->backoff_max_ms;
    else
        return value_fail(keys_blame(reading, "backoff_max_ms"),
                          "backoff_max_ms is below backoff_ms; raise it to at least %u",
                          manifest->backoff_ms);
    return true;
}

/* A command's death must be its own process's, and it can reach nothing but its input. */
static bool settle_command(struct reading *reading)
{
    static const char *const unusable[] = {"args",  "request", "policy", "reads",
                                           "feeds", "inbox",   "peer"};
    struct manifest *manifest = reading->manifest;

    if (!manifest_has_command(manifest))
        return true;
    for (size_t i = 0; i < ARRAY_LEN(unusable); i++)
        if (has(reading, unusable[i]))
            return value_fail(keys_blame(reading, unusable[i]),
                              "a command has no use for %s; remove it", unusable[i]);
    if (has(reading, "isolation") && !manifest->process_isolation)
        return value_fail(keys_blame(reading, "isolation"),
                          "each node of a command is a process; remove isolation");
    /* Its worker retires by itself, and each call has a fresh process anyway. */
    if (has(reading, "max_tasks"))
        return value_fail(keys_blame(reading, "max_tasks"),
                          "a command starts afresh for each call; remove max_tasks");
    manifest->process_isolation = true;
    manifest->sandbox |= !has(reading, "sandbox");
    manifest->preload |= !has(reading, "preload");
    if (!has(reading, "nodes"))
        manifest->nodes = MANIFEST_NODES_FIT;
    if (!has(reading, "request_bytes"))
        manifest->request_bytes = MANIFEST_MAX_PAYLOAD;
    if (!has(reading, "response_bytes"))
        manifest->response_bytes = MANIFEST_MAX_PAYLOAD;
    return true;
}

static bool settle_payloads(struct reading *reading)
{
    struct manifest *manifest = reading->manifest;
    const char *key = manifest->request_bytes > 0 ? "request_bytes" : "response_bytes";

    if (!has(reading, "response_bytes") && !manifest_has_command(manifest))
        manifest->response_bytes = manifest->request_bytes;
    if (has(reading, "request") && (manifest->request_bytes > 0 || manifest->response_bytes > 0))
        return value_fail(keys_blame(reading, key),
                          "%s takes the place of request; remove one of them", key);
    return true;
}

static bool check_policy(struct reading *reading)
{
    static const char *const job_keys[] = {"job_base", "job_out", "job_payload"};
    uint32_t policy = reading->manifest->policy;

    if (policy == MESH_POLICY_PERIODIC && !has(reading, "hz"))
        return value_fail(keys_blame(reading, "policy"),
                          "policy \"periodic\" needs a rate; add hz, from 1 to 1000");
    if (policy != MESH_POLICY_PERIODIC && has(reading, "hz"))
        return value_fail(keys_blame(reading, "hz"),
                          "hz is for one policy only; write policy = \"periodic\", or remove hz");
    for (size_t i = 0; i < ARRAY_LEN(job_keys); i++)
        if (policy != MESH_POLICY_JOB && has(reading, job_keys[i]))
            return value_fail(keys_blame(reading, job_keys[i]),
                              "%s is for one policy only; write policy = \"job\", or remove %s",
                              job_keys[i], job_keys[i]);
    return true;
}

static bool has_pipes(const struct reading *reading)
{
    return has(reading, "inbox") || reading->manifest->feed_count > 0;
}

/* Calls that carry people's data run side by side, often in code that was not made for threads. */
static void settle_isolation(struct reading *reading)
{
    struct manifest *manifest = reading->manifest;

    if (!has(reading, "isolation"))
        manifest->process_isolation =
            (manifest->request_bytes > 0 || manifest->response_bytes > 0) && !has_pipes(reading);
}

static bool check_shape(struct reading *reading)
{
    const struct manifest *manifest = reading->manifest;
    bool lockstep = manifest->peer == MESH_PEER_MODE_LOCKSTEP;
    bool pipes = has_pipes(reading);

    if (lockstep && (manifest->nodes != 1 || manifest->fanout != 1))
        return value_fail(
            keys_blame(reading, "peer"),
            "peer \"lockstep\" runs one task at a time; write nodes = 1 and fanout = 1");
    if (lockstep && pipes)
        return value_fail(keys_blame(reading, "peer"),
                          "peer \"lockstep\" cannot have pipes; remove inbox and feeds");
    if (manifest->process_isolation && pipes)
        return value_fail(
            keys_blame(reading, "isolation"),
            "a program with pipes is one process; remove isolation, or inbox and feeds");
    return true;
}

/* Only a keeper, which is a fork and one node, can hand a process one call and no more. */
static bool settle_lone_calls(struct reading *reading)
{
    struct manifest *manifest = reading->manifest;
    const char *obstacle = has(reading, "preload") && !manifest->preload               ? "preload"
                           : has(reading, "isolation") && !manifest->process_isolation ? "isolation"
                                                                                       : NULL;

    if (has(reading, "request"))
        return value_fail(keys_blame(reading, "request"),
                          "sandbox with max_tasks = 1 hides calls from each other, and a request "
                          "window would not; write request_bytes");
    manifest->preload = manifest->process_isolation = true;
    return !obstacle ||
           value_fail(
               keys_blame(reading, obstacle),
               "sandbox with max_tasks = 1 needs preloading and process isolation; remove %s",
               obstacle);
}

static bool settle_sandbox(struct reading *reading)
{
    static const char *const grants[] = {"read_paths", "write_paths", "network"};
    static const char *const links[] = {"reads", "feeds", "inbox", "peer"};
    bool is_on = reading->manifest->sandbox;

    /* With sandbox = false they are only switched off, as when looking for what a program lacks. */
    for (size_t i = 0; i < ARRAY_LEN(grants); i++)
        if (!is_on && !has(reading, "sandbox") && has(reading, grants[i]))
            return value_fail(keys_blame(reading, grants[i]),
                              "%s confines nothing by itself; add sandbox = true", grants[i]);
    for (size_t i = 0; i < ARRAY_LEN(links); i++)
        if (is_on && has(reading, links[i]))
            return value_fail(keys_blame(reading, links[i]),
                              "a sandboxed program can reach no other; remove %s or sandbox",
                              links[i]);
    return !manifest_isolates_calls(reading->manifest) || settle_lone_calls(reading);
}

static bool check_probe(struct reading *reading)
{
    static const char *const links[] = {"reads", "feeds", "peer"};
    const struct manifest *manifest = reading->manifest;

    if (!manifest->probe)
        return true;
    for (size_t i = 0; i < ARRAY_LEN(links); i++)
        if (has(reading, links[i]))
            return value_fail(keys_blame(reading, "probe"),
                              "a probe runs apart from every other program; remove probe or %s",
                              links[i]);
    return manifest_has_window(manifest) || manifest->request_bytes > 0 ||
           manifest->response_bytes > 0 ||
           value_fail(keys_blame(reading, "probe"),
                      "a probe is a request, and this program takes none; add request_bytes");
}

/* The keys have been checked, so these are the only types left. */
static void mix_scalar(uint64_t *hash, const struct toml_value *value)
{
    if (value->type == TOML_STRING)
        hash_mix(hash, value->string.bytes, value->string.len + 1);
    else if (value->type == TOML_INTEGER)
        hash_mix(hash, &value->integer, sizeof value->integer);
    else if (value->type == TOML_FLOAT)
        hash_mix(hash, &value->real, sizeof value->real);
    else if (value->type == TOML_BOOLEAN)
        hash_mix(hash, &value->boolean, sizeof value->boolean);
}

/* Sums, so that the order of the keys does not count. */
static void take_digests(struct manifest *manifest, const struct toml_value *root)
{
    for (const struct toml_value *value = root->first; value; value = value->next) {
        uint64_t hash = HASH_START;

        hash_mix(&hash, value->key.bytes, value->key.len + 1);
        mix_scalar(&hash, value);
        for (const struct toml_value *item = value->type == TOML_ARRAY ? value->first : NULL; item;
             item = item->next)
            mix_scalar(&hash, item);
        uint64_t term = seed_next(&hash);
        manifest->digest += term;
        manifest->worker_digest += keys_is_live(value->key) ? 0 : term;
    }
}

static bool read_native(struct reading *reading, const struct toml_value *root, const char *folder)
{
    for (const struct toml_value *value = root->first; value; value = value->next)
        if (!keys_read(reading, value))
            return false;
    take_digests(reading->manifest, root);
    settle_isolation(reading);
    return settle_name(reading, folder) && settle_backoff(reading) && settle_command(reading) &&
           settle_payloads(reading) && check_policy(reading) && settle_sandbox(reading) &&
           check_shape(reading) && check_probe(reading) && layout_check(reading);
}

/* Its own host judges its keys. A name is all that a listing needs, and may stay empty. */
static void read_foreign(struct manifest *manifest, const struct toml_value *root,
                         const char *folder)
{
    const struct toml_value *name = toml_find(root, "name");

    if (!name || name->type != TOML_STRING || !name_if_valid(manifest, name->string.bytes))
        name_if_valid(manifest, folder);
}

/* Such a slip would otherwise hand the whole manifest to another backend, unjudged. */
static const struct toml_value *misspelt_backends(const struct toml_value *root)
{
    for (const struct toml_value *value = root->first; value; value = value->next) {
        struct spelling spelling = {.typed = value->key.bytes};

        spelling_offer(&spelling, "backends");
        if (spelling.best)
            return value;
    }
    return NULL;
}

static bool read_document(struct reading *reading, const struct toml_value *root,
                          const char *folder)
{
    const struct toml_value *backends = toml_find(root, "backends");

    if (!backends)
        backends = misspelt_backends(root);
    if (backends && !keys_read(reading, backends))
        return false;
    if (reading->manifest->native)
        return read_native(reading, root, folder);
    read_foreign(reading->manifest, root, folder);
    return true;
}

bool manifest_too_large(const char *path, struct error *error)
{
    return value_fail(&(struct reading){.path = path, .error = error},
                      "a manifest may be at most %d KiB (%d bytes); move data to another file in "
                      "the folder",
                      MANIFEST_MAX_BYTES / 1024, MANIFEST_MAX_BYTES);
}

bool manifest_parse(struct manifest *manifest, const char *text, size_t len, const char *path,
                    const char *folder, struct error *error)
{
    struct reading reading = {.manifest = manifest, .path = path, .error = error};
    struct toml toml;

    *manifest = defaults;
    if (len > MANIFEST_MAX_BYTES)
        return manifest_too_large(path, error);
    if (!toml_parse(&toml, text, len, path, error))
        return false;
    bool ok = read_document(&reading, toml.root, folder);
    toml_free(&toml);
    if (!ok)
        manifest_free(manifest);
    return ok;
}

bool manifest_supported(const struct manifest *manifest, const char *path, struct error *error)
{
    struct reading place = {.path = path, .error = error, .line = keys_line(manifest, "backends")};

    if (manifest->native)
        return true;
    if (place.line == 0)
        return value_fail(&place, "without a backends key this is a \"cuda\" program, which "
                                  "meshvisor does not run; add backends = [\"native\"]");
    return value_fail(&place, "this program is for another backend, which meshvisor does not run; "
                              "a native one has backends = [\"native\"]");
}

static void free_list(struct manifest_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
}

void manifest_free(struct manifest *manifest)
{
    free_list(&manifest->reads);
    free_list(&manifest->command);
    free_list(&manifest->args);
    free_list(&manifest->env);
    free_list(&manifest->read_paths);
    free_list(&manifest->write_paths);
    free_list(&manifest->inert_keys);
    free(manifest->feeds);
    free(manifest->probe);
    *manifest = (struct manifest){0};
}
