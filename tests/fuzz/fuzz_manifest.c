/* A program's folder: the input is its manifest, or if it starts like one, its executable. */
#include "tests/fuzz/fuzz.h"

#include "base/buffer.h"
#include "daemon/mailbox/mailbox.h"
#include "manifest/executable.h"

#include <errno.h>
#include <mesh/abi/input_queue.h>
#include <mesh/abi/view_heap.h>
#include <string.h>

#define PATH "program.toml"

static bool fits(const struct manifest *manifest, struct manifest_region region, uint32_t align)
{
    return region.off % align == 0 && (uint64_t)region.off + region.len <= manifest->view_bytes;
}

static bool are_apart(struct manifest_region a, struct manifest_region b)
{
    return a.len == 0 || b.len == 0 || a.off + a.len <= b.off || b.off + b.len <= a.off;
}

/* The supervisor uses these offsets with no further check. */
static void check_view(const struct manifest *m)
{
    struct manifest_region input = {m->input.off, m->input.len ? MESH_IQ_DATA + m->input.len : 0};

    CHECK(m->view_bytes <= MESH_VIEW_HEAP_END - MESH_VIEW_HEAP);
    CHECK(fits(m, m->request, 4) && fits(m, m->response, 4) && are_apart(m->request, m->response));
    CHECK(fits(m, input, 16) && (m->input.len & (m->input.len - 1)) == 0);
    CHECK(fits(m, m->inbox.region, 0x80) && are_apart(m->inbox.region, input));
    CHECK(m->inbox.region.len >=
          (uint64_t)INBOX_RINGS * m->inbox.capacity / 2 * m->inbox.record_bytes);
    CHECK(fits(m, m->job_base, 8) && fits(m, m->job_out.region, 4));
    CHECK(fits(m, m->job_payload.region, 4));
    CHECK(m->job_out.region.len == (uint64_t)m->job_out.record_bytes * 64);
    CHECK(m->job_payload.region.len == (uint64_t)m->job_payload.record_bytes * 64);
    CHECK(m->arg_mode == MESH_ARG_INDEX || fits(m, (struct manifest_region){m->arg_off, 4}, 4));
    CHECK(m->field_count <= MESH_MAX_FIELDS);
    for (uint32_t i = 0; i < m->field_count; i++) {
        uint32_t type = m->fields[i].type;
        uint32_t bytes = type == MESH_FT_U64 ? 8 : type == MESH_FT_U8 ? 1 : 4;

        CHECK(fits(m, (struct manifest_region){m->fields[i].off, bytes}, bytes));
    }
}

static void check_native(const struct manifest *m)
{
    struct table_row row = {0};

    CHECK(manifest_name_valid(m->name) && m->nodes <= MANIFEST_MAX_NODES);
    CHECK((m->policy == MESH_POLICY_PERIODIC) == (m->hz > 0));
    CHECK(m->backoff_ms > 0 && m->backoff_ms <= m->backoff_max_ms);
    CHECK(!manifest_has_window(m) || (m->request_bytes == 0 && m->response_bytes == 0));
    for (size_t i = 0; i < m->env.count; i++)
        CHECK(strchr(m->env.items[i], '=') > m->env.items[i]);
    for (size_t i = 1; i < m->feed_count; i++)
        CHECK(strcmp(m->feeds[i - 1].consumer, m->feeds[i].consumer) < 0);
    check_view(m);
    mailbox_fill_row(&row, m, &(struct slot_image){.nodes = m->nodes});
}

/* A comment must not count as a change, or it would start an upgrade. */
static void check_digest(const struct manifest *manifest, struct input text)
{
    static const char comment[] = "\n# and a comment\n";
    struct buffer longer = {.limit = MANIFEST_MAX_BYTES};
    struct manifest again;
    struct error error;

    if (buffer_append(&longer, text.bytes, text.len) &&
        buffer_append(&longer, comment, strlen(comment))) {
        CHECK(manifest_parse(&again, longer.data, longer.len, PATH, "folder", &error));
        CHECK(again.digest == manifest->digest);
        manifest_free(&again);
    }
    buffer_free(&longer);
}

static void read_manifest(struct input text)
{
    struct manifest manifest;
    struct error error;

    if (!manifest_parse(&manifest, (const char *)text.bytes, text.len, PATH, "folder", &error)) {
        CHECK(errno == EINVAL && strstr(error.text, PATH ":") == error.text);
        CHECK(fuzz_is_harmless(error.text));
        return;
    }
    CHECK(manifest_supported(&manifest, PATH, &error) == manifest.native);
    if (manifest.native)
        check_native(&manifest);
    check_digest(&manifest, text);
    manifest_free(&manifest);
}

static void read_executable(struct input file)
{
    struct error error;
    uint64_t bytes;

    fuzz_write_file("worker", file.bytes, file.len);
    if (executable_check("worker", &bytes, &error))
        CHECK(bytes == file.len);
    else
        CHECK(strstr(error.text, "worker") && fuzz_is_harmless(error.text));
}

void fuzz_target(struct input input)
{
    bool is_executable =
        input.len >= 2 && (memcmp(input.bytes, "#!", 2) == 0 || input.bytes[0] == 0x7f);

    (is_executable ? read_executable : read_manifest)(input);
}
