#include "daemon/pool/pool.h"

#include "daemon/pool/worker.h"

#include <mesh/abi/node.h>
#include <stdlib.h>
#include <sys/wait.h>

static uint32_t processes_for(const struct pool *pool, uint32_t nodes)
{
    return pool->manifest->process_isolation ? nodes : 1;
}

/* A booking never shrinks, since processes that are scaled away may take a while to go. */
bool pool_book_for(struct pool *pool, const struct image *image, uint32_t nodes,
                   struct error *error)
{
    const struct manifest *manifest = &image->folder.manifest;
    size_t processes =
        processes_for(pool, nodes) + (manifest->preload ? POOL_EXTRA_MEMBERS : manifest->standby);
    size_t each =
        PROCESS_DESCRIPTORS + (manifest->sandbox ? (size_t)CONFINEMENT_DESCRIPTORS : 0) +
        (manifest->preload && (pool->limits.group[0] || manifest->sandbox) ? FORKING_DESCRIPTORS
                                                                           : 0);
    size_t needed =
        processes * each + task_files_descriptors(manifest) + (manifest->scratch_bytes > 0);

    if (needed <= pool->descriptors)
        return true;
    if (!descriptors_book(&pool->home.host->descriptors, needed - pool->descriptors,
                          MARGIN_FOR_PROGRAM))
        return error_errno(error, "it needs %zu more descriptors", needed - pool->descriptors);
    pool->descriptors = needed;
    return true;
}

/* With several processes, another serves while a fork is made. */
static bool wants_standby(const struct pool *pool)
{
    return pool->manifest->standby ||
           (preload_is_on(&pool->preload) && processes_for(pool, pool->nodes) == 1);
}

static void set_nodes(struct pool *pool, uint32_t nodes)
{
    struct lifecycle *lc = &pool->lifecycle;

    pool->nodes = nodes;
    for (uint32_t i = 0; i + POOL_EXTRA_MEMBERS < lc->count; i++)
        lifecycle_set_role(lc, i, i < processes_for(pool, nodes) ? ROLE_ACTIVE : ROLE_NONE);
    lifecycle_set_role(lc, lc->count - 1, wants_standby(pool) ? ROLE_STANDBY : ROLE_NONE);
}

static bool find_channel(struct pool *pool, const struct pool *elder, struct error *error)
{
    const struct pool_home *home = &pool->home;

    if (!elder || !(pool->channel = channel_share(elder->channel, pool->manifest))) {
        pool->channel = channel_open(pool->manifest, &home->host->descriptors, &home->host->disk,
                                     home->events->changed, home->owner, error);
        return pool->channel != NULL;
    }
    pool->first_process = elder->first_process ^ TASK_FILE_NODES;
    /* Until one of its own says otherwise. */
    pool->workers_are = pool_takes_pages(elder) ? WORKERS_EXTENDED : WORKERS_UNKNOWN;
    return true;
}

static bool acquire(struct pool *pool, uint32_t nodes, struct view *view, const struct pool *elder,
                    struct error *error)
{
    uint32_t members = processes_for(pool, TASK_FILE_NODES) + POOL_EXTRA_MEMBERS;
    uint32_t scratch_bytes = pool->manifest->scratch_bytes;
    bool has_command = manifest_has_command(pool->manifest);

    if ((pool->manifest->sandbox || has_command) &&
        !(pool->confinement = confinement_open(
              &pool->home.host->sandboxes, pool->manifest, pool->image->folder.path,
              has_command ? pool->image->executable : pool->image->path, error)))
        return false;
    if (!find_channel(pool, elder, error) || !pool_book_for(pool, pool->image, nodes, error) ||
        (scratch_bytes > 0 && !segment_open(&pool->scratch, SEGMENT_MEMFD, "meshvisor-scratch",
                                            scratch_bytes, 0, error)))
        return false;
    pool->lifecycle.members = calloc(members, sizeof(struct member));
    pool->workers = calloc(members, sizeof(struct worker *));
    if (!pool->lifecycle.members || !pool->workers)
        return error_set(error, "out of memory");
    lifecycle_init(&pool->lifecycle, pool->manifest, view, pool->lifecycle.members, members);
    preload_init(&pool->preload, &pool->lifecycle, members - POOL_EXTRA_MEMBERS);
    return true;
}

struct pool *pool_open(struct pool_home home, struct image *image, uint32_t nodes,
                       struct view *view, const struct pool *elder, struct error *error)
{
    struct pool *pool = malloc(sizeof *pool);

    if (!pool) {
        error_set(error, "out of memory");
        return NULL;
    }
    *pool = (struct pool){.home = home,
                          .image = image_hold(image),
                          .code = image_hold(image),
                          .manifest = &image->folder.manifest,
                          .scratch = SEGMENT_CLOSED};
    limits_open(&pool->limits, pool->manifest, &home.host->cgroups);
    if (!acquire(pool, nodes, view, elder, error)) {
        pool_close(pool);
        return NULL;
    }
    set_nodes(pool, nodes);
    return pool;
}

void pool_attach(struct pool *pool, struct slot *slot, struct log *log)
{
    pool->home.slot = slot;
    pool->home.log = log;
}

void pool_close(struct pool *pool)
{
    struct host *host = pool->home.host;

    if (pool->channel)
        channel_release(pool->channel);
    limits_close(&pool->limits);
    confinement_release(pool->confinement);
    segment_close_later(&pool->scratch, &host->disk);
    descriptors_release(&host->descriptors, pool->descriptors);
    image_release(pool->image, &host->disk);
    image_release(pool->code, &host->disk);
    free(pool->lifecycle.members);
    free(pool->workers);
    free(pool);
}

bool pool_scale(struct pool *pool, uint32_t nodes, struct error *error)
{
    if (nodes < 1 || nodes > TASK_FILE_NODES)
        return error_set(error, "a program may have 1 to %d nodes", TASK_FILE_NODES);
    if (pool->manifest->peer == MESH_PEER_MODE_LOCKSTEP && nodes > 1)
        return error_set(error, "a lockstep program has one node");
    if (pool->workers_are == WORKERS_PLAIN && nodes > MESH_PROG_MAX_NODES)
        return error_set(error, "its worker is a plain one, whose limit is %d nodes",
                         MESH_PROG_MAX_NODES);
    if (nodes == pool->nodes || !pool_book_for(pool, pool->image, nodes, error))
        return nodes == pool->nodes;

    log_note(pool->home.log, "scaling from %u to %u nodes", pool->nodes, nodes);
    log_event(pool->home.log, "scaled", "from %u to %u nodes", pool->nodes, nodes);
    set_nodes(pool, nodes);
    channel_mend(pool->channel, pool->home.slot->index, nodes);
    mailbox_set_nodes(pool->home.slot, nodes);
    if (!pool->manifest->process_isolation)
        lifecycle_rerun(&pool->lifecycle, 0);
    return true;
}

void pool_adopt_image(struct pool *pool, struct image *image)
{
    /* One that was only forked ahead of need has been told which node it will be. */
    if (pool->manifest->standby != image->folder.manifest.standby)
        lifecycle_set_role(&pool->lifecycle, pool->lifecycle.count - 1, ROLE_NONE);
    image_replace(&pool->image, image, &pool->home.host->disk);
    pool->manifest = &image->folder.manifest;
    lifecycle_set_manifest(&pool->lifecycle, pool->manifest);
    set_nodes(pool, pool->nodes);
}

void pool_place(struct pool *pool, uint32_t member, struct worker *worker, bool is_new)
{
    pool->workers[member] = worker;
    pool->spawns += is_new;
}

void pool_note_ready(struct pool *pool, uint32_t member, bool extended)
{
    if (!extended && pool->workers_are != WORKERS_PLAIN && pool->manifest->scratch_bytes > 0)
        log_note(pool->home.log,
                 "its worker gets no scratch memory: it is a plain one, or has an older "
                 "libmesh-worker built in; rebuild it");
    pool->workers_are = extended ? WORKERS_EXTENDED : WORKERS_PLAIN;
    lifecycle_ready(&pool->lifecycle, member);
}

void pool_note_unforkable(struct pool *pool, uint32_t member, const char *why)
{
    preload_refuse(&pool->preload, member, why);
    set_nodes(pool, pool->nodes);
    log_note(pool->home.log, "it is not preloaded, since %s; each process is executed",
             pool->preload.refusal);
}

struct worker *pool_template(const struct pool *pool)
{
    int member = lifecycle_template(&pool->lifecycle);

    return member < 0 ? NULL : pool->workers[member];
}

void pool_note_end(struct pool *pool, uint32_t member, int wait_status, bool crashed)
{
    preload_note_end(&pool->preload, member, crashed);
    pool->last_exit =
        (uint32_t)(WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) << 8 : WTERMSIG(wait_status));
    pool->crashes += crashed;
}

struct slot_image pool_facts(const struct image *image, uint32_t nodes)
{
    return (struct slot_image){image->identity.number, (uint32_t)image->folder.code_bytes, nodes};
}

void pool_show(const struct pool *pool)
{
    struct slot *slot = pool->home.slot;
    pid_t pid = 0;

    for (uint32_t i = 0; i + POOL_EXTRA_MEMBERS < pool->lifecycle.count && pid == 0; i++)
        if (pool->workers[i])
            pid = pool->workers[i]->process.child.pid;
    slot_set(slot, MESH_P_PID, (uint32_t)pid);
    slot_set(slot, MESH_P_SPAWNS, (uint32_t)pool->spawns);
    slot_set(slot, MESH_P_CRASHES, (uint32_t)pool->crashes);
    slot_set(slot, MESH_P_EXIT, pool->last_exit);
    slot_set(slot, MESH_P_LIMITS, pool->limits.in_force);
}

void pool_log_limits(struct pool *pool)
{
    if (pool->has_logged_limits)
        return;
    pool->has_logged_limits = true;
    for (size_t i = 0; i < pool->limits.count; i++) {
        const struct limit *limit = &pool->limits.list[i];

        log_note(pool->home.log, "%s = %s is %s%s%s%s", limit->key, limit->value,
                 limit->by ? "in force, by " : "not in force", limit->by ? limit->by : "",
                 limit->why ? ", since " : "", limit->why ? limit->why : "");
    }
}

bool pool_pages_requests(const struct pool *pool)
{
    return pool->manifest->request_bytes > 0 || pool->manifest->response_bytes > 0;
}

const char *pool_needs_sdk_for(const struct pool *pool)
{
    const struct manifest *manifest = pool->manifest;

    if (pool_pages_requests(pool))
        return manifest->request_bytes > 0 ? "request_bytes" : "response_bytes";
    if (manifest->process_isolation)
        return "isolation = \"process\"";
    if (manifest->max_tasks > 0)
        return "max_tasks";
    return pool->nodes > MESH_PROG_MAX_NODES ? "nodes above 32" : NULL;
}

bool pool_takes_pages(const struct pool *pool)
{
    return channel_gate(pool->channel) != GATE_MOVED &&
           (pool->workers_are == WORKERS_EXTENDED || pool_needs_sdk_for(pool));
}
