#include "daemon/process/subtree.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/cleanup.h"
#include "base/descriptors.h"
#include "daemon/process/delegation.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEAF "supervisor"

/* So that the names below it always fit. */
enum {
    LONGEST_DELEGATED = CGROUP_PATH_BYTES - 128
};

static bool choose(struct subtree *subtree, const char *named, struct error *error)
{
    if (!named && !delegation_find(subtree->delegated, error))
        return false;
    if (strlen(named ? named : subtree->delegated) > LONGEST_DELEGATED)
        return error_set(error, "the cgroup's path is longer than %d bytes", LONGEST_DELEGATED);
    if (named)
        snprintf(subtree->delegated, sizeof subtree->delegated, "%s", named);
    return !named || delegation_check(named, error);
}

/*
 * A record lock, since a child that is between fork and exec would keep any other kind alive. Those
 * are lost when any descriptor of the file is closed, so it is on one that we have no use for.
 */
static bool lock(struct subtree *subtree, struct error *error)
{
    char path[CGROUP_PATH_BYTES];

    if (!cgroup_join_path(path, subtree->delegated, "cgroup.threads") ||
        (subtree->lock = open(path, O_WRONLY | O_CLOEXEC)) < 0)
        return error_errno(error, "cannot write to the cgroup %s", subtree->delegated);
    if (fcntl(subtree->lock, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return error_set(error, "another supervisor has the cgroup %s", subtree->delegated);
    return true;
}

static bool move_in(struct subtree *subtree, struct error *error)
{
    char name[48], leaf[CGROUP_PATH_BYTES];

    snprintf(name, sizeof name, DELEGATION_PREFIX "%" PRIx64, clock_now());
    if (cgroup_join_path(subtree->path, subtree->delegated, name) &&
        cgroup_join_path(leaf, subtree->path, LEAF) && cgroup_make(subtree->path) &&
        cgroup_make(leaf) && cgroup_enter(leaf))
        return true;
    error_errno(error, "cannot move into a new cgroup in %s", subtree->delegated);
    cgroup_remove(subtree->path);
    subtree->path[0] = '\0';
    return false;
}

static bool remove_if_left_over(const char *child, const char *ours)
{
    return !delegation_is_a_supervisors(child) || strcmp(child, ours) == 0 || cgroup_remove(child);
}

static bool remove_if_a_programs(const char *child, const char *leaf_name)
{
    return strcmp(strrchr(child, '/') + 1, leaf_name) == 0 || cgroup_remove(child);
}

/* The kernel refuses this in a group that has processes of its own. */
static bool enable(struct subtree *subtree, const char *change)
{
    if (cgroup_write(subtree->delegated, "cgroup.subtree_control", change) &&
        cgroup_write(subtree->path, "cgroup.subtree_control", change))
        return true;
    if (errno == ENOENT)
        error_set(&subtree->lack, "the cgroup %s was not given the controller for it",
                  subtree->delegated);
    else
        error_errno(&subtree->lack, "cannot enable the controller for it in the cgroup %s",
                    subtree->delegated);
    return false;
}

bool subtree_open(struct subtree *subtree, const char *choice, struct ev_loop *loop,
                  struct error *error)
{
    const char *named = choice && choice[0] == '/' ? choice : NULL;

    *subtree =
        (struct subtree){.lock = -1, .loop = loop, .lack = {"the supervisor has --cgroup none"}};
    if (choice && strcmp(choice, "none") == 0)
        return true;
    if (!choose(subtree, named, &subtree->lack) || !lock(subtree, &subtree->lack) ||
        !move_in(subtree, &subtree->lack)) {
        descriptors_close(&subtree->lock);
        return !named || error_set(error, "%s", subtree->lack.text);
    }
    cgroup_each_child(subtree->delegated, remove_if_left_over, subtree->path);
    subtree->has_pids =
        enable(subtree, "+pids"); /* first, since no key is to be told of its lack */
    subtree->has_cpu = enable(subtree, "+cpu");
    subtree->has_memory = enable(subtree, "+memory");
    return subtree_thread(subtree) || error_errno(error, "cannot start a thread");
}

struct job_thread *subtree_thread(struct subtree *subtree)
{
    subtree->has_thread =
        subtree->has_thread || job_thread_start(&subtree->changes, subtree->loop, NULL);
    return subtree->has_thread ? &subtree->changes : NULL;
}

void subtree_close(struct subtree *subtree)
{
    if (!subtree->path[0])
        return;
    cgroup_each_child(subtree->path, remove_if_a_programs, LEAF);
    /* Only a group that hands down no controller can take a process, us or our successor. */
    cgroup_write(subtree->path, "cgroup.subtree_control", "-cpu -memory -pids");
    cgroup_write(subtree->delegated, "cgroup.subtree_control", "-cpu -memory -pids");
    if (cgroup_enter(subtree->delegated))
        cgroup_remove(subtree->path);
}

struct removal {
    struct cleanup cleanup;
    char group[CGROUP_PATH_BYTES];
};

static bool remove_group(struct cleanup *cleanup)
{
    return cgroup_remove(CONTAINER_OF(cleanup, struct removal, cleanup)->group);
}

static void free_removal(struct cleanup *cleanup)
{
    free(CONTAINER_OF(cleanup, struct removal, cleanup));
}

void subtree_remove_later(struct subtree *subtree, const char *group)
{
    struct removal *removal = malloc(sizeof *removal);

    if (!removal) {
        rmdir(group); /* it is nearly always empty, and this does not wait for it to be */
        return;
    }
    removal->cleanup = (struct cleanup){.attempt = remove_group, .end = free_removal};
    snprintf(removal->group, sizeof removal->group, "%s", group);
    cleanup_start(&removal->cleanup, &subtree->changes);
}
