#include "daemon/process/forking.h"

#include "base/array.h"
#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * A request that waits for its cgroup or its sandbox, which the loop must not make. It has copies
 * of all that it needs, so nobody waits for it. The fork enters through a descriptor: a pid that we
 * wrote could be a stranger's by then.
 */
struct late_request {
    struct job job;
    int template;
    struct fork_request request;
    struct fork_bounds bounds;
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

static bool add_cgroup(struct fork_request *request, const struct fork_bounds *bounds,
                       struct error *error)
{
    return (limits_make_group(bounds->limits, bounds->cgroup) &&
            (request->fds[FORK_CGROUP] = cgroup_open_entrance(bounds->cgroup)) >= 0) ||
           error_errno(error, "cannot make its cgroup");
}

/* It may read what main left in the template's home. */
static bool add_rules(struct fork_request *request, const struct fork_bounds *bounds,
                      struct error *error)
{
    const struct confinement *confinement = bounds->confinement;
    char shared[PATH_MAX];

    confinement_name_home(confinement, bounds->home, request->home);
    confinement_name_home(confinement, bounds->templates_home, shared);
    if (!confinement_make_home(confinement, bounds->home))
        return error_errno(error, "cannot make %s", request->home);
    if (!confinement->has_sandbox)
        return true;
    request->fds[FORK_RULES] =
        sandbox_make_rules(&confinement->sandbox,
                           &(struct sandbox_own){request->home, shared, SANDBOX_FOR_FORK}, error);
    return request->fds[FORK_RULES] >= 0;
}

static void prepare_and_ask(struct job *job)
{
    struct late_request *late = CONTAINER_OF(job, struct late_request, job);
    struct error error;

    if ((late->cgroup[0] && !add_cgroup(&late->request, &late->bounds, &error)) ||
        (late->bounds.confinement && !add_rules(&late->request, &late->bounds, &error)) ||
        !(ask(late->template, &late->request) || error_errno(&error, "cannot reach its template")))
        dprintf(late->request.fds[FORK_STATUS], FORK_HAS_FAILED "%s\n", error.text);
    close_copies(late);
}

static void free_request(struct job *job)
{
    struct late_request *late = CONTAINER_OF(job, struct late_request, job);

    confinement_release(late->bounds.confinement);
    free(late);
}

static bool copy_descriptor(int *fd)
{
    return (*fd = fcntl(*fd, F_DUPFD_CLOEXEC, 0)) >= 0;
}

bool forking_ask(int template, const struct fork_request *request, const struct fork_bounds *bounds)
{
    if (!bounds->cgroup[0] && !bounds->confinement)
        return ask(template, request);

    struct job_thread *thread = subtree_thread(bounds->limits->subtree);
    struct late_request *late = thread ? malloc(sizeof *late) : NULL;
    if (!late)
        return false;
    *late = (struct late_request){.job = {.work = prepare_and_ask, .done = free_request},
                                  .template = template,
                                  .request = *request,
                                  .bounds = *bounds,
                                  .limits = *bounds->limits};
    snprintf(late->cgroup, sizeof late->cgroup, "%s", bounds->cgroup);
    late->bounds.cgroup = late->cgroup;
    late->bounds.limits = &late->limits;
    confinement_hold(late->bounds.confinement);

    bool ok = copy_descriptor(&late->template);
    for (int i = 0; i < FORK_CGROUP; i++)
        ok &= copy_descriptor(&late->request.fds[i]);
    if (ok) {
        job_thread_add(thread, &late->job);
    } else {
        close_copies(late);
        free_request(&late->job);
    }
    return ok;
}
