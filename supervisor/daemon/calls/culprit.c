#include "daemon/calls/culprit.h"

#include "abi/areas.h"

static struct culprit read_page(const struct running_call *call, const struct direct *direct)
{
    const struct task_limits *limits = &direct->files->limits;
    const struct page *page = call->page;
    struct page_area area = mesh_page_area(limits, call->index);
    bool in_area = LOAD_RELAXED(&page->flags) & PAGE_REQUEST_IN_AREA;
    uint32_t len = call->kind == CALL_REQUEST ? LOAD_RELAXED(&page->request_len) : 0;

    return (struct culprit){
        .is_lost =
            len > limits->request_bytes || len > (in_area ? area.request_bytes : PAGE_SMALL_BYTES),
        .seed = LOAD_RELAXED(&page->seed),
        .len = len,
        .body = in_area ? NULL : page->request,
        .fd = direct->records[call->index].user->segment.fd,
        .area_off = area.off,
        .caller = direct->records[call->index].caller,
        .began = call->started,
    };
}

static struct culprit read_ticket(const struct running_call *call, const struct dispatch *dispatch)
{
    const struct flight *flight = &dispatch->flights[call->ticket % MESH_PROG_RING];
    const uint8_t *body = flight->call ? flight->call->body : flight->kept_body;

    return (struct culprit){.is_lost = !body && flight->len > 0,
                            .seed = flight->seed,
                            .len = flight->len,
                            .body = body,
                            .result_only = flight->result_only,
                            .caller = flight->caller,
                            .began = call->started ? call->started : flight->published};
}

struct culprit culprit_read(const struct running_call *call, struct paths paths)
{
    if (!call->on_page)
        return read_ticket(call, paths.dispatch);
    return call->page ? read_page(call, paths.direct)
                      : (struct culprit){.is_lost = true, .began = call->started};
}
