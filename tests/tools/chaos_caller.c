/* One of the kill test's callers. It judges each reply, and enters the verdict in the ledger. */
#include "abi/atomics.h"
#include "tests/tools/chaos.h"

#include <err.h>
#include <mesh/client.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum {
    STEPS_PER_BURST = 32
};

struct caller {
    struct ledger *ledger;
    struct seat *seat;
    struct habit habit;
    const struct program *program;
    mesh_client *client;
    uint64_t random;
    bool impatient; /* some of its calls have short timeouts */
    struct {
        uint64_t id;
        int timeout_ms;
    } places[LEDGER_DEPTH]; /* go with seat->open */
};

/* Returns what is wrong with a reply, if anything. The audit checks the counts of runs. */
static const char *judge(const struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    const struct program *program = caller->program;
    uint32_t call = caller->seat->open[place];
    struct plan plan = ledger_plan(caller->ledger, call);

    if (reply->status == MESH_CALL_TIMED_OUT)
        return caller->places[place].timeout_ms < 0 ? "it had no timeout" : NULL;
    if (!reply->started)
        return "it was refused";
    switch (reply->status) {
    case MESH_CALL_OK:
        if (plan.poison && program->takes_poison)
            return "it crashes every worker";
        if (reply->result != call || reply->len != plan.response_len ||
            !payload_matches(reply->data, reply->len, call, true))
            return "the response is not its own";
        return NULL;
    case MESH_CALL_CRASHED:
        if (reply->signal == SIGABRT && !plan.poison)
            return "it was blamed for another call's crash";
        return reply->signal == SIGKILL || reply->signal == SIGABRT ? NULL : "nobody sent that";
    case MESH_CALL_INTERRUPTED:
        return program->threaded && program->takes_poison ? NULL : "no other call could have";
    default:
        return "no kill or pause explains that";
    }
}

static void settle(struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    uint32_t call = caller->seat->open[place];
    struct entry *entry = &caller->ledger->entries[call];
    const char *problem = judge(caller, place, reply);

    if (problem)
        ledger_complain(caller->ledger, "call %u to %s ended %s (%s), but %s", call,
                        caller->program->name, mesh_status_name(reply->status), reply->message,
                        problem);
    entry->started = reply->started;
    if (SWAP_ORDERED(&entry->verdict, (uint8_t)(1 + reply->status)) != VERDICT_NONE)
        ledger_complain(caller->ledger, "call %u got a second verdict", call);
    caller->places[place].id = 0;
    STORE_ORDERED(&caller->seat->open[place], 0);
}

/* In this order, so that the killer finds any call that may have been sent. */
static uint32_t enter_call(struct caller *caller, uint32_t place)
{
    uint32_t call = ADD_ORDERED(&caller->ledger->last_call, 1) + 1;

    if (call >= LEDGER_CALLS)
        errx(1, "the ledger is full");
    STORE_ORDERED(&caller->seat->open[place], call);
    STORE_ORDERED(&caller->ledger->entries[call].program, (uint8_t)(1 + caller->habit.program));
    return call;
}

static void start_call(struct caller *caller, uint32_t place)
{
    static uint8_t buffer[LARGEST_PAYLOAD];
    uint32_t call = enter_call(caller, place);
    size_t len = ledger_plan(caller->ledger, call).request_len;
    uint8_t *bytes =
        random_below(&caller->random, 4) == 0 ? mesh_client_reserve(caller->client, len) : buffer;
    bool hurried = caller->impatient && random_below(&caller->random, 4) == 0;
    int timeout_ms = hurried ? (int)random_below(&caller->random, 3) : -1;
    const mesh_reply *reply;

    payload_fill(bytes, len, call, false);
    caller->places[place].timeout_ms = timeout_ms;
    fuse_consider(&caller->ledger->caller_fuses, call);
    if (caller->habit.depth > 1) {
        caller->places[place].id =
            mesh_client_submit_call(caller->client, call, bytes, len, timeout_ms);
        return;
    }
    mesh_client_call(caller->client, call, bytes, len, timeout_ms, &reply);
    settle(caller, place, reply);
}

static const mesh_reply *next_reply(const struct caller *caller)
{
    const mesh_reply *reply;

    if (!caller->habit.polls)
        return mesh_client_next(caller->client, -1);
    while (!(reply = mesh_client_next(caller->client, 0)))
        poll(&(struct pollfd){mesh_client_fd(caller->client), POLLIN, 0}, 1, -1);
    return reply;
}

static void take_reply(struct caller *caller)
{
    const mesh_reply *reply = next_reply(caller);

    for (uint32_t place = 0; reply && place < caller->habit.depth; place++) {
        if (caller->places[place].id == reply->id) {
            settle(caller, place, reply);
            return;
        }
    }
    ledger_complain(caller->ledger, "a caller got a reply to no call of its own");
}

static void step(struct caller *caller)
{
    uint32_t calm = LOAD_ORDERED(&caller->ledger->calm);

    for (uint32_t place = 0; calm % 2 == 0 && place < caller->habit.depth; place++)
        if (caller->seat->open[place] == 0)
            start_call(caller, place);
    if (mesh_client_in_flight(caller->client) > 0) {
        take_reply(caller);
    } else if (calm % 2 == 1) {
        STORE_ORDERED(&caller->seat->drained, calm);
        nap(500);
    }
}

void caller_run(const struct site *site, uint32_t seat, uint64_t seed)
{
    const struct cast *cast = site->cast;
    struct caller caller = {.ledger = site->ledger,
                            .seat = &site->ledger->seats[seat],
                            .habit = cast->habits[seat],
                            .program = &cast->programs[cast->habits[seat].program],
                            .random = seed};

    caller.impatient = random_below(&caller.random, 2);
    if (mesh_client_open(&caller.client, site->socket, caller.program->name))
        errx(1, "a caller cannot start: %s", mesh_client_open_error());
    for (;;) {
        step(&caller);
        if (cast->longest_rest_us > 0 && random_below(&caller.random, STEPS_PER_BURST) == 0)
            nap(random_below(&caller.random, cast->longest_rest_us));
    }
}
