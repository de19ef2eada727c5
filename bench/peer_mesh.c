/* Our side: libmesh-client calling the benchmark's worker. */
#include "bench/house.h"
#include "bench/peer.h"
#include "bench/run.h"

#include <dlfcn.h>
#include <string.h>

/* A client, and the version of the library that it is of. */
struct caller {
    mesh_client *client;
    __typeof__(mesh_client_reserve) *reserve;
    __typeof__(mesh_client_call) *call;
    __typeof__(mesh_client_submit_call) *submit_call;
    __typeof__(mesh_client_next) *next;
};

static struct caller ours = {NULL, mesh_client_reserve, mesh_client_call, mesh_client_submit_call,
                             mesh_client_next};
static struct caller other;

static void open_client(const struct work *work)
{
    (void)work;
    ours.client = house_open(0);
}

static void take(mesh_status status, const mesh_reply *reply, struct answer *answer)
{
    if (status != MESH_CALL_OK)
        run_fail("a call ended as %s: %s", mesh_status_name(status), reply->message);
    if (reply->len != sizeof *answer)
        run_fail("wrong reply from meshvisor: it has %zu bytes", reply->len);
    memcpy(answer, reply->data, sizeof *answer);
}

/* Calls to a program with a `request` window always pass through the supervisor. */
static pid_t start_ring(const struct work *work)
{
    return house_start(1, work->nodes, "view_bytes = 0x1000\nrequest = \"0:64,0x800:64\"\n");
}

static void call_ring(uint64_t serial, size_t len, struct answer *answer)
{
    static uint8_t request[PAYLOAD_LARGE];
    const mesh_reply *reply;

    payload_write(request, len, serial);
    mesh_status status = mesh_client_call(ours.client, 0, request, len, -1, &reply);
    take(status, reply, answer);
}

const struct peer peer_ring = {
    .name = "meshvisor", .start = start_ring, .connect = open_client, .call = call_ring};

static pid_t start_direct(const struct work *work)
{
    return house_start(1, work->nodes, "request_bytes = 65536\n");
}

static void *write_in_place(const struct caller *caller, uint64_t serial, size_t len)
{
    void *request = caller->reserve(caller->client, len);

    if (request == NULL)
        run_fail("cannot reserve %zu bytes for a request", len);
    payload_write(request, len, serial);
    return request;
}

static void call_by(const struct caller *caller, uint64_t serial, size_t len, struct answer *answer)
{
    const mesh_reply *reply;
    mesh_status status =
        caller->call(caller->client, 0, write_in_place(caller, serial, len), len, -1, &reply);

    take(status, reply, answer);
}

static uint64_t submit_by(const struct caller *caller, uint64_t serial, size_t len)
{
    uint64_t id =
        caller->submit_call(caller->client, 0, write_in_place(caller, serial, len), len, -1);

    if (id == 0)
        run_fail("meshvisor would not take another call");
    return id;
}

static uint64_t next_by(const struct caller *caller, struct answer *answer)
{
    const mesh_reply *reply = caller->next(caller->client, -1);

    if (reply == NULL)
        run_fail("meshvisor lost a call");
    take(reply->status, reply, answer);
    return reply->id;
}

static void call_ours(uint64_t serial, size_t len, struct answer *answer)
{
    call_by(&ours, serial, len, answer);
}

static uint64_t submit_ours(uint64_t serial, size_t len)
{
    return submit_by(&ours, serial, len);
}

static uint64_t next_ours(struct answer *answer)
{
    return next_by(&ours, answer);
}

const struct peer peer_direct = {.name = "meshvisor",
                                 .start = start_direct,
                                 .connect = open_client,
                                 .send = submit_ours,
                                 .receive = next_ours,
                                 .call = call_ours};

/* With a supervisor of its own, so that the CPU time of each side is its own. */

static struct caller sandboxed;

static void enter_folder(const char *name)
{
    const struct folders usual = run_folders;

    run_make_folder(run_path(run_folders.temp, "%s/%s", usual.temp, name));
}

static pid_t start_sandboxed(const struct work *work)
{
    const struct folders usual = run_folders;

    enter_folder("sandboxed");
    pid_t supervisor = house_start(1, work->nodes, "request_bytes = 65536\nsandbox = true\n");
    run_folders = usual;
    return supervisor;
}

static void open_sandboxed(const struct work *work)
{
    const struct folders usual = run_folders;

    (void)work;
    enter_folder("sandboxed");
    sandboxed = ours;
    sandboxed.client = house_open(0);
    run_folders = usual;
}

static void call_sandboxed(uint64_t serial, size_t len, struct answer *answer)
{
    call_by(&sandboxed, serial, len, answer);
}

const struct peer peer_sandboxed = {.name = "sandboxed",
                                    .start = start_sandboxed,
                                    .connect = open_sandboxed,
                                    .call = call_sandboxed};

/* Another version has its own supervisor, worker and shared library. */

static char other_socket[PATH_MAX];

static pid_t start_other(const struct work *work)
{
    const struct folders usual = run_folders;

    run_path(run_folders.build, "%s", usual.against);
    enter_folder("other");
    house_socket(other_socket);
    pid_t supervisor = start_direct(work);
    run_folders = usual;
    return supervisor;
}

/* `pointer` is that of a pointer to a function, which C cannot assign from dlsym. */
static void find(void *library, const char *name, void *pointer)
{
    void *address = library != NULL ? dlsym(library, name) : NULL;

    if (address == NULL)
        run_fail("cannot use the other version's library: %s", dlerror());
    memcpy(pointer, &address, sizeof address);
}

static bool other_opens(void *library)
{
    __typeof__(mesh_client_open) *open;
    char name[PATH_MAX];

    find(library, "mesh_client_open", &open);
    return open(&other.client, other_socket, house_program_name(name, 0)) == MESH_CALL_OK;
}

static void open_other(const struct work *work)
{
    char path[PATH_MAX];
    void *library =
        dlopen(run_path(path, "%s/.libs/libmesh-client.so", run_folders.against), RTLD_NOW);

    (void)work;
    find(library, "mesh_client_reserve", &other.reserve);
    find(library, "mesh_client_call", &other.call);
    find(library, "mesh_client_submit_call", &other.submit_call);
    find(library, "mesh_client_next", &other.next);
    run_await(other_opens, library, "the other version's supervisor to answer");
}

static void call_other(uint64_t serial, size_t len, struct answer *answer)
{
    call_by(&other, serial, len, answer);
}

static uint64_t submit_other(uint64_t serial, size_t len)
{
    return submit_by(&other, serial, len);
}

static uint64_t next_other(struct answer *answer)
{
    return next_by(&other, answer);
}

const struct peer peer_other_version = {.name = "other version",
                                        .start = start_other,
                                        .connect = open_other,
                                        .send = submit_other,
                                        .receive = next_other,
                                        .call = call_other};
