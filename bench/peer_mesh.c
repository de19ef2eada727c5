/* Our side: libmesh-client calling the benchmark's worker. */
#include "bench/house.h"
#include "bench/peer.h"
#include "bench/run.h"

#include <string.h>

static mesh_client *client;

static void open_client(const struct work *work)
{
    (void)work;
    client = house_open(0);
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
    mesh_status status = mesh_client_call(client, 0, request, len, -1, &reply);
    take(status, reply, answer);
}

const struct peer peer_ring = {
    .name = "meshvisor", .start = start_ring, .connect = open_client, .call = call_ring};

static pid_t start_direct(const struct work *work)
{
    return house_start(1, work->nodes, "request_bytes = 65536\n");
}

static void *write_in_place(uint64_t serial, size_t len)
{
    void *request = mesh_client_reserve(client, len);

    if (request == NULL)
        run_fail("cannot reserve %zu bytes for a request", len);
    payload_write(request, len, serial);
    return request;
}

static void call_direct(uint64_t serial, size_t len, struct answer *answer)
{
    const mesh_reply *reply;
    mesh_status status = mesh_client_call(client, 0, write_in_place(serial, len), len, -1, &reply);

    take(status, reply, answer);
}

static uint64_t submit(uint64_t serial, size_t len)
{
    uint64_t id = mesh_client_submit_call(client, 0, write_in_place(serial, len), len, -1);

    if (id == 0)
        run_fail("meshvisor would not take another call");
    return id;
}

static uint64_t next(struct answer *answer)
{
    const mesh_reply *reply = mesh_client_next(client, -1);

    if (reply == NULL)
        run_fail("meshvisor lost a call");
    take(reply->status, reply, answer);
    return reply->id;
}

const struct peer peer_direct = {.name = "meshvisor",
                                 .start = start_direct,
                                 .connect = open_client,
                                 .send = submit,
                                 .receive = next,
                                 .call = call_direct};
