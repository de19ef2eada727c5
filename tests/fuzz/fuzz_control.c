/* The control socket, from both ends: any request or bytes in, and any reply to libmesh-client. */
#include "tests/fuzz/callers.h"
#include "tests/fuzz/peers.h"
#include "tests/fuzz/rig.h"

#ifdef HAVE_NATS
#include "remote/headers.h"

#include <stdlib.h>
#include <string.h>

static void check_order(natsMsg *message, natsMsg *copy)
{
    struct remote_params params, again;
    struct error error;

    if (!remote_get_params(message, &params, &error)) {
        CHECK(fuzz_is_harmless(error.text));
        return;
    }
    CHECK(remote_put_params(copy, &params) == NATS_OK && remote_get_params(copy, &again, &error));
    CHECK(again.is_task == params.is_task && again.op == params.op && again.arg == params.arg);
    CHECK(again.timeout_ms == params.timeout_ms);
}

static void check_verdict(natsMsg *message, natsMsg *copy)
{
    mesh_reply reply, again;

    if (!remote_get_verdict(message, &reply))
        return;
    CHECK(remote_put_verdict(copy, &reply) == NATS_OK && remote_get_verdict(copy, &again));
    CHECK(again.status == reply.status && again.result == reply.result);
    CHECK(again.started == reply.started && again.signal == reply.signal);
    CHECK(again.crash_id == reply.crash_id && fuzz_is_harmless(again.message));
}

/* It is used again, since libnats would free it on a thread of its own, at any time. */
static void make_blank(natsMsg **message)
{
    const char **keys = NULL;
    int count = 0;

    CHECK(*message || natsMsg_Create(message, "subject", NULL, NULL, 0) == NATS_OK);
    natsMsgHeader_Keys(*message, &keys, &count);
    for (int i = 0; i < count; i++)
        natsMsgHeader_Delete(*message, keys[i]);
    free((void *)keys);
}

/* The same calls and verdicts as the headers of a NATS message: keys and values, between NULs. */
static void read_headers(struct input *input)
{
    char text[1024] = "";
    static natsMsg *message, *copy;

    memcpy(text, input->bytes, input->len < sizeof text - 3 ? input->len : sizeof text - 3);
    make_blank(&message);
    make_blank(&copy);
    for (const char *key = text, *value; *key; key = value + strlen(value) + 1) {
        value = key + strlen(key) + 1;
        natsMsgHeader_Add(message, key, value);
    }
    check_order(message, copy);
    check_verdict(message, copy);
}
#endif

void fuzz_target(struct input input)
{
    static const struct step steps[] = {
        {'B', peers_send_bytes},
        {'F', callers_forge},
#ifdef HAVE_NATS
        {'H', read_headers},
#endif
        {0},
    };

    rig_run(input, steps);
}
