#include "daemon/program/persist.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/date.h"
#include "base/files.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/program/checkpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <mesh/abi/exchange.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How long a pause may keep a node idle while it waits for the tasks of others. */
#define PATIENCE_NS      (200 * NS_PER_MS)
#define SHORTEST_POLL_NS (50 * NS_PER_US)
#define LONGEST_POLL_NS  (20 * NS_PER_MS)

/* Of the 5 s that a kill may cost, this leaves two for the pause and the write. */
enum {
    TICKS_BETWEEN_PAUSES = 3
};

/* A background thread cannot be called off, so this may outlive its program. */
struct view_write {
    struct job job;
    struct host *host;
    struct program *program; /* NULL once that no longer follows it */
    bool displaces;          /* any file that is there has another view */
    struct buffer packed;    /* empty if there is nothing to put in its place */
    bool ok;
    struct error error;
    char path[PATH_MAX];
};

struct running {
    uint32_t count;
    uint64_t one; /* a number that tells one of the tasks from every other; never 0 */
    bool has_straggler;
};

static struct running find_running(struct program *program)
{
    struct running_calls calls;
    struct running running = {0};

    running_list(&calls, program_paths(program));
    for (; running.count < calls.count; running.count++) {
        const struct running_call *call = &calls.list[running.count];

        running.one = (uint64_t)(1 + call->on_page) << 32 | call->ticket;
        running.has_straggler |= running.one == program->persist.straggler;
    }
    return running;
}

static bool find_file(const struct program *program, char path[PATH_MAX], struct error *error)
{
    char name[MESH_NAME_BYTES + 8];

    snprintf(name, sizeof name, "%s.view", program_name(program));
    return files_join(path, program->host->views, name, error);
}

static void forget_copy(struct persist *persist)
{
    free(persist->copy);
    persist->copy = NULL;
}

static bool copy_view(struct program *program)
{
    struct persist *persist = &program->persist;

    forget_copy(persist);
    persist->copy_bytes = program->pool->manifest->view_bytes;
    if (!(persist->copy = malloc(persist->copy_bytes + 1)))
        return false;
    memcpy(persist->copy, slot_view(program->slot).base, persist->copy_bytes);
    inbox_copy(program->slot, persist->copy);
    return true;
}

static bool has_changed(const struct program *program)
{
    const struct persist *persist = &program->persist;

    return !persist->copy || persist->view_id != program->view_id ||
           persist->copy_bytes != program->pool->manifest->view_bytes ||
           memcmp(persist->copy, slot_view(program->slot).base, persist->copy_bytes) != 0;
}

/* Said once, until a view has been saved again. */
static void fall_behind(struct program *program, const char *why)
{
    if (!program->persist.is_behind)
        log_note(program->log, "its view is not saved for now: %s", why);
    program->persist.is_behind = true;
}

/* It is kept, since the view may have been given up by mistake, or with a damaged state file. */
static bool displace(const struct view_write *write, struct error *error)
{
    char aside[PATH_MAX + 16];

    snprintf(aside, sizeof aside, "%s.earlier", write->path);
    if (rename(write->path, aside) < 0)
        return errno == ENOENT || error_errno(error, "cannot rename %s", write->path);
    return files_sync(write->host->views, error);
}

static void write_file(struct job *job)
{
    struct view_write *write = CONTAINER_OF(job, struct view_write, job);

    write->ok = (!write->displaces || displace(write, &write->error)) &&
                (!write->packed.data ||
                 record_write_packed(write->path, &record_checkpoint, write->packed.data,
                                     write->packed.len, &write->error));
    buffer_free(&write->packed);
}

static void note_outcome(struct program *program, const struct view_write *write)
{
    struct persist *persist = &program->persist;

    persist->writing = NULL;
    if (!write->ok) {
        forget_copy(persist);
        fall_behind(program, write->error.text);
    } else if (persist->is_behind) {
        log_note(program->log, "its saved view is up to date again");
        persist->is_behind = false;
    }
}

static void on_written(struct job *job)
{
    struct view_write *write = CONTAINER_OF(job, struct view_write, job);

    if (write->program)
        note_outcome(write->program, write);
    else if (!write->ok)
        log_note(&write->host->logs.own, "%s; a view is not saved", write->error.text);
    free(write);
}

/* It takes over `packed`. On the state file's thread, for which a shutdown waits longest. */
static bool start_write(struct program *program, struct buffer *packed, struct error *error)
{
    struct persist *persist = &program->persist;
    struct view_write *write = malloc(sizeof *write);

    if (!write)
        return error_set(error, "out of memory");
    *write = (struct view_write){.job = {.work = write_file, .done = on_written},
                                 .host = program->host,
                                 .program = program,
                                 .displaces = persist->view_id != program->view_id || !packed->data,
                                 .packed = *packed};
    if (!find_file(program, write->path, error)) {
        free(write);
        return false;
    }
    *packed = (struct buffer){0};
    persist->view_id = program->view_id;
    persist->writing = write;
    job_thread_add(&program->host->state.thread, &write->job);
    return true;
}

/* Writes the copy, with whatever `save_group` says of the program's place in its group. */
static bool save_copy(struct program *program, group_saver *save_group, struct error *error)
{
    struct buffer packed, pages = {.limit = MESH_EX_BYTES};
    Meshpb__StoredGroup group;
    bool ok =
        checkpoint_pack(program, program->persist.copy,
                        save_group(program, &group, &pages) ? &group : NULL, &packed, error) &&
        start_write(program, &packed, error);

    buffer_free(&packed);
    buffer_free(&pages);
    return ok;
}

/*
 * A node that passed the gate just before it closed may yet start a task. So the copy counts only
 * if none runs afterwards, and none has finished since `done` was read.
 */
static bool stayed_still(struct program *program, uint64_t done)
{
    __atomic_thread_fence(__ATOMIC_ACQUIRE); /* which keeps the copy's loads ahead of these */
    return find_running(program).count == 0 && program_done_directly(program) == done;
}

/* False if a task may have been running. */
static bool try_to_save(struct program *program)
{
    uint64_t done = program_done_directly(program);
    struct error error = {"out of memory"};

    if (dispatch_has_tickets_out(&program->dispatch) || find_running(program).count > 0)
        return false;
    bool copied = copy_view(program);
    if (copied && !stayed_still(program, done)) {
        forget_copy(&program->persist);
        return false;
    }
    if (!copied || !save_copy(program, group_save_in_mid_run, &error)) {
        forget_copy(&program->persist);
        fall_behind(program, error.text);
    }
    return true;
}

/* While an upgrade changes over, the slot may have either image's view. */
static bool can_save(const struct program *program)
{
    enum handover_stage stage = program->upgrade.handover.stage;

    return program->pool->manifest->persist && pool_view_state(program->pool) == VIEW_READY &&
           !program->unloading &&
           (!program->other || stage == HANDOVER_PREPARING || stage == HANDOVER_CLEARING);
}

static void end_pause(struct program *program)
{
    program->persist.is_pausing = false;
    program->persist.rest_ticks = TICKS_BETWEEN_PAUSES;
    program_touch(program);
}

static uint64_t wait_for_tasks(struct program *program, uint64_t now)
{
    struct persist *persist = &program->persist;
    const struct ticket_host *tickets = &program->dispatch.tickets;
    struct running running = find_running(program);
    uint64_t gap =
        clock_earlier(SHORTEST_POLL_NS + (now - persist->pause_began) / 4, LONGEST_POLL_NS);

    /* As long as every node has work, the pause costs nobody anything. */
    if (running.count < program->pool->nodes && tickets->head == tickets->tail)
        persist->gives_up_at = clock_earlier(persist->gives_up_at, now + PATIENCE_NS);
    if (now < persist->gives_up_at)
        return now + gap;
    persist->straggler = running.one;
    fall_behind(program, "a long task is running, and the other nodes are not made to wait for it");
    end_pause(program);
    return CLOCK_NEVER;
}

/* A pause cannot hold back what is on the ring, so that gets half a second's work at most. */
static void limit_backlog(struct program *program)
{
    struct dispatch *dispatch = &program->dispatch;
    uint64_t lately = dispatch->done - program->persist.tickets_done[1];

    dispatch_limit_backlog(
        dispatch, program->pool->manifest->persist ? program->pool->nodes + lately / 4 : 0);
}

uint64_t persist_step(struct program *program, uint64_t now)
{
    limit_backlog(program);
    if (!program->persist.is_pausing)
        return CLOCK_NEVER;
    program->persist.pause_began = clock_earlier(program->persist.pause_began, now);
    if (can_save(program) && !try_to_save(program))
        return wait_for_tasks(program, now);
    end_pause(program);
    return CLOCK_NEVER;
}

void persist_tick(struct program *program)
{
    struct persist *persist = &program->persist;

    persist->tickets_done[1] = persist->tickets_done[0];
    persist->tickets_done[0] = program->dispatch.done;
    persist->rest_ticks -= persist->rest_ticks > 0;
    if (persist->rest_ticks > 0 || persist->is_pausing || persist->writing || !can_save(program) ||
        !has_changed(program) || find_running(program).has_straggler)
        return;
    persist->is_pausing = true;
    program_touch(program);
    persist->pause_began = persist->gives_up_at = CLOCK_NEVER;
}

static void stop_following_write(struct persist *persist)
{
    if (persist->writing)
        persist->writing->program = NULL;
    persist->writing = NULL;
}

static bool save_at_stop(struct program *program, struct error *error)
{
    /* The state file does not hear of a reset during the shutdown, so the old view has to go. */
    if (pool_view_state(program->pool) != VIEW_READY)
        return start_write(program, &(struct buffer){0}, error);
    return copy_view(program) ? save_copy(program, group_save, error)
                              : error_set(error, "out of memory");
}

void persist_finish(struct program *program)
{
    struct error error;

    stop_following_write(&program->persist);
    if (program->returns && program->pool->manifest->persist && !save_at_stop(program, &error))
        log_note(program->log, "its view is not saved: %s", error.text);
    stop_following_write(&program->persist);
    forget_copy(&program->persist);
}

/* Out of the way of the next one, since somebody may want what can be had from it. */
static void refuse(const struct program *program, const char *path, const struct error *why)
{
    char aside[PATH_MAX + 16];

    snprintf(aside, sizeof aside, "%s.refused", path);
    log_note(program->log, "its view starts afresh: %s; the file is %s", why->text,
             rename(path, aside) == 0 ? aside : path);
}

/* Once only: after a kill, the group would have rounds of ours that the file knows nothing of. */
static void rejoin(struct program *program, Meshpb__Checkpoint *checkpoint, const char *path)
{
    Meshpb__StoredGroup *group = checkpoint->group;
    struct error error;

    if (!group)
        return;
    checkpoint->group = NULL;
    if (record_write(path, &record_checkpoint, &checkpoint->base, &error))
        group_resume(program, group);
    else
        log_note(program->log, "it cannot take up its place in its group: %s", error.text);
    checkpoint->group = group;
}

static void restore(struct program *program, Meshpb__Checkpoint *checkpoint, const char *path)
{
    uint64_t now_ms = date_now_ms();
    uint64_t age_ms = now_ms > checkpoint->time_ms ? now_ms - checkpoint->time_ms : 0;
    char date[DATE_SIZE];

    checkpoint_apply(program, checkpoint);
    rejoin(program, checkpoint, path);
    program->persist.view_id = program->view_id;
    copy_view(program);
    log_note(program->log, "its view is restored as it was at %s, %" PRIu64 ".%" PRIu64 " s ago",
             date_format(date, checkpoint->time_ms), age_ms / 1000, age_ms % 1000 / 100);
}

void persist_resume(struct program *program)
{
    char path[PATH_MAX];
    struct error error;

    if (!program->pool->manifest->persist || !find_file(program, path, &error))
        return;
    Meshpb__Checkpoint *checkpoint = record_read(path, &record_checkpoint, &error);
    if (!checkpoint ? errno == ENOENT : checkpoint->view_id != program->view_id)
        log_note(program->log, "its view starts afresh, since it had not been saved yet");
    else if (checkpoint && checkpoint_fits(program, checkpoint, &error))
        restore(program, checkpoint, path);
    else
        refuse(program, path, &error);
    record_free(checkpoint);
}
