/* The kill test's supervisor and its catalog. */
#include "tests/tools/chaos.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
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

uint64_t number_from(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    if (end == text || *end != '\0')
        errx(2, "%s is not a number", text);
    return number;
}

uint64_t seed_from(const char *text)
{
    uint64_t seed = text ? number_from(text) : clock_now() % UINT32_MAX;

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("seed %" PRIu64 "\n", seed);
    return seed;
}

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
    /* So that a Ctrl-C, or a signal from timeout(1), reaches only us. */
    if (child == 0)
        setpgid(0, 0);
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

uint32_t traits_of(const struct site *site, const struct program *program)
{
    return (program->takes_poison ? TRAIT_TAKES_POISON : 0U) |
           (program->has_window ? TRAIT_HAS_WINDOW : 0U) | (program->hangs ? TRAIT_HANGS : 0U) |
           (program->is_huge ? TRAIT_HUGE : 0U) | (program->is_steady ? TRAIT_STEADY : 0U) |
           (program->emits ? TRAIT_EMITS : 0U) | (program->is_kept ? TRAIT_KEPT : 0U) |
           (program->is_sandboxed && site->has_sandboxes ? TRAIT_SANDBOXED : 0U);
}

/* One edition in four needs another task file, or another view if that loses no records. */
static void write_layout(FILE *file, const struct program *program, uint32_t traits,
                         uint32_t edition)
{
    const unsigned payload = payload_limit(traits);
    const unsigned window = program->has_window ? 2 * payload : 0;
    bool differs = edition % 4 == 3;

    if (program->has_window)
        fprintf(file, "request = \"0:%u,%u:%u\"\nview_abi = %d\n", payload, payload, payload,
                differs && !program->has_inbox);
    else
        fprintf(file, "request_bytes = %u\n", payload + (differs ? 0x10000 : 0));
    if (program->has_inbox)
        fprintf(file,
                "inbox = \"%u:128:%d\"\ninbox_type = \"part\"\npolicy = \"periodic\"\nhz = 100\n",
                window, RECORD_BYTES);
    if (program->feeds)
        fprintf(file, "feeds = [\"%s:part\"]\n", program->feeds);
    fprintf(file, "view_bytes = %u\n", window + (program->has_inbox ? 0x10000 : 0));
}

/* A sandbox passes on none of our variables, and LeakSanitizer cannot work in one. */
static void write_surroundings(FILE *file, uint32_t traits, uint32_t edition)
{
    const char *ledger = getenv(LEDGER_VARIABLE);

    fprintf(file, "env = [\"EDITION=%u\", \"%s=%s\"%s]\n", edition, LEDGER_VARIABLE, ledger,
            traits & TRAIT_SANDBOXED ? ", \"ASAN_OPTIONS=detect_leaks=0\"" : "");
    if (traits & TRAIT_SANDBOXED)
        fprintf(file, "sandbox = true\nwrite_paths = [\"%s\"]\n", ledger);
}

/* Whole or not at all, since a scan may be reading it. */
void site_revise(const struct site *site, const struct program *program, uint32_t edition)
{
    char draft[PATH_MAX], path[PATH_MAX];
    uint32_t traits = traits_of(site, program);

    snprintf(draft, sizeof draft, "%s/draft", site->folder);
    snprintf(path, sizeof path, "%s/catalog/%s/program.toml", site->folder, program->name);
    FILE *file = fopen(draft, "w");
    if (!file)
        err(1, "%s", draft);
    /* A worker that is killed while idle in its first second counts as a failure, and waits. */
    fprintf(file,
            "backends = [\"native\"]\nautostart = true\nbackoff_ms = 1\nbackoff_max_ms = 1\n"
            "counters = [\"runs\"]\nnodes = %u\nretries = %u\nparam = %u\n%s",
            program->nodes, program->retries, traits, program->keys);
    fprintf(file, "args = [\"%s\", \"%s\"]\n", program->is_plain ? "plain" : "extended",
            program->feeds ? program->feeds : "");
    if (program->threaded && !strstr(program->keys, POOL))
        fputs("isolation = \"thread\"\n", file);
    if (program->hangs)
        fprintf(file, "cancel_ms = %d\n", CANCEL_MS);
    if (program->is_kept)
        fputs("max_tasks = 1\n", file);
    write_surroundings(file, traits, edition);
    write_layout(file, program, traits, edition);
    if (fclose(file) != 0 || rename(draft, path) < 0)
        err(1, "%s", path);
}

uint64_t site_count_log_lines(const struct site *site, const char *words)
{
    char text[PATH_MAX];
    uint64_t count = 0;

    for (size_t i = 0; i < site->cast->count; i++) {
        snprintf(text, sizeof text, "%s/state/logs/%s.log", site->folder,
                 site->cast->programs[i].name);
        FILE *file = fopen(text, "re");
        if (!file)
            continue;
        while (fgets(text, sizeof text, file))
            count += strstr(text, words) != NULL;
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
    site_revise(site, program, 0);
    uname(&system);
    len += (size_t)snprintf(path + len, sizeof path - len, "/%s-linux", system.machine);
    make_folder(path);
    snprintf(path + len, sizeof path - len, "/%s", program->name);
    copy_executable(worker, path);
}

static _Noreturn void exec_supervisor(const struct site *site, const char *meshvisord)
{
    char catalog[PATH_MAX], state[PATH_MAX], output[PATH_MAX];
    const char *log_size = site->cast->log_size;

    snprintf(catalog, sizeof catalog, "%s/catalog", site->folder);
    snprintf(state, sizeof state, "%s/state", site->folder);
    snprintf(output, sizeof output, "%s/stderr", site->folder);
    dup2(open(output, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
    execl(meshvisord, meshvisord, "--catalog", catalog, "--state", state, "--socket", site->socket,
          "--no-watch", log_size ? "--log-size" : NULL, log_size, (char *)NULL);
    err(1, "%s", meshvisord);
}

static bool answers(const struct site *site, const char *name)
{
    mesh_client *client;
    bool answered = mesh_client_open(&client, site->socket, name) == MESH_CALL_OK &&
                    mesh_client_task(client, VICTIM_OP_NOTHING, 0, 1000, NULL) == MESH_CALL_OK;

    mesh_client_close(client);
    return answered;
}

static void await_program(const struct site *site, const char *name)
{
    for (uint64_t end = clock_now() + PATIENCE_NS; !answers(site, name); nap(1000))
        if (clock_now() > end || waitpid(site->supervisor, NULL, WNOHANG) != 0)
            errx(1, "%s did not start; see %s", name, site->folder);
}

void site_open(struct site *site, const struct cast *cast, const char *meshvisord,
               const char *worker, uint64_t seed)
{
    const char *temporary = getenv("TMPDIR");
    char path[PATH_MAX];

    snprintf(site->folder, sizeof site->folder, "%s/chaos-XXXXXX", temporary ? temporary : "/tmp");
    /* Guests must reach the socket. */
    if (!mkdtemp(site->folder) || chmod(site->folder, 0710) < 0)
        err(1, "%s", site->folder);
    snprintf(site->socket, sizeof site->socket, "%s/control", site->folder);
    snprintf(path, sizeof path, "%s/ledger", site->folder);
    site->cast = cast;
    site->ledger = ledger_map(path);
    site->ledger->seed = seed;
    setenv(LEDGER_VARIABLE, path, 1);
    snprintf(path, sizeof path, "%s/catalog", site->folder);
    make_folder(path);
    for (size_t i = 0; i < site->cast->count; i++)
        add_program(site, &site->cast->programs[i], worker);

    if ((site->supervisor = fork_tied(SIGTERM)) == 0)
        exec_supervisor(site, meshvisord);
    for (size_t i = 0; i < site->cast->count; i++)
        await_program(site, site->cast->programs[i].name);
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

void site_close(const struct site *site)
{
    if (site->ledger->complaints > 0)
        errx(1, "failed; the ledger, and the logs with any worker's complaints, are in %s",
             site->folder);
    nftw(site->folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}
