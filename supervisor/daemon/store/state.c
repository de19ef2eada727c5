#include "daemon/store/state.h"

#include "base/array.h"
#include "base/files.h"

#include <errno.h>
#include <string.h>

static void write_version(struct job *job)
{
    struct state_file *state = CONTAINER_OF(job, struct state_file, job);

    state->ok = record_write_packed(state->path, &record_state, state->writing.packed.data,
                                    state->writing.packed.len, &state->error);
}

static void release_images_before(struct state_file *state, uint64_t number)
{
    for (struct image *image = LIST_FIRST(&state->named), *next; image; image = next) {
        next = LIST_NEXT(image, among_named);
        if (image->last_named >= number)
            continue;
        LIST_REMOVE(image, among_named);
        image->last_named = 0;
        image_release(image, state->image_thread);
    }
}

static void note_outcome(struct state_file *state, uint64_t number, bool ok)
{
    bool was_ok = state->tried == state->written;

    if (ok && !was_ok)
        log_note(state->log, "%s is up to date again", state->path);
    else if (!ok && was_ok)
        log_note(state->log, "%s; until it can be written, a restart would forget recent changes",
                 state->error.text);
    state->tried = number;
    if (ok) {
        state->written = number;
        release_images_before(state, number);
    } else {
        state->problem = state->error;
    }
}

static bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->data && b->data && a->len == b->len && memcmp(a->data, b->data, a->len) == 0;
}

void state_write_latest(struct state_file *state)
{
    if (state->busy)
        return;
    if (state->latest.packed.data) {
        bool unchanged = state->ok && same_bytes(&state->latest.packed, &state->writing.packed);

        buffer_free(&state->writing.packed);
        state->writing = state->latest;
        state->latest.packed = (struct buffer){0};
        if (unchanged)
            note_outcome(state, state->writing.number, true);
    }
    if (state->writing.number > state->written) {
        state->busy = true;
        job_thread_add(&state->thread, &state->job);
    }
}

static void on_written(struct job *job)
{
    struct state_file *state = CONTAINER_OF(job, struct state_file, job);

    state->busy = false;
    note_outcome(state, state->writing.number, state->ok);
    if (state->latest.packed.data)
        state_write_latest(state);
}

bool state_open(struct state_file *state, const char *folder, struct job_thread *image_thread,
                struct log *log, struct error *error)
{
    state->image_thread = image_thread;
    state->log = log;
    state->job = (struct job){.work = write_version, .done = on_written};
    LIST_INIT(&state->named);
    return files_join(state->path, folder, "programs.state", error) &&
           job_thread_start(&state->thread, image_thread->loop, error);
}

bool state_read(struct state_file *state, Meshpb__StoredState **stored, struct error *error)
{
    char aside[PATH_MAX + 16];

    if ((*stored = record_read(state->path, &record_state, error)) || errno == ENOENT)
        return true;
    if (errno != EBADMSG)
        return false;
    snprintf(aside, sizeof aside, "%s.damaged", state->path);
    if (rename(state->path, aside) < 0)
        return false;
    log_note(state->log, "%s; it is now %s, and only autostart programs are loaded", error->text,
             aside);
    return true;
}

char *state_name(struct state_file *state, struct image *image, uint64_t number)
{
    if (!image)
        return "";
    if (image->last_named == 0) {
        image_hold(image);
        LIST_INSERT_HEAD(&state->named, image, among_named);
    }
    image->last_named = number;
    return (char *)image_name(image);
}

void state_save(struct state_file *state, const Meshpb__StoredState *stored, uint64_t number)
{
    struct buffer packed = {.limit = record_state.limit};

    if (!record_pack(&stored->base, &packed))
        return;
    buffer_free(&state->latest.packed);
    state->latest = (struct state_version){number, packed};
    state_write_latest(state);
}
