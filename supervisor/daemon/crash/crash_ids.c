#include "daemon/crash/crash_ids.h"

#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RESERVED ".reserved"

uint64_t crash_ids_parse(const char *name, const char *suffix)
{
    size_t digits = strspn(name, "0123456789");

    if (name[0] == '0' || digits > 18 || strcmp(name + digits, suffix) != 0)
        return 0;
    return strtoull(name, NULL, 10);
}

uint64_t crash_ids_open(struct crash_ids *ids, const char *folder)
{
    DIR *listing = opendir(folder);
    uint64_t highest_report = 0;

    *ids = (struct crash_ids){.folder = folder};
    if (!listing)
        return 0;
    for (struct dirent *entry; (entry = readdir(listing));) {
        uint64_t reserved = crash_ids_parse(entry->d_name, RESERVED);
        uint64_t report = crash_ids_parse(entry->d_name, ".report");

        if (reserved > ids->reserved)
            ids->reserved = reserved;
        if (report > highest_report)
            highest_report = report;
    }
    closedir(listing);
    return highest_report > ids->reserved ? highest_report : ids->reserved;
}

static bool path_of(char path[PATH_MAX], const struct crash_ids *ids, uint64_t id,
                    struct error *error)
{
    char name[32];

    snprintf(name, sizeof name, "%" PRIu64 RESERVED, id);
    return files_join(path, ids->folder, name, error);
}

bool crash_ids_reserve(struct crash_ids *ids, uint64_t highest, struct error *error)
{
    char from[PATH_MAX], to[PATH_MAX];

    if (!path_of(from, ids, ids->reserved, error) || !path_of(to, ids, highest, error))
        return false;
    if (rename(from, to) < 0) {
        if (errno != ENOENT)
            return error_errno(error, "cannot rename %s", from);
        if (!files_create(to, 0600, "", 0, error))
            return false;
    }
    ids->reserved = highest;
    return files_sync(ids->folder, error);
}
