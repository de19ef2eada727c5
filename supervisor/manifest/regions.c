#include "manifest/regions.h"

#include "abi/pipes.h"

#include <mesh/abi/pipe.h>
#include <mesh/abi/program_table.h>
#include <mesh/abi/ring.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    INBOX_ALIGN = 0x80,
    MAX_JOB_OUT = 256,
    MAX_JOB_PAYLOAD = 1 << 20,
};

const uint32_t regions_field_bytes[MESH_FIELD_TYPES_LEN] = {
    [MESH_FT_U32] = 4, [MESH_FT_I32] = 4, [MESH_FT_F32] = 4, [MESH_FT_U64] = 8, [MESH_FT_U8] = 1,
};

static bool is_power_of_two(uint32_t n)
{
    return n > 0 && (n & (n - 1)) == 0;
}

static uint64_t round_up(uint64_t n, uint32_t step)
{
    return (n + step - 1) / step * step;
}

static bool wrong_form(const struct reading *reading, const struct toml_value *value,
                       const char *form)
{
    return value_fail(reading, "%s cannot be %.*s; write %s, with decimal or 0x numbers of 32 bits",
                      reading->key, TOML_SHOW(value->source), form);
}

static bool holds_numbers(const struct toml_value *value, const char *separators, uint32_t *numbers)
{
    return value->type == TOML_STRING && strlen(value->string.bytes) == value->string.len &&
           value_numbers(value->string.bytes, separators, numbers);
}

/* Where a lone number is one form of a key that is otherwise a string, it may have quotes too. */
static bool holds_one_number(const struct toml_value *value, uint32_t *number)
{
    if (value->type != TOML_INTEGER)
        return holds_numbers(value, "", number);
    *number = (uint32_t)value->integer;
    return value->integer == *number;
}

static bool check_aligned(const struct reading *reading, uint32_t off, uint32_t align)
{
    return off % align == 0 ||
           value_fail(reading, "offset 0x%x in %s is not a multiple of %u; move it to 0x%" PRIx64,
                      off, reading->key, align, round_up(off, align));
}

static bool check_record(const struct reading *reading, uint32_t bytes, uint32_t max)
{
    return (bytes >= 4 && bytes <= max && bytes % 4 == 0) ||
           value_fail(reading,
                      "%s cannot have records of %u bytes; use a multiple of 4 from 4 to %u",
                      reading->key, bytes, max);
}

bool regions_read_arg(struct reading *reading, const struct toml_value *value)
{
    static const char prefix[] = "view_u32:";
    struct manifest *manifest = reading->manifest;

    if (value->type != TOML_STRING)
        return wrong_form(reading, value, "\"index\" or \"view_u32:OFF\"");
    if (!value_string(reading, value))
        return false;
    if (toml_text_is(value->string, "index"))
        return true;
    if (strncmp(value->string.bytes, prefix, strlen(prefix)) != 0 ||
        !value_numbers(value->string.bytes + strlen(prefix), "", &manifest->arg_off))
        return wrong_form(reading, value, "\"index\" or \"view_u32:OFF\"");
    manifest->arg_mode = MESH_ARG_VIEW_U32;
    return check_aligned(reading, manifest->arg_off, 4);
}

static bool take_field(struct reading *reading, const char *item, size_t index)
{
    struct manifest_field *field = &reading->manifest->fields[index];
    const char *first = strchr(item, ':'), *second = first ? strchr(first + 1, ':') : NULL;
    char type[32];

    if (!second || !value_numbers(second + 1, "", &field->off))
        return value_fail(reading,
                          "\"%.60s\" in fields is malformed; write \"name:type:OFF\", such as "
                          "\"frames:u32:0x10\"",
                          item);
    if (!value_is_name(item, (size_t)(first - item), MESH_FD_NAME_MAX, '_'))
        return value_fail(reading,
                          "\"%.60s\" in fields has a bad name; use 1 to %d of a-z, 0-9 and _", item,
                          MESH_FD_NAME_MAX);
    memcpy(field->name, item, (size_t)(first - item));
    snprintf(type, sizeof type, "%.*s", (int)(second - first - 1), first + 1);
    reading->manifest->field_count++;
    return value_choose(reading, "type in fields", type, MESH_FIELD_TYPES, MESH_FIELD_TYPES_LEN,
                        &field->type) &&
           check_aligned(reading, field->off, regions_field_bytes[field->type]);
}

bool regions_read_fields(struct reading *reading, const struct toml_value *value)
{
    return value_each(reading, value, MESH_MAX_FIELDS, take_field);
}

bool regions_read_input(struct reading *reading, const struct toml_value *value)
{
    struct manifest_region *input = &reading->manifest->input;
    uint32_t n[2];

    if (holds_one_number(value, &n[0])) {
        if (n[0] == 0)
            return true;
        *input = (struct manifest_region){INPUT_UNPLACED, n[0]};
    } else if (holds_numbers(value, ":", n)) {
        if (!check_aligned(reading, n[0], INPUT_ALIGN))
            return false;
        *input = (struct manifest_region){n[0], n[1]};
    } else {
        return wrong_form(reading, value, "\"OFF:LEN\" or LEN");
    }
    return is_power_of_two(input->len) ||
           value_fail(reading, "input cannot be %u bytes long; use a power of two, such as 256",
                      input->len);
}

bool regions_read_request(struct reading *reading, const struct toml_value *value)
{
    uint32_t n[4];

    if (!holds_numbers(value, ":,:", n))
        return wrong_form(reading, value, "\"OFF:MAX,OFF:MAX\" for the request and the response");
    reading->manifest->request = (struct manifest_region){n[0], n[1]};
    reading->manifest->response = (struct manifest_region){n[2], n[3]};
    return check_aligned(reading, n[0], 4) && check_aligned(reading, n[2], 4);
}

/* Two rings, each a header, a lap word and a sum word for each cell, and then the records. */
bool regions_read_inbox(struct reading *reading, const struct toml_value *value)
{
    struct manifest_inbox *inbox = &reading->manifest->inbox;
    uint32_t n[3];

    if (!holds_numbers(value, "::", n))
        return wrong_form(reading, value, "\"OFF:CAP:REC\"");
    if (!is_power_of_two(n[1]) || n[1] < 4 || n[1] > MESH_PIPE_CAP_MAX)
        return value_fail(reading, "inbox cannot hold %u records; use a power of two from 4 to %d",
                          n[1], MESH_PIPE_CAP_MAX);
    if (!check_aligned(reading, n[0], INBOX_ALIGN) ||
        !check_record(reading, n[2], MESH_PIPE_REC_MAX))
        return false;
    inbox->region = (struct manifest_region){n[0], mesh_inbox_bytes(n[1], n[2])};
    inbox->capacity = n[1];
    inbox->record_bytes = n[2];
    return true;
}

bool regions_read_job_base(struct reading *reading, const struct toml_value *value)
{
    uint32_t off;

    if (!holds_one_number(value, &off))
        return wrong_form(reading, value, "an offset");
    reading->manifest->job_base = (struct manifest_region){off, sizeof(uint64_t)};
    return check_aligned(reading, off, sizeof(uint64_t));
}

static bool read_job_area(const struct reading *reading, const struct toml_value *value,
                          const char *form, uint32_t max, struct manifest_job_area *area)
{
    uint32_t n[2];

    if (!holds_numbers(value, ":", n))
        return wrong_form(reading, value, form);
    if (!check_aligned(reading, n[0], 4) || !check_record(reading, n[1], max))
        return false;
    *area = (struct manifest_job_area){{n[0], n[1] * MESH_PROG_RING}, n[1]};
    return true;
}

bool regions_read_job_out(struct reading *reading, const struct toml_value *value)
{
    return read_job_area(reading, value, "\"OFF:REC\"", MAX_JOB_OUT, &reading->manifest->job_out);
}

bool regions_read_job_payload(struct reading *reading, const struct toml_value *value)
{
    return read_job_area(reading, value, "\"OFF:LEN\"", MAX_JOB_PAYLOAD,
                         &reading->manifest->job_payload);
}
