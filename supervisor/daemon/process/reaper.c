#include "daemon/process/reaper.h"

#include "abi/clock.h"
#include "base/array.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Without /proc, pids are probed from 2 up to this far past our newest child. */
enum {
    BLIND_SEARCH = 32768
};

#define LATE_SWEEP_SECONDS 0.003

typedef bool orphan_action(struct reaper *reaper, pid_t pid);

static struct child *find_living(const struct reaper *reaper, pid_t pid)
{
    struct child *child;

    LIST_FOREACH (child, &reaper->children, link)
        if (child->pid == pid && !child->dead)
            return child;
    return NULL;
}

/* For a pid that is, or just was, a child's of ours. */
static struct child *identify(const struct reaper *reaper, pid_t pid)
{
    struct child *child = find_living(reaper, pid);

    if (child)
        return child;
    LIST_FOREACH (child, &reaper->children, link)
        if (child->pid == 0)
            child->look_for_pid(child);
    return find_living(reaper, pid);
}

static pid_t *find_spared(struct reaper *reaper, pid_t pid)
{
    for (size_t i = 0; i < reaper->spared_count; i++)
        if (reaper->spared[i] == pid)
            return &reaper->spared[i];
    return NULL;
}

/* One cheap call, and no race: a child's pid cannot be reused until we reap it. */
bool reaper_is_parent_of(pid_t pid)
{
    siginfo_t info;

    return pid > 0 && waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static bool is_orphan(struct reaper *reaper, pid_t pid)
{
    return reaper_is_parent_of(pid) && !identify(reaper, pid) && !find_spared(reaper, pid);
}

/* NULL unless /proc is there, and numbers processes as our pid namespace does. */
static DIR *list_processes(void)
{
    char self[32] = "";

    if (readlink("/proc/self", self, sizeof self - 1) < 0 || strtol(self, NULL, 10) != getpid())
        return NULL;
    return opendir("/proc");
}

/* Not /proc/self/task/N/children, which many kernels lack. False if it may have missed some. */
static bool for_each_listed_orphan(struct reaper *reaper, orphan_action *act, size_t *count)
{
    DIR *listing = list_processes();

    if (!listing)
        return false;
    for (struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        *count += is_orphan(reaper, pid) && act(reaper, pid);
    }
    bool whole = errno == 0;
    closedir(listing);
    return whole;
}

/* Returns how often `act` accepted one. */
static size_t for_each_orphan(struct reaper *reaper, orphan_action *act)
{
    size_t count = 0;

    if (!for_each_listed_orphan(reaper, act, &count))
        for (pid_t pid = 2; pid < reaper->newest + BLIND_SEARCH; pid++)
            count += is_orphan(reaper, pid) && act(reaper, pid);
    return count;
}

static bool kill_orphan(struct reaper *reaper, pid_t pid)
{
    (void)reaper;
    return kill(pid, SIGKILL) == 0;
}

static bool spare(struct reaper *reaper, pid_t pid)
{
    if (reaper->spared_count == REAPER_MAX_SPARED)
        return false;
    reaper->spared[reaper->spared_count++] = pid;
    return true;
}

/* It may have reached us only since the last were killed. */
static bool kill_and_spare(struct reaper *reaper, pid_t pid)
{
    return kill_orphan(reaper, pid) && spare(reaper, pid);
}

static void report_the_dead(struct reaper *reaper)
{
    reaper->wait_ends = 0;
    for (struct child *child = LIST_FIRST(&reaper->children), *next; child; child = next) {
        next = LIST_NEXT(child, link);
        if (child->dead) {
            LIST_REMOVE(child, link);
            child->on_gone(child);
        }
    }
}

/* Each orphan's death hands us its own children and another SIGCHLD, so this repeats by itself. */
static void sweep(struct reaper *reaper)
{
    if (reaper->wait_ends == 0)
        return;
    if (for_each_orphan(reaper, kill_orphan) > 0) {
        if (clock_now() < reaper->wait_ends)
            return;
        for_each_orphan(reaper, kill_and_spare);
    }
    report_the_dead(reaper);
}

static void start_sweeping(struct reaper *reaper)
{
    if (reaper->wait_ends == 0)
        reaper->wait_ends = clock_now() + NS_PER_S;
}

static void on_late_sweep(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct reaper *reaper = CONTAINER_OF(watcher, struct reaper, late_sweep);

    (void)loop, (void)events;
    start_sweeping(reaper);
    sweep(reaper);
}

static void note_death(struct reaper *reaper, struct child *child, int wait_status)
{
    child->dead = true;
    child->wait_status = wait_status;
    /* At one stroke, which no forking can outrun. The group keeps the number while it has members.
     */
    kill(-child->pid, SIGKILL);
    if (!child->orphans_can_wait(child)) {
        start_sweeping(reaper);
        return;
    }
    if (!ev_is_active(&reaper->late_sweep)) {
        ev_timer_set(&reaper->late_sweep, LATE_SWEEP_SECONDS, 0);
        ev_timer_start(reaper->loop, &reaper->late_sweep);
    }
    LIST_REMOVE(child, link);
    child->on_gone(child);
}

static void on_sigchld(struct ev_loop *loop, ev_signal *watcher, int events)
{
    struct reaper *reaper = CONTAINER_OF(watcher, struct reaper, sigchld);
    int status;

    (void)loop, (void)events;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct child *child = identify(reaper, pid);
        pid_t *spared = find_spared(reaper, pid);

        if (spared)
            *spared = reaper->spared[--reaper->spared_count];
        /* An orphan that we gave up waiting for hands us its children only now. */
        if (spared && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
            start_sweeping(reaper);
        if (child)
            note_death(reaper, child, status);
    }
    sweep(reaper);
}

bool reaper_start(struct reaper *reaper, struct ev_loop *loop, struct error *error)
{
    *reaper = (struct reaper){.loop = loop, .newest = getpid()};
    ev_init(&reaper->late_sweep, on_late_sweep);
    LIST_INIT(&reaper->children);
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_errno(error, "cannot become a subreaper");
    /* Listing every process is slow, and most of us inherit no child. */
    if (waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
        for_each_orphan(reaper, spare);
    ev_signal_init(&reaper->sigchld, on_sigchld, SIGCHLD);
    ev_signal_start(loop, &reaper->sigchld);
    ev_feed_event(loop, &reaper->sigchld, EV_SIGNAL); /* some may have ended already */
    return true;
}

void reaper_watch(struct reaper *reaper, struct child *child)
{
    LIST_INSERT_HEAD(&reaper->children, child, link);
}

void reaper_name(struct reaper *reaper, struct child *child, pid_t pid)
{
    if (pid <= 1 || find_living(reaper, pid))
        return;
    child->pid = pid;
    if (pid > reaper->newest)
        reaper->newest = pid;
}

void reaper_give_up(struct child *child)
{
    LIST_REMOVE(child, link);
    child->on_gone(child);
}

bool reaper_is_idle(const struct reaper *reaper)
{
    return reaper->wait_ends == 0 && !ev_is_active(&reaper->late_sweep);
}

void reaper_tick(struct reaper *reaper)
{
    sweep(reaper);
}
