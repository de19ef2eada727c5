#include "base/array.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>

static const struct {
    const char *in, *out;
} escapes[] = {
    {"plain\ttext", "plain\ttext"},
    {"caf\xc3\xa9 \xf0\x9f\x99\x82", "caf\xc3\xa9 \xf0\x9f\x99\x82"},
    {"\x1b[2J\r\n", "\\x1b[2J\\x0d\\x0a"},
    {"\xc2\x9b", "\\xc2\\x9b"},                   /* the one-character CSI */
    {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
    {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
    {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* past U+10FFFF */
    {"\xe2\x82", "\\xe2\\x82"},                   /* cut short */
};

START_TEST(escaping_keeps_text_and_defuses_the_rest)
{
    char out[64];

    text_escape(out, sizeof out, escapes[_i].in, strlen(escapes[_i].in));
    ck_assert_str_eq(out, escapes[_i].out);
}
END_TEST

START_TEST(any_bytes_escape_to_stable_text_that_fits)
{
    uint64_t seed = 1;

    for (int round = 0; round < 5000; round++) {
        char in[24], once[TEXT_ESCAPED_SIZE(sizeof in)], twice[sizeof once];
        size_t size = 1 + unit_random(&seed, sizeof once);

        for (size_t i = 0; i < sizeof in; i++)
            in[i] = (char)unit_random(&seed, 256);
        size_t len = text_escape(once, size, in, sizeof in);
        ck_assert(len < size && len == strlen(once) && !strpbrk(once, "\n\r\x1b"));
        text_escape(twice, sizeof twice, once, len);
        ck_assert_str_eq(once, twice);
    }
}
END_TEST

START_TEST(a_cut_never_falls_inside_a_character)
{
    const char *text = "a\xe2\x82\xac";

    ck_assert_uint_eq(text_whole_characters(text, 1), 1);
    ck_assert_uint_eq(text_whole_characters(text, 2), 1);
    ck_assert_uint_eq(text_whole_characters(text, 3), 1);
    ck_assert_uint_eq(text_whole_characters(text, 4), 4);
}
END_TEST

START_TEST(a_full_buffer_refuses_and_keeps_its_bytes)
{
    struct buffer buffer = {.limit = 5};

    ck_assert(buffer_append(&buffer, "abc", 3));
    ck_assert(!buffer_append(&buffer, "def", 3));
    ck_assert_int_eq(errno, EFBIG);
    buffer_consume(&buffer, 1);
    ck_assert(buffer_append(&buffer, "def", 3));
    ck_assert_mem_eq(buffer.data, "bcdef", 5);
    buffer_free(&buffer);
}
END_TEST

START_TEST(a_message_keeps_its_cause_after_a_long_hostile_path)
{
    char path[3000] = "\x1b";
    struct error error;

    memset(path + 1, 'x', sizeof path - 2);
    errno = ENOENT;
    ck_assert(!error_errno(&error, "cannot read %s", path));
    ck_assert_ptr_nonnull(strstr(error.text, "cannot read \\x1bxxx"));
    ck_assert_ptr_nonnull(strstr(error.text, ": No such file or directory"));
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, escaping_keeps_text_and_defuses_the_rest, 0, ARRAY_LEN(escapes));
    tcase_add_test(tests, any_bytes_escape_to_stable_text_that_fits);
    tcase_add_test(tests, a_cut_never_falls_inside_a_character);
    tcase_add_test(tests, a_full_buffer_refuses_and_keeps_its_bytes);
    tcase_add_test(tests, a_message_keeps_its_cause_after_a_long_hostile_path);
}
