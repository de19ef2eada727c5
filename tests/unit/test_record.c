/* Stored records: whatever happens to a file, it reads back as it was written or not at all. */
#include "base/files.h"
#include "base/record.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/record-XXXXXX", path[PATH_MAX];
static uint8_t view[600];
static struct buffer file = {.limit = 4096};
static struct error error;

static void set_up(void)
{
    Meshpb__Checkpoint checkpoint = MESHPB__CHECKPOINT__INIT;
    uint64_t random = 1;

    for (size_t i = 0; i < sizeof view; i++)
        view[i] = (uint8_t)unit_random(&random, i < 300 ? 4 : 256);
    checkpoint.name = "test";
    checkpoint.view = (ProtobufCBinaryData){sizeof view, view};
    ck_assert(mkdtemp(folder) && files_join(path, folder, "record", &error));
    ck_assert(record_write(path, &record_checkpoint, &checkpoint.base, &error));
    ck_assert(files_read(path, &file, &error));
}

static void tear_down(void)
{
    ck_assert(files_remove_tree(folder));
    buffer_free(&file);
}

/* Whether it was accepted. If so, it must be what was written. */
static bool reads_back(size_t len)
{
    unlink(path);
    ck_assert(files_create(path, 0600, file.data, len, &error));
    Meshpb__Checkpoint *checkpoint = record_read(path, &record_checkpoint, &error);
    if (!checkpoint) {
        ck_assert(errno == EBADMSG || errno == EPROTONOSUPPORT);
        ck_assert_ptr_nonnull(strstr(error.text, path));
        return false;
    }
    ck_assert_str_eq(checkpoint->name, "test");
    ck_assert_uint_eq(checkpoint->view.len, sizeof view);
    ck_assert_mem_eq(checkpoint->view.data, view, sizeof view);
    record_free(checkpoint);
    return true;
}

START_TEST(only_the_whole_file_is_accepted)
{
    for (size_t len = 0; len <= file.len; len++)
        ck_assert_int_eq(reads_back(len), len == file.len);
}
END_TEST

START_TEST(no_flipped_bit_changes_what_is_read)
{
    size_t harmless = 0;

    for (size_t bit = 0; bit < 8 * file.len; bit++) {
        uint8_t *byte = (uint8_t *)file.data + bit / 8, mask = (uint8_t)(1U << bit % 8);

        *byte ^= mask;
        harmless += reads_back(file.len);
        *byte ^= mask;
    }
    ck_assert_uint_lt(harmless, 32); /* zstd has a few bits that mean nothing */
}
END_TEST

START_TEST(another_kind_and_a_missing_file_are_told_apart)
{
    ck_assert_ptr_null(record_read(path, &record_state, &error));
    ck_assert_int_eq(errno, EBADMSG);
    ck_assert_ptr_nonnull(strstr(error.text, "is not a state file"));
    unlink(path);
    ck_assert_ptr_null(record_read(path, &record_state, &error));
    ck_assert_int_eq(errno, ENOENT);
}
END_TEST

START_TEST(a_small_file_cannot_ask_for_much_memory)
{
    struct record_kind roomy = record_checkpoint;
    size_t len = roomy.limit += 1;
    void *zeroes = calloc(1, len);

    ck_assert(!record_write_packed(path, &record_checkpoint, zeroes, len, &error));
    ck_assert(record_write_packed(path, &roomy, zeroes, len, &error));
    ck_assert_ptr_null(record_read(path, &record_checkpoint, &error));
    ck_assert_ptr_nonnull(strstr(error.text, "framing"));
    free(zeroes);
}
END_TEST

START_TEST(an_empty_message_is_a_record_too)
{
    Meshpb__StoredState empty = MESHPB__STORED_STATE__INIT, *found;

    ck_assert(record_write(path, &record_state, &empty.base, &error));
    ck_assert_ptr_nonnull(found = record_read(path, &record_state, &error));
    ck_assert_uint_eq(found->n_programs, 0);
    record_free(found);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, only_the_whole_file_is_accepted);
    tcase_add_test(tests, no_flipped_bit_changes_what_is_read);
    tcase_add_test(tests, another_kind_and_a_missing_file_are_told_apart);
    tcase_add_test(tests, a_small_file_cannot_ask_for_much_memory);
    tcase_add_test(tests, an_empty_message_is_a_record_too);
}
