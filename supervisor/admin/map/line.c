#include "admin/map/line.h"

#include "admin/print.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

/* No string can imitate these, since its quotes would be escaped. */
#define INDEX  "{\"index\": "
#define INPUT  ", \"input\": "
#define CUT    ", \"input_truncated\": true"
#define STATUS ", \"status\": \""

enum {
    BLOCK = 16,
    SLICE = 4096,
    MOST_PER_BYTE = 6, /* \u0001 */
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

static char *put_unit(char *to, uint32_t unit)
{
    *to++ = '\\';
    *to++ = 'u';
    for (int shift = 12; shift >= 0; shift -= 4)
        *to++ = "0123456789ABCDEF"[unit >> shift & 15];
    return to;
}

static char *put_escape(char *to, uint32_t c)
{
    static const char letters[128] = {
        ['"'] = '"', ['\\'] = '\\', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};

    if (c >= 0x10000)
        return put_unit(put_unit(to, 0xd800 + ((c - 0x10000) >> 10)), 0xdc00 + (c & 0x3ff));
    if (c >= sizeof letters || !letters[c])
        return put_unit(to, c);
    *to++ = '\\';
    *to++ = letters[c];
    return to;
}

static bool is_plain(uint8_t c)
{
    return (c >= ' ') & (c < 0x7f) & (c != '"') & (c != '\\');
}

/* How many whole blocks at the start need no escape, in bytes. The compiler vectorises a block. */
static size_t plain_start(const char *bytes, size_t len)
{
    size_t done = 0;

    for (; len - done >= BLOCK; done += BLOCK) {
        uint8_t others = 0;

        for (size_t i = 0; i < BLOCK; i++)
            others |= (uint8_t)!is_plain((uint8_t)bytes[done + i]);
        if (others)
            break;
    }
    return done;
}

/* Whether it is UTF-8 without NULs. */
static bool is_text(const char *bytes, size_t len)
{
    uint32_t c;

    for (size_t i = plain_start(bytes, len), n; i < len; i += n) {
        n = (uint8_t)bytes[i] < 0x80 ? bytes[i] != '\0' : text_decode(bytes + i, len - i, &c);
        if (n == 0)
            return false;
    }
    return true;
}

/* A byte that is no part of a character shows as \xNN. */
static char *put_slice(char *to, const char *bytes, size_t len)
{
    size_t i = plain_start(bytes, len);

    for (to = mempcpy(to, bytes, i); i < len;) {
        uint32_t c = (uint8_t)bytes[i];

        if (is_plain((uint8_t)c)) {
            *to++ = bytes[i++];
            continue;
        }
        size_t n = c ? text_decode(bytes + i, len - i, &c) : 0;
        to = n > 0 ? put_escape(to, c) : to + sprintf(to, "\\\\x%02x", c);
        i += n > 0 ? n : 1;
    }
    return to;
}

static bool add_string(struct buffer *out, const char *bytes, size_t len)
{
    if (!add(out, "\""))
        return false;
    for (size_t n; len > 0; bytes += n, len -= n) {
        n = len <= SLICE ? len : text_whole_characters(bytes, SLICE);
        if (!buffer_reserve(out, MOST_PER_BYTE * n))
            return false;
        out->len = (size_t)(put_slice(out->data + out->len, bytes, n) - out->data);
    }
    return add(out, "\"");
}

static bool add_base64(struct buffer *out, const char *key, const void *bytes, size_t len)
{
    if (!add(out, ", \"") || !add(out, key) || !add(out, "_base64\": \"") ||
        !buffer_reserve(out, PRINT_BASE64_SIZE(len)))
        return false;
    out->len += print_base64(out->data + out->len, bytes, len);
    return add(out, "\"");
}

static bool add_bytes(struct buffer *out, const char *key, const void *bytes, size_t len)
{
    if (!is_text(bytes, len))
        return add_base64(out, key, bytes, len);
    return add(out, ", \"") && add(out, key) && add(out, "\": ") && add_string(out, bytes, len);
}

bool map_line_append_input(struct buffer *out, const struct map_input *input)
{
    if (input->is_item)
        return add(out, INPUT) && add_number(out, input->item);
    return add(out, INPUT) && add_string(out, input->text, input->len) &&
           (is_text(input->text, input->len) ||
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
            add_bytes(out, "payload", reply->payload, reply->payload_len));
}

static bool add_failure(struct buffer *out, const mesh_reply *call)
{
    return add(out, ", \"error\": ") && add_string(out, call->message, strlen(call->message)) &&
           add(out, call->started ? ", \"started\": true" : ", \"started\": false") &&
           (call->signal <= 0 ||
            (add(out, ", \"signal\": ") && add_number(out, (uint64_t)call->signal))) &&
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
                 add(out, "}\n");

    if (!whole)
        out->len = before;
    return whole;
}

bool map_line_is_start(const char *text, size_t len)
{
    return memcmp(text, INDEX, len < strlen(INDEX) ? len : strlen(INDEX)) == 0;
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
                              .input_len = (size_t)(status - input)};
    line->is_cut =
        line->input_len > strlen(CUT) && strncmp(status - strlen(CUT), CUT, strlen(CUT)) == 0;
    return true;
}
