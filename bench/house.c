#include "bench/house.h"

#include "bench/child.h"
#include "bench/payload.h"
#include "bench/report.h"
#include "bench/run.h"
#include "sandbox/sandbox.h"

#include <signal.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

struct opening {
    char name[PATH_MAX];
    mesh_client *client;
};

char *house_socket(char out[PATH_MAX])
{
    return run_path(out, "%s/control", run_folders.temp);
}

char *house_program_name(char out[PATH_MAX], unsigned program)
{
    return run_path(out, "bench-%u", program);
}

void house_write_manifest(unsigned program, unsigned nodes, const char *keys)
{
    char name[PATH_MAX], path[PATH_MAX], manifest[512];

    snprintf(manifest, sizeof manifest, "backends = [\"native\"]\nautostart = true\nnodes = %u\n%s",
             nodes, keys);
    run_path(path, "%s/catalog/%s/program.toml", run_folders.temp,
             house_program_name(name, program));
    unlink(path);
    run_write_file(path, manifest);
}

void house_add(unsigned program, const char *worker, unsigned nodes, const char *keys)
{
    char name[PATH_MAX], target[PATH_MAX], path[PATH_MAX], built[PATH_MAX];
    struct utsname system;

    uname(&system);
    house_program_name(name, program);
    run_make_folder(run_path(target, "%s/catalog/%s/%s-unknown-linux-gnu", run_folders.temp, name,
                             system.machine));
    run_path(built, "%s/bench/%s", run_folders.build, worker);
    run_check(symlink(built, run_path(path, "%s/%s", target, name)) == 0, "link to the worker");
    house_write_manifest(program, nodes, keys);
}

pid_t house_start(unsigned programs, unsigned nodes, const char *keys)
{
    char daemon[PATH_MAX], catalog[PATH_MAX], state[PATH_MAX], socket[PATH_MAX];

    run_path(daemon, "%s/meshvisord", run_folders.build);
    run_path(catalog, "%s/catalog", run_folders.temp);
    run_path(state, "%s/state", run_folders.temp);
    house_socket(socket);
    for (unsigned i = 0; i < programs; i++)
        house_add(i, "worker", nodes, keys);

    const char *argv[] = {daemon, "--catalog", catalog, "--state", state, "--socket", socket, NULL};
    return child_exec(argv, -1, -1);
}

bool house_can_sandbox(void)
{
    struct error error;

    if (sandbox_is_possible(&error))
        return true;
    report_skipped("the sandbox", error.text);
    return false;
}

static bool answers(void *arg)
{
    struct opening *opening = arg;
    char socket[PATH_MAX];

    if (mesh_client_open(&opening->client, house_socket(socket), opening->name) != MESH_CALL_OK)
        return false;
    mesh_status status = mesh_client_task(opening->client, PAYLOAD_OP_PID, 0, 1000, NULL);
    if (status == MESH_CALL_OK || status == MESH_CALL_FAILED)
        return true;
    mesh_client_close(opening->client);
    return false;
}

mesh_client *house_open(unsigned program)
{
    struct opening opening;

    house_program_name(opening.name, program);
    run_await(answers, &opening, "meshvisord to run the worker");
    return opening.client;
}

pid_t house_ask_pid(mesh_client *client)
{
    const mesh_reply *reply;
    mesh_status status = mesh_client_task(client, PAYLOAD_OP_PID, 0, -1, &reply);

    if (status == MESH_CALL_CRASHED || status == MESH_CALL_INTERRUPTED)
        return 0;
    if (status != MESH_CALL_OK)
        run_fail("a task ended as %s: %s", mesh_status_name(status), reply->message);
    return (pid_t)reply->result;
}

uint64_t house_crash(mesh_client *client)
{
    const mesh_reply *reply;
    mesh_status status = mesh_client_task(client, PAYLOAD_OP_SEGFAULT, 0, -1, &reply);

    if (status != MESH_CALL_CRASHED || reply->signal != SIGSEGV)
        run_fail("a segfault ended as %s: %s", mesh_status_name(status), reply->message);
    return reply->crash_id;
}
