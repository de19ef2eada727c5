/* Both ends of the shelf, in one process. A file's size is its name, so a mix-up shows. */
#include "abi/shelf.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* Check runs each test in a process of its own. */
static int ends[2];

static void set_up(void)
{
    ck_assert(mesh_shelf_open(ends));
}

/* The shelf is left with the only hold on each. */
static void put(uint32_t first_name, uint32_t count)
{
    struct shelf_stock stock = {.count = count};

    for (uint32_t i = 0; i < count; i++) {
        stock.names[i] = first_name + i;
        stock.fds[i] = memfd_create("shelved", 0);
        ck_assert(ftruncate(stock.fds[i], stock.names[i]) == 0);
    }
    ck_assert(mesh_shelf_put(ends, &stock));
    for (uint32_t i = 0; i < count; i++)
        close(stock.fds[i]);
}

static void assert_has(uint32_t name)
{
    int fd = mesh_shelf_get(ends[1], name);

    ck_assert_int_eq(lseek(fd, 0, SEEK_END), name);
    ck_assert_int_eq(fcntl(fd, F_GETFD), FD_CLOEXEC);
    close(fd);
}

static void assert_fails(uint32_t name, int expected)
{
    int fd = mesh_shelf_get(ends[1], name), error = errno;

    ck_assert_int_eq(fd, -1);
    ck_assert_int_eq(error, expected);
}

static bool shows(uint32_t name)
{
    return mesh_shelf_shows(ends, &(struct shelf_stock){1, {name}, {-1}});
}

static int open_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 4 * PAGE_FILES; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

START_TEST(every_file_of_a_full_shelf_can_be_had_and_no_other_stays_open)
{
    int before = open_descriptors();

    put(0, PAGE_FILES + 1);
    for (uint32_t name = 0; name <= PAGE_FILES; name++)
        assert_has(name);
    assert_fails(PAGE_FILES + 1, ENOENT);
    ck_assert_int_eq(open_descriptors(), before);
}
END_TEST

/* More often than a socket has room for messages. */
START_TEST(a_new_stock_replaces_the_old)
{
    for (uint32_t name = 1; name < 1000; name++) {
        put(name, 2);
        assert_has(name + 1);
        assert_fails(name - 1, ENOENT);
    }
}
END_TEST

START_TEST(a_put_that_fails_leaves_the_old_stock)
{
    put(5, 1);
    ck_assert(!mesh_shelf_put(ends, &(struct shelf_stock){1, {6}, {-1}}));
    assert_has(5);
}
END_TEST

/* As after a put that could not take the old one off. */
START_TEST(a_new_stock_replaces_two_old_ones)
{
    put(5, 1);
    ck_assert(send(ends[0], &(uint32_t){6}, sizeof(uint32_t), 0) > 0);
    put(7, 1);
    assert_has(7);
}
END_TEST

START_TEST(a_shelf_that_a_worker_has_read_is_empty_and_can_be_stocked_again)
{
    char byte;

    put(5, 1);
    ck_assert(shows(5) && !shows(6));
    ck_assert(read(ends[1], &byte, 1) == 1);
    ck_assert(!shows(5));
    assert_fails(5, EAGAIN);
    put(6, 1);
    assert_has(6);
}
END_TEST

START_TEST(an_option_that_would_mislead_a_node_shows)
{
    put(5, 1);
    if (setsockopt(ends[1], SOL_SOCKET, _i ? SO_PASSCRED : SO_PEEK_OFF, &_i, sizeof _i) < 0) {
        ck_assert_int_eq(errno, ENOPROTOOPT);
        puts("SKIPPED a socket option that this system lacks, as qemu-user does");
        return;
    }
    ck_assert(!shows(5));
}
END_TEST

START_TEST(a_worker_can_send_nothing)
{
    ck_assert(send(ends[1], "x", 1, MSG_NOSIGNAL) < 0 && errno == EPIPE);
}
END_TEST

START_TEST(a_shelf_that_was_closed_does_not_pass_for_one_that_lacks_a_file)
{
    int kept = dup(ends[1]);

    put(5, 1);
    mesh_shelf_close(ends);
    ends[1] = kept;
    assert_fails(6, EPIPE);
}
END_TEST

/* A node passes over a file that is gone, and so would leave this one's calls waiting. */
START_TEST(a_want_of_descriptors_does_not_pass_for_a_missing_file)
{
    struct rlimit limit;

    put(1, 8);
    int lowest_free = dup(ends[0]);
    close(lowest_free);
    ck_assert(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    ck_assert(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free + 1, limit.rlim_max}) ==
              0);
    assert_fails(8, EMFILE);
    assert_has(1);
    ck_assert(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, every_file_of_a_full_shelf_can_be_had_and_no_other_stays_open);
    tcase_add_test(tests, a_new_stock_replaces_the_old);
    tcase_add_test(tests, a_put_that_fails_leaves_the_old_stock);
    tcase_add_test(tests, a_new_stock_replaces_two_old_ones);
    tcase_add_test(tests, a_shelf_that_a_worker_has_read_is_empty_and_can_be_stocked_again);
    tcase_add_loop_test(tests, an_option_that_would_mislead_a_node_shows, 0, 2);
    tcase_add_test(tests, a_worker_can_send_nothing);
    tcase_add_test(tests, a_shelf_that_was_closed_does_not_pass_for_one_that_lacks_a_file);
    tcase_add_test(tests, a_want_of_descriptors_does_not_pass_for_a_missing_file);
}
