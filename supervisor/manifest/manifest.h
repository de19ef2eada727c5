/*
 * A program's manifest, parsed and checked. program.toml(5) is the reference for every key.
 *
 * Nothing here does I/O or keeps state, so any thread may use it.
 */
#ifndef MANIFEST_MANIFEST_H
#define MANIFEST_MANIFEST_H

#include "base/error.h"

#include <mesh/abi/ext.h>

enum {
    MANIFEST_MAX_BYTES = 64 * 1024,
    MANIFEST_NODES_FIT = 0, /* `nodes = "fit"` */
    MANIFEST_MAX_NODES = 256,
    MANIFEST_MAX_PATHS = 4096, /* in each of read_paths and write_paths */
    MANIFEST_MAX_PAYLOAD = 1 << 30,
    MANIFEST_MAX_KEYS = 96, /* room for every key that we know */
};

/* Part of the view. A length of 0 means that the program has none. */
struct manifest_region {
    uint32_t off, len;
};

struct manifest_field {
    char name[MESH_FD_NAME_MAX + 1];
    uint32_t type; /* MESH_FT_ */
    uint32_t off;
};

struct manifest_list {
    char **items;
    size_t count;
};

struct manifest_inbox {
    struct manifest_region region; /* both rings */
    uint32_t capacity, record_bytes;
    char type[MESH_NAME_BYTES];
};

struct manifest_feed {
    char consumer[MESH_NAME_BYTES], type[MESH_NAME_BYTES];
};

/* MESH_PROG_RING records, one for each ticket that can be out. */
struct manifest_job_area {
    struct manifest_region region;
    uint32_t record_bytes;
};

struct manifest {
    char name[MESH_NAME_BYTES];
    bool native; /* if not, it is another host's, and only `name` can be relied on */
    uint32_t view_bytes, view_abi, snap_bytes;
    uint32_t nodes, warps;
    uint32_t place;  /* MESH_PLACE_CAP_ */
    uint32_t policy; /* MESH_POLICY_ */
    uint32_t hz, fanout;
    bool batch;        /* `in_flight` */
    uint32_t arg_mode; /* MESH_ARG_ */
    uint32_t arg_off;
    uint32_t param;
    bool autostart;
    uint32_t peer; /* MESH_PEER_MODE_ */
    char counters[MESH_COUNTERS][MESH_NAME_BYTES];
    struct manifest_field fields[MESH_MAX_FIELDS];
    uint32_t field_count;
    struct manifest_list reads; /* empty if reads_all */
    bool reads_all;
    struct manifest_region input; /* len is the queue's, without its MESH_IQ_DATA bytes of header */
    struct manifest_region request, response;
    uint32_t shared_bytes, scratch_bytes;
    struct manifest_inbox inbox;
    struct manifest_feed *feeds; /* sorted by consumer */
    size_t feed_count;
    struct manifest_region job_base;
    struct manifest_job_area job_out, job_payload;
    uint32_t cpu_millis; /* thousandths of a core; 0: no limit */
    uint32_t mem_mb;     /* 0: no limit */
    uint32_t nice;
    bool background;

    struct manifest_list command, args, env;
    bool restart;          /* false for "never" */
    uint32_t max_failures; /* 0: never give up */
    uint32_t backoff_ms, backoff_max_ms, ready_ms, stop_ms;
    bool counts_only_starts; /* toward that. It has no key: see daemon/private.c */
    bool reset_on_crash;
    uint32_t task_ms, cancel_ms, max_tasks; /* 0: no limit */
    uint32_t retries;
    bool process_isolation, standby, preload;
    uint32_t request_bytes, response_bytes;
    bool persist, crash_data;
    char *probe; /* a path inside its folder, or NULL */
    bool sandbox, network;
    bool hides_folder; /* from its sandbox. It has no key: see daemon/private.c */
    struct manifest_list read_paths, write_paths;

    uint64_t digest;                   /* of every key and value, however they are spelt */
    uint64_t worker_digest;            /* of those whose change needs new processes */
    struct manifest_list inert_keys;   /* those present that have no effect on this host */
    unsigned lines[MANIFEST_MAX_KEYS]; /* for messages: see keys_line() */
};

/*
 * `path` appears in messages, and `folder` is the default name. On success the caller frees the
 * manifest. On failure there is nothing to free, and errno is ENOMEM if memory ran out.
 */
bool manifest_parse(struct manifest *manifest, const char *text, size_t len, const char *path,
                    const char *folder, struct error *error);

/* Whether a valid manifest is for our backend. */
bool manifest_supported(const struct manifest *manifest, const char *path, struct error *error);

/* Sets the error for a file of more than MANIFEST_MAX_BYTES. Returns false. */
bool manifest_too_large(const char *path, struct error *error);

void manifest_free(struct manifest *manifest);

static inline bool manifest_has_window(const struct manifest *manifest)
{
    return manifest->request.len > 0 || manifest->response.len > 0;
}

static inline uint32_t manifest_request_limit(const struct manifest *manifest)
{
    return manifest->request_bytes > 0 ? manifest->request_bytes : manifest->request.len;
}

/* Whether its worker is ours, which runs a command. Its folder then needs no executable. */
static inline bool manifest_has_command(const struct manifest *manifest)
{
    return manifest->command.count > 0;
}

/* Whether its forks, if it has any, fork again for each task. */
static inline bool manifest_has_keepers(const struct manifest *manifest)
{
    return manifest->process_isolation && manifest->max_tasks == 1;
}

/* Whether no process may see more than the one call that it runs. */
static inline bool manifest_isolates_calls(const struct manifest *manifest)
{
    return manifest->sandbox && manifest->max_tasks == 1;
}

/* Whether a program may have this name. */
bool manifest_name_valid(const char *name);

#endif
