#include "daemon/process/forking.h"

#include "base/array.h"
#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * A request that waits for its cgroup, which the loop must not make. It has copies of all that it
 * needs, so nobody waits for it. The fork enters through a descriptor: a pid that we wrote could be
 * a stranger's by then.
 */
struct late_request {
    struct job job;
    int template;
    struct fork_request request;
    struct limits limits;
    char cgroup[CGROUP_PATH_BYTES];
};

static bool ask(int template, const struct fork_request *request)
{
    return mesh_fork_ask(template, request) || errno == EPIPE || errno == ECONNRESET;
}

static void close_copies(struct late_request *late)
{
    descriptors_close(&late->template);
    for (int i = 0; i < FORK_FILES; i++)
        descriptors_close(&late->request.fds[i]);
}

static void make_group_and_ask(struct job *job)
{
    struct late_request *late = CONTAINER_OF(job, struct late_request, job);
    int *fds = late->request.fds;

    if (!limits_make_group(&late->limits, late->cgroup) ||
        (fds[FORK_CGROUP] = cgroup_open_entrance(late->cgroup)) < 0)
        dprintf(fds[FORK_STATUS], FORK_HAS_FAILED "cannot make its cgroup: %s\n", strerror(errno));
    else if (!ask(late->template, &late->request))
        dprintf(fds[FORK_STATUS], FORK_HAS_FAILED "cannot reach its template: %s\n",
                strerror(errno));
    close_copies(late);
}

static void free_request(struct job *job)
{
    free(CONTAINER_OF(job, struct late_request, job));
}

static bool copy_descriptor(int *fd)
{
    return (*fd = fcntl(*fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

bool forking_ask(int template, const struct fork_request *request, const struct limits *limits,
                 const char *cgroup)
{
    if (!cgroup[0])
        return ask(template, request);

    struct late_request *late = malloc(sizeof *late);
    if (!late)
        return false;
    *late = (struct late_request){
        {.work = make_group_and_ask, .done = free_request}, template, *request, *limits, ""};
    snprintf(late->cgroup, sizeof late->cgroup, "%s", cgroup);
    bool ok = copy_descriptor(&late->template);
    for (int i = 0; i < FORK_CGROUP; i++)
        ok &= copy_descriptor(&late->request.fds[i]);
    if (ok) {
        job_thread_add(&limits->subtree->changes, &late->job);
    } else {
        close_copies(late);
        free(late);
    }
    return ok;
}
