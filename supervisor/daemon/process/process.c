#include "daemon/process/process.h"

#include "base/array.h"
#include "base/descriptors.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    COMMANDS,
    STATUS,
    OUTPUT
};

static void on_status_line(struct lines *lines, const char *bytes, size_t len)
{
    struct process *process = CONTAINER_OF(lines, struct process, status);
    char line[LINES_LONGEST + 1];

    memcpy(line, bytes, len);
    line[len] = '\0';
    process->events->on_status(process, line);
}

static void on_output_line(struct lines *lines, const char *bytes, size_t len)
{
    struct process *process = CONTAINER_OF(lines, struct process, output);

    process->events->on_output(process, bytes, len);
}

/*
 * An orphan that runs nodes holds a pipe: the real worker under a wrapper script, or a child that a
 * task forked. And if we closed the commands, whoever asked for the stop must find nothing left.
 */
static bool orphans_can_wait(struct child *child)
{
    const struct process *process = CONTAINER_OF(child, struct process, child);

    return process->commands >= 0 && lines_have_ended(&process->status) &&
           lines_have_ended(&process->output);
}

static void on_gone(struct child *child)
{
    struct process *process = CONTAINER_OF(child, struct process, child);

    process_close_commands(process);
    lines_close(&process->status);
    lines_close(&process->output);
    process->shortage = limits_end_group(process->limits, process->cgroup);
    process->events->on_end(process);
}

/* Our end does not block, and the worker's does. */
static bool open_pipe(int *ours, int *theirs, bool we_write)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    return fcntl(*ours, F_SETFL, O_NONBLOCK) == 0;
}

bool process_start(struct process *process, struct spawn_plan *plan, struct reaper *reaper,
                   struct ev_loop *loop, const struct process_events *events, struct error *error)
{
    int ours[PROCESS_DESCRIPTORS] = {-1, -1, -1}, theirs[PROCESS_DESCRIPTORS] = {-1, -1, -1};
    bool ok = true;

    for (int i = 0; i < PROCESS_DESCRIPTORS && ok; i++)
        ok = open_pipe(&ours[i], &theirs[i], i == COMMANDS) ||
             error_errno(error, "cannot make a pipe");
    plan->fds[STDIN_FILENO] = theirs[COMMANDS];
    plan->fds[STDOUT_FILENO] = plan->fds[STDERR_FILENO] = theirs[OUTPUT];
    plan->fds[MESH_NATIVE_STATUS_FD] = theirs[STATUS];

    *process = (struct process){.child = {.orphans_can_wait = orphans_can_wait, .on_gone = on_gone},
                                .events = events,
                                .commands = ours[COMMANDS],
                                .limits = plan->limits};
    limits_name_group(plan->limits, process->cgroup);
    plan->cgroup = process->cgroup;
    if (ok && (process->child.pid = spawn_child(plan)) < 0)
        ok = error_errno(error, "cannot fork");
    for (int i = 0; i < PROCESS_DESCRIPTORS; i++) {
        descriptors_close(&theirs[i]);
        if (!ok)
            descriptors_close(&ours[i]);
    }
    if (!ok)
        return false;

    lines_open(&process->status, loop, ours[STATUS], on_status_line);
    lines_open(&process->output, loop, ours[OUTPUT], on_output_line);
    reaper_watch(reaper, &process->child);
    return true;
}

bool process_tell(const struct process *process, const char *format, ...)
{
    char line[128];

    TEXT_FORMAT_ARGUMENTS(line, format);
    return process->commands < 0 || write(process->commands, line, strlen(line)) >= 0 ||
           errno == EPIPE || errno == EAGAIN;
}

void process_close_commands(struct process *process)
{
    descriptors_close(&process->commands);
}

void process_signal(const struct process *process, int number)
{
    /* Just after the fork it has no group of its own yet. */
    if (!process->child.dead && kill(-process->child.pid, number) < 0)
        kill(process->child.pid, number);
}
