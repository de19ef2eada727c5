/* The ways in that need no daemon: a folder from C, and the pool for Python. */
#include "abi/clock.h"
#include "base/array.h"
#include "bench/house.h"
#include "bench/peer.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    OPENS = 101,
    POOLS = 4 /* as executors.py has them: ours first */
};

/* With no host it says so, and exits at once. */
static double spawn_ms(const char *worker)
{
    posix_spawn_file_actions_t actions;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    uint64_t start = clock_now();
    run_check(posix_spawn(&pid, worker, &actions, NULL, (char *[]){"worker", NULL}, environ) == 0 &&
                  waitpid(pid, NULL, 0) == pid,
              "run the worker");
    double ms = (double)(clock_now() - start) / NS_PER_MS;
    posix_spawn_file_actions_destroy(&actions);
    return ms;
}

static double open_ms(const char *folder)
{
    uint64_t start = clock_now();
    mesh_client *client;

    if (mesh_client_open(&client, NULL, folder) != MESH_CALL_OK)
        run_fail("cannot open the folder: %s", mesh_client_open_error());
    if (house_ask_pid(client) <= 0)
        run_fail("wrong reply");
    double ms = (double)(clock_now() - start) / NS_PER_MS;
    mesh_client_close(client);
    return ms;
}

void row_folder(unsigned nodes)
{
    char path[PATH_MAX], name[PATH_MAX], folder[PATH_MAX];
    double opens[OPENS], spawns[OPENS];

    (void)nodes;
    setenv("MESHVISOR_DAEMON", run_path(path, "%s/meshvisord", run_folders.build), 1);
    house_add(0, "worker", 1, "request_bytes = 65536\npreload = true\n");
    run_path(folder, "%s/catalog/%s", run_folders.temp, house_program_name(name, 0));
    run_path(path, "%s/bench/worker", run_folders.build);
    for (size_t i = 0; i < OPENS; i++) {
        opens[i] = open_ms(folder);
        spawns[i] = spawn_ms(path);
    }
    double ours = report_quantile(opens, OPENS, 0.5), peer = report_quantile(spawns, OPENS, 0.5);
    report_amounts("bare spawn");
    report_amount("ms to the first answer", ours, peer, "at most 3 times, plus 5 ms",
                  ours <= 3 * peer + 5);
}

/* In the order that executors.py prints them. */
static const struct measure {
    const char *what;
    double per_second; /* of the unit that it is shown in */
    unsigned times;    /* that ours must be faster */
    const char *peer;  /* or NULL for the best */
} measures[] = {
    {"first result, ms", 1e3, 3, "loky"},   {"one call, us", 1e6, 6, NULL},
    {"10,000 by submit, ms", 1e3, 4, NULL}, {"10,000 by map, ms", 1e3, 10, NULL},
    {"64 MiB and back, ms", 1e3, 5, NULL},  {"10 segfaults in 500, ms", 1e3, 8, NULL},
};

struct figure {
    char pool[32];
    double amount; /* 0 if the pool did not get it right */
};

static struct figure read_figure(FILE *figures, const struct measure *measure)
{
    struct figure figure = {0};
    char line[128], *rest = line;

    if (!fgets(line, sizeof line, figures))
        run_fail("executors.py failed; it needs Debian's python3-cloudpickle, python3-joblib, "
                 "python3-numpy and python3-pebble");
    snprintf(figure.pool, sizeof figure.pool, "%s", strsep(&rest, "\t"));
    figure.amount = rest ? strtod(rest, NULL) * measure->per_second : 0;
    return figure;
}

static void compare(FILE *figures, const struct measure *measure)
{
    struct figure ours = read_figure(figures, measure), peer = {0};
    char what[80], target[32];

    for (size_t i = 1; i < POOLS; i++) {
        struct figure other = read_figure(figures, measure);

        if (measure->peer ? strcmp(other.pool, measure->peer) == 0
                          : other.amount > 0 && (peer.amount == 0 || other.amount < peer.amount))
            peer = other;
    }
    snprintf(what, sizeof what, "%s (%.8s)", measure->what, peer.pool);
    snprintf(target, sizeof target, "at most 1/%u", measure->times);
    report_amount(what, ours.amount, peer.amount, target,
                  ours.amount > 0 && ours.amount * measure->times <= peer.amount);
}

void row_executor(unsigned nodes)
{
    char script[PATH_MAX];
    int out[2];

    (void)nodes;
    if (!peer_python_usable())
        return;
    run_path(script, "%s/bench/executors.py", run_folders.source);
    run_check(pipe2(out, O_CLOEXEC) == 0, "make a pipe");
    child_exec((const char *[]){peer_python_name(), script, NULL}, -1, out[1]);
    close(out[1]);

    FILE *figures = fdopen(out[0], "r");
    run_check(figures != NULL, "open a pipe");
    report_amounts("best pool");
    for (size_t i = 0; i < ARRAY_LEN(measures); i++)
        compare(figures, &measures[i]);
    fclose(figures);
}
