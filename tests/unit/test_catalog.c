/* Program folders and catalogs. Each test builds its own, in a scratch folder that it works in. */
#include "base/array.h"
#include "base/files.h"
#include "manifest/catalog.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__x86_64__)
#define CPU "x86_64"
#elif defined(__aarch64__)
#define CPU "aarch64"
#else
#error "name this CPU as target folders do"
#endif

#define NATIVE     "backends = [\"native\"]\n"
#define SCRIPT     "#!/bin/sh\n"
#define TARGET     CPU "-unknown-linux-gnu"
#define EXECUTABLE "hello/" TARGET "/hello"

static char scratch[PATH_MAX];
static struct folder folder;
static struct catalog catalog;
static struct error error;
static struct buffer elf = {.limit = 1 << 28};

/* The linker sends allocations here, so that the Nth can fail. */
static int allocations_left = -1;

static bool may_allocate(void)
{
    if (allocations_left < 0 || allocations_left-- > 0)
        return true;
    errno = ENOMEM;
    return false;
}

#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters, __wrap_##name parameters;                                       \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return may_allocate() ? __real_##name arguments : NULL;                                    \
    }

typedef void *block;
typedef char *string;
WRAP(block, malloc, (size_t n), (n))
WRAP(block, calloc, (size_t count, size_t n), (count, n))
WRAP(block, realloc, (void *old, size_t n), (old, n))
WRAP(block, reallocarray, (void *old, size_t count, size_t n), (old, count, n))
WRAP(string, strdup, (const char *text), (text))

/* These two run outside the tests' processes, so a failure leaves nothing behind. */
static void make_scratch(void)
{
    const char *tmp = getenv("TMPDIR");

    ck_assert(files_join(scratch, tmp ? tmp : "/tmp", "meshvisor-catalog-XXXXXX", &error));
    ck_assert_ptr_nonnull(mkdtemp(scratch));
}

static void remove_scratch(void)
{
    files_remove_tree(scratch);
}

static void enter_own_folder(void)
{
    char own[] = "XXXXXX";

    ck_assert(chdir(scratch) == 0 && mkdtemp(own) && chdir(own) == 0);
}

static void put_bytes(const char *path, mode_t mode, const void *bytes, size_t len)
{
    char parent[PATH_MAX];

    snprintf(parent, sizeof parent, "%.*s", (int)(strrchr(path, '/') - path), path);
    unlink(path);
    ck_assert_msg(files_make_folder(parent, 0755, &error) &&
                      files_create(path, mode, bytes, len, &error),
                  "%s", error.text);
}

static void put(const char *path, const char *text)
{
    put_bytes(path, 0755, text, strlen(text));
}

static void put_program(const char *path, const char *name, const char *manifest)
{
    char file[PATH_MAX];

    snprintf(file, sizeof file, "%s/program.toml", path);
    put(file, manifest);
    snprintf(file, sizeof file, "%s/" TARGET "/%s", path, name);
    put(file, SCRIPT);
}

/* `part` is in the problem, or for FOLDER_OK it is the target. */
static void assert_folder(const char *path, enum folder_state state, const char *part)
{
    folder_free(&folder);
    ck_assert(folder_read(&folder, path));
    const char *text = folder.state == FOLDER_OK ? folder.target : folder.problem;
    ck_assert_msg(folder.state == state && strstr(text, part), "%s: <%s>, wanted <%s>",
                  folder_state_name(folder.state), text, part);
}

/* Makes "hello" a program whose executable is this test's own. */
static void put_elf_program(void)
{
    ck_assert(files_read("/proc/self/exe", &elf, &error));
    put("hello/program.toml", NATIVE);
    put_bytes(EXECUTABLE, 0755, elf.data, elf.len);
}

static uint64_t identity_of(const char *path, const char *executable)
{
    struct identity identity;

    assert_folder(path, FOLDER_OK, TARGET);
    ck_assert_msg(folder_identity(&folder, executable, &identity, &error), "%s", error.text);
    return identity.number;
}

static bool read_catalogs(void)
{
    static const char *const paths[] = {"first", "absent", "second/"};

    catalog_free(&catalog);
    return catalog_read(&catalog, paths, ARRAY_LEN(paths), &error);
}

START_TEST(a_good_folder_gives_its_executable)
{
    put_elf_program();
    assert_folder("hello", FOLDER_OK, TARGET);
    ck_assert(folder.parsed && !folder.problem && folder.text.len == strlen(NATIVE));
    ck_assert_uint_eq(folder.code_bytes, elf.len);
}
END_TEST

static const char *const ways_to_hello[] = {".", "./", "../hello/", "../hello/.//", (TARGET "/..")};

START_TEST(any_path_to_a_folder_finds_its_name)
{
    put_program("hello", "hello", NATIVE);
    ck_assert_int_eq(chdir("hello"), 0);
    assert_folder(ways_to_hello[_i], FOLDER_OK, TARGET);
    ck_assert_str_eq(folder.name, "hello");
    ck_assert_str_eq(folder.path, ways_to_hello[_i]);
}
END_TEST

START_TEST(what_is_no_program_folder_is_told_apart)
{
    put_program("My_App", "app", NATIVE "name = 'app'");
    assert_folder("My_App", FOLDER_INVALID, "a catalog would ignore");
    assert_folder("My_App/program.toml", FOLDER_INVALID, "is not a folder");
    assert_folder("nowhere", FOLDER_INVALID, "No such file");
    ck_assert_int_eq(mkdir("hello", 0755), 0);
    assert_folder("hello/", FOLDER_INVALID, "hello/program.toml is missing");
    ck_assert_int_eq(mkfifo("hello/program.toml", 0644), 0);
    assert_folder("hello", FOLDER_INVALID, "not a regular file");
    put("hello/program.toml", "");
    assert_folder("hello", FOLDER_UNSUPPORTED, "add backends = [\"native\"]");
    ck_assert_int_eq(truncate("hello/program.toml", 1 << 30), 0);
    assert_folder("hello", FOLDER_INVALID, "64 KiB (65536 bytes)");
    ck_assert(!folder.parsed && folder.text.len == 0 && strcmp(folder.name, "hello") == 0);
}
END_TEST

START_TEST(the_exact_target_comes_first_and_then_the_others_in_order)
{
    put("hello/program.toml", NATIVE);
    put("hello/sparc64-unknown-linux-gnu/hello", SCRIPT);
    put("hello/" CPU "-apple-darwin/hello", SCRIPT);
    put("hello/" TARGET ".dpkg-new/hello", SCRIPT);
    assert_folder("hello", FOLDER_INVALID, EXECUTABLE " is missing");
    assert_folder("hello", FOLDER_INVALID, "sparc64-unknown-linux-gnu");
    put("hello/" CPU "-alpine-linux-musl/other", SCRIPT);
    put("hello/" CPU "-unknown-linux-musl/hello", SCRIPT);
    assert_folder("hello", FOLDER_OK, CPU "-unknown-linux-musl");
    put("hello/" CPU "-linux/hello", SCRIPT);
    assert_folder("hello", FOLDER_OK, CPU "-linux");
    put(EXECUTABLE, SCRIPT);
    assert_folder("hello", FOLDER_OK, TARGET);
}
END_TEST

static const struct {
    const char *contents, *problem;
} unrunnable[] = {
    {"", "is empty"},
    {"\177E", "truncated ELF"},
    {"echo hello\n", "neither an ELF executable nor a #! script"},
    {"#!/bin/sh\r\n", "carriage return"},
    {"\xef\xbb\xbf" SCRIPT, "byte order mark"},
    {"#! /bin/bash\n\n# hello - temporary wrapper script for .libs/hello\n# Generated by libtool\n",
     "libtool wrapper"},
};

START_TEST(contents_that_cannot_run_are_named)
{
    put("hello/program.toml", NATIVE);
    put(EXECUTABLE, unrunnable[_i].contents);
    assert_folder("hello", FOLDER_INVALID, unrunnable[_i].problem);
}
END_TEST

START_TEST(files_that_cannot_run_are_named)
{
    put("hello/program.toml", NATIVE);
    put_bytes(EXECUTABLE, 0644, SCRIPT, strlen(SCRIPT));
    assert_folder("hello", FOLDER_INVALID, "chmod +x");
    ck_assert(unlink(EXECUTABLE) == 0 && mkfifo(EXECUTABLE, 0755) == 0);
    assert_folder("hello", FOLDER_INVALID, "not a regular file");
    ck_assert(unlink(EXECUTABLE) == 0 && symlink("gone", EXECUTABLE) == 0);
    assert_folder("hello", FOLDER_INVALID, "a link to a file that is missing");
}
END_TEST

START_TEST(an_elf_file_cut_anywhere_is_truncated)
{
    put_elf_program();
    for (size_t len = elf.len - 1; len > 0; len /= 2) {
        ck_assert_int_eq(truncate(EXECUTABLE, (off_t)len), 0);
        assert_folder("hello", FOLDER_INVALID, "truncated ELF");
    }
}
END_TEST

START_TEST(an_elf_header_is_judged_by_what_it_says)
{
    put_elf_program();
    ElfW(Ehdr) *header = (void *)elf.data;

    header->e_shnum = 0;
    put_bytes(EXECUTABLE, 0755, elf.data, 8192);
    assert_folder("hello", FOLDER_INVALID, "truncated ELF");
    header->e_type = ET_REL;
    put_bytes(EXECUTABLE, 0755, elf.data, elf.len);
    assert_folder("hello", FOLDER_INVALID, "an object file");
    header->e_machine = EM_RISCV;
    put_bytes(EXECUTABLE, 0755, elf.data, elf.len);
    assert_folder("hello", FOLDER_INVALID, "another CPU, riscv64");
    assert_folder("hello", FOLDER_INVALID, "this one is " CPU);
}
END_TEST

START_TEST(identities_match_other_hosts)
{
#define NT "name = \"nt\"\nabi = 6\n" NATIVE "view_bytes = 0x1000\nnodes = 2\n"
    put_program("nt", "nt", NT);
    put("nt/source.hash", " \t0123456789abcdef\r\n");
    ck_assert_uint_eq(identity_of("nt", "unread"), 0x467bcacca189d2be);
    put("nt/program.toml", NT "param = 2\n");
    ck_assert_uint_eq(identity_of("nt", "unread"), 0xce24a86c18614d26);
}
END_TEST

START_TEST(without_a_source_hash_every_byte_of_the_executable_counts)
{
    struct identity unused;

    put_elf_program();
    uint64_t first = identity_of("hello", EXECUTABLE);
    put_bytes("./copy", 0755, elf.data, elf.len);
    ck_assert_uint_eq(identity_of("hello", "copy"), first);
    elf.data[elf.len - 1] ^= 1;
    put_bytes("./copy", 0755, elf.data, elf.len);
    ck_assert_uint_ne(identity_of("hello", "copy"), first);
    ck_assert_int_eq(mkfifo("hello/source.hash", 0644), 0);
    ck_assert(!folder_identity(&folder, "copy", &unused, &error));
    ck_assert_ptr_nonnull(strstr(error.text, "source.hash"));
}
END_TEST

START_TEST(a_catalog_lists_well_named_folders_in_order)
{
    static const char *const listed[] = {"first/b", "first/empty", "first/link", "second/a"};

    put_program("first/b", "b", NATIVE);
    put_program("first/b~", "b", NATIVE);
    put_program("first/b.dpkg-new", "b", NATIVE);
    put_program("first/.b", "b", NATIVE);
    put("first/readme", "a plain file");
    put_program("Elsewhere", "link", NATIVE);
    put_program("second/a", "a", NATIVE);
    ck_assert(mkdir("first/empty", 0755) == 0 && symlink("../Elsewhere", "first/link") == 0);
    ck_assert(symlink("gone", "first/dangling") == 0 && symlink("loop", "first/loop") == 0);
    ck_assert(read_catalogs());
    ck_assert_uint_eq(catalog.count, ARRAY_LEN(listed));
    for (size_t i = 0; i < catalog.count; i++) {
        ck_assert_str_eq(catalog.entries[i].folder.path, listed[i]);
        ck_assert_int_eq(catalog.entries[i].folder.state, i == 1 ? FOLDER_INVALID : FOLDER_OK);
    }
}
END_TEST

START_TEST(the_first_with_a_name_wins_unless_it_is_another_backends)
{
    put_program("first/broken", "broken", "nodes: 1");
    put_program("first/life", "life", "backends = ['cuda']");
    put_program("first/life-cpu", "life", NATIVE "name = 'life'");
    put_program("second/broken", "broken", NATIVE);
    put_program("second/life-old", "life", NATIVE "name = 'life'");
    ck_assert(read_catalogs());
    for (size_t i = 0; i < 5; i++)
        ck_assert_int_eq(catalog.entries[i].shadowed, i != 0 && i != 2);
    ck_assert_ptr_eq(catalog_find(&catalog, "broken"), &catalog.entries[0]);
    ck_assert_ptr_eq(catalog_find(&catalog, "life"), &catalog.entries[2]);
    ck_assert_ptr_eq(catalog_find(&catalog, "life-old"), &catalog.entries[4]);
    ck_assert_ptr_null(catalog_find(&catalog, "lif"));
    put("first/broken/program.toml", "");
    ck_assert(read_catalogs());
    ck_assert_ptr_eq(catalog_find(&catalog, "broken"), &catalog.entries[0]);
}
END_TEST

START_TEST(one_folder_too_many_names_the_limit)
{
    char path[32];

    for (int i = 0; i < CATALOG_MAX_FOLDERS; i++) {
        snprintf(path, sizeof path, "first/p%d", i);
        ck_assert(files_make_folder(path, 0755, &error));
    }
    ck_assert(read_catalogs() && catalog.count == CATALOG_MAX_FOLDERS);
    ck_assert(files_make_folder("second/more", 0755, &error) && !read_catalogs());
    ck_assert_ptr_nonnull(strstr(error.text, "limit of 1024"));
}
END_TEST

START_TEST(one_descriptor_is_enough_and_none_is_named)
{
    struct rlimit usual, limit;
    int lowest = dup(STDERR_FILENO);

    put_program("first/hello", "hello", NATIVE);
    ck_assert(close(lowest) == 0 && getrlimit(RLIMIT_NOFILE, &usual) == 0);
    limit = (struct rlimit){(rlim_t)lowest + 1, usual.rlim_max};
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert(read_catalogs() && catalog.entries[0].folder.state == FOLDER_OK);
    limit.rlim_cur--;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert(!read_catalogs() && strstr(error.text, "too many open files"));
    assert_folder("first/hello", FOLDER_INVALID, "too many open files");
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &usual), 0);
}
END_TEST

START_TEST(a_failed_allocation_is_never_a_verdict)
{
    int n = 0;

    put_program("first/a", "a", NATIVE "args = ['1', '2', '3']\nenv = ['A=1']\nsms = 1");
    put_program("first/b", "b", NATIVE "feeds = ['a:t']\nreads = ['a']");
    put_program("second/c", "c", NATIVE "nodes = 0");
    for (;; n++) {
        allocations_left = n;
        bool ok = read_catalogs(), failed_one = allocations_left < 0;

        allocations_left = -1;
        ck_assert(ok != failed_one);
        if (ok)
            break;
        ck_assert_ptr_nonnull(strstr(error.text, "allocate memory"));
    }
    ck_assert(n > 30 && catalog.count == 3);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_unchecked_fixture(tests, make_scratch, remove_scratch);
    tcase_add_checked_fixture(tests, enter_own_folder, NULL);
    tcase_add_test(tests, a_good_folder_gives_its_executable);
    tcase_add_loop_test(tests, any_path_to_a_folder_finds_its_name, 0, ARRAY_LEN(ways_to_hello));
    tcase_add_test(tests, what_is_no_program_folder_is_told_apart);
    tcase_add_test(tests, the_exact_target_comes_first_and_then_the_others_in_order);
    tcase_add_loop_test(tests, contents_that_cannot_run_are_named, 0, ARRAY_LEN(unrunnable));
    tcase_add_test(tests, files_that_cannot_run_are_named);
    tcase_add_test(tests, an_elf_file_cut_anywhere_is_truncated);
    tcase_add_test(tests, an_elf_header_is_judged_by_what_it_says);
    tcase_add_test(tests, identities_match_other_hosts);
    tcase_add_test(tests, without_a_source_hash_every_byte_of_the_executable_counts);
    tcase_add_test(tests, a_catalog_lists_well_named_folders_in_order);
    tcase_add_test(tests, the_first_with_a_name_wins_unless_it_is_another_backends);
    tcase_add_test(tests, one_folder_too_many_names_the_limit);
    tcase_add_test(tests, one_descriptor_is_enough_and_none_is_named);
    tcase_add_test(tests, a_failed_allocation_is_never_a_verdict);
}
