#include "daemon/process/process.h"

#include "base/array.h"
#include "base/descriptors.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct pipes {
    int ours[PROCESS_DESCRIPTORS], theirs[PROCESS_DESCRIPTORS]; /* by enum fork_file */
};

static void on_status_line(struct lines *lines, const char *bytes, size_t len)
{
    struct process *process = CONTAINER_OF(lines, struct process, status);
    char line[LINES_LONGEST + 1];

    memcpy(line, bytes, len);
    line[len] = '\0';
    if (!process_is_born(process) && strncmp(line, FORK_HAS_PID, strlen(FORK_HAS_PID)) == 0)
        reaper_name(process->reaper, &process->child,
                    (pid_t)strtol(line + strlen(FORK_HAS_PID), NULL, 10));
    else
        process->events->on_status(process, line);
}

static void on_status_end(struct lines *lines)
{
    struct process *process = CONTAINER_OF(lines, struct process, status);

    if (!process_is_born(process))
        ev_timer_start(lines->loop, &process->never_reaped);
}

static void look_for_pid(struct child *child)
{
    lines_drain(&CONTAINER_OF(child, struct process, child)->status);
}

static void on_never_reaped(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    reaper_give_up(&CONTAINER_OF(watcher, struct process, never_reaped)->child);
}

static void on_output_line(struct lines *lines, const char *bytes, size_t len)
{
    struct process *process = CONTAINER_OF(lines, struct process, output);

    if (!process_is_born(process))
        look_for_pid(&process->child);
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

    ev_timer_stop(process->reaper->loop, &process->never_reaped);
    process_close_commands(process);
    lines_close(&process->status);
    lines_close(&process->output);
    process->shortage = limits_end_group(process->limits, process->cgroup);
    confinement_remove_home(process->removal);
    process->events->on_end(process);
}

/* Our ends do not block, and the worker's do. Only a socket can take descriptors to a template. */
static bool open_pipes(struct pipes *pipes, bool for_template, struct error *error)
{
    *pipes = (struct pipes){{-1, -1, -1}, {-1, -1, -1}};
    for (int i = 0; i < PROCESS_DESCRIPTORS; i++) {
        bool we_write = i == FORK_COMMANDS;
        int ends[2];

        if ((for_template && we_write ? socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)
                                      : pipe2(ends, O_CLOEXEC)) < 0)
            return error_errno(error, "cannot make a pipe");
        pipes->ours[i] = ends[we_write];
        pipes->theirs[i] = ends[!we_write];
        if (fcntl(pipes->ours[i], F_SETFL, O_NONBLOCK) < 0)
            return error_errno(error, "cannot make a pipe");
    }
    return true;
}

static void prepare(struct process *process, struct reaper *reaper, const struct limits *limits,
                    const struct process_events *events)
{
    *process = (struct process){.child = {.look_for_pid = look_for_pid,
                                          .orphans_can_wait = orphans_can_wait,
                                          .on_gone = on_gone},
                                .reaper = reaper,
                                .events = events,
                                .limits = limits};
    ev_timer_init(&process->never_reaped, on_never_reaped, 0, 0);
    limits_name_group(limits, process->cgroup);
}

static bool plan_removal(struct process *process, struct error *error)
{
    return !process->confinement ||
           (process->removal = confinement_plan_removal(process->confinement, process->home)) ||
           error_set(error, "out of memory");
}

/* Keeps our ends if it was `started`, which it returns. */
static bool follow(struct process *process, struct pipes *pipes, bool started)
{
    for (int i = 0; i < PROCESS_DESCRIPTORS; i++) {
        descriptors_close(&pipes->theirs[i]);
        if (!started)
            descriptors_close(&pipes->ours[i]);
    }
    if (!started) {
        free(process->removal);
        return false;
    }
    process->commands = pipes->ours[FORK_COMMANDS];
    lines_open(&process->status, process->reaper->loop, pipes->ours[FORK_STATUS], on_status_line);
    lines_open(&process->output, process->reaper->loop, pipes->ours[FORK_OUTPUT], on_output_line);
    process->status.on_end = on_status_end;
    reaper_watch(process->reaper, &process->child);
    return true;
}

static pid_t spawn(struct spawn_plan *plan)
{
    int *referee = &plan->fds[SPAWN_REFEREE_FD];

    *referee = -1;
    if (plan->confinement && plan->confinement->has_sandbox &&
        !sandbox_scopes_signals(&plan->confinement->sandbox) &&
        (*referee = confinement_referee(plan->confinement)) < 0)
        return -1;
    pid_t pid = spawn_child(plan);
    descriptors_close(referee);
    return pid;
}

bool process_start(struct process *process, struct spawn_plan *plan, struct reaper *reaper,
                   const struct process_events *events, struct error *error)
{
    struct pipes pipes;

    prepare(process, reaper, plan->limits, events);
    process->confinement = plan->confinement;
    process->home = plan->home;
    if (!open_pipes(&pipes, plan->is_template, error) || !plan_removal(process, error))
        return follow(process, &pipes, false);
    plan->fds[STDIN_FILENO] = pipes.theirs[FORK_COMMANDS];
    plan->fds[STDOUT_FILENO] = plan->fds[STDERR_FILENO] = pipes.theirs[FORK_OUTPUT];
    plan->fds[MESH_NATIVE_STATUS_FD] = pipes.theirs[FORK_STATUS];
    if (plan->is_template)
        plan->fds[TEMPLATE_OUTPUT_FD] = pipes.theirs[FORK_OUTPUT];
    plan->cgroup = process->cgroup;

    pid_t pid = spawn(plan);
    reaper_name(reaper, &process->child, pid);
    return follow(process, &pipes, pid > 0 || error_errno(error, "cannot fork"));
}

bool process_fork(struct process *process, const struct process *template,
                  struct fork_request *request, const struct process_events *events,
                  struct error *error)
{
    struct pipes pipes;

    prepare(process, template->reaper, template->limits, events);
    if ((process->confinement = template->confinement))
        process->home = confinement_new_home(process->confinement);
    if (!open_pipes(&pipes, false, error) || !plan_removal(process, error))
        return follow(process, &pipes, false);
    memcpy(request->fds, pipes.theirs, sizeof pipes.theirs);
    request->fds[FORK_CGROUP] = request->fds[FORK_RULES] = -1;

    const struct fork_bounds bounds = {process->limits, process->cgroup, process->confinement,
                                       process->home, template->home};
    return follow(process, &pipes,
                  forking_ask(template->commands, request, &bounds) ||
                      error_errno(error, "cannot reach its template"));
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

void process_signal(struct process *process, int number)
{
    pid_t pid = process->child.pid;

    if (process->child.dead)
        return;
    /* A fork may never reach us, if its template is stuck. Its commands end, and so does it. */
    if (!reaper_is_parent_of(pid))
        ev_timer_start(process->reaper->loop, &process->never_reaped);
    else if (kill(-pid, number) < 0) /* just after the fork it has no group of its own yet */
        kill(pid, number);
}
