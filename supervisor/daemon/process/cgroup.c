#include "daemon/process/cgroup.h"

#include "abi/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void close_quietly(int fd)
{
    int code = errno;

    if (fd >= 0)
        close(fd);
    errno = code;
}

static int open_file(const char *group, const char *file, int flags)
{
    int folder = open(group, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int fd = folder < 0 ? -1 : openat(folder, file, flags | O_CLOEXEC);

    close_quietly(folder);
    return fd;
}

bool cgroup_read(const char *group, const char *file, char *text, size_t size)
{
    int fd = open_file(group, file, O_RDONLY);
    ssize_t len = fd < 0 ? -1 : read(fd, text, size - 1);

    close_quietly(fd);
    text[len < 0 ? 0 : len] = '\0';
    return len >= 0;
}

bool cgroup_write(const char *group, const char *file, const char *text)
{
    int fd = open_file(group, file, O_WRONLY);
    bool ok = fd >= 0 && write(fd, text, strlen(text)) >= 0;

    close_quietly(fd);
    return ok;
}

bool cgroup_make(const char *group)
{
    return mkdir(group, 0755) == 0 || errno == EEXIST;
}

bool cgroup_enter(const char *group)
{
    return cgroup_write(group, "cgroup.procs", "0");
}

int cgroup_open_entrance(const char *group)
{
    return open_file(group, "cgroup.procs", O_WRONLY);
}

bool cgroup_join_path(char out[CGROUP_PATH_BYTES], const char *group, const char *name)
{
    if (snprintf(out, CGROUP_PATH_BYTES, "%s/%s", group, name) < CGROUP_PATH_BYTES)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

unsigned long long cgroup_count(const char *group, const char *file, const char *key)
{
    char text[512];

    cgroup_read(group, file, text, sizeof text);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (strcmp(strsep(&line, " "), key) == 0 && line)
            return strtoull(line, NULL, 10);
    return 0;
}

bool cgroup_each_child(const char *group, cgroup_visitor *visit, const char *context)
{
    DIR *listing = opendir(group);
    char child[CGROUP_PATH_BYTES];
    bool ok = true;

    if (!listing)
        return false;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0)
            ok &= cgroup_join_path(child, group, entry->d_name) && visit(child, context);
    closedir(listing);
    return ok;
}

static bool remove_empty(const char *group, const char *context)
{
    /* Only the last step counts, since another thread may be removing a part of it. */
    cgroup_each_child(group, remove_empty, context);
    return rmdir(group) == 0 || errno == ENOENT;
}

bool cgroup_remove(const char *group)
{
    uint64_t deadline = clock_now() + NS_PER_S;

    /* Linux has had the file since 5.14. */
    cgroup_write(group, "cgroup.kill", "1");
    while (cgroup_count(group, "cgroup.events", "populated") > 0 && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    return remove_empty(group, NULL);
}
