#include "daemon/program/replay.h"

#include "base/array.h"
#include "base/files.h"
#include "manifest/tree.h"
#include "proto/private.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define KIND(kind) MESHPB__CRASH_INPUT__KIND__##kind

#define POLL_SECONDS 0.005

static bool is_debugged(const struct replay *replay)
{
    return replay->launch.debugger.count > 0;
}

static bool is_script(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    char start[2];
    bool found = fd >= 0 && read(fd, start, 2) == 2 && memcmp(start, "#!", 2) == 0;

    descriptors_close(&fd);
    return found;
}

static bool fits_image(const struct replay *replay)
{
    const struct manifest *manifest = &replay->image->folder.manifest;
    const Meshpb__CrashInput *input = replay->report->input;

    return input && replay->report->nodes >= 1 && replay->report->nodes <= TASK_FILE_NODES &&
           replay->data->view.len == manifest->view_bytes &&
           replay->data->request.len <=
               (input->on_page ? manifest->request_bytes : manifest->request.len);
}

static bool read_report(struct replay *replay, struct error *error)
{
    const struct supervisor_places *places = &replay->supervisor->places;
    char from[PATH_MAX], to[PATH_MAX];

    return (replay->report = archive_read_report(places->replay, replay->id, error)) &&
           (replay->data = archive_read_data(places->replay, replay->report, error)) &&
           files_join(from, places->replay, replay->report->image, error) &&
           files_join(to, places->images, "replay", error) &&
           tree_copy(from, TREE_IMAGE, to, error) && (replay->image = image_open(to, error)) &&
           (fits_image(replay) || error_set(error, "its report does not match its image"));
}

static void load(struct job *job)
{
    struct replay *replay = CONTAINER_OF(job, struct replay, loading);

    if (read_report(replay, &replay->error)) {
        replay->error.text[0] = '\0';
        replay->launch.needs_shell = replay->report->plain || is_script(replay->image->executable);
    }
}

/* One process runs one input, once. Nobody else has the image yet, so it may still change. */
static void adapt_image(struct replay *replay)
{
    struct manifest *manifest = &replay->image->folder.manifest;

    image_raise_repute(replay->image, IMAGE_PASSED_PROBE);
    replay->image->nodes = manifest->process_isolation ? 1 : replay->report->nodes;
    if (manifest->policy != MESH_POLICY_JOB)
        manifest->policy = MESH_POLICY_ON_DEMAND;
    manifest->restart = manifest->standby = manifest->persist = manifest->reset_on_crash = false;
    manifest->preload = false; /* a debugger would have to follow two forks */
    manifest->sandbox &= !replay->is_unconfined;
    manifest->retries = manifest->max_tasks = 0;
    if (!is_debugged(replay))
        return;
    manifest->ready_ms = manifest->stop_ms = UINT32_MAX;
    manifest->task_ms = manifest->mem_mb = manifest->cpu_millis = 0;
}

/* By the way that it first came. */
static void submit(struct replay *replay, struct program *program)
{
    const Meshpb__CrashInput *input = replay->report->input;
    enum call_kind kind = input->kind == KIND(REQUEST) ? CALL_REQUEST
                          : input->kind == KIND(JOB)   ? CALL_JOB
                                                       : CALL_TASK;
    const struct call call = {.kind = kind,
                              .item = input->item,
                              .op = input->op,
                              .arg = input->arg,
                              .body = replay->data->request.data,
                              .len = replay->data->request.len,
                              .limit_ms = is_debugged(replay) ? 0 : input->limit_ms,
                              .result_only = input->result_only,
                              .seed = input->seed};

    if (!errand_send(&replay->errand, program, call, input->on_page, &replay->error))
        program_wish(program, lifecycle_stop);
}

static bool is_of_init(const struct replay *replay)
{
    return replay->report->input->kind == KIND(INIT);
}

static bool is_finished(const struct replay *replay, const struct program *program)
{
    return is_of_init(replay) ? pool_view_state(program->pool) == VIEW_READY
                              : replay->errand.is_finished;
}

static void end(struct replay *replay, const struct verdict *verdict)
{
    ev_timer_stop(replay->supervisor->host.loop, &replay->poll);
    if (!replay->is_abandoned)
        replay->done(replay, verdict);
}

static void fail(struct replay *replay, const char *message)
{
    end(replay, &(struct verdict){.status = MESHPB__STATUS__FAILED, .message = message});
}

static void judge(struct replay *replay, const struct program *program)
{
    const struct crash *crash = &program->crashes.last;

    if (is_finished(replay, program))
        end(replay,
            &(struct verdict){.result = replay->errand.result, .message = replay->errand.failure});
    else if (program->crashes.count == 0)
        fail(replay, replay->error.text[0] ? replay->error.text : "it was stopped");
    else if (crash->cause == CRASH_SPAWN)
        fail(replay, crash->message);
    else if (crash->cause == CRASH_PROTOCOL && program->pool->workers_are == WORKERS_UNKNOWN)
        fail(replay, "its worker has another version's libmesh-worker built in; meshadm crashes "
                     "--id ID --input prints the request, to send to a new build");
    else if (is_debugged(replay) && program->pool->workers_are == WORKERS_UNKNOWN)
        fail(replay, "the debugger ended before the worker was ready");
    else
        end(replay,
            &(struct verdict){.status = MESHPB__STATUS__CRASHED, .message = crash->message});
}

static void on_poll(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct replay *replay = CONTAINER_OF(watcher, struct replay, poll);
    struct program *program = supervisor_find(replay->supervisor, replay->report->name);

    (void)loop, (void)events;
    if (!program) {
        fail(replay, "it was unloaded");
        return;
    }
    errand_look(&replay->errand);
    if (program_state(program) == STATE_STOPPED || program_state(program) == STATE_FAILED) {
        judge(replay, program);
    } else if ((is_finished(replay, program) || program->crashes.count > 0) &&
               program_is_active(program)) {
        program_wish(program, lifecycle_stop);
    } else if (!is_of_init(replay) && !replay->errand.is_sent &&
               lifecycle_serving(&program->pool->lifecycle)) {
        submit(replay, program);
    }
}

/* The stored view is what init left half done, so init gets a blank one, as it first did. */
static void set_the_scene(struct replay *replay, struct program *program)
{
    const ProtobufCBinaryData *view = &replay->data->view;

    if (is_of_init(replay)) {
        view_begin_init(program->pool->lifecycle.view);
        dispatch_submit(&program->dispatch, &program->init);
        program->init.seed = replay->report->input->seed;
        return;
    }
    if (view->len > 0)
        memcpy(slot_view(program->slot).base, view->data, view->len);
    slot_adopt_input(program->slot);
    view_note_restored(program->pool->lifecycle.view);
}

static struct program *install(struct replay *replay)
{
    struct supervisor *supervisor = replay->supervisor;

    if (replay->error.text[0] || replay->is_abandoned || supervisor->stopping)
        return NULL;
    adapt_image(replay);
    if (replay->image->folder.manifest.sandbox && is_debugged(replay)) {
        error_set(&replay->error,
                  "no debugger can work in its sandbox; if you trust this input, add --no-sandbox");
        return NULL;
    }
    return mailbox_has_room(&supervisor->host.mailbox, &replay->image->folder.manifest,
                            &replay->error)
               ? supervisor_load(supervisor, replay->image, &replay->error)
               : NULL;
}

static void on_loaded(struct job *job)
{
    struct replay *replay = CONTAINER_OF(job, struct replay, loading);
    struct host *host = &replay->supervisor->host;
    struct program *program = install(replay);

    image_release(replay->image, &host->disk);
    replay->image = NULL;
    if (!program) {
        fail(replay, replay->error.text[0] ? replay->error.text : "it was stopped");
        return;
    }
    program_wish(program, lifecycle_start);
    set_the_scene(replay, program);
    ev_timer_start(host->loop, &replay->poll);
}

void replay_start(struct replay *replay, struct supervisor *supervisor)
{
    replay->supervisor = supervisor;
    replay->launch.terminal = (struct spawn_terminal){
        .streams = {PRIVATE_FIRST_FILE_FD, PRIVATE_FIRST_FILE_FD + 1, PRIVATE_FIRST_FILE_FD + 2},
        .is_interactive = is_debugged(replay),
        .group = replay->group,
    };
    replay->loading = (struct job){.work = load, .done = on_loaded};
    ev_timer_init(&replay->poll, on_poll, POLL_SECONDS, POLL_SECONDS);
    supervisor->host.replay = &replay->launch;
    job_thread_add(&supervisor->host.disk, &replay->loading);
}

void replay_abandon(struct replay *replay)
{
    struct program *program = ev_is_active(&replay->poll)
                                  ? supervisor_find(replay->supervisor, replay->report->name)
                                  : NULL;
    uint32_t cursor = 0;

    replay->is_abandoned = true;
    if (!program)
        return;
    program_wish(program, lifecycle_stop);
    for (struct worker *worker; (worker = program_next_worker(program, &cursor));)
        process_signal(&worker->process, SIGKILL);
}
