#include "admin/map/line.h"

#include "admin/spell.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* No string can imitate these, since its quotes would be escaped. */
#define INDEX  "{\"index\": "
#define INPUT  ", \"input\": "
#define CUT    ", \"input_truncated\": true"
#define STATUS ", \"status\": \""

#define INPUT_HASH  ", \"input_hash\": \""
#define OUTPUT_HASH ", \"output_hash\": \""

enum {
    MOST_INDEX_DIGITS = 15
};

/* A line takes a dozen of these, so the usual case makes no call. */
static inline bool add(struct buffer *out, const char *text)
{
    size_t len = strlen(text);

    if (len > out->capacity - out->len)
        return buffer_append(out, text, len);
    out->len = (size_t)((char *)mempcpy(out->data + out->len, text, len) - out->data);
    return true;
}

static bool add_number(struct buffer *out, uint64_t number)
{
    char digits[20], *first = digits + sizeof digits;

    do
        *--first = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    return buffer_append(out, first, (size_t)(digits + sizeof digits - first));
}

static bool add_string(struct buffer *out, const char *bytes, size_t len)
{
    if (!add(out, "\""))
        return false;
    for (size_t n; len > 0; bytes += n, len -= n) {
        n = spell_slice(bytes, len);
        if (!buffer_reserve(out, SPELL_TEXT_SIZE(n)))
            return false;
        out->len += spell_text(out->data + out->len, bytes, n);
    }
    return add(out, "\"");
}

static bool add_base64(struct buffer *out, const char *key, const void *bytes, size_t len)
{
    if (!add(out, ", \"") || !add(out, key) || !add(out, "_base64\": \"") ||
        !buffer_reserve(out, SPELL_BASE64_SIZE(len)))
        return false;
    out->len += spell_base64(out->data + out->len, bytes, len);
    return add(out, "\"");
}

static bool add_bytes(struct buffer *out, const char *key, const void *bytes, size_t len)
{
    if (!spell_is_text(bytes, len))
        return add_base64(out, key, bytes, len);
    return add(out, ", \"") && add(out, key) && add(out, "\": ") && add_string(out, bytes, len);
}

static bool add_hash(struct buffer *out, const char *key, uint64_t hash)
{
    char digits[sizeof "0123456789abcdef\""];

    if (hash == 0)
        return true;
    snprintf(digits, sizeof digits, "%016" PRIx64 "\"", hash);
    return add(out, key) && add(out, digits);
}

bool map_line_append_input(struct buffer *out, const struct map_input *input)
{
    if (input->is_item)
        return add(out, INPUT) && add_number(out, input->item);
    return add(out, INPUT) && add_string(out, input->text, input->len) &&
           (spell_is_text(input->text, input->len) ||
            add_base64(out, "input", input->text, input->len)) &&
           (!input->is_cut || add(out, CUT));
}

static bool add_success(struct buffer *out, const struct map_reply *reply)
{
    if (!add(out, ", \"result\": ") || !add_number(out, reply->call.result))
        return false;
    if (reply->file)
        return add(out, ", \"output_file\": ") && add_string(out, reply->file, strlen(reply->file));
    return add_bytes(out, "output", reply->call.data, reply->call.len) &&
           (reply->payload_len == 0 ||
            add_bytes(out, "payload", reply->call.data + reply->call.len, reply->payload_len));
}

static bool add_failure(struct buffer *out, const mesh_reply *call)
{
    return add(out, ", \"error\": ") && add_string(out, call->message, strlen(call->message)) &&
           add(out, call->started ? ", \"started\": true" : ", \"started\": false") &&
           (call->signal <= 0 ||
            (add(out, ", \"signal\": ") && add_number(out, (uint64_t)call->signal))) &&
           (!call->cause || !call->cause[0] ||
            (add(out, ", \"cause\": ") && add_string(out, call->cause, strlen(call->cause)))) &&
           (call->crash_id == 0 ||
            (add(out, ", \"crash_id\": ") && add_number(out, call->crash_id)));
}

bool map_line_append(struct buffer *out, const struct map_input *input,
                     const struct map_reply *reply)
{
    size_t before = out->len;
    bool whole = add(out, INDEX) && add_number(out, input->index) &&
                 map_line_append_input(out, input) && add(out, STATUS) &&
                 add(out, mesh_status_name(reply->call.status)) && add(out, "\"") &&
                 (reply->call.status == MESH_CALL_OK ? add_success(out, reply)
                                                     : add_failure(out, &reply->call)) &&
                 add_hash(out, INPUT_HASH, input->hash) &&
                 add_hash(out, OUTPUT_HASH, reply->file_hash) && add(out, "}\n");

    if (!whole)
        out->len = before;
    return whole;
}

bool map_line_is_start(const char *text, size_t len)
{
    return memcmp(text, INDEX, len < strlen(INDEX) ? len : strlen(INDEX)) == 0;
}

static uint64_t find_hash(const char *text, const char *key)
{
    const char *found = strstr(text, key);

    return found ? strtoull(found + strlen(key), NULL, 16) : 0;
}

bool map_line_parse(const char *text, size_t len, struct map_line *line)
{
    if (len <= strlen(INDEX) || !map_line_is_start(text, len) || strlen(text) != len ||
        text[len - (text[len - 2] == '\r' ? 3 : 2)] != '}')
        return false;

    const char *number = text + strlen(INDEX), *input = number + strspn(number, "0123456789");
    const char *status = strstr(input, STATUS);
    if (input == number || input - number > MOST_INDEX_DIGITS || !status ||
        strncmp(input, INPUT, strlen(INPUT)) != 0)
        return false;
    *line = (struct map_line){.index = strtoull(number, NULL, 10),
                              .is_ok = strncmp(status + strlen(STATUS), "ok\"", 3) == 0,
                              .input = input,
                              .input_len = (size_t)(status - input),
                              .input_hash = find_hash(status, INPUT_HASH),
                              .output_hash = find_hash(status, OUTPUT_HASH)};
    line->is_cut =
        line->input_len > strlen(CUT) && strncmp(status - strlen(CUT), CUT, strlen(CUT)) == 0;
    return true;
}
