#include "daemon/program/probe.h"

#include "base/array.h"
#include "base/files.h"
#include "daemon/program/errand.h"
#include "daemon/program/step.h"

#include <mesh/abi/ops.h>
#include <stdlib.h>

#define POLL_NS  (2 * NS_PER_MS)
#define GRACE_NS (5 * NS_PER_S) /* past the call's limit, for a worker that never takes it up */

struct probe {
    struct program *program;
    struct image *image;

    struct job reading;
    bool is_read;
    struct buffer request;

    struct mailbox mailbox;
    struct program *stand_in;
    struct errand errand;
    uint64_t gives_up_at;
    bool is_called_off;
    struct error error; /* of ours, and not the worker's */
};

static void read_request(struct job *job)
{
    struct probe *probe = CONTAINER_OF(job, struct probe, reading);
    const struct folder *folder = &probe->image->folder;
    char path[PATH_MAX];

    probe->request.limit = manifest_request_limit(&folder->manifest);
    if (files_join(path, folder->path, folder->manifest.probe, &probe->error))
        files_read(path, &probe->request, &probe->error);
}

static void start_stand_in(struct probe *probe)
{
    if (!mailbox_open(&probe->mailbox, SEGMENT_MEMFD, &probe->error))
        return;
    probe->stand_in =
        program_load_stand_in(probe->program, &probe->mailbox, probe->image, &probe->error);
    if (probe->stand_in)
        program_wish(probe->stand_in, lifecycle_start);
    else
        segment_close(&probe->mailbox.segment);
}

static void on_read(struct job *job)
{
    struct probe *probe = CONTAINER_OF(job, struct probe, reading);

    probe->is_read = true;
    if (!probe->error.text[0] && !probe->is_called_off)
        start_stand_in(probe);
    program_touch(probe->program);
}

static struct probe *begin(struct program *program, struct image *image)
{
    struct probe *probe = calloc(1, sizeof *probe);

    if (!probe) {
        upgrade_fail_probe(program, image, "out of memory", NULL);
        return NULL;
    }
    probe->program = program;
    probe->image = image_hold(image);
    probe->gives_up_at = CLOCK_NEVER;
    probe->reading = (struct job){.work = read_request, .done = on_read};
    job_thread_add(&program->host->disk, &probe->reading);
    return probe;
}

static void send_request(struct probe *probe, uint64_t now)
{
    const struct pool *pool = probe->stand_in->pool;
    const struct call call = {.kind = CALL_REQUEST,
                              .op = MESH_OP_REQ,
                              .body = (const uint8_t *)probe->request.data,
                              .len = probe->request.len,
                              .limit_ms = pool->manifest->ready_ms,
                              .seed = host_random(probe->program->host)};

    probe->gives_up_at = now + call.limit_ms * NS_PER_MS + GRACE_NS;
    errand_send(&probe->errand, probe->stand_in, call, pool_pages_requests(pool), &probe->error);
}

static bool has_verdict(const struct probe *probe)
{
    return probe->errand.is_finished || probe->stand_in->crashes.count > 0 || probe->error.text[0];
}

/* False once the stand-in has stopped. */
static bool steer(struct probe *probe, uint64_t now)
{
    struct program *stand_in = probe->stand_in;

    if (!has_verdict(probe))
        errand_look(&probe->errand);
    if (!has_verdict(probe) && now >= probe->gives_up_at)
        error_set(&probe->error, "no answer came within ready_ms (%u ms)",
                  stand_in->pool->manifest->ready_ms);
    if (probe->is_called_off)
        program_wish(stand_in, lifecycle_dismiss_all);
    else if (has_verdict(probe))
        program_wish(stand_in, lifecycle_stop);
    else if (!probe->errand.is_sent && lifecycle_serving(&stand_in->pool->lifecycle))
        send_request(probe, now);
    program_step(stand_in, now);
    return program_state(stand_in) != STATE_STOPPED;
}

static void report(const struct probe *probe)
{
    const struct errand *errand = &probe->errand;
    const struct crashes *crashes = probe->stand_in ? &probe->stand_in->crashes : NULL;

    if (crashes && crashes->count > 0)
        upgrade_fail_probe(probe->program, probe->image, NULL, &crashes->last);
    else if (errand->is_finished && !errand->has_failed)
        upgrade_pass_probe(probe->program, probe->image);
    else
        upgrade_fail_probe(probe->program, probe->image,
                           errand->has_failed ? errand->failure : probe->error.text, NULL);
}

static void end(struct probe *probe)
{
    struct job_thread *disk = &probe->program->host->disk;

    if (!probe->is_called_off)
        report(probe);
    if (probe->stand_in) {
        program_close(probe->stand_in);
        segment_close_later(&probe->mailbox.segment, disk);
    }
    program_touch(probe->program);
    image_release(probe->image, disk);
    buffer_free(&probe->request);
    free(probe);
}

uint64_t probe_step(struct probe **place, struct program *program, uint64_t now)
{
    struct image *wanted = upgrade_image_to_probe(program);
    struct probe *probe = *place;

    if (!probe) {
        *place = wanted ? begin(program, wanted) : NULL;
        return CLOCK_NEVER;
    }
    probe->is_called_off |= probe->image != wanted;
    if (!probe->is_read)
        return CLOCK_NEVER;
    if (probe->stand_in && steer(probe, now))
        return clock_earlier(probe->stand_in->deadline, now + POLL_NS);
    end(probe);
    *place = NULL;
    return CLOCK_NEVER;
}

bool probe_is_touched(const struct probe *probe)
{
    return probe && probe->stand_in && probe->stand_in->touched;
}
