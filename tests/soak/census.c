/* Counts what the supervisor holds, and compares that with what it held after the warm-up. */
#include "abi/atomics.h"
#include "abi/task_file.h"
#include "daemon/crash/archive.h"
#include "daemon/crash/crash.h"
#include "tests/soak/soak.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The sanitizer's heap keeps what was freed, and maps as it pleases. */
#if defined(__SANITIZE_ADDRESS__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED __has_feature(address_sanitizer)
#else
#define SANITIZED false
#endif

/* Free it with globfree(). */
static glob_t find(const char *folder, const char *pattern)
{
    char path[2 * PATH_MAX];
    glob_t found = {0};

    snprintf(path, sizeof path, "%s/%s", folder, pattern);
    glob(path, GLOB_NOSORT, NULL, &found);
    return found;
}

static uint64_t sum_over(glob_t found, uint64_t (*measure)(const char *path))
{
    uint64_t sum = 0;

    for (size_t i = 0; i < found.gl_pathc; i++)
        sum += measure(found.gl_pathv[i]);
    globfree(&found);
    return sum;
}

static uint64_t one(const char *path)
{
    (void)path;
    return 1;
}

static uint64_t count_pieces(const char *path, int end, const char *containing)
{
    FILE *file = fopen(path, "re");
    char *piece = NULL;
    size_t room = 0;
    uint64_t count = 0;

    while (file && getdelim(&piece, &room, end, file) > 0)
        count += strstr(piece, containing) != NULL;
    free(piece);
    if (file)
        fclose(file);
    return count;
}

static uint64_t words(const char *path)
{
    return count_pieces(path, ' ', "");
}

static uint64_t lines(const char *path)
{
    return count_pieces(path, '\n', "");
}

static uint64_t memfd_lines(const char *path)
{
    return count_pieces(path, '\n', "/memfd:");
}

static uint64_t bytes_in_memory(const char *path, off_t start)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint64_t bytes = 0;

    for (off_t end;
         (start = lseek(fd, start, SEEK_DATA)) >= 0 && (end = lseek(fd, start, SEEK_HOLE)) > start;
         start = end)
        bytes += (uint64_t)(end - start);
    if (fd >= 0)
        close(fd);
    return bytes;
}

static bool leads_to(const char *path, const char *part_of_name)
{
    char target[PATH_MAX] = "";

    return readlink(path, target, sizeof target - 1) > 0 && strstr(target, part_of_name);
}

static uint64_t mailbox_kib(const char *path)
{
    return leads_to(path, "/memfd:meshvisor-mailbox") ? bytes_in_memory(path, 0) / 1024 : 0;
}

/* Before the payloads, a page file keeps as many pages as were ever leased at once. */
static uint64_t payload_kib(const char *path)
{
    return leads_to(path, "/memfd:meshvisor-pages")
               ? bytes_in_memory(path, sizeof(struct page_file)) / 1024
               : 0;
}

static uint64_t anonymous_kib(const char *path)
{
    FILE *file = fopen(path, "re");
    char line[256];
    uint64_t kib = 0;

    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "RssAnon:", strlen("RssAnon:")) == 0)
            kib = strtoull(line + strlen("RssAnon:"), NULL, 10);
    if (file)
        fclose(file);
    return kib;
}

static void cross_off(const glob_t *found, const char *name)
{
    for (size_t i = 0; i < found->gl_pathc; i++)
        if (found->gl_pathv[i][0] && strcmp(strrchr(found->gl_pathv[i], '/') + 1, name) == 0)
            found->gl_pathv[i][0] = '\0';
}

static uint64_t is_left(const char *path)
{
    return path[0] != '\0';
}

/* Data and images that no crash report names, and reports beyond their limit. */
static uint64_t crash_leftovers(const char *folder)
{
    glob_t reports = find(folder, "*.report"), images = find(folder, "*.image"),
           data = find(folder, "*.data");
    uint64_t beyond = reports.gl_pathc - clock_earlier(reports.gl_pathc, ARCHIVE_MAX_REPORTS);

    for (size_t i = 0; i < reports.gl_pathc; i++) {
        uint64_t id = strtoull(strrchr(reports.gl_pathv[i], '/') + 1, NULL, 10);
        Meshpb__CrashReport *report = archive_read_report(folder, id, &(struct error){0});
        char name[32];

        snprintf(name, sizeof name, "%" PRIu64 ".data", id);
        cross_off(&data, name);
        if (report) {
            cross_off(&images, report->image);
            record_free(report);
        }
    }
    globfree(&reports);
    return beyond + sum_over(images, is_left) + sum_over(data, is_left);
}

enum source {
    FROM_PROC,
    FROM_STATE,
    FROM_HEAP_GAUGE,
    FROM_LEASE_GAUGE
};

/*
 * The tolerances. The heap's is for buffers that keep their largest size, and the resident size's
 * for the gaps between blocks. A background thread maps a heap of its own when it first needs one.
 */
static const struct item {
    const char *name;
    enum source source;
    const char *pattern;
    uint64_t (*measure)(const char *path);
    uint64_t tolerance;
    bool is_none; /* even after the warm-up */
    bool holds_crashes, needs_real_heap;
} items[CENSUS_ITEMS] = {
    {"descriptors", FROM_PROC, "fd/*", one, .tolerance = 0},
    {"processes", FROM_PROC, "task/*/children", words, .tolerance = 0},
    {"threads", FROM_PROC, "task/*", one, .tolerance = 0},
    {"images", FROM_STATE, "images/*", one, .tolerance = 0},
    {"state_files", FROM_STATE, "*", one, .tolerance = 0},
    {"crash_leftovers", FROM_STATE, "crashes", crash_leftovers, .is_none = true},
    {"shared_mappings", FROM_PROC, "maps", memfd_lines, .tolerance = 0},
    {"mappings", FROM_PROC, "maps", lines, .tolerance = 16, .needs_real_heap = true},
    {"leased_pages", FROM_LEASE_GAUGE, .is_none = true},
    {"payload_kib", FROM_PROC, "fd/*", payload_kib, .is_none = true},
    {"mailbox_kib", FROM_PROC, "fd/*", mailbox_kib, .tolerance = 64},
    {"heap_kib", FROM_HEAP_GAUGE, .tolerance = 256, .holds_crashes = true},
    {"resident_kib", FROM_PROC, "status", anonymous_kib, .tolerance = 16384, .holds_crashes = true,
     .needs_real_heap = true},
};

static uint64_t measure(const struct site *site, const struct item *item)
{
    char folder[PATH_MAX];

    if (item->source == FROM_LEASE_GAUGE)
        return LOAD_ORDERED(&site->ledger->gauge.leased_pages);
    if (item->source == FROM_HEAP_GAUGE)
        return LOAD_ORDERED(&site->ledger->gauge.heap_bytes) / 1024;
    if (item->source == FROM_PROC)
        snprintf(folder, sizeof folder, "/proc/%d", site->supervisor);
    else
        snprintf(folder, sizeof folder, "%s/state", site->folder);
    return sum_over(find(folder, item->pattern), item->measure);
}

static bool is_complete(const struct site *site, const Meshpb__Program *status)
{
    const struct program *program = site->cast->programs;

    while (strcmp(program->name, status->name) != 0)
        program++;
    return status->online == program->nodes && !status->upgrading &&
           (status->standby_pid != 0) == (strstr(program->keys, STANDBY) != NULL);
}

/* False if some program has yet to get all its processes. */
static bool ask_programs(const struct site *site, struct census *census)
{
    const Meshpb__Reply *reply = administrator_ask(site, MESHPB__COMMAND__METRICS, "", 0);
    bool complete = reply->n_programs == site->cast->count;

    census->crash_bytes = 0;
    for (size_t i = 0; i < reply->n_programs; i++) {
        uint64_t crashes = reply->programs[i]->totals->crashes;

        complete &= is_complete(site, reply->programs[i]);
        if (crashes > 0)
            census->crash_bytes += clock_earlier(crashes - 1, CRASHES_KEPT) * sizeof(struct crash);
    }
    return complete;
}

static bool await_reading(const struct site *site, uint64_t end)
{
    const uint64_t *readings = &site->ledger->gauge.readings;

    for (uint64_t wanted = LOAD_ORDERED(readings) + 1; LOAD_ORDERED(readings) < wanted; nap(10000))
        if (clock_now() > end)
            return false;
    return true;
}

static bool is_skipped(const struct item *item)
{
    return SANITIZED && item->needs_real_heap;
}

static bool is_in_excess(const struct census *census, const struct census *first, size_t i)
{
    if (!first)
        return items[i].is_none && census->amounts[i] > 0;

    uint64_t crash_kib =
        items[i].holds_crashes ? (census->crash_bytes - first->crash_bytes) / 1024 : 0;

    return !is_skipped(&items[i]) &&
           census->amounts[i] > first->amounts[i] + items[i].tolerance + crash_kib;
}

static bool has_excess(const struct census *census, const struct census *first)
{
    for (size_t i = 0; i < CENSUS_ITEMS; i++)
        if (is_in_excess(census, first, i))
            return true;
    return false;
}

static void print(const struct census *census)
{
    fputs("census", stdout);
    for (size_t i = 0; i < CENSUS_ITEMS; i++) {
        if (is_skipped(&items[i]))
            printf(" %s=skipped-under-asan", items[i].name);
        else
            printf(" %s=%" PRIu64, items[i].name, census->amounts[i]);
    }
    printf(" crash_kib=%" PRIu64 "\n", census->crash_bytes / 1024);
}

/* False if the supervisor is not at rest by then. */
static bool count(const struct site *site, struct census *census, uint64_t end)
{
    while (!ask_programs(site, census))
        if (!await_reading(site, end))
            return false;
    if (!await_reading(site, end))
        return false;
    for (size_t i = 0; i < CENSUS_ITEMS; i++)
        census->amounts[i] = measure(site, &items[i]);
    return true;
}

struct census census_take(const struct site *site, const struct census *first)
{
    struct census census = {0};
    uint64_t end = clock_now() + 2 * PATIENCE_NS;

    if (!count(site, &census, end))
        ledger_complain(site->ledger, "the supervisor does not come to rest");
    /* What is only on its way out gets time to go. */
    while (has_excess(&census, first) && count(site, &census, end))
        continue;
    print(&census);
    for (size_t i = 0; i < CENSUS_ITEMS; i++)
        if (is_in_excess(&census, first, i))
            ledger_complain(site->ledger, "%s stays too high", items[i].name);
    return census;
}
