/* The two sides of the Python row. Each is a caller.py, which makes and times its own calls. */
#include "bench/child.h"
#include "bench/house.h"
#include "bench/peer.h"
#include "bench/report.h"
#include "bench/run.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct script {
    pid_t pid;
    int orders;
    FILE *reports;
};

static struct script ours, pool;

const char *peer_python_name(void)
{
    const char *name = getenv("BENCH_PYTHON");

    return name != NULL ? name : "/usr/bin/python3";
}

static void use_this_build(void)
{
    char path[PATH_MAX];

    setenv("PYTHONPATH", run_path(path, "%s/python", run_folders.build), 1);
}

/* Arguments end at the first that is NULL. */
static struct script start_script(const char *side, const char *socket, const char *program)
{
    char path[PATH_MAX];
    int in[2] = {-1, -1}, out[2] = {-1, -1};

    run_path(path, "%s/bench/caller.py", run_folders.source);
    run_check(pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0, "make pipes");
    const char *argv[] = {peer_python_name(), "-B", path, side, socket, program, NULL};
    struct script script = {child_exec(argv, in[0], out[1]), in[1], fdopen(out[0], "r")};
    run_check(script.reports != NULL, "open a pipe");
    close(in[0]);
    close(out[1]);
    return script;
}

bool peer_python_usable(void)
{
    char problem[512] = "";

    if (strchr(peer_python_name(), '/') == NULL)
        child_need(peer_python_name(), "python3");
    use_this_build();
    struct script probe = start_script("probe", NULL, NULL);
    if (fgets(problem, sizeof problem, probe.reports) == NULL)
        run_fail("%s could not run caller.py", peer_python_name());
    problem[strcspn(problem, "\n")] = '\0';
    if (problem[0] != '\0')
        report_skipped("this row", problem);
    return problem[0] == '\0';
}

static uint64_t order(const struct script *script, size_t calls, double *each_ns)
{
    double ns;

    if (dprintf(script->orders, "%zu %d\n", calls, each_ns != NULL) < 0 ||
        fread(&ns, sizeof ns, 1, script->reports) != 1 ||
        (each_ns != NULL && fread(each_ns, sizeof *each_ns, calls, script->reports) != calls))
        run_fail("caller.py failed");
    return (uint64_t)ns;
}

static pid_t start_ours(const struct work *work)
{
    return peer_direct.start(work);
}

static void connect_ours(const struct work *work)
{
    char socket[PATH_MAX], program[PATH_MAX];

    (void)work;
    mesh_client_close(house_open(0));
    ours = start_script("meshvisor", house_socket(socket), house_program_name(program, 0));
}

static pid_t our_caller(void)
{
    return ours.pid;
}

static uint64_t batch_ours(size_t calls, double *each_ns)
{
    return order(&ours, calls, each_ns);
}

static pid_t start_pool(const struct work *work)
{
    (void)work;
    pool = start_script("pool", NULL, NULL);
    return pool.pid;
}

static uint64_t batch_pool(size_t calls, double *each_ns)
{
    return order(&pool, calls, each_ns);
}

const struct peer peer_python = {.name = "meshvisor",
                                 .start = start_ours,
                                 .connect = connect_ours,
                                 .batch = batch_ours,
                                 .helper = our_caller};
const struct peer peer_pool = {
    .name = "ProcessPoolExecutor", .start = start_pool, .batch = batch_pool};
