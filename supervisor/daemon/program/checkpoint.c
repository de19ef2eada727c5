#include "daemon/program/checkpoint.h"

#include "base/date.h"

#include <string.h>

bool checkpoint_pack(const struct program *program, uint8_t *view, Meshpb__StoredGroup *group,
                     struct buffer *packed, struct error *error)
{
    const struct manifest *manifest = program->pool->manifest;
    Meshpb__Checkpoint checkpoint = MESHPB__CHECKPOINT__INIT;

    *packed = (struct buffer){.limit = record_checkpoint.limit};
    if (pool_view_state(program->pool) != VIEW_READY)
        return error_set(error, "its init has not run on this view; start it first");
    checkpoint.name = (char *)manifest->name;
    checkpoint.view_abi = manifest->view_abi;
    checkpoint.view = (ProtobufCBinaryData){manifest->view_bytes, view};
    checkpoint.inbox_off = manifest->inbox.region.off;
    checkpoint.inbox_capacity = manifest->inbox.capacity;
    checkpoint.inbox_record_bytes = manifest->inbox.record_bytes;
    checkpoint.inbox_type = (char *)manifest->inbox.type;
    checkpoint.view_id = program->view_id;
    checkpoint.image = program->pool->image->identity.number;
    checkpoint.group = group;
    checkpoint.time_ms = date_now_ms();
    return record_pack(&checkpoint.base, packed) || error_errno(error, "cannot copy its view");
}

bool checkpoint_fits(const struct program *program, const Meshpb__Checkpoint *checkpoint,
                     struct error *error)
{
    const struct manifest *manifest = program->pool->manifest;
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
    view_note_restored(program->pool->lifecycle.view);
    group_start_afresh(program, true);
}
