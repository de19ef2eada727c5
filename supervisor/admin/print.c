#include "admin/print.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/*
 * jansson's integers are signed. A larger one travels as an object with this one key, and is
 * unwrapped after dumping. Inside a string the quotes would be escaped, so no text can imitate it.
 */
#define WRAPPED_KEY   "\x01u64"
#define WRAPPED_START "{\"\\u0001u64\": \""
#define WRAPPED_END   "\"}"

enum {
    CHUNK = 1024
};

static void print_line(FILE *out, const char *bytes, size_t len)
{
    char escaped[TEXT_ESCAPED_SIZE(CHUNK)];

    for (size_t n; len > 0; bytes += n, len -= n) {
        n = len <= CHUNK ? len : text_whole_characters(bytes, CHUNK);
        fwrite(escaped, 1, text_escape(escaped, sizeof escaped, bytes, n), out);
    }
}

void print_text(FILE *out, const char *bytes, size_t len, const char *indent)
{
    for (const char *end; len > 0 && (end = memchr(bytes, '\n', len));) {
        size_t n = (size_t)(end - bytes);

        print_line(out, bytes, n);
        fprintf(out, "\n%s", indent);
        bytes += n + 1;
        len -= n + 1;
    }
    print_line(out, bytes, len);
}

void print_complaint(const char *subject, const char *message)
{
    fflush(stdout);
    fputs("meshadm: ", stderr);
    if (subject) {
        print_line(stderr, subject, strlen(subject));
        fputs(": ", stderr);
    }
    print_text(stderr, message, strlen(message), "  | ");
    fputc('\n', stderr);
}

json_t *print_json_text(const char *text)
{
    char *escaped = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&escaped, &len);

    if (!out)
        return NULL;
    print_text(out, text, strlen(text), "");
    json_t *string = fclose(out) == 0 ? json_stringn(escaped, len) : NULL;
    free(escaped);
    return string;
}

json_t *print_json_u64(uint64_t value)
{
    if (value <= INT64_MAX)
        return json_integer((json_int_t)value);
    return json_pack("{s:o}", WRAPPED_KEY, json_sprintf("%" PRIu64, value));
}

size_t print_base64(char *out, const uint8_t *bytes, size_t len)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t used = 0;

    for (size_t i = 0; i < len; i += 3) {
        size_t left = len - i;
        uint32_t group = (uint32_t)bytes[i] << 16 | (left > 1 ? (uint32_t)bytes[i + 1] << 8 : 0) |
                         (left > 2 ? bytes[i + 2] : 0U);

        out[used++] = digits[group >> 18];
        out[used++] = digits[group >> 12 & 63];
        out[used++] = (char)(left > 1 ? digits[group >> 6 & 63] : '=');
        out[used++] = (char)(left > 2 ? digits[group & 63] : '=');
    }
    return used;
}

static json_t *base64(const uint8_t *bytes, size_t len)
{
    char *text = malloc(PRINT_BASE64_SIZE(len));
    size_t used = text ? print_base64(text, bytes, len) : 0;
    json_t *string = text ? json_stringn_nocheck(text, used) : NULL;

    free(text);
    return string;
}

void print_json_add_output(json_t *object, const uint8_t *bytes, size_t len)
{
    json_t *text = memchr(bytes, '\0', len) ? NULL : json_stringn((const char *)bytes, len);

    json_object_set_new(object, text ? "output" : "output_base64",
                        text ? text : base64(bytes, len));
}

void print_json(json_t *value)
{
    /* Nine digits tell any two f32 apart. ASCII, so that no string can steer a terminal. */
    char *dump = json_dumps(value, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    const char *rest = dump;

    if (!dump) {
        print_complaint(NULL, "out of memory");
        exit(EXIT_FAILURE);
    }
    for (const char *start; (start = strstr(rest, WRAPPED_START));) {
        const char *digits = start + strlen(WRAPPED_START);
        size_t count = strspn(digits, "0123456789");

        fwrite(rest, 1, (size_t)(start - rest), stdout);
        fwrite(digits, 1, count, stdout);
        rest = digits + count + strlen(WRAPPED_END);
    }
    puts(rest);
    free(dump);
    json_decref(value);
}
