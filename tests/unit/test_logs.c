/* Properties of log records, of pages read from files, and of pacing, over seeded inputs. */
#include "abi/clock.h"
#include "daemon/logs/log_folder.h"
#include "daemon/logs/log_packed.h"
#include "daemon/logs/log_page.h"
#include "daemon/logs/pace.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LINES = 3000
};

/* The same number always gives the same line: mostly short, sometimes the longest. */
static size_t make_line(char line[LOG_RECORD_BYTES], uint64_t number, struct log_record *record)
{
    char bytes[LOG_LINE_BYTES];
    uint64_t dice = number;
    size_t len = unit_random(&dice, 40) == 0 ? sizeof bytes : unit_random(&dice, 60);

    for (size_t i = 0; i < len; i++)
        bytes[i] = (char)unit_random(&dice, 256);
    *record = (struct log_record){number, unit_random(&dice, UINT32_MAX) * UINT64_C(997),
                                  (pid_t)(unit_random(&dice, 3) * 1234567), bytes, len};
    return log_record_format(line, "test", record);
}

static void require_line(const struct log_record *found, uint64_t number)
{
    char line[LOG_RECORD_BYTES];
    struct log_record made;

    make_line(line, number, &made);
    ck_assert(found->number == number && found->time_ms == made.time_ms && found->pid == made.pid &&
              found->len == made.len && memcmp(found->text, made.text, made.len) == 0);
}

START_TEST(a_record_reads_back_and_no_part_of_it_does)
{
    for (uint64_t number = 1; number < 500; number++) {
        char line[LOG_RECORD_BYTES];
        struct log_record record;
        size_t len = make_line(line, number, &record);

        ck_assert(log_record_parse(&(const char *){line}, line + len, &record));
        require_line(&record, number);
        ck_assert(!log_record_parse(&(const char *){line}, line + number % len, &record));
    }
}
END_TEST

static void rotate_and_perhaps_pack(const char *folder, uint64_t last, bool pack)
{
    struct log_file file;
    char path[PATH_MAX];

    ck_assert(log_folder_rotate(folder, "test"));
    if (!pack)
        return;

    int plain = log_folder_open_after(folder, "test", last - 1, &file);
    struct log_file packed = file;
    packed.kind = LOG_FILE_PACKED;
    int fd = open(log_folder_path(path, folder, &packed), O_WRONLY | O_CREAT, 0600);
    ck_assert(log_packed_write(plain, fd) && log_folder_remove(folder, &file));
    close(plain);
    close(fd);
}

static void write_log(const char *folder, const uint64_t *numbers, uint64_t *dice)
{
    char path[PATH_MAX], line[LOG_RECORD_BYTES];
    struct log_record record;

    snprintf(path, sizeof path, "%s/test.log", folder);
    for (size_t i = 0; i < LINES; i++) {
        int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
        size_t len = make_line(line, numbers[i], &record);

        ck_assert(files_write_all(fd, line, len) == len);
        close(fd);
        if (unit_random(dice, 600) == 0)
            rotate_and_perhaps_pack(folder, numbers[i], unit_random(dice, 2));
    }
}

static void require_range(const char *folder, const uint64_t *numbers, uint64_t cursor,
                          uint64_t until)
{
    size_t next = 0;

    while (next < LINES && numbers[next] <= cursor)
        next++;
    while (cursor < until) {
        struct log_page page = {.cursor = cursor, .until = until};

        ck_assert(log_page_read(&page, folder, "test") && page.cursor > cursor);
        ck_assert_str_eq(page.notice.text, "");
        const struct log_record *records = (void *)page.records.data;
        for (size_t i = 0; i < page.records.len / sizeof *records; i++) {
            ck_assert(next < LINES && records[i].number <= until);
            require_line(&records[i], numbers[next++]);
        }
        cursor = page.cursor;
        log_page_free(&page);
    }
    ck_assert(next == LINES || numbers[next] > until);
}

START_TEST(pages_give_exactly_the_lines_of_any_range)
{
    char folder[] = "/tmp/mv-logs-XXXXXX";
    uint64_t dice = (uint64_t)_i, numbers[LINES], last = 0, found;

    ck_assert(mkdtemp(folder));
    for (size_t i = 0; i < LINES; i++)
        numbers[i] = last += 1 + unit_random(&dice, 3);
    write_log(folder, numbers, &dice);
    ck_assert(log_folder_last_number(folder, &found) && found == last);
    require_range(folder, numbers, 0, last + 9);
    for (int i = 0; i < 40; i++) {
        uint64_t cursor = unit_random(&dice, (uint32_t)last);

        require_range(folder, numbers, cursor, cursor + unit_random(&dice, 500));
    }
    files_remove_tree(folder);
}
END_TEST

START_TEST(a_flood_gets_its_rate_however_long_it_was_quiet)
{
    uint64_t dice = (uint64_t)_i, start = 1000 * NS_PER_S, cost = 0;
    struct pace pace = {.rate = (uint64_t)(1 + unit_random(&dice, 16)) << 20};

    for (uint64_t now = start; now < start + 2 * NS_PER_S; now += pace_wait(&pace, now)) {
        size_t len = unit_random(&dice, LOG_LINE_BYTES);

        pace_count_line(&pace, len, now);
        cost += len + PACE_LINE_BYTES;
    }
    ck_assert_uint_ge(cost, 2 * pace.rate);
    ck_assert_uint_le(cost, 2 * pace.rate + pace.rate * (PACE_BURST_MS + 10) / 1000);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_record_reads_back_and_no_part_of_it_does);
    tcase_add_loop_test(tests, pages_give_exactly_the_lines_of_any_range, 0, 5);
    tcase_add_loop_test(tests, a_flood_gets_its_rate_however_long_it_was_quiet, 0, 5);
}
