/* meshadm map --nats: the same batch of sleeps on three supervisors, and on one of them. */
#include "abi/clock.h"
#include "bench/child.h"
#include "bench/house.h"
#include "bench/network.h"
#include "bench/payload.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <sys/wait.h>

enum {
    MACHINES = 3,
    INPUTS = 300,
    WARM_UP_INPUTS = 30,
    ROUNDS = 3
};

/* The command finds meshadm in $0, and the program's name in $1. */
static void shell(const char *command)
{
    char meshadm[PATH_MAX], name[PATH_MAX];
    const char *argv[] = {"bash", "-o", "pipefail", "-ec", command, meshadm, name, NULL};
    int status;

    run_path(meshadm, "%s/meshadm", run_folders.build);
    house_program_name(name, 0);
    run_check(waitpid(child_exec(argv, -1, -1), &status, 0) > 0, "wait for a command");
    if (status != 0)
        run_fail("this failed: %s", command);
}

static void tell_all_but_one(const char *verb)
{
    char command[PATH_MAX];

    for (unsigned machine = 1; machine < MACHINES; machine++)
        shell(run_path(command, "\"$0\" %s \"$1\" --socket '%s/control-%u'", verb, run_folders.temp,
                       machine));
}

static double inputs_a_second(unsigned count)
{
    char command[PATH_MAX];
    uint64_t start = clock_now();

    shell(run_path(command,
                   "count=$(seq -f %%064g %u | \"$0\" map \"$1\" --arg %d --nats %s | wc -l)\n"
                   "test $count = %u",
                   count, PAYLOAD_ARG_NAP, network_url(), count));
    return count * (double)NS_PER_S / (double)(clock_now() - start);
}

static double take_turn(const char *verb)
{
    tell_all_but_one(verb);
    inputs_a_second(WARM_UP_INPUTS);
    return inputs_a_second(INPUTS);
}

void row_spread(unsigned nodes)
{
    double on_one[ROUNDS], on_all[ROUNDS];

    (void)nodes;
    network_start();
    network_start_machines(MACHINES, false, 1, "request_bytes = 64\n");
    for (unsigned machine = 0; machine < MACHINES; machine++)
        mesh_client_close(network_open(machine));
    for (size_t i = 0; i < ROUNDS; i++) {
        on_one[i] = take_turn("stop");
        on_all[i] = take_turn("start");
    }
    double ours = report_quantile(on_all, ROUNDS, 0.5), peer = report_quantile(on_one, ROUNDS, 0.5);
    report_amounts("on one");
    report_amount("inputs a second", ours, peer, "at least 2.7", ours >= 2.7 * peer);
}
