#include "admin/print.h"

#include "admin/spell.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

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

bool print_is_to_terminal(void)
{
    static int is_terminal = -1;

    if (is_terminal < 0)
        is_terminal = isatty(STDOUT_FILENO);
    return is_terminal;
}

/* On a terminal: the end of the last piece, which may be only the start of a character. */
static struct {
    char bytes[4];
    size_t len;
    bool is_mid_line;
} tail;

static void print_tail(void)
{
    print_text(stdout, tail.bytes, tail.len, "");
    tail.len = 0;
}

static bool continues_character(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

static void print_to_terminal(const uint8_t *bytes, size_t len)
{
    for (; len > 0 && tail.len > 0 && tail.len < sizeof tail.bytes && continues_character(*bytes);
         len--)
        tail.bytes[tail.len++] = (char)*bytes++;
    if (len == 0)
        return;
    print_tail();

    size_t last = len - 1;
    while (last > 0 && len - last < sizeof tail.bytes && continues_character(bytes[last]))
        last--;
    /* Its first byte has a leading one for each byte of the character. */
    if (bytes[last] >= 0xc0 && (size_t)__builtin_clz(~((unsigned)bytes[last] << 24)) > len - last)
        memcpy(tail.bytes, bytes + last, tail.len = len - last);
    print_text(stdout, (const char *)bytes, len - tail.len, "");
    tail.is_mid_line = bytes[len - 1] != '\n';
}

void print_piece(const uint8_t *bytes, size_t len)
{
    if (print_is_to_terminal())
        print_to_terminal(bytes, len);
    else if (len > 0)
        fwrite(bytes, 1, len, stdout);
}

void print_end_pieces(void)
{
    if (!tail.is_mid_line)
        return;
    print_tail();
    putchar('\n');
    tail.is_mid_line = false;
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

/* All but its last `unprinted` characters. */
static void print_start(json_t *value, size_t unprinted)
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
    fwrite(rest, 1, strlen(rest) - unprinted, stdout);
    free(dump);
    json_decref(value);
}

void print_json(json_t *value)
{
    print_start(value, 0);
    putchar('\n');
}

void print_json_with_output(json_t *object, const uint8_t *bytes, size_t len)
{
    bool is_text = spell_is_text((const char *)bytes, len);
    char spelt[SPELL_TEXT_SIZE(SPELL_SLICE)];

    print_start(object, strlen("}"));
    printf(", \"%s\": \"", is_text ? "output" : "output_base64");
    for (size_t n; len > 0; bytes += n, len -= n) {
        n = is_text ? spell_slice((const char *)bytes, len) : MIN(len, SPELL_SLICE);
        size_t used =
            is_text ? spell_text(spelt, (const char *)bytes, n) : spell_base64(spelt, bytes, n);
        fwrite(spelt, 1, used, stdout);
    }
    puts("\"}");
}
