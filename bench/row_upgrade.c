/*
 * The longest pause that a busy caller sees while its program is upgraded, to an image that takes
 * 2 s to get ready. Beside each upgrade is as long a time without one, which shows the pauses that
 * the machine makes by itself.
 */
#include "abi/clock.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <stdio.h>
#include <sys/wait.h>

enum {
    UPGRADES = 9,
    SET_UP_MS = 2000,
    CALLS_PER_LOOK = 4096
};

#define TARGET_MS 2.0

/*
 * In ms: the longest gap between two answers, and the longest that a new process's first one ended.
 */
struct pauses {
    double any, at_switch;
};

/* Process ids rise, unless they wrap, which would only hide one switch. */
static void time_calls(mesh_client *client, struct pauses *pauses, uint64_t *last)
{
    static pid_t newest;

    for (int i = 0; i < CALLS_PER_LOOK; i++) {
        pid_t pid = house_ask_pid(client);
        uint64_t now = clock_now();
        double gap = (double)(now - *last) / NS_PER_MS;

        if (pid == 0)
            run_fail("a call was lost");
        if (gap > pauses->any)
            pauses->any = gap;
        if (pid > newest && newest > 0 && gap > pauses->at_switch)
            pauses->at_switch = gap;
        newest = pid > newest ? pid : newest;
        *last = now;
    }
}

/* Calls until the child has ended, or without one until the time. */
static struct pauses keep_calling(mesh_client *client, pid_t child, uint64_t until)
{
    struct pauses pauses = {0};
    uint64_t last = clock_now();
    int status = 0;

    do
        time_calls(client, &pauses, &last);
    while (child ? waitpid(child, &status, WNOHANG) == 0 : last < until);
    if (status != 0)
        run_fail("meshadm upgrade failed");
    return pauses;
}

/* A further argument changes the image, and means nothing to the worker. */
static const char *keys_for(char out[128], const char *isolation, unsigned version)
{
    snprintf(out, 128, "isolation = \"%s\"\nargs = [\"%d\", \"%u\"]\n", isolation,
             version > 0 ? SET_UP_MS : 0, version);
    return out;
}

static pid_t begin_upgrade(void)
{
    char meshadm[PATH_MAX], socket[PATH_MAX], name[PATH_MAX];
    const char *argv[] = {run_path(meshadm, "%s/meshadm", run_folders.build),
                          "--socket",
                          house_socket(socket),
                          "upgrade",
                          house_program_name(name, 0),
                          NULL};

    return child_exec(argv, -1, -1);
}

/* Several nodes are a pool, which rolls. */
void row_upgrade(unsigned nodes)
{
    const char *isolation = nodes > 1 ? "process" : "thread";
    double during[UPGRADES], at_switch[UPGRADES], without[UPGRADES];
    char keys[128];

    house_start(1, nodes, keys_for(keys, isolation, 0));
    mesh_client *client = house_open(0);
    for (unsigned i = 0; i < UPGRADES; i++) {
        uint64_t start = clock_now();

        house_write_manifest(0, nodes, keys_for(keys, isolation, i + 1));
        struct pauses pauses = keep_calling(client, begin_upgrade(), 0);
        during[i] = pauses.any;
        at_switch[i] = pauses.at_switch;
        if (clock_now() - start < SET_UP_MS * NS_PER_MS)
            run_fail("the upgrade was over before its image could have got ready");
        without[i] = keep_calling(client, 0, 2 * clock_now() - start).any;
    }

    double median = report_quantile(during, UPGRADES, 0.5);
    double worst = report_quantile(during, UPGRADES, 1);
    report_amounts("no upgrade");
    report_amount("longest pause in ms, median", median, report_quantile(without, UPGRADES, 0.5),
                  "under 2 ms", median < TARGET_MS);
    report_amount("longest pause in ms, worst of 9", worst, report_quantile(without, UPGRADES, 1),
                  "under 2 ms", worst < TARGET_MS);
    if (nodes == 1) /* in a pool, another node answers meanwhile */
        report_amount("at the switch itself, worst of 9", report_quantile(at_switch, UPGRADES, 1),
                      0, NULL, false);
}
