/* The kill test's supervisor and its catalog. */
#include "tests/tools/chaos.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <mesh/client.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#define POOL "isolation = \"process\"\n"

const struct program programs[PROGRAMS] = {
    {"pool", POOL "nodes = 3\n", .takes_poison = true},
    {"threads", "nodes = 2\n", .threaded = true, .takes_poison = true},
    {"pool-again", POOL "nodes = 2\nstandby = true\n", .retries = 2, .takes_poison = true},
    /* No poison, so that every death blames all its calls, and their runs have a bound. */
    {"threads-again", "nodes = 2\n", .retries = 1, .threaded = true},
    {"window", "view_bytes = 0xa0000\nrequest = \"0:0x50000,0x50000:0x50000\"\nnodes = 1\n",
     .takes_poison = true, .has_window = true},
};

void nap(uint32_t microseconds)
{
    struct timespec length = clock_timespec(microseconds * NS_PER_US);

    nanosleep(&length, NULL);
}

pid_t fork_tied(int death_signal)
{
    pid_t parent = getpid(), child = fork();

    if (child < 0)
        err(1, "fork");
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, death_signal) < 0 || getppid() != parent))
        _exit(1);
    return child;
}

static void make_folder(const char *path)
{
    if (mkdir(path, 0700) < 0)
        err(1, "%s", path);
}

static void copy_executable(const char *from, const char *to)
{
    int in = open(from, O_RDONLY), out = open(to, O_WRONLY | O_CREAT, 0700);
    ssize_t sent;

    while ((sent = sendfile(out, in, NULL, 1 << 30)) > 0)
        continue;
    if (sent < 0)
        err(1, "cannot copy %s to %s", from, to);
    close(in);
    close(out);
}

/* Whole or not at all, since a survey may be reading it. One edition in four has larger pages. */
static void write_manifest(const struct site *site, const struct program *program, uint32_t edition)
{
    char draft[PATH_MAX], path[PATH_MAX];

    snprintf(draft, sizeof draft, "%s/draft", site->folder);
    snprintf(path, sizeof path, "%s/catalog/%s/program.toml", site->folder, program->name);
    FILE *file = fopen(draft, "w");
    if (!file)
        err(1, "%s", draft);
    /* A worker that is killed while idle in its first second counts as a failure, and waits. */
    fprintf(file,
            "backends = [\"native\"]\nautostart = true\nbackoff_ms = 1\nbackoff_max_ms = 1\n"
            "env = [\"%s=%s/ledger\", \"EDITION=%u\"]\nretries = %u\nparam = %d\n%s",
            LEDGER_VARIABLE, site->folder, edition, program->retries, program->takes_poison,
            program->keys);
    if (!program->has_window)
        fprintf(file, "request_bytes = %#x\n", edition % 4 == 3 ? 0x60000 : 0x50000);
    if (fclose(file) != 0 || rename(draft, path) < 0)
        err(1, "%s", path);
}

void site_revise(const struct site *site, const struct program *program, uint32_t edition)
{
    write_manifest(site, program, edition);
    kill(site->supervisor, SIGHUP);
}

uint64_t site_count_upgrades(const struct site *site)
{
    char text[PATH_MAX];
    uint64_t count = 0;

    for (size_t i = 0; i < PROGRAMS; i++) {
        snprintf(text, sizeof text, "%s/state/logs/%s.log", site->folder, programs[i].name);
        FILE *file = fopen(text, "re");
        if (!file)
            continue;
        while (fgets(text, sizeof text, file))
            count += strstr(text, "upgraded to image") != NULL;
        fclose(file);
    }
    return count;
}

static void add_program(const struct site *site, const struct program *program, const char *worker)
{
    char path[PATH_MAX];
    struct utsname system;
    size_t len = (size_t)snprintf(path, sizeof path, "%s/catalog/%s", site->folder, program->name);

    make_folder(path);
    write_manifest(site, program, 0);
    uname(&system);
    len += (size_t)snprintf(path + len, sizeof path - len, "/%s-linux", system.machine);
    make_folder(path);
    snprintf(path + len, sizeof path - len, "/%s", program->name);
    copy_executable(worker, path);
}

static _Noreturn void exec_supervisor(const struct site *site, const char *meshvisord)
{
    char catalog[PATH_MAX], state[PATH_MAX], output[PATH_MAX];

    snprintf(catalog, sizeof catalog, "%s/catalog", site->folder);
    snprintf(state, sizeof state, "%s/state", site->folder);
    snprintf(output, sizeof output, "%s/stderr", site->folder);
    dup2(open(output, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
    execl(meshvisord, meshvisord, "--catalog", catalog, "--state", state, "--socket", site->socket,
          "--no-watch", (char *)NULL);
    err(1, "%s", meshvisord);
}

static bool answers(const struct site *site, const char *name)
{
    mesh_client *client;
    bool answered = mesh_client_open(&client, site->socket, name) == MESH_CALL_OK &&
                    mesh_client_task(client, 0, 0, 1000, NULL) == MESH_CALL_OK;

    mesh_client_close(client);
    return answered;
}

static void await_program(const struct site *site, const char *name)
{
    for (uint64_t end = clock_now() + PATIENCE_NS; !answers(site, name); nap(1000))
        if (clock_now() > end || waitpid(site->supervisor, NULL, WNOHANG) != 0)
            errx(1, "%s did not start; see %s", name, site->folder);
}

void site_open(struct site *site, const char *meshvisord, const char *worker)
{
    const char *temporary = getenv("TMPDIR");
    char path[PATH_MAX];

    snprintf(site->folder, sizeof site->folder, "%s/chaos-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(site->folder))
        err(1, "%s", site->folder);
    snprintf(site->socket, sizeof site->socket, "%s/control", site->folder);
    snprintf(path, sizeof path, "%s/ledger", site->folder);
    site->ledger = ledger_map(path);
    snprintf(path, sizeof path, "%s/catalog", site->folder);
    make_folder(path);
    for (size_t i = 0; i < PROGRAMS; i++)
        add_program(site, &programs[i], worker);

    if ((site->supervisor = fork_tied(SIGTERM)) == 0)
        exec_supervisor(site, meshvisord);
    for (size_t i = 0; i < PROGRAMS; i++)
        await_program(site, programs[i].name);
}

void site_stop(struct site *site)
{
    int status;

    kill(site->supervisor, SIGTERM);
    if (waitpid(site->supervisor, &status, 0) < 0 || status != 0)
        ledger_complain(site->ledger, "the supervisor did not end in good order");
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void site_remove(const struct site *site)
{
    nftw(site->folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}
