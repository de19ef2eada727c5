/*
 * Prints a line of JSON for each TOML file named: its root value, or ["error", message]. A value is
 * [type, contents]. Strings, keys and messages are in hexadecimal. Exits 1 if any file is refused.
 */
#include "base/files.h"
#include "manifest/toml.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_hex(struct toml_text text)
{
    putchar('"');
    for (size_t i = 0; i < text.len; i++)
        printf("%02x", (uint8_t)text.bytes[i]);
    putchar('"');
}

/* NOLINTNEXTLINE(misc-no-recursion): TOML_MAX_DEPTH bounds it */
static void print_value(const struct toml_value *value)
{
    switch (value->type) {
    case TOML_STRING:
        printf("[\"string\", ");
        print_hex(value->string);
        break;
    case TOML_INTEGER:
        printf("[\"integer\", %" PRId64, value->integer);
        break;
    case TOML_FLOAT:
        printf("[\"float\", \"%a\"", value->real);
        break;
    case TOML_BOOLEAN:
        printf("[\"boolean\", %s", value->boolean ? "true" : "false");
        break;
    case TOML_DATE_TIME:
        printf("[\"date\", \"%.*s\"", (int)value->source.len, value->source.bytes);
        break;
    case TOML_ARRAY:
    case TOML_TABLE:
        printf("[\"%s\", [", value->type == TOML_ARRAY ? "array" : "table");
        for (const struct toml_value *item = value->first; item; item = item->next) {
            putchar('[');
            print_hex(item->key);
            printf(", ");
            print_value(item);
            printf("]%s", item->next ? ", " : "");
        }
        putchar(']');
        break;
    }
    putchar(']');
}

static void print_message(const struct error *error)
{
    printf("[\"error\", ");
    print_hex((struct toml_text){error->text, strlen(error->text)});
    putchar(']');
}

int main(int argc, char **argv)
{
    int status = EXIT_SUCCESS;

    for (int i = 1; i < argc; i++) {
        struct buffer text = {.limit = 1 << 20};
        struct error error;
        struct toml toml;

        if (files_read(argv[i], &text, &error) &&
            toml_parse(&toml, text.data, text.len, argv[i], &error)) {
            print_value(toml.root);
            toml_free(&toml);
        } else {
            print_message(&error);
            status = EXIT_FAILURE;
        }
        putchar('\n');
        buffer_free(&text);
    }
    return status;
}
