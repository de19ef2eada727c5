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
    STEPS_PER_SEARCH = 256,
    LIMIT_SLACK_MS = 2, /* the most that one of the watchdog's looks counts for, at CANCEL_MS */
};

struct caller {
    struct ledger *ledger;
    struct seat *seat;
    struct habit habit;
    const struct program *program;
    uint32_t traits;
    uint8_t guest; /* as in an entry */
    mesh_client *client;
    uint64_t random;
    bool impatient; /* some of its calls have short timeouts */
    struct place {
        uint64_t id, sent_at;
        int timeout_ms, limit_ms;
        bool leaves; /* it is cancelled once `leaves_after` pieces have come */
        uint32_t leaves_after;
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

static struct entry *entry_of(const struct caller *caller, uint32_t place)
{
    return &caller->ledger->entries[caller->seat->open[place]];
}

static const char *judge_answer(const struct caller *caller, uint32_t place,
                                const mesh_reply *reply)
{
    uint32_t call = caller->seat->open[place];
    const struct plan *plan = &caller->places[place].plan;
    size_t off = 0;

    if (plan->poison || plan->conduct != TASK_ENDS)
        return "its task never gives a whole answer";
    if (plan->is_stream && entry_of(caller, place)->received != plan->pieces)
        return "some of its pieces never came";
    for (uint32_t i = 0; !plan->is_stream && i < plan->pieces; off += plan->piece_lens[i++])
        if (off + plan->piece_lens[i] > reply->len ||
            !payload_matches(reply->data + off, plan->piece_lens[i], call, PART_PIECE + i))
            return "its pieces are not joined whole and in order";
    if (reply->result != call || reply->len != off + plan->response_len ||
        !payload_matches(reply->data + off, plan->response_len, call, PART_RESPONSE))
        return "the response is not its own";
    return NULL;
}

static const char *judge_death(const struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    const struct program *program = caller->program;
    const struct plan *plan = &caller->places[place].plan;
    const struct entry *entry = entry_of(caller, place);
    bool has_lost_keeper = program->is_kept && reply->signal == SIGKILL;
    /* A call that waits there through three deaths of idle workers is suspected of them. */
    bool may_be_suspect = caller->traits & TRAIT_SANDBOXED && !program->is_kept &&
                          LOAD_ORDERED(&entry->runs) <= program->retries;

    if (plan->is_stream && !has_lost_keeper && entry->received < LOAD_ORDERED(&entry->emitted))
        return "a piece from before that never came";
    if (reply->status == MESH_CALL_INTERRUPTED)
        return may_be_suspect || (program->threaded && program->takes_poison)
                   ? NULL
                   : "no other call could have";
    if (reply->signal == SIGABRT && !plan->poison)
        return "it was blamed for another call's crash";
    return reply->signal == SIGKILL || reply->signal == SIGABRT ? NULL : "nobody sent that";
}

/* Returns what is wrong with a reply, if anything. The audit checks the counts of runs. */
static const char *judge(const struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    if (reply->status == MESH_CALL_TIMED_OUT)
        return judge_timeout(&caller->places[place]);
    if (!reply->started)
        return "it was refused";
    switch (reply->status) {
    case MESH_CALL_OK:
        return judge_answer(caller, place, reply);
    case MESH_CALL_CRASHED:
    case MESH_CALL_INTERRUPTED:
        return judge_death(caller, place, reply);
    default:
        return "no kill or pause explains that";
    }
}

static void note_cases(const struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    const struct plan *plan = &caller->places[place].plan;
    struct entry *entry = entry_of(caller, place);
    bool is_ok = reply->status == MESH_CALL_OK;
    bool was_killed = reply->status == MESH_CALL_CRASHED && reply->signal == SIGKILL;
    uint32_t runs = LOAD_ORDERED(&entry->runs);
    const bool met[CASES] = {
        [CASE_STREAM_WHOLE] = is_ok && entry->received > 0,
        [CASE_STREAM_CUT] = was_killed && entry->received > 0 && entry->received < plan->pieces,
        [CASE_STREAM_RETRIED] = is_ok && entry->received > 0 && runs > 1,
        [CASE_RETRY_WITHHELD] =
            was_killed && entry->received > 0 && runs <= caller->program->retries,
        [CASE_PIECES_JOINED] = is_ok && !plan->is_stream && plan->pieces > 0,
        [CASE_SANDBOXED_OK] = is_ok && caller->traits & TRAIT_SANDBOXED,
        [CASE_SANDBOXED_KILLED] = was_killed && caller->traits & TRAIT_SANDBOXED,
        [CASE_GUEST_OK] = is_ok && caller->guest,
        [CASE_GUEST_KILLED] = was_killed && caller->guest,
    };

    for (enum case_kind kind = 0; kind < CASES; kind++)
        if (met[kind])
            ledger_note(caller->ledger, kind);
}

static void take_piece(struct caller *caller, uint32_t place, const mesh_reply *reply)
{
    uint32_t call = caller->seat->open[place];
    const struct plan *plan = &caller->places[place].plan;
    uint32_t number = ADD_ORDERED(&entry_of(caller, place)->received, 1);

    if (!plan->is_stream || number >= plan->pieces || reply->len != plan->piece_lens[number] ||
        !payload_matches(reply->data, reply->len, call, PART_PIECE + number))
        ledger_complain(caller->ledger, "call %u to %s got something else for its piece %u", call,
                        caller->program->name, number);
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
    note_cases(caller, place, reply);
    close_place(caller, place, (uint8_t)(1 + reply->status), reply->started);
}

/* In this order, so that the killer finds any call that may have been sent. */
static uint32_t enter_call(struct caller *caller, uint32_t place)
{
    uint32_t call = ADD_ORDERED(&caller->ledger->last_call, 1) + 1;

    if (call >= LEDGER_CALLS)
        errx(1, "the ledger is full");
    STORE_ORDERED(&caller->seat->open[place], call);
    STORE_ORDERED(&caller->ledger->entries[call].guest, caller->guest);
    STORE_ORDERED(&caller->ledger->entries[call].program, (uint8_t)(1 + caller->habit.program));
    return call;
}

static struct place choose_terms(struct caller *caller, uint32_t call)
{
    struct plan plan = ledger_plan(caller->ledger, call, caller->traits);
    struct place place = {.sent_at = clock_now(), .timeout_ms = -1, .limit_ms = -1, .plan = plan};
    bool is_free = plan.remedy == REMEDY_NONE;

    if (plan.remedy == REMEDY_TIMEOUT ||
        (is_free && caller->impatient && random_below(&caller->random, 4) == 0))
        place.timeout_ms = (int)random_below(&caller->random, is_free ? 3 : 6);
    if (plan.remedy == REMEDY_LIMIT ||
        (is_free && caller->program->hangs && random_below(&caller->random, 4) == 0))
        place.limit_ms = SHORTEST_LIMIT_MS + (int)random_below(&caller->random, 24);
    place.leaves = is_free && caller->habit.depth > 1 && random_below(&caller->random, 32) == 0;
    place.leaves_after = plan.is_stream ? random_below(&caller->random, plan.pieces + 1) : 0;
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

    payload_fill(bytes, len, call, PART_REQUEST);
    mesh_client_limit_tasks(caller->client, terms->limit_ms);
    fuse_consider(&caller->ledger->caller_fuses, call);
    if (caller->habit.depth == 1 && terms->plan.remedy < REMEDY_CANCEL && !terms->plan.is_stream) {
        mesh_client_call(caller->client, call, bytes, len, terms->timeout_ms, &reply);
        settle(caller, place, reply);
        return;
    }
    terms->id = (terms->plan.is_stream ? mesh_client_submit_stream : mesh_client_submit_call)(
        caller->client, call, bytes, len, terms->timeout_ms);
    /* It looks away past the deadline, so that the part of an answer is there before it gives up.
     */
    if (terms->plan.conduct == TASK_HEEDS && terms->timeout_ms >= 0)
        nap(1000 * (uint32_t)(terms->timeout_ms + 1));
}

static void cancel(struct caller *caller, uint32_t place)
{
    mesh_client_cancel(caller->client, caller->places[place].id);
    close_place(caller, place, VERDICT_CANCELLED, true);
}

/* Their tasks would have ended by themselves, so a cancellation may meet any step of a call. */
static void leave_calls(struct caller *caller)
{
    for (uint32_t place = 0; place < caller->habit.depth; place++) {
        const struct place *terms = &caller->places[place];

        if (!terms->leaves || entry_of(caller, place)->received < terms->leaves_after)
            continue;
        ledger_note(caller->ledger,
                    terms->leaves_after > 0 ? CASE_STREAM_LEFT : CASE_CANCELLED_EARLY);
        cancel(caller, place);
    }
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
            cancel(caller, place);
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
            (reply->more ? take_piece : settle)(caller, place, reply);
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
    leave_calls(caller);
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
    caller.traits = traits_of(site, caller.program);
    /* At random, so that pages and the places of page files pass from one user to another. */
    if (caller.habit.is_guest && site->has_guests) {
        caller.guest = (uint8_t)(1 + random_below(&caller.random, GUESTS));
        guest_become(caller.guest);
    }
    if (mesh_client_open(&caller.client, site->socket, caller.program->name))
        errx(1, "a caller cannot start: %s", mesh_client_open_error());
    for (;;) {
        step(&caller);
        if (caller.guest && random_below(&caller.random, STEPS_PER_SEARCH) == 0)
            guest_search(caller.ledger, caller.guest);
        if (cast->longest_rest_us > 0 && random_below(&caller.random, STEPS_PER_BURST) == 0)
            nap(random_below(&caller.random, cast->longest_rest_us));
    }
}
