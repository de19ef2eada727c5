#include "daemon/program/checkpoint.h"

#include "base/date.h"
#include "base/files.h"

#include <errno.h>
#include <mesh/abi/exchange.h>
#include <stdio.h>
#include <string.h>

static bool pack(const struct program *program, Meshpb__StoredGroup *group, struct buffer *packed,
                 struct error *error)
{
    const struct manifest *manifest = program->crew->manifest;
    Meshpb__Checkpoint checkpoint = MESHPB__CHECKPOINT__INIT;

    *packed = (struct buffer){.limit = record_checkpoint.limit};
    if (program->crew->lifecycle.view != VIEW_READY)
        return error_set(error, "its init has not run on this view; start it first");
    checkpoint.name = (char *)manifest->name;
    checkpoint.view_abi = manifest->view_abi;
    checkpoint.view = (ProtobufCBinaryData){manifest->view_bytes, slot_view(program->slot).base};
    checkpoint.inbox_off = manifest->inbox.region.off;
    checkpoint.inbox_capacity = manifest->inbox.capacity;
    checkpoint.inbox_record_bytes = manifest->inbox.record_bytes;
    checkpoint.inbox_type = (char *)manifest->inbox.type;
    checkpoint.view_id = program->view_id;
    checkpoint.image = program->crew->image->identity;
    checkpoint.group = group;
    checkpoint.time_ms = date_now_ms();
    return record_pack(&checkpoint.base, packed) || error_errno(error, "cannot copy its view");
}

bool checkpoint_take(const struct program *program, struct buffer *packed, struct error *error)
{
    return pack(program, NULL, packed, error);
}

bool checkpoint_fits(const struct program *program, const Meshpb__Checkpoint *checkpoint,
                     struct error *error)
{
    const struct manifest *manifest = program->crew->manifest;
    const struct manifest_inbox *inbox = &manifest->inbox;

    if (strcmp(checkpoint->name, manifest->name) != 0)
        return error_set(error, "the checkpoint is of another program, %.64s", checkpoint->name);
    if (checkpoint->view_abi != manifest->view_abi)
        return error_set(error, "the checkpoint has view_abi %u, and the program has %u",
                         checkpoint->view_abi, manifest->view_abi);
    if (checkpoint->view.len != manifest->view_bytes)
        return error_set(error, "the checkpoint has view_bytes %zu, and the program has %u",
                         checkpoint->view.len, manifest->view_bytes);
    if (checkpoint->inbox_off != inbox->region.off ||
        checkpoint->inbox_capacity != inbox->capacity ||
        checkpoint->inbox_record_bytes != inbox->record_bytes ||
        strcmp(checkpoint->inbox_type, inbox->type) != 0)
        return error_set(error, "the checkpoint's inbox is not the program's");
    return true;
}

void checkpoint_apply(struct program *program, const Meshpb__Checkpoint *checkpoint)
{
    dispatch_drop_ours(&program->dispatch);
    slot_fill_view(program->slot, checkpoint->view.data);
    program->crew->lifecycle.view = VIEW_READY;
    group_start_afresh(program, true);
}

static bool find_file(const struct program *program, const char *folder, char path[PATH_MAX],
                      struct error *error)
{
    char name[MESH_NAME_BYTES + 8];

    snprintf(name, sizeof name, "%s.view", program_name(program));
    return files_join(path, folder, name, error);
}

void checkpoint_persist(const struct program *program, const char *folder)
{
    struct buffer packed = {0}, pages = {.limit = MESH_EX_BYTES};
    Meshpb__StoredGroup group;
    char path[PATH_MAX];
    struct error error;

    if (!program->crew->manifest->persist)
        return;
    /* The state file does not hear of a reset during the shutdown, so the old view has to go. */
    if (find_file(program, folder, path, &error) &&
        (program->crew->lifecycle.view != VIEW_READY ||
         pack(program, group_save(program, &group, &pages) ? &group : NULL, &packed, &error)))
        state_write_beside(&program->host->state, path, &record_checkpoint, &packed);
    else
        log_note(program->log, "its view is not saved: %s", error.text);
    buffer_free(&packed);
    buffer_free(&pages);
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

void checkpoint_resume(struct program *program, const char *folder)
{
    char path[PATH_MAX], date[DATE_SIZE];
    struct error error;

    if (!program->crew->manifest->persist || !find_file(program, folder, path, &error))
        return;
    Meshpb__Checkpoint *checkpoint = record_read(path, &record_checkpoint, &error);
    /* One from before a reset, or a new load, is out of date and no surprise. */
    if (checkpoint ? checkpoint->view_id == program->view_id : errno != ENOENT) {
        if (checkpoint && checkpoint_fits(program, checkpoint, &error)) {
            checkpoint_apply(program, checkpoint);
            rejoin(program, checkpoint, path);
            log_note(program->log, "its view is restored as it was at %s",
                     date_format(date, checkpoint->time_ms));
        } else {
            refuse(program, path, &error);
        }
    }
    record_free(checkpoint);
}
