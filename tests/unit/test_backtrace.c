/* The daemon's reading of a worker's stack: what it keeps, and that no lines can overfill it. */
#include "base/array.h"
#include "daemon/crash/backtrace.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <string.h>

static struct backtrace backtrace;
static struct backtrace_message room;

static const Meshpb__Backtrace *read_lines(const char *text)
{
    char copy[512], *rest = copy;

    backtrace = (struct backtrace){0};
    snprintf(copy, sizeof copy, "%s", text);
    for (const char *line; (line = strsep(&rest, "\n"));)
        backtrace_take_line(&backtrace, line);
    return backtrace_to_message(&backtrace, &room);
}

START_TEST(the_first_stack_is_kept)
{
    const Meshpb__Backtrace *kept =
        read_lines("ready 1\nstack begin 0\nstack frame 0 7\nstack module 0aff /a b\n"
                   "stack frame 1 ffffffffffffffff\nstack module - c\nstack end\n"
                   "stack begin 5\nstack frame 1 1");

    ck_assert(backtrace.has_ended && kept->has_fault_address && kept->fault_address == 0);
    ck_assert(kept->n_frame_offsets == 2 && kept->n_modules == 2);
    ck_assert(kept->frame_modules[0] == 0 && kept->frame_offsets[0] == 7);
    ck_assert(kept->frame_modules[1] == 1 && kept->frame_offsets[1] == UINT64_MAX);
    ck_assert_str_eq(kept->modules[0]->build_id, "0aff");
    ck_assert_str_eq(kept->modules[0]->path, "/a b");
    ck_assert_str_eq(kept->modules[1]->build_id, "");
    ck_assert_ptr_null(read_lines("ready 1\nstack frame 0 7\nstack end"));
}
END_TEST

START_TEST(a_line_that_makes_no_sense_ends_it)
{
    static const char *const lines[] = {"stack frame 1 0",
                                        "stack frame 0",
                                        "stack frame 0 10000000000000000",
                                        "stack frame 0 -1",
                                        "stack frame 0 0x1",
                                        "stack frame 100000000 1",
                                        "stack module - ",
                                        "stack module abc d",
                                        "stack module xy z",
                                        "halted 1",
                                        ""};
    char text[256];

    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        snprintf(text, sizeof text, "stack begin\nstack frame 0 1\n%s\nstack frame 0 2", lines[i]);
        const Meshpb__Backtrace *kept = read_lines(text);
        ck_assert_msg(kept->n_frame_offsets == 1 && kept->n_modules == 0, "%s", lines[i]);
        ck_assert(!kept->has_fault_address);
    }
}
END_TEST

/* Mostly valid, so that every limit is reached. */
static void make_line(char *line, size_t size, uint64_t *random, uint32_t longest_path)
{
    if (unit_random(random, 4) == 0)
        snprintf(line, size, STACK_MODULE "%0*d /%0*d", 2 + 2 * (int)unit_random(random, 32), 0,
                 (int)unit_random(random, longest_path), 0);
    else
        snprintf(line, size, STACK_FRAME "%x %x",
                 unit_random(random, (uint32_t)backtrace.module_count + 1),
                 unit_random(random, UINT32_MAX));
    if (unit_random(random, 100) == 0)
        line[unit_random(random, (uint32_t)strlen(line))] = (char)unit_random(random, 256);
}

START_TEST(random_lines_stay_within_the_limits)
{
    uint64_t random = 1;
    size_t most_frames = 0, most_modules = 0, most_text = 0;
    char line[4096], long_name[1000] = "";

    memset(long_name, 'x', sizeof long_name - 1);
    for (int round = 0; round < 2000; round++) {
        read_lines(STACK_BEGIN " ffffffffffffffff");
        while (!backtrace.has_ended) {
            make_line(line, sizeof line, &random, 1U << round % 12);
            backtrace_take_line(&backtrace, line);
        }
        backtrace_set_origin(&backtrace, long_name, long_name, true);
        const Meshpb__Backtrace *kept = backtrace_to_message(&backtrace, &room);
        bool is_sound = meshpb__backtrace__get_packed_size(kept) < 3000;
        for (size_t i = 0; i < kept->n_frame_modules; i++)
            is_sound &= kept->frame_modules[i] <= kept->n_modules;
        ck_assert(is_sound);
        most_frames = kept->n_frame_offsets > most_frames ? kept->n_frame_offsets : most_frames;
        most_modules = kept->n_modules > most_modules ? kept->n_modules : most_modules;
        most_text = backtrace.text_len > most_text ? backtrace.text_len : most_text;
    }
    ck_assert_uint_eq(most_frames, STACK_FRAMES);
    ck_assert_uint_eq(most_modules, STACK_MODULES);
    ck_assert_uint_eq(most_text, sizeof backtrace.text);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_first_stack_is_kept);
    tcase_add_test(tests, a_line_that_makes_no_sense_ends_it);
    tcase_add_test(tests, random_lines_stay_within_the_limits);
}
