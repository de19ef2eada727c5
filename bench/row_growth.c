/* What a unit of work costs at ten times the usual callers, payload and log rate. */
#include "abi/clock.h"
#include "base/array.h"
#include "bench/bare.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/payload.h"
#include "bench/printer.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <fcntl.h>
#include <mesh/abi/ops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DIRECT  "request_bytes = 0x100000\nresponse_bytes = 64\n"
#define RELAYED "view_bytes = 0x101000\nrequest = \"0x1000:0x100000,0:64\"\n"

/* Each target allows a tenth more, but that for the CPU time of a crowd's calls. */
#define SAME          1.1
#define SAME_IN_CROWD 1.15

enum {
    GROWTH = 10,
    ROUNDS = 11,
    TURN_MS = 100,
    LONG_TURN_MS = 1000,
    PRINT_GAP_MS = 10,
};

/* A supervisor of its own, under the usual load or ten times that. */
struct side {
    unsigned amount;
    char folder[PATH_MAX];
    pid_t supervisor;
    struct family everyone;
    double idle_kib;
    mesh_client *client;
    struct crowd *crowd;
    uint64_t lines;
    struct result result;
};

struct load {
    const char *name, *unit;
    const char *worker, *keys; /* NULL for the bare server, which has no targets */
    unsigned usual;
    void (*prepare)(struct side *);
    double (*take_turn)(struct side *); /* returns the units of work that it did */
    bool (*is_finished)(void *side);    /* may be NULL */
    double most_cpu;                    /* for a unit of work, as a multiple of the usual */
};

static void gather_callers(struct side *side)
{
    side->crowd = crowd_gather(&crowd_mesh_way, side->amount, PAYLOAD_SMALL);
}

static void gather_bare_callers(struct side *side)
{
    side->crowd = crowd_gather(&bare_way, side->amount, PAYLOAD_SMALL);
}

static double make_calls(struct side *side)
{
    return (double)crowd_call(side->crowd, TURN_MS);
}

/* Long enough that starting and stopping hundreds of threads is a small part of it. */
static double keep_calling(struct side *side)
{
    return (double)crowd_call(side->crowd, LONG_TURN_MS);
}

static double come_and_go(struct side *side)
{
    uint64_t visits = 0, request[PAYLOAD_WORDS];

    (void)side;
    for (uint64_t end = clock_after_ms(TURN_MS); clock_now() < end;) {
        mesh_client *client = house_open(0);

        crowd_call_once(&crowd_mesh_way, client, request, sizeof request, ++visits);
        mesh_client_close(client);
    }
    return (double)visits;
}

static void gather_sender(struct side *side)
{
    side->crowd = crowd_gather(&crowd_mesh_way, 1, (size_t)side->amount * 1024);
}

static double send_kib(struct side *side)
{
    return make_calls(side) * side->amount;
}

static void follow_log(struct side *side)
{
    char meshadm[PATH_MAX], name[PATH_MAX], socket[PATH_MAX], path[PATH_MAX];
    const char *argv[] = {run_path(meshadm, "%s/meshadm", run_folders.build),
                          "logs",
                          house_program_name(name, 0),
                          "-f",
                          "--socket",
                          house_socket(socket),
                          NULL};
    int out =
        open(run_path(path, "%s/followed", side->folder), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    run_check(out >= 0, "make a file for the log");
    family_add(&side->everyone, child_exec(argv, -1, out));
}

static double print_lines(struct side *side)
{
    uint64_t before = side->lines;

    for (unsigned ms = 0; ms < TURN_MS; ms += PRINT_GAP_MS) {
        if (mesh_client_task(side->client, MESH_OP_TASK, side->amount, -1, NULL) != MESH_CALL_OK)
            run_fail("the worker did not print");
        side->lines += side->amount;
        run_sleep_ms(PRINT_GAP_MS);
    }
    return (double)(side->lines - before);
}

static bool has_followed_every_line(void *argument)
{
    const struct side *side = argument;
    char path[PATH_MAX], line[256];
    FILE *file = fopen(run_path(path, "%s/followed", side->folder), "re");
    uint64_t lines = 0;

    run_check(file != NULL, "read the log");
    while (fgets(line, sizeof line, file))
        lines += strstr(line, PRINTER_LINE) != NULL;
    fclose(file);
    return lines == side->lines;
}

static const struct load loads[] = {
    {"32 direct callers", "call", "worker", DIRECT, 32, gather_callers, make_calls, NULL,
     SAME_IN_CROWD},
    {"32 relayed callers", "call", "worker", RELAYED, 32, gather_callers, make_calls, NULL,
     SAME_IN_CROWD},
    {"32 callers of a bare socket server", "call", NULL, NULL, 32, gather_bare_callers, make_calls,
     NULL, 0},
    {"32 direct callers, in long turns", "call", "worker", DIRECT, 32, gather_callers, keep_calling,
     NULL, SAME_IN_CROWD},
    {"32 relayed callers, in long turns", "call", "worker", RELAYED, 32, gather_callers,
     keep_calling, NULL, SAME_IN_CROWD},
    {"32 callers of a bare socket server, in long turns", "call", NULL, NULL, 32,
     gather_bare_callers, keep_calling, NULL, 0},
    {"32 idle callers", "newcomer", "worker", DIRECT, 32, gather_callers, come_and_go, NULL, SAME},
    {"64 KiB direct requests", "KiB", "worker", DIRECT, 64, gather_sender, send_kib, NULL, SAME},
    {"64 KiB relayed requests", "KiB", "worker", RELAYED, 64, gather_sender, send_kib, NULL, SAME},
    {"40 log lines every 10 ms", "line", "printer", "", 40, follow_log, print_lines,
     has_followed_every_line, SAME},
};

static double peak_kib(const struct side *side)
{
    char path[PATH_MAX], text[4096];

    run_read_text(run_path(path, "/proc/%d/status", side->supervisor), text, sizeof text);
    const char *line = strstr(text, "VmHWM:");
    if (line == NULL)
        run_fail("the supervisor has gone");
    return strtod(line + strlen("VmHWM:"), NULL);
}

/* The house is wherever the temporary folder is. */
static void enter(const struct side *side)
{
    run_path(run_folders.temp, "%s", side->folder);
}

static void set_up(struct side *side, const struct load *load)
{
    char log[PATH_MAX];

    run_path(side->folder, "%s/%u", run_folders.temp, side->amount);
    run_make_folder(side->folder);
    run_check(symlink("../../" CHILD_LOG, run_path(log, "%s/" CHILD_LOG, side->folder)) == 0,
              "link to the servers' output");
    enter(side);
    if (load->worker) {
        house_add(0, load->worker, 1, load->keys);
        side->supervisor = house_start(0, 0, "");
        side->client = house_open(0);
    } else {
        side->supervisor = bare_start_server();
    }
    family_add(&side->everyone, getpid());
    family_add_tree(&side->everyone, side->supervisor);
    side->idle_kib = peak_kib(side);
    load->prepare(side);
    load->take_turn(side);
}

static void measure_turn(struct side *side, const struct load *load)
{
    enter(side);
    uint64_t cpu = family_cpu_ns(&side->everyone);
    double work = load->take_turn(side);
    side->result.round_ns[side->result.rounds++] =
        (double)(family_cpu_ns(&side->everyone) - cpu) / work;
}

static double median_ns(struct result result)
{
    return report_quantile(result.round_ns, result.rounds, 0.5);
}

static double added_kib(const struct side *side)
{
    return peak_kib(side) - side->idle_kib;
}

static void print(const struct load *load, const struct side *usual, const struct side *tenfold)
{
    double ratio = report_ratio(&tenfold->result, &usual->result, UNIT_TIME);
    char what[64], target[32];

    printf("  %s\n", load->name);
    snprintf(what, sizeof what, "  ns of CPU a %s", load->unit);
    snprintf(target, sizeof target, "at most %g", load->most_cpu);
    report_paired_amount(what, median_ns(tenfold->result), median_ns(usual->result), ratio,
                         load->worker ? target : NULL, ratio <= load->most_cpu);
    if (!load->worker)
        return;
    report_amount("  supervisor's peak, KiB", peak_kib(tenfold), peak_kib(usual), NULL, true);
    report_amount("  of that, added by the load", added_kib(tenfold), added_kib(usual), "ten times",
                  added_kib(tenfold) <= SAME * GROWTH * added_kib(usual));
}

static void compare(const struct load *load)
{
    static struct side sides[2];
    char folder[PATH_MAX];

    run_path(folder, "%s/%td", run_folders.temp, load - loads);
    for (size_t i = 0; i < 2; i++) {
        run_path(run_folders.temp, "%s", folder);
        sides[i].amount = load->usual * (i == 0 ? 1 : GROWTH);
        set_up(&sides[i], load);
    }
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < 2; i++)
            measure_turn(&sides[(round + i) % 2], load);
    for (size_t i = 0; i < 2 && load->is_finished; i++)
        run_await(load->is_finished, &sides[i], "all of the work to arrive");
    print(load, &sides[0], &sides[1]);
}

/* Each in a process of its own, whose threads and supervisors end with it. */
void row_growth(unsigned nodes)
{
    (void)nodes;
    report_columns("ten times", "usual");
    for (size_t i = 0; i < ARRAY_LEN(loads); i++) {
        pid_t pid = child_fork();
        int status;

        if (pid == 0) {
            compare(&loads[i]);
            _exit(fflush(stdout) != 0);
        }
        if (waitpid(pid, &status, 0) < 0 || status != 0)
            run_fail("%s failed", loads[i].name);
    }
}
