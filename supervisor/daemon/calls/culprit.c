#include "daemon/calls/culprit.h"

#include "abi/pages.h"

bool culprit_read_page(struct culprit *culprit, const struct extension *extension)
{
    const struct page *page = culprit->page;
    struct page_area area =
        mesh_page_area(&extension->limits, (uint32_t)(page - extension->file->pages));
    bool in_area = LOAD_RELAXED(&page->flags) & PAGE_REQUEST_IN_AREA;

    culprit->seed = LOAD_RELAXED(&page->seed);
    culprit->len = culprit->kind == CALL_REQUEST ? LOAD_RELAXED(&page->request_len) : 0;
    culprit->body = in_area ? NULL : page->request;
    culprit->area_off = area.off;
    return culprit->len <= extension->limits.request_bytes &&
           culprit->len <= (in_area ? area.request_bytes : PAGE_SMALL_BYTES);
}

void culprit_read_ticket(struct culprit *culprit, const struct dispatch *dispatch)
{
    uint32_t cell = culprit->ticket % MESH_PROG_RING;
    const struct call *call = dispatch->flights[cell].call;
    const struct slot *slot = dispatch->slot;

    if (call) {
        culprit->seed = call->seed;
        culprit->body = call->body;
        culprit->len = (uint32_t)call->len;
        culprit->result_only = call->result_only;
        return;
    }
    /* Its caller gave up, so the only copy is the one that the worker was given. */
    culprit->seed = LOAD_RELAXED(&dispatch->tickets.ring.file->tickets[cell].seed);
    culprit->body = slot_view(slot).base + slot->manifest->request.off;
    culprit->len = culprit->kind == CALL_REQUEST ? slot_get(slot, MESH_P_REQ_LEN) : 0;
}
