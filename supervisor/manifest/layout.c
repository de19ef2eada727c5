/* How the regions that a manifest names must lie in its view: inside it, and apart. */
#include "base/array.h"
#include "manifest/keys.h"
#include "manifest/regions.h"

#include <inttypes.h>
#include <mesh/abi/input_queue.h>
#include <mesh/abi/program_table.h>
#include <mesh/abi/view_heap.h>
#include <stdio.h>

/* A region in 64 bits, where an offset plus a length cannot wrap. */
struct span {
    const char *key, *name;
    uint64_t start, end;
};

static struct span span_of(const char *key, const char *name, struct manifest_region region)
{
    return (struct span){key, name, region.off, (uint64_t)region.off + region.len};
}

static bool check_inside(struct reading *reading, struct span span)
{
    uint32_t view_bytes = reading->manifest->view_bytes;

    if (span.end <= view_bytes)
        return true;
    keys_blame(reading, span.key);
    if (span.end > MESH_VIEW_HEAP_END - MESH_VIEW_HEAP)
        return value_fail(reading,
                          "%s ends at 0x%" PRIx64 ", outside the view, and no view is larger than "
                          "7 MiB; move it or make it smaller",
                          span.name, span.end);
    return value_fail(reading,
                      "%s ends at 0x%" PRIx64 ", outside the view of 0x%x bytes; raise view_bytes "
                      "to at least 0x%" PRIx64,
                      span.name, span.end, view_bytes, span.end);
}

static bool check_apart(struct reading *reading, struct span a, struct span b)
{
    if (a.start == a.end || b.start == b.end || a.end <= b.start || b.end <= a.start)
        return true;
    return value_fail(keys_blame(reading, a.key),
                      "%s (0x%" PRIx64 " to 0x%" PRIx64 ") overlaps %s (0x%" PRIx64 " to 0x%" PRIx64
                      "); move one of them",
                      a.name, a.start, a.end, b.name, b.start, b.end);
}

static bool check_fields(struct reading *reading)
{
    const struct manifest *manifest = reading->manifest;

    for (uint32_t i = 0; i < manifest->field_count; i++) {
        const struct manifest_field *field = &manifest->fields[i];
        struct manifest_region region = {field->off, regions_field_bytes[field->type]};
        char name[64];

        snprintf(name, sizeof name, "\"%s\" in fields", field->name);
        if (!check_inside(reading, span_of("fields", name, region)))
            return false;
    }
    return true;
}

/* A queue without an offset ends the view. One too large for that starts it, and is refused. */
static struct span place_input(struct manifest *manifest)
{
    struct manifest_region *input = &manifest->input;
    uint32_t bytes = input->len > 0 ? MESH_IQ_DATA + input->len : 0;

    if (input->off == INPUT_UNPLACED)
        input->off = bytes > manifest->view_bytes
                         ? 0
                         : (manifest->view_bytes - bytes) / INPUT_ALIGN * INPUT_ALIGN;
    return span_of("input", "the input queue with its header",
                   (struct manifest_region){input->off, bytes});
}

bool layout_check(struct reading *reading)
{
    enum {
        SNAP,
        ARG,
        INPUT,
        REQUEST,
        RESPONSE,
        INBOX,
        JOB_BASE,
        JOB_OUT,
        JOB_PAYLOAD
    };
    static const int apart[][2] = {
        {RESPONSE, REQUEST}, {INBOX, REQUEST},        {INBOX, RESPONSE},      {INBOX, INPUT},
        {JOB_OUT, JOB_BASE}, {JOB_PAYLOAD, JOB_BASE}, {JOB_PAYLOAD, JOB_OUT},
    };
    struct manifest *manifest = reading->manifest;
    struct manifest_region snap = {0, manifest->snap_bytes};
    struct manifest_region arg = {manifest->arg_off, manifest->arg_mode == MESH_ARG_INDEX ? 0 : 4};
    const struct span spans[] = {
        [SNAP] = span_of("snap_bytes", "snap_bytes", snap),
        [ARG] = span_of("arg", "the word that arg names", arg),
        [INPUT] = place_input(manifest),
        [REQUEST] = span_of("request", "the request", manifest->request),
        [RESPONSE] = span_of("request", "the request's response", manifest->response),
        [INBOX] = span_of("inbox", "the inbox", manifest->inbox.region),
        [JOB_BASE] = span_of("job_base", "job_base", manifest->job_base),
        [JOB_OUT] = span_of("job_out", "job_out", manifest->job_out.region),
        [JOB_PAYLOAD] = span_of("job_payload", "job_payload", manifest->job_payload.region),
    };

    for (size_t i = 0; i < ARRAY_LEN(spans); i++)
        if (!check_inside(reading, spans[i]))
            return false;
    for (size_t i = 0; i < ARRAY_LEN(apart); i++)
        if (!check_apart(reading, spans[apart[i][0]], spans[apart[i][1]]))
            return false;
    return check_fields(reading);
}
