/* Over NATS: a bare echo, and a call through meshvisor-nats. Both have the same caller. */
#include "bench/child.h"
#include "bench/house.h"
#include "bench/network.h"
#include "bench/peer.h"
#include "bench/run.h"
#include "remote/connect.h"
#include "remote/headers.h"

#include <string.h>
#include <unistd.h>

#define ECHO_SUBJECT "echo"

enum {
    PATIENCE_MS = 600000
};

static natsConnection *caller;
static char call_subject[REMOTE_SUBJECT_SIZE];

static void check(natsStatus status, const char *action)
{
    if (status != NATS_OK)
        run_fail("libnats cannot %s: %s", action, natsStatus_GetText(status));
}

/* With the bridge's own options, so that the echo too sends at once. */
static natsConnection *open_connection(void)
{
    struct remote_settings settings = {.url = network_url()};
    struct remote_connection connection = {.url = settings.url};
    struct error error;
    natsOptions *options = remote_options(&settings, &error);

    if (!options || remote_connect(&connection, options, &error) != MESH_CALL_OK)
        run_fail("%s", error.text);
    natsOptions_Destroy(options);
    return connection.nats;
}

static void on_request(natsConnection *nats, natsSubscription *subscription, natsMsg *message,
                       void *unused)
{
    struct answer request, answer;

    (void)subscription, (void)unused;
    memcpy(&request, natsMsg_GetData(message), sizeof request); /* which may not be aligned */
    payload_answer(&request, sizeof request, &answer);
    check(natsConnection_Publish(nats, natsMsg_GetReply(message), &answer, sizeof answer),
          "answer");
    natsMsg_Destroy(message);
}

static pid_t start_echo(const struct work *work)
{
    natsSubscription *subscription;
    pid_t pid = child_fork();

    (void)work;
    if (pid > 0)
        return pid;
    check(
        natsConnection_Subscribe(&subscription, open_connection(), ECHO_SUBJECT, on_request, NULL),
        "subscribe");
    for (;;)
        pause();
}

static pid_t start_machine(const struct work *work)
{
    return network_start_machines(1, false, work->nodes, "request_bytes = 64\n");
}

static natsStatus ask(const char *subject, uint64_t serial, natsMsg **reply)
{
    struct answer request;

    payload_write(&request, sizeof request, serial);
    return natsConnection_Request(reply, caller, subject, &request, sizeof request, PATIENCE_MS);
}

static bool answers(void *subject)
{
    natsMsg *reply = NULL;
    natsStatus status = ask(subject, 1, &reply);

    natsMsg_Destroy(reply);
    return status == NATS_OK;
}

static void await_subject(const char *subject)
{
    if (!caller)
        caller = open_connection();
    run_await(answers, (void *)subject, "an answer over NATS");
}

static void connect_to_echo(const struct work *work)
{
    (void)work;
    await_subject(ECHO_SUBJECT);
}

static void connect_to_machine(const struct work *work)
{
    char name[PATH_MAX];

    (void)work;
    await_subject(remote_subject(call_subject, "meshvisor", "call", house_program_name(name, 0)));
}

static void take_answer(natsMsg *reply, struct answer *answer)
{
    if (natsMsg_GetDataLength(reply) != sizeof *answer)
        run_fail("an answer over NATS has %d bytes", natsMsg_GetDataLength(reply));
    memcpy(answer, natsMsg_GetData(reply), sizeof *answer);
    natsMsg_Destroy(reply);
}

static void call_echo(uint64_t serial, size_t len, struct answer *answer)
{
    natsMsg *reply;

    (void)len;
    check(ask(ECHO_SUBJECT, serial, &reply), "make a request");
    take_answer(reply, answer);
}

static void call_machine(uint64_t serial, size_t len, struct answer *answer)
{
    mesh_reply verdict;
    natsMsg *reply;

    (void)len;
    check(ask(call_subject, serial, &reply), "make a request");
    if (!remote_get_verdict(reply, &verdict) || verdict.status != MESH_CALL_OK)
        run_fail("a remote call failed: %s", verdict.message);
    take_answer(reply, answer);
}

const struct peer peer_echo = {.name = "NATS echo",
                               .start = start_echo,
                               .connect = connect_to_echo,
                               .call = call_echo,
                               .helper = network_server};

const struct peer peer_remote = {.name = "meshvisor",
                                 .start = start_machine,
                                 .connect = connect_to_machine,
                                 .call = call_machine,
                                 .helper = network_server};
