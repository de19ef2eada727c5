#include "daemon/process/delegation.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* The group in which systemd runs a unit's ExecStartPost and the like. */
#define SYSTEMD_HELPERS ".control"

enum {
    SYSTEMD_PATIENCE_MS = 5000
};

static bool is_unified(const char *path)
{
    struct statfs facts;

    return statfs(path, &facts) == 0 && facts.f_type == CGROUP2_SUPER_MAGIC;
}

static bool find_own(char group[CGROUP_PATH_BYTES])
{
    const char *mount = is_unified("/sys/fs/cgroup") ? "/sys/fs/cgroup" : "/sys/fs/cgroup/unified";
    char text[4096];

    cgroup_read("/proc/self", "cgroup", text, sizeof text);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, "0::/", 4) == 0)
            return cgroup_join_path(group, mount, line + 4) && is_unified(group);
    return false;
}

static bool has_mark(const char *group, const char *name)
{
    char value;

    return getxattr(group, name, &value, 1) == 1 && value == '1';
}

static bool holds_only_us(const char *group)
{
    char ours[16], listed[32];

    snprintf(ours, sizeof ours, "%d\n", getpid());
    return cgroup_read(group, "cgroup.procs", listed, sizeof listed) && strcmp(listed, ours) == 0;
}

/* Returns -1 if it could not be started. */
static pid_t start_systemctl(const char *unit, int output)
{
    char *const argv[] = {"/bin/systemctl", "--user", "show",       "--property=Delegate",
                          "--value",        "--",     (char *)unit, NULL};
    posix_spawn_file_actions_t actions;
    pid_t pid;

    if (posix_spawn_file_actions_init(&actions) != 0)
        return -1;
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) != 0 ||
        posix_spawn(&pid, argv[0], &actions, NULL, argv, environ) != 0)
        pid = -1;
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

/* In systemd 252 a user's manager marks no cgroup, so it has to be asked. */
static bool users_manager_says_so(const char *group)
{
    char manager[48], answer[8] = "";
    int ends[2];

    snprintf(manager, sizeof manager, "/user@%u.service/", geteuid());
    if (!strstr(group, manager) || !holds_only_us(group) || pipe2(ends, O_CLOEXEC) < 0)
        return false;
    pid_t pid = start_systemctl(strrchr(group, '/') + 1, ends[1]);
    close(ends[1]);
    bool yes = poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, SYSTEMD_PATIENCE_MS) == 1 &&
               read(ends[0], answer, sizeof answer - 1) > 0 && strcmp(answer, "yes\n") == 0;
    close(ends[0]);
    if (pid > 0) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    return yes;
}

bool delegation_find(char group[CGROUP_PATH_BYTES], struct error *error)
{
    if (!find_own(group))
        return error_set(error, "cgroup v2 is not mounted");
    if (!has_mark(group, "user.delegate") && !has_mark(group, "trusted.delegate") &&
        !users_manager_says_so(group))
        return error_set(error, "no cgroup was delegated to the supervisor (it needs a unit of its "
                                "own with Delegate=yes, or --cgroup)");
    return delegation_check(group, error);
}

bool delegation_is_a_supervisors(const char *child)
{
    return strncmp(strrchr(child, '/') + 1, DELEGATION_PREFIX, strlen(DELEGATION_PREFIX)) == 0;
}

static bool holds_no_stranger(const char *child, const char *exempt)
{
    return delegation_is_a_supervisors(child) || strcmp(strrchr(child, '/') + 1, exempt) == 0 ||
           cgroup_count(child, "cgroup.events", "populated") == 0;
}

bool delegation_check(const char *group, struct error *error)
{
    char text[32];

    if (access(group, F_OK) < 0)
        return error_errno(error, "cannot use the cgroup %s", group);
    if (!is_unified(group))
        return error_set(error, "%s is not a cgroup of version 2", group);
    if (!cgroup_read(group, "cgroup.type", text, sizeof text)) /* which every other one has */
        return error_set(error, "%s is the whole machine's cgroup", group);
    bool is_empty = cgroup_read(group, "cgroup.procs", text, sizeof text) && !text[0];
    if (!(is_empty || holds_only_us(group)) ||
        !cgroup_each_child(group, holds_no_stranger, SYSTEMD_HELPERS))
        return error_set(error, "the cgroup %s holds other processes", group);
    return true;
}
