#include "bench/network.h"

#include "bench/child.h"
#include "bench/house.h"
#include "bench/run.h"
#include "proto/link.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t server;
static char url[PATH_MAX];

/* Where Debian puts it, and where tools/packages does. */
static const char *find_server(char path[PATH_MAX])
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");

    if (access(run_path(path, "/usr/sbin/nats-server"), X_OK) == 0)
        return path;
    if (cache && cache[0])
        run_path(path, "%s/meshvisor/nats-server", cache);
    else
        run_path(path, "%s/.cache/meshvisor/nats-server", home ? home : "");
    if (access(path, X_OK) == 0)
        return path;
    child_need("nats-server", "nats-server");
    return "nats-server";
}

static bool listens(void *unused)
{
    char path[PATH_MAX], text[512];

    (void)unused;
    run_read_text(run_path(path, "%s/nats-server_%d.ports", run_folders.temp, server), text,
                  sizeof text);
    const char *start = strstr(text, "nats://"), *end = start ? strchr(start, '"') : NULL;
    if (end)
        run_path(url, "%.*s", (int)(end - start), start);
    return end != NULL;
}

void network_start(void)
{
    char path[PATH_MAX];
    const char *temp = run_folders.temp;
    const char *argv[] = {find_server(path),
                          "--addr=127.0.0.1",
                          "--port=-1",
                          "--jetstream",
                          "--store_dir",
                          temp,
                          "--ports_file_dir",
                          temp,
                          NULL};

    server = child_exec(argv, -1, -1);
    run_await(listens, NULL, "nats-server to listen");
}

const char *network_url(void)
{
    return url;
}

pid_t network_server(void)
{
    return server;
}

static char *socket_of(char out[PATH_MAX], unsigned machine)
{
    return run_path(out, "%s/control-%u", run_folders.temp, machine);
}

static void start_supervisor(unsigned machine, unsigned group_size)
{
    char daemon[PATH_MAX], catalog[PATH_MAX], state[PATH_MAX], socket[PATH_MAX], rank[PATH_MAX];
    const char *argv[] = {run_path(daemon, "%s/meshvisord", run_folders.build),
                          run_path(catalog, "--catalog=%s/catalog", run_folders.temp),
                          run_path(state, "--state=%s/state-%u", run_folders.temp, machine),
                          "--socket",
                          socket_of(socket, machine),
                          group_size > 0 ? run_path(rank, "--rank=%u/%u", machine, group_size)
                                         : NULL,
                          NULL};

    child_exec(argv, -1, -1);
}

static void start_bridge(unsigned machine)
{
    char bridge[PATH_MAX], socket[PATH_MAX], name[PATH_MAX];
    const char *argv[] = {bridge, "--nats", url, "--socket", socket, "--export", name, NULL};

    run_path(bridge, "%s/meshvisor-nats", run_folders.build);
    socket_of(socket, machine);
    house_program_name(name, 0);
    child_exec(argv, -1, -1);
}

pid_t network_start_machines(unsigned count, bool as_group, unsigned nodes, const char *keys)
{
    house_add(0, "worker", nodes, keys);
    pid_t pid = child_fork();

    if (pid > 0)
        return pid;
    for (unsigned machine = 0; machine < count; machine++) {
        start_supervisor(machine, as_group ? count : 0);
        start_bridge(machine);
    }
    for (;;)
        pause();
}

static bool is_running(const Meshpb__Program *program)
{
    return strcmp(program->state, "running") == 0 &&
           (!program->group || strcmp(program->group->state, "running") == 0);
}

static bool is_ready(void *socket)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_now() + NS_PER_S;
    struct link link = LINK_CLOSED;

    request.command = MESHPB__COMMAND__STATUS;
    bool ready = mesh_link_open(&link, socket, deadline) == MESHPB__STATUS__OK &&
                 mesh_link_ask(&link, &request, NULL, 0, deadline) == MESHPB__STATUS__OK &&
                 link.reply->n_programs > 0 && is_running(link.reply->programs[0]);
    mesh_link_close(&link);
    return ready;
}

mesh_client *network_open(unsigned machine)
{
    char socket[PATH_MAX], name[PATH_MAX];
    mesh_client *client;

    run_await(is_ready, socket_of(socket, machine), "a machine to run the worker");
    if (mesh_client_open(&client, socket, house_program_name(name, 0)) != MESH_CALL_OK)
        run_fail("cannot open a client: %s", mesh_client_open_error());
    return client;
}
