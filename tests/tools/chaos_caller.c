/* One of the kill test's callers. It judges each reply, and enters the verdict in the ledger. */
#include "abi/atomics.h"
#include "tests/tools/chaos.h"

#include <err.h>
#include <mesh/client.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum {
    STEPS_PER_BURST = 32,
    SHORTEST_LIMIT_MS = 3,
    LIMIT_SLACK_MS = 2, /* the most that one of the watchdog's looks counts for, at CANCEL_MS */
};

struct caller {
    struct ledger *ledger;
    struct seat *seat;
    struct habit habit;
    const struct program *program;
    mesh_client *client;
    uint64_t random;
    bool impatient; /* some of its calls have short timeouts */
    struct place {
        uint64_t id, sent_at;
        int timeout_ms, limit_ms;
        struct plan plan;
    } places[LEDGER_DEPTH]; /* go with seat->open */
};

static const char *judge_timeout(const struct place *place)
{
    if (place->timeout_ms >= 0)
        return NULL;
    if (place->limit_ms < 0)
        return "it had no timeout and no limit";
    return clock_now() - place->sent_at < (uint64_t)(place->limit_ms - LIMIT_SLACK_MS) * NS_PER_MS
               ? "its limit had not passed"
               : NULL;
}

/* Returns what is wrong with a reply, if anything. The audit checks the counts of runs. */
static const char *judge(const struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    const struct program *program = caller->program;
    uint32_t call = caller->seat->open[place];
    struct plan plan = caller->places[place].plan;

    if (reply->status == MESH_CALL_TIMED_OUT)
        return judge_timeout(&caller->places[place]);
    if (!reply->started)
        return "it was refused";
    switch (reply->status) {
    case MESH_CALL_OK:
        if (plan.poison || plan.conduct != TASK_ENDS)
            return "its task never gives a whole answer";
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

static void close_place(struct caller *caller, uint32_t place, uint8_t verdict, bool started)
{
    uint32_t call = caller->seat->open[place];
    struct entry *entry = &caller->ledger->entries[call];

    entry->started = started;
    if (SWAP_ORDERED(&entry->verdict, verdict) != VERDICT_NONE)
        ledger_complain(caller->ledger, "call %u got a second verdict", call);
    caller->places[place] = (struct place){0};
    STORE_ORDERED(&caller->seat->open[place], 0);
}

static void settle(struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    uint32_t call = caller->seat->open[place];
    const char *problem = judge(caller, place, reply);

    if (problem)
        ledger_complain(caller->ledger, "call %u to %s ended %s (%s), but %s", call,
                        caller->program->name, mesh_status_name(reply->status), reply->message,
                        problem);
    close_place(caller, place, (uint8_t)(1 + reply->status), reply->started);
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

static struct place choose_terms(struct caller *caller, uint32_t call)
{
    struct plan plan = ledger_plan(caller->ledger, call, traits_of(caller->program));
    struct place place = {.sent_at = clock_now(), .timeout_ms = -1, .limit_ms = -1, .plan = plan};
    bool is_free = plan.remedy == REMEDY_NONE;

    if (plan.remedy == REMEDY_TIMEOUT ||
        (is_free && caller->impatient && random_below(&caller->random, 4) == 0))
        place.timeout_ms = (int)random_below(&caller->random, is_free ? 3 : 6);
    if (plan.remedy == REMEDY_LIMIT ||
        (is_free && caller->program->hangs && random_below(&caller->random, 4) == 0))
        place.limit_ms = SHORTEST_LIMIT_MS + (int)random_below(&caller->random, 24);
    return place;
}

static void start_call(struct caller *caller, uint32_t place)
{
    static uint8_t buffer[HUGE_PAYLOAD];
    uint32_t call = enter_call(caller, place);
    struct place *terms = &caller->places[place];

    *terms = choose_terms(caller, call);
    size_t len = terms->plan.request_len;
    /* To reserve is to change pages, and a steady program's requests must come from one. */
    bool reserves = !caller->program->is_steady && random_below(&caller->random, 4) == 0;
    uint8_t *bytes = reserves ? mesh_client_reserve(caller->client, len) : buffer;
    const mesh_reply *reply;

    payload_fill(bytes, len, call, false);
    mesh_client_limit_tasks(caller->client, terms->limit_ms);
    fuse_consider(&caller->ledger->caller_fuses, call);
    if (caller->habit.depth == 1 && terms->plan.remedy < REMEDY_CANCEL) {
        mesh_client_call(caller->client, call, bytes, len, terms->timeout_ms, &reply);
        settle(caller, place, reply);
        return;
    }
    terms->id = mesh_client_submit_call(caller->client, call, bytes, len, terms->timeout_ms);
    /* It looks away past the deadline, so that the part of an answer is there before it gives up.
     */
    if (terms->plan.conduct == TASK_HEEDS && terms->timeout_ms >= 0)
        nap(1000 * (uint32_t)(terms->timeout_ms + 1));
}

/* True if a call is still to be deserted, once its task has started. */
static bool desert_calls(struct caller *caller)
{
    bool any_left = false;

    for (uint32_t place = 0; place < caller->habit.depth; place++) {
        enum remedy remedy = caller->places[place].plan.remedy;

        if (remedy < REMEDY_CANCEL)
            continue;
        if (LOAD_ORDERED(&caller->ledger->entries[caller->seat->open[place]].runs) == 0) {
            any_left = true;
        } else if (remedy == REMEDY_DEATH) {
            raise(SIGKILL);
        } else {
            mesh_client_cancel(caller->client, caller->places[place].id);
            close_place(caller, place, VERDICT_CANCELLED, true);
        }
    }
    return any_left;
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

static void take_reply(struct caller *caller, bool must_look_again)
{
    const mesh_reply *reply =
        must_look_again ? mesh_client_next(caller->client, 1) : next_reply(caller);

    if (!reply && must_look_again)
        return;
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
    bool must_look_again = desert_calls(caller);
    if (mesh_client_in_flight(caller->client) > 0) {
        take_reply(caller, must_look_again);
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
