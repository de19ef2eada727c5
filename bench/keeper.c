#include "bench/keeper.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/files.h"
#include "bench/family.h"
#include "bench/report.h"
#include "bench/roudi.h"
#include "bench/run.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* This bounds every wait in a row, so that no timed call has to pay for a timeout. */
    ROW_LIMIT_S = 180,
    TERM_MS = 3000,
    KILL_MS = 5000,
    SWEEP_STEP_MS = 5,
    LOG_TAIL_BYTES = 2000
};

/* Blocked, and taken only while waiting for a row, so that none cuts the clearing up short. */
static sigset_t awaited;

void keeper_begin(void)
{
    static const int signals[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};

    sigemptyset(&awaited);
    for (size_t i = 0; i < ARRAY_LEN(signals); i++)
        sigaddset(&awaited, signals[i]);
    sigprocmask(SIG_BLOCK, &awaited, NULL);
    /* Orphans become our children, whose ids cannot be reused until we reap them. */
    run_check(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0, "become a subreaper");
    run_check(access("/proc/thread-self/children", R_OK) == 0, "read /proc/thread-self/children");
}

static void make_folders(void)
{
    const char *parent = getenv("TMPDIR");

    if (parent == NULL || parent[0] != '/')
        parent = "/tmp";
    run_path(run_folders.temp, "%s/meshvisor-bench.XXXXXX", parent);
    run_path(run_folders.memory, "/dev/shm/meshvisor-bench.XXXXXX");
    run_check(mkdtemp(run_folders.temp) != NULL, "make a temporary folder");
    if (mkdtemp(run_folders.memory) == NULL) {
        rmdir(run_folders.temp);
        run_fail("cannot make a folder in /dev/shm");
    }
}

static pid_t start_row(const struct row *row, unsigned nodes)
{
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    report_title(row->name, row->about, nodes);
    if (child_place(row->placement))
        row->run(nodes);
    else
        report_skipped("this row", "it needs two CPUs");
    _exit(fflush(stdout) != 0);
}

/* True if it succeeded. `interruption` is set to a signal that came first. */
static bool wait_for_row(pid_t pid, int *interruption)
{
    uint64_t deadline = clock_now() + ROW_LIMIT_S * NS_PER_S;
    const struct timespec step = {.tv_sec = ROW_LIMIT_S / 10};
    int status;

    while (clock_now() < deadline) {
        int signal = sigtimedwait(&awaited, NULL, &step);

        if (signal > 0 && signal != SIGCHLD) {
            *interruption = signal;
            return false;
        }
        if (waitpid(pid, &status, WNOHANG) != pid)
            continue;
        if (WIFSIGNALED(status))
            fprintf(stderr, "bench: the row died: %s\n", strsignal(WTERMSIG(status)));
        return status == 0;
    }
    fprintf(stderr, "bench: the row did not finish in %d s\n", ROW_LIMIT_S);
    return false;
}

/* Signals each child once, and each orphan as it comes to us. True once none is left. */
static bool sweep(int signal, int32_t ms)
{
    uint64_t deadline = clock_after_ms(ms);
    struct family told = {0};

    while (clock_now() < deadline) {
        struct family children = {0};

        family_add_children(&children, getpid());
        if (children.count == 0)
            return true;
        for (size_t i = 0; i < children.count; i++) {
            pid_t pid = children.pids[i];

            if (waitpid(pid, NULL, WNOHANG) != 0 || family_has(&told, pid))
                continue;
            kill(pid, signal);
            kill(pid, SIGCONT);
        }
        told = children;
        run_sleep_ms(SWEEP_STEP_MS);
    }
    return false;
}

static void show_log(void)
{
    char path[PATH_MAX], tail[LOG_TAIL_BYTES];
    FILE *log = fopen(run_path(path, "%s/" CHILD_LOG, run_folders.temp), "re");

    if (log == NULL)
        return;
    /* This fails on a shorter file, which is then read from its start. */
    fseek(log, -LOG_TAIL_BYTES, SEEK_END);
    size_t len = fread(tail, 1, sizeof tail, log);
    if (len > 0)
        fprintf(stderr, "bench: the servers' last output:\n%.*s\n", (int)len, tail);
    fclose(log);
}

static bool clear_up(void)
{
    roudi_kill();
    bool clean = sweep(SIGTERM, TERM_MS) || sweep(SIGKILL, KILL_MS);
    roudi_remove_files();
    clean = files_remove_tree(run_folders.temp) && clean;
    clean = files_remove_tree(run_folders.memory) && clean;
    if (!clean)
        fprintf(stderr, "bench: processes or files of %s are left\n", run_folders.temp);
    return clean;
}

static void die_of(int number)
{
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &awaited, NULL);
}

bool keeper_run(const struct row *row, unsigned nodes)
{
    int interruption = 0;

    make_folders();
    if (row->needs_roudi)
        roudi_start();
    bool ok = wait_for_row(start_row(row, nodes), &interruption);
    if (!ok && interruption == 0)
        show_log();
    ok = clear_up() && ok;
    if (interruption != 0)
        die_of(interruption);
    return ok;
}
