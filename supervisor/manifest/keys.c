#include "manifest/keys.h"

#include "base/array.h"
#include "manifest/regions.h"
#include "manifest/spelling.h"

#include <mesh/abi/backend.h>
#include <mesh/abi/program_table.h>
#include <mesh/abi/view_heap.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CORES = 1024,
};

/* A key is a plain number, flag or choice, stored at `offset`, unless it has a function. */
struct key {
    const char *name;
    enum {
        KEY_OWN,
        KEY_NUMBER,
        KEY_FLAG,
        KEY_CHOICE,      /* stores the choice's index */
        KEY_FLAG_CHOICE, /* stores whether it is the second of two */
        KEY_ANYTHING,
    } kind;
    bool inert;
    bool live; /* only the supervisor reads it, so it can change under running processes */
    bool (*read)(struct reading *reading, const struct toml_value *value);
    size_t offset;
    uint32_t min, max;
    const char *const *choices;
    size_t choice_count;
};

static bool check_program_name(const struct reading *reading, const char *name, size_t len)
{
    return value_is_name(name, len, MESH_NAME_MAX, '-') ||
           value_fail(reading, "\"%.*s\" cannot be a program's name; use 1 to %d of a-z, 0-9 and -",
                      TOML_SHOW(((struct toml_text){name, len})), MESH_NAME_MAX);
}

static bool read_name(struct reading *reading, const struct toml_value *value)
{
    if (!value_string(reading, value) ||
        !check_program_name(reading, value->string.bytes, value->string.len))
        return false;
    memcpy(reading->manifest->name, value->string.bytes, value->string.len);
    return true;
}

static bool read_abi(struct reading *reading, const struct toml_value *value)
{
    uint32_t abi;

    if (!value_u32(reading, value, 0, UINT32_MAX, &abi))
        return false;
    return abi == MESH_RT_ABI ||
           value_fail(reading,
                      "abi = %u is not this host's; rebuild the program and write abi = %d", abi,
                      MESH_RT_ABI);
}

static bool take_backend(struct reading *reading, const char *item, size_t index)
{
    uint32_t kind;

    if (!value_choose(reading, "backend", item, MESH_BACKENDS, MESH_BACKENDS_LEN, &kind))
        return false;
    if (index > 0 && reading->manifest->native != (kind == MESH_BACKEND_NATIVE))
        return value_fail(reading, "\"native\" cannot be combined with another backend; write "
                                   "backends = [\"native\"], and give the others their own folder");
    reading->manifest->native = kind == MESH_BACKEND_NATIVE;
    return true;
}

static bool read_backends(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, SIZE_MAX, take_backend) &&
           (value->count > 0 ||
            value_fail(reading, "backends is empty; write backends = [\"native\"]"));
}

static bool read_nodes(struct reading *reading, const struct toml_value *value)
{
    uint32_t *nodes = &reading->manifest->nodes, quoted;

    if (value->type != TOML_STRING || value_numbers(value->string.bytes, "", &quoted))
        return value_u32(reading, value, 1, MANIFEST_MAX_NODES, nodes);
    *nodes = MANIFEST_NODES_FIT;
    return toml_text_is(value->string, "fit") ||
           value_fail(reading, "nodes cannot be %.*s; use a number from 1 to %d, or \"fit\"",
                      TOML_SHOW(value->source), MANIFEST_MAX_NODES);
}

static bool take_counter(struct reading *reading, const char *item, size_t index)
{
    if (strlen(item) > MESH_NAME_MAX)
        return value_fail(reading, "the name \"%.60s\" in counters is too long; keep to %d bytes",
                          item, MESH_NAME_MAX);
    snprintf(reading->manifest->counters[index], MESH_NAME_BYTES, "%s", item);
    return true;
}

static bool read_counters(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, MESH_COUNTERS, take_counter);
}

static bool take_read(struct reading *reading, const char *item, size_t index)
{
    struct manifest *manifest = reading->manifest;
    bool all = strcmp(item, "*") == 0;

    if (index > 0 && all != manifest->reads_all)
        return value_fail(reading, "reads mixes \"*\" with names; write [\"*\"] or only names");
    manifest->reads_all = all;
    return all || (check_program_name(reading, item, strlen(item)) &&
                   value_append(reading, &manifest->reads, item));
}

static bool read_reads(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, SIZE_MAX, take_read);
}

static bool take_record_type(const struct reading *reading, const char *type,
                             char out[MESH_NAME_BYTES])
{
    if (!value_is_name(type, strlen(type), MESH_NAME_MAX, '_'))
        return value_fail(reading,
                          "\"%.60s\" in %s cannot be a type's name; use 1 to %d of a-z, 0-9 and _",
                          type, reading->key, MESH_NAME_MAX);
    snprintf(out, MESH_NAME_BYTES, "%s", type);
    return true;
}

static bool read_inbox_type(struct reading *reading, const struct toml_value *value)
{
    return value_string(reading, value) &&
           take_record_type(reading, value->string.bytes, reading->manifest->inbox.type);
}

static bool take_feed(struct reading *reading, const char *item, size_t index)
{
    struct manifest_feed *feed = &reading->manifest->feeds[index];
    size_t len = strcspn(item, ":");

    if (item[len] != ':')
        return value_fail(reading, "\"%.60s\" in feeds has no type; write \"consumer:type\"", item);
    if (!check_program_name(reading, item, len))
        return false;
    memcpy(feed->consumer, item, len);
    return take_record_type(reading, item + len + 1, feed->type);
}

static int by_consumer(const void *left, const void *right)
{
    const struct manifest_feed *a = left, *b = right;

    return strcmp(a->consumer, b->consumer);
}

static bool read_feeds(struct reading *reading, const struct toml_value *value)
{
    struct manifest *manifest = reading->manifest;

    if (value->type == TOML_ARRAY && value->count > 0) {
        manifest->feeds = calloc(value->count, sizeof *manifest->feeds);
        if (!manifest->feeds)
            return value_no_memory(reading);
        manifest->feed_count = value->count;
    }
    if (!value_each(reading, value, SIZE_MAX, take_feed))
        return false;
    if (manifest->feed_count > 1)
        qsort(manifest->feeds, manifest->feed_count, sizeof *manifest->feeds, by_consumer);
    for (size_t i = 1; i < manifest->feed_count; i++)
        if (by_consumer(&manifest->feeds[i - 1], &manifest->feeds[i]) == 0)
            return value_fail(reading, "feeds names \"%s\" twice; list each consumer once",
                              manifest->feeds[i].consumer);
    return true;
}

static bool read_shared_bytes(struct reading *reading, const struct toml_value *value)
{
    uint32_t *bytes = &reading->manifest->shared_bytes;

    if (!value_u32(reading, value, 0, MESH_MAX_SHARED_BYTES, bytes))
        return false;
    return *bytes % MESH_SHARED_ALIGN == 0 ||
           value_fail(reading, "shared_bytes must be a multiple of %d; round it up to %u",
                      MESH_SHARED_ALIGN, (*bytes | (MESH_SHARED_ALIGN - 1)) + 1);
}

static bool read_cpu(struct reading *reading, const struct toml_value *value)
{
    double cores = value->type == TOML_FLOAT     ? value->real
                   : value->type == TOML_INTEGER ? (double)value->integer
                                                 : 0;

    if (!(cores >= 0.01 && cores <= MAX_CORES)) /* nan fails both */
        return value_fail(reading,
                          "cpu cannot be %.*s; write a number of cores from 0.01 to %d, without "
                          "quotes",
                          TOML_SHOW(value->source), MAX_CORES);
    reading->manifest->cpu_millis = ((uint32_t)(cores * 2000) + 1) / 2; /* to the nearest */
    return true;
}

static bool take_argument(struct reading *reading, const char *item, size_t index)
{
    (void)index;
    return value_append(reading, &reading->manifest->args, item);
}

static bool read_args(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, SIZE_MAX, take_argument);
}

static bool take_word(struct reading *reading, const char *item, size_t index)
{
    if (index == 0 && (item[0] == '\0' || strcmp(item, "{}") == 0))
        return value_fail(reading, "command must start with a program's name or path");
    return value_append(reading, &reading->manifest->command, item);
}

static bool read_command(struct reading *reading, const struct toml_value *value)
{
    if (value->type != TOML_ARRAY || value->count == 0)
        return value_fail(reading, "command must be a list of words, since no shell is involved; "
                                   "write one like [\"pdftotext\", \"{}\", \"-\"]");
    return value_each(reading, value, SIZE_MAX, take_word);
}

static bool take_variable(struct reading *reading, const char *item, size_t index)
{
    static const char *const ours[] = {"MESH_NATIVE_ABI", "MESH_PROGRAM",   "MESH_SYSTEM",
                                       "MESHVISOR_EXT",   "MESHVISOR_NODE", "MESHVISOR_TEMPLATE"};
    struct toml_text name = {item, strcspn(item, "= \t\r\n")};

    (void)index;
    if (name.len == 0 || item[name.len] != '=')
        return value_fail(reading,
                          "\"%.60s\" in env does not set a variable; write \"NAME=value\", with no "
                          "space before the =",
                          item);
    for (size_t i = 0; i < ARRAY_LEN(ours); i++)
        if (toml_text_is(name, ours[i]))
            return value_fail(reading, "env cannot set %s, which the supervisor sets; remove it",
                              ours[i]);
    return value_append(reading, &reading->manifest->env, item);
}

static bool read_env(struct reading *reading, const struct toml_value *value)
{
    if (value->type == TOML_TABLE)
        return value_fail(reading, "env must be a list, not a table; write env = [\"NAME=value\"]");
    return value_each(reading, value, SIZE_MAX, take_variable);
}

static bool take_path(struct reading *reading, struct manifest_list *list, const char *item)
{
    if (item[0] == '\0' || item[0] == '~' || item[0] == '$')
        return value_fail(
            reading, "\"%.60s\" is no path here; write one in full, or from the program's folder",
            item);
    return value_append(reading, list, item);
}

static bool take_read_path(struct reading *reading, const char *item, size_t index)
{
    (void)index;
    return take_path(reading, &reading->manifest->read_paths, item);
}

static bool take_write_path(struct reading *reading, const char *item, size_t index)
{
    (void)index;
    return take_path(reading, &reading->manifest->write_paths, item);
}

static bool read_read_paths(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, MANIFEST_MAX_PATHS, take_read_path);
}

static bool read_write_paths(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, MANIFEST_MAX_PATHS, take_write_path);
}

static bool climbs(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots += 2)
        if ((dots == path || dots[-1] == '/') && (dots[2] == '\0' || dots[2] == '/'))
            return true;
    return false;
}

static bool read_probe(struct reading *reading, const struct toml_value *value)
{
    if (!value_string(reading, value))
        return false;
    const char *path = value->string.bytes;
    if (path[0] == '\0' || path[0] == '/' || climbs(path))
        return value_fail(reading, "probe must name a file in the program's folder; write one like "
                                   "probe = \"sample.pdf\"");
    reading->manifest->probe = strdup(path);
    return reading->manifest->probe || value_no_memory(reading);
}

static const char *const policies[] = {
    [MESH_POLICY_CONTINUOUS] = "continuous",
    [MESH_POLICY_PERIODIC] = "periodic",
    [MESH_POLICY_ON_DEMAND] = "on_demand",
    [MESH_POLICY_JOB] = "job",
};
static const char *const peers[] = {
    [MESH_PEER_MODE_NONE] = "none",
    [MESH_PEER_MODE_LOCKSTEP] = "lockstep",
};
static const char *const places[] = {
    [MESH_PLACE_CAP_NONE] = "none",
    [MESH_PLACE_CAP_PIN] = "pin",
    [MESH_PLACE_CAP_SPLIT] = "split",
};
static const char *const flights[] = {"free", "batch"};
static const char *const restarts[] = {"never", "always"};
static const char *const crash_actions[] = {"keep", "reset"};
static const char *const isolations[] = {"thread", "process"};

#define AT(field)                 .offset = offsetof(struct manifest, field)
#define AMONG(words)              .choices = (words), .choice_count = ARRAY_LEN(words)
#define NUMBER(field, low, high)  .kind = KEY_NUMBER, AT(field), .min = (low), .max = (high)
#define FLAG(field)               .kind = KEY_FLAG, AT(field)
#define CHOICE(field, words)      .kind = KEY_CHOICE, AT(field), AMONG(words)
#define FLAG_CHOICE(field, words) .kind = KEY_FLAG_CHOICE, AT(field), AMONG(words)
#define IGNORED                   .kind = KEY_ANYTHING, .inert = true

static const struct key keys[] = {
    {"name", .read = read_name},
    {"abi", .read = read_abi},
    {"backends", .read = read_backends},
    {"autostart", FLAG(autostart), .live = true},
    {"param", NUMBER(param, 0, UINT32_MAX)},
    {"command", .read = read_command},
    {"args", .read = read_args},
    {"env", .read = read_env},

    {"nodes", .read = read_nodes, .live = true},
    {"policy", CHOICE(policy, policies)},
    {"hz", NUMBER(hz, 1, 1000)},
    {"fanout", NUMBER(fanout, 1, 32)},
    {"in_flight", FLAG_CHOICE(batch, flights)},
    {"arg", .read = regions_read_arg},
    {"peer", CHOICE(peer, peers)},

    {"view_bytes", NUMBER(view_bytes, 0, MESH_VIEW_HEAP_END - MESH_VIEW_HEAP)},
    {"view_abi", NUMBER(view_abi, 0, UINT32_MAX)},
    {"snap_bytes", NUMBER(snap_bytes, 0, UINT32_MAX)},
    {"counters", .read = read_counters},
    {"fields", .read = regions_read_fields},
    {"reads", .read = read_reads},
    {"input", .read = regions_read_input},
    {"request", .read = regions_read_request},
    {"inbox", .read = regions_read_inbox},
    {"inbox_type", .read = read_inbox_type},
    {"feeds", .read = read_feeds},
    {"job_base", .read = regions_read_job_base},
    {"job_out", .read = regions_read_job_out},
    {"job_payload", .read = regions_read_job_payload},
    {"shared_bytes", .read = read_shared_bytes},
    {"scratch_bytes", NUMBER(scratch_bytes, 0, MESH_MAX_SCRATCH_BYTES)},
    {"request_bytes", NUMBER(request_bytes, 0, MANIFEST_MAX_PAYLOAD)},
    {"response_bytes", NUMBER(response_bytes, 0, MANIFEST_MAX_PAYLOAD)},
    {"persist", FLAG(persist), .live = true},

    {"restart", FLAG_CHOICE(restart, restarts), .live = true},
    {"max_failures", NUMBER(max_failures, 0, UINT32_MAX), .live = true},
    {"backoff_ms", NUMBER(backoff_ms, 1, UINT32_MAX), .live = true},
    {"backoff_max_ms", NUMBER(backoff_max_ms, 1, UINT32_MAX), .live = true},
    {"ready_ms", NUMBER(ready_ms, 1, UINT32_MAX), .live = true},
    {"stop_ms", NUMBER(stop_ms, 0, UINT32_MAX), .live = true},
    {"task_ms", NUMBER(task_ms, 0, UINT32_MAX), .live = true},
    {"cancel_ms", NUMBER(cancel_ms, 0, UINT32_MAX), .live = true},
    {"on_crash", FLAG_CHOICE(reset_on_crash, crash_actions), .live = true},
    {"isolation", FLAG_CHOICE(process_isolation, isolations)},
    {"standby", FLAG(standby), .live = true},
    {"preload", FLAG(preload)},
    {"retries", NUMBER(retries, 0, UINT32_MAX), .live = true},
    {"max_tasks", NUMBER(max_tasks, 0, UINT32_MAX)},
    {"crash_data", FLAG(crash_data), .live = true},
    {"probe", .read = read_probe, .live = true},

    {"sandbox", FLAG(sandbox)},
    {"read_paths", .read = read_read_paths},
    {"write_paths", .read = read_write_paths},
    {"network", FLAG(network)},

    {"cpu", .read = read_cpu},
    {"mem_mb", NUMBER(mem_mb, 1, UINT32_MAX)},
    {"nice", NUMBER(nice, 0, 19)},
    {"background", FLAG(background)},

    {"warps", NUMBER(warps, 1, MESH_MAX_WARPS), .inert = true},
    {"place", CHOICE(place, places), .inert = true},
    {"sms", IGNORED},
    {"float", IGNORED},
    {"device", IGNORED},
    {"place_state", IGNORED},
    {"place_out", IGNORED},
    {"place_frame", IGNORED},
    {"place_show", IGNORED},
    {"replicas", IGNORED},
    {"spread", IGNORED},
    {"prefer", IGNORED},
    {"avoid", IGNORED},
    {"arch", IGNORED},
    {"min_mem_mb", IGNORED},
    {"colocate_with", IGNORED},
    {"group", IGNORED},
    {"group_size", IGNORED},
    {"group_members", IGNORED},
    {"priority", IGNORED},
    {"migrate", IGNORED},
};

_Static_assert(ARRAY_LEN(keys) <= MANIFEST_MAX_KEYS, "a manifest has room for each key's line");

static const struct key *find_key(struct toml_text name)
{
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        if (toml_text_is(name, keys[i].name))
            return &keys[i];
    return NULL;
}

static bool unknown_key(const struct reading *reading, struct toml_text name)
{
    struct spelling spelling = {.typed = name.bytes};

    if (strlen(name.bytes) != name.len)
        return value_fail(reading, "the key holds a NUL character; remove it");
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        spelling_offer(&spelling, keys[i].name);
    if (spelling.best)
        return value_fail(reading, "unknown key \"%.*s\"; did you mean \"%s\"?", TOML_SHOW(name),
                          spelling.best);
    return value_fail(reading,
                      "unknown key \"%.*s\"; remove it, or see program.toml(5) for the keys",
                      TOML_SHOW(name));
}

static bool read_choice(const struct reading *reading, const struct key *key,
                        const struct toml_value *value, void *field)
{
    char written[64];
    const char *word = written;
    uint32_t index;

    /* Told to put `restart = true` in quotes, a user would only meet the next error. */
    if (value->type != TOML_STRING)
        snprintf(written, sizeof written, "%.*s", TOML_SHOW(value->source));
    else if (value_string(reading, value))
        word = value->string.bytes;
    else
        return false;
    if (!value_choose(reading, key->name, word, key->choices, key->choice_count, &index))
        return false;
    if (key->kind == KEY_CHOICE)
        *(uint32_t *)field = index;
    else
        *(bool *)field = index == 1;
    return true;
}

static bool read_value(struct reading *reading, const struct key *key,
                       const struct toml_value *value)
{
    void *field = (char *)reading->manifest + key->offset;

    switch (key->kind) {
    case KEY_OWN:
        return key->read(reading, value);
    case KEY_NUMBER:
        return value_u32(reading, value, key->min, key->max, field);
    case KEY_FLAG:
        return value_bool(reading, value, field);
    case KEY_CHOICE:
    case KEY_FLAG_CHOICE:
        return read_choice(reading, key, value, field);
    case KEY_ANYTHING:
        break;
    }
    return true;
}

bool keys_read(struct reading *reading, const struct toml_value *value)
{
    const struct key *key = find_key(value->key);

    reading->line = value->line;
    if (!key)
        return unknown_key(reading, value->key);
    reading->key = key->name;
    reading->manifest->lines[key - keys] = value->line;
    return read_value(reading, key, value) &&
           (!key->inert || value_append(reading, &reading->manifest->inert_keys, key->name));
}

bool keys_is_live(struct toml_text name)
{
    const struct key *key = find_key(name);

    return key && key->live;
}

unsigned keys_line(const struct manifest *manifest, const char *key)
{
    const struct key *found = find_key((struct toml_text){key, strlen(key)});

    return found ? manifest->lines[found - keys] : 0;
}

struct reading *keys_blame(struct reading *reading, const char *key)
{
    reading->key = key;
    reading->line = keys_line(reading->manifest, key);
    return reading;
}
