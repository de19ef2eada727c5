/*
 * An image's cpu, mem_mb, nice and background: which can be had here, and imposing them.
 *
 * Where there is a subtree, an image with `cpu`, `mem_mb` or `sandbox` has a cgroup for `cpu`, and
 * each of its processes has one below that for `mem_mb`. The child makes and enters them after fork
 * (never vfork), so the loop never waits for the kernel's cgroup lock, as it would with clone3. For
 * a template's fork, a background thread makes them.
 */
#ifndef PROCESS_LIMITS_H
#define PROCESS_LIMITS_H

#include "daemon/process/subtree.h"
#include "manifest/manifest.h"

enum {
    LIMITS_KEYS = 4
};

/* One key that the manifest sets. */
struct limit {
    const char *key;
    char value[16];  /* as in TOML or JSON */
    const char *by;  /* the means, or NULL if it is not in force */
    const char *why; /* if it is not, or only by a lesser means; otherwise NULL */
};

struct limits {
    struct subtree *subtree;
    struct limit list[LIMITS_KEYS];
    size_t count;
    uint32_t in_force; /* MESH_LIMIT_ bits */

    uint32_t nice;
    bool background, caps_pids;
    uint32_t memory_mb;
    uint64_t data_bytes;           /* for RLIMIT_DATA, or 0 */
    char group[CGROUP_PATH_BYTES]; /* empty if it needs or can have none */

    /* As text, which a child cannot format. Empty for what is not to be set. */
    char cpu_max[32], memory_max[24], group_nice[8];
};

/* Why the kernel killed a process. */
enum shortage {
    SHORTAGE_NONE,
    SHORTAGE_OWN,     /* it reached mem_mb */
    SHORTAGE_GENERAL, /* of the machine, or of a cgroup above its own */
};

/* This changes nothing outside the struct, which borrows from the subtree. */
void limits_open(struct limits *limits, const struct manifest *manifest, struct subtree *subtree);

/* Once all its processes have ended. */
void limits_close(struct limits *limits);

/* Names a new process's cgroup, or gives "" if it gets none. */
void limits_name_group(const struct limits *limits, char group[CGROUP_PATH_BYTES]);

/* They may be called between fork and exec, and fail with errno. */
bool limits_make_group(const struct limits *limits, const char *group);
bool limits_bind_self(const struct limits *limits);

/* After the process's end. What is still in its cgroup is killed. */
enum shortage limits_end_group(const struct limits *limits, const char *group);

#endif
