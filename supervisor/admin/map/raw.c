#include "admin/map/raw.h"

#include "admin/print.h"

#include <inttypes.h>

static void complain(const struct map_input *input, const mesh_reply *call)
{
    struct error subject;

    if (input->is_item)
        error_set(&subject, "item %" PRIu64 ": %s", input->item, mesh_status_name(call->status));
    else
        error_set(&subject, "%.*s: %s",
                  (int)(input->len < MAP_CUT_BYTES ? input->len : MAP_CUT_BYTES), input->text,
                  mesh_status_name(call->status));
    print_complaint(subject.text, call->message);
}

void map_raw_print(struct map_progress *progress, const struct map_input *input,
                   const struct map_reply *reply)
{
    const mesh_reply *call = &reply->call;

    if (progress->is_shown && (call->status != MESH_CALL_OK || print_is_to_terminal()))
        map_progress_hide(progress);
    if (call->status != MESH_CALL_OK) {
        complain(input, call);
        return;
    }
    print_piece(call->data, call->len + reply->payload_len);
    print_end_pieces();
}
