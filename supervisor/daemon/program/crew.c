#include "daemon/program/crew.h"

#include "daemon/program/worker.h"

#include <mesh/abi/node.h>
#include <stdlib.h>

static uint32_t seats_for(const struct crew *crew, uint32_t nodes)
{
    return crew->manifest->process_isolation ? nodes : 1;
}

/* A booking never shrinks, since processes that are scaled away may take a while to go. */
static bool book_descriptors(struct crew *crew, uint32_t nodes, struct error *error)
{
    size_t processes = seats_for(crew, nodes) + crew->manifest->standby;
    size_t needed = processes * PROCESS_DESCRIPTORS + EXTENSION_DESCRIPTORS +
                    (crew->manifest->scratch_bytes > 0);

    if (needed <= crew->descriptors)
        return true;
    if (!descriptors_book(&crew->program->host->descriptors, needed - crew->descriptors,
                          MARGIN_FOR_PROGRAM))
        return error_errno(error, "it needs %zu more descriptors", needed - crew->descriptors);
    crew->descriptors = needed;
    return true;
}

static void set_nodes(struct crew *crew, uint32_t nodes)
{
    struct lifecycle *lc = &crew->lifecycle;

    crew->nodes = nodes;
    for (uint32_t i = 0; i + 1 < lc->count; i++)
        lifecycle_set_role(lc, i, i < seats_for(crew, nodes) ? ROLE_SEAT : ROLE_NONE);
    lifecycle_set_role(lc, lc->count - 1, crew->manifest->standby ? ROLE_SPARE : ROLE_NONE);
}

/* Callers have been sent away from a plain worker's, and a gate never calls them back. */
static bool find_channel(struct crew *crew, const struct crew *elder, struct error *error)
{
    if (!elder || elder->channel->direct.gate == GATE_MOVED ||
        !channel_suits(elder->channel, crew->manifest)) {
        crew->channel = channel_open(crew->manifest, &crew->program->host->descriptors,
                                     &crew->program->host->disk, &crew->program->touched, error);
        return crew->channel != NULL;
    }
    crew->channel = elder->channel;
    crew->channel->holders++;
    crew->first_process = elder->first_process ^ TASK_FILE_NODES;
    /* Until one of its own says otherwise. */
    crew->workers_are = crew_takes_pages(elder) ? WORKERS_EXTENDED : WORKERS_UNKNOWN;
    return true;
}

static bool acquire(struct crew *crew, uint32_t nodes, const struct crew *elder,
                    struct error *error)
{
    uint32_t members = seats_for(crew, TASK_FILE_NODES) + 1;
    uint32_t scratch_bytes = crew->manifest->scratch_bytes;

    if (!find_channel(crew, elder, error) || !book_descriptors(crew, nodes, error) ||
        (scratch_bytes > 0 && !segment_open(&crew->scratch, SEGMENT_MEMFD, "meshvisor-scratch",
                                            scratch_bytes, 0, error)))
        return false;
    crew->lifecycle.members = calloc(members, sizeof(struct member));
    crew->workers = calloc(members, sizeof(struct worker *));
    if (!crew->lifecycle.members || !crew->workers)
        return error_set(error, "out of memory");
    lifecycle_init(&crew->lifecycle, crew->manifest, crew->lifecycle.members, members);
    return true;
}

struct crew *crew_open(struct program *program, struct image *image, uint32_t nodes,
                       const struct crew *elder, struct error *error)
{
    struct crew *crew = malloc(sizeof *crew);

    if (!crew) {
        error_set(error, "out of memory");
        return NULL;
    }
    *crew = (struct crew){.program = program,
                          .image = image_hold(image),
                          .manifest = &image->folder.manifest,
                          .scratch = SEGMENT_CLOSED};
    limits_open(&crew->limits, crew->manifest, &program->host->cgroups);
    if (!acquire(crew, nodes, elder, error)) {
        crew_close(crew);
        return NULL;
    }
    set_nodes(crew, nodes);
    return crew;
}

void crew_close(struct crew *crew)
{
    struct host *host = crew->program->host;

    if (crew->channel)
        channel_release(crew->channel);
    limits_close(&crew->limits);
    segment_close_later(&crew->scratch, &host->disk);
    descriptors_release(&host->descriptors, crew->descriptors);
    image_release(crew->image, &host->disk);
    free(crew->lifecycle.members);
    free(crew->workers);
    free(crew);
}

bool crew_scale(struct crew *crew, uint32_t nodes, struct error *error)
{
    if (nodes < 1 || nodes > TASK_FILE_NODES)
        return error_set(error, "a program may have 1 to %d nodes", TASK_FILE_NODES);
    if (crew->manifest->peer == MESH_PEER_MODE_LOCKSTEP && nodes > 1)
        return error_set(error, "a lockstep program has one node");
    if (crew->workers_are == WORKERS_PLAIN && nodes > MESH_PROG_MAX_NODES)
        return error_set(error, "its worker is a plain one, whose limit is %d nodes",
                         MESH_PROG_MAX_NODES);
    if (nodes == crew->nodes || !book_descriptors(crew, nodes, error))
        return nodes == crew->nodes;

    log_note(crew->program->log, "scaling from %u to %u nodes", crew->nodes, nodes);
    log_event(crew->program->log, "scaled", "from %u to %u nodes", crew->nodes, nodes);
    set_nodes(crew, nodes);
    crew_mend(crew);
    mailbox_set_nodes(crew->program->slot, nodes);
    if (!crew->manifest->process_isolation)
        lifecycle_rerun(&crew->lifecycle, 0);
    return true;
}

void crew_adopt_image(struct crew *crew, struct image *image)
{
    image_replace(&crew->image, image, &crew->program->host->disk);
    crew->manifest = crew->lifecycle.manifest = &image->folder.manifest;
}

struct slot_image crew_facts(const struct image *image, uint32_t nodes)
{
    return (struct slot_image){image->identity, (uint32_t)image->folder.code_bytes, nodes};
}

void crew_show(const struct crew *crew)
{
    struct slot *slot = crew->program->slot;
    pid_t pid = 0;

    if (crew != crew->program->crew)
        return;
    for (uint32_t i = 0; i + 1 < crew->lifecycle.count && pid == 0; i++)
        if (crew->workers[i])
            pid = crew->workers[i]->process.child.pid;
    slot_set(slot, MESH_P_PID, (uint32_t)pid);
    slot_set(slot, MESH_P_SPAWNS, (uint32_t)crew->spawns);
    slot_set(slot, MESH_P_CRASHES, (uint32_t)crew->crashes);
    slot_set(slot, MESH_P_EXIT, crew->last_exit);
    slot_set(slot, MESH_P_LIMITS, crew->limits.in_force);
}

void crew_log_limits(struct crew *crew)
{
    if (crew->has_logged_limits)
        return;
    crew->has_logged_limits = true;
    for (size_t i = 0; i < crew->limits.count; i++) {
        const struct limit *limit = &crew->limits.list[i];

        log_note(crew->program->log, "%s = %s is %s%s%s%s", limit->key, limit->value,
                 limit->by ? "in force, by " : "not in force", limit->by ? limit->by : "",
                 limit->why ? ", since " : "", limit->why ? limit->why : "");
    }
}

void crew_mend(const struct crew *crew)
{
    const struct program *program = crew->program;

    extension_mend(&crew->channel->extension, program->slot->index, program->installed->nodes);
}

bool crew_pages_requests(const struct crew *crew)
{
    return crew->manifest->request_bytes > 0 || crew->manifest->response_bytes > 0;
}

const char *crew_needs_sdk_for(const struct crew *crew)
{
    const struct manifest *manifest = crew->manifest;

    if (crew_pages_requests(crew))
        return manifest->request_bytes > 0 ? "request_bytes" : "response_bytes";
    if (manifest->process_isolation)
        return "isolation = \"process\"";
    if (manifest->max_tasks > 0)
        return "max_tasks";
    return crew->nodes > MESH_PROG_MAX_NODES ? "nodes above 32" : NULL;
}

bool crew_takes_pages(const struct crew *crew)
{
    return crew->channel->direct.gate != GATE_MOVED &&
           (crew->workers_are == WORKERS_EXTENDED || crew_needs_sdk_for(crew));
}
