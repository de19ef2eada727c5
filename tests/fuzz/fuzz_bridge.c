/*
 * What comes over NATS: a group's news, a batch's items and the notes about them, and streams at
 * both ends. Items and streams run on the rig's supervisor. What we publish is checked, not sent.
 */
#include "abi/clock.h"
#include "bridge/batch_queue.h"
#include "bridge/batch_runner.h"
#include "bridge/streams.h"
#include "remote/batch_ledger.h"
#include "tests/fuzz/members.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/wire.h"
#include "tests/fuzz/workers.h"

#include <sanitizer/asan_interface.h>
#include <string.h>

enum {
    MOST_WAITS = 400, /* for one item or stream, each of which lasts up to WAIT_MS */
    WAIT_MS = 250
};

/* How a batch answers a claim. seeds.py has the same list. */
enum claim {
    CLAIM_RUN,
    CLAIM_WAIT,
    CLAIM_DROP,
    CLAIM_SILENCE,
    CLAIM_RUN_WHILE_DOWN,
    CLAIMS
};

static struct bridge bridge = {.socket = "no-socket", .prefix = "p", .main.state = REMOTE_UP};
static struct batch_runner runners[RIG_PROGRAMS];
static struct ledger ledger;
static uint64_t pieces_heard;

/* Of the message that is being handled. */
static struct handling {
    const char *reply; /* its own reply subject, if any answer there is as short as a word */
    enum claim claim;
    natsStatus checkpoint_status;
    unsigned waits, verdicts, last_words;
    uint64_t pieces;
} handling;

/* For any other, the server may hang up on us. */
static void check_subject(const char *subject)
{
    CHECK(subject && subject[0] && !strpbrk(subject, " \t\r\n"));
    CHECK(subject == handling.reply || strlen(subject) < REMOTE_SUBJECT_SIZE);
}

static void check_verdict(natsMsg *message)
{
    mesh_reply verdict;

    CHECK(remote_get_verdict(message, &verdict) && fuzz_is_harmless(verdict.message));
    CHECK(!strstr(verdict.message, WORKERS_SECRET));
    handling.verdicts++;
}

natsStatus __wrap_natsConnection_PublishMsg(natsConnection *nats, natsMsg *message);
natsStatus __wrap_natsConnection_PublishMsg(natsConnection *nats, natsMsg *message)
{
    enum remote_part part = remote_get_part(message, handling.pieces);

    (void)nats;
    check_subject(natsMsg_GetSubject(message));
    CHECK(handling.verdicts == 0 && part != REMOTE_AFTER_GAP);
    if (part == REMOTE_NEXT_PIECE)
        handling.pieces++;
    else
        check_verdict(message);
    return NATS_OK;
}

natsStatus __wrap_natsConnection_PublishString(natsConnection *nats, const char *subject,
                                               const char *text);
natsStatus __wrap_natsConnection_PublishString(natsConnection *nats, const char *subject,
                                               const char *text)
{
    (void)nats;
    check_subject(subject);
    handling.last_words += subject == handling.reply && strcmp(text, QUEUE_PROGRESS) != 0;
    return NATS_OK;
}

/* A claim. */
natsStatus __wrap_natsConnection_RequestString(natsMsg **answer, natsConnection *nats,
                                               const char *subject, const char *text, int64_t ms);
natsStatus __wrap_natsConnection_RequestString(natsMsg **answer, natsConnection *nats,
                                               const char *subject, const char *text, int64_t ms)
{
    static const char *const words[CLAIMS] = {BATCH_RUN, BATCH_WAIT, BATCH_DROP, NULL, BATCH_RUN};
    const char *word = words[handling.claim];

    (void)nats, (void)text, (void)ms;
    check_subject(subject);
    return word ? natsMsg_Create(answer, "answer", NULL, word, (int)strlen(word)) : NATS_TIMEOUT;
}

/* A checkpoint. */
natsStatus __wrap_natsConnection_RequestMsg(natsMsg **answer, natsConnection *nats,
                                            natsMsg *question, int64_t ms);
natsStatus __wrap_natsConnection_RequestMsg(natsMsg **answer, natsConnection *nats,
                                            natsMsg *question, int64_t ms)
{
    (void)answer, (void)nats;
    check_subject(natsMsg_GetSubject(question));
    CHECK(handling.verdicts == 0 && remote_get_part(question, handling.pieces) == REMOTE_LAST);
    rig_wait((uint64_t)ms * NS_PER_MS);
    return handling.checkpoint_status;
}

bool __wrap_bridge_start_thread(void *(*run)(void *), void *argument);
bool __wrap_bridge_start_thread(void *(*run)(void *), void *argument)
{
    run(argument);
    return true;
}

/* The supervisor and its workers run only when they are given a turn. */
const mesh_reply *__real_mesh_client_next(mesh_client *client, int wait_ms);
const mesh_reply *__wrap_mesh_client_next(mesh_client *client, int wait_ms);
const mesh_reply *__wrap_mesh_client_next(mesh_client *client, int wait_ms)
{
    const mesh_reply *reply;

    if (wait_ms == 0)
        return __real_mesh_client_next(client, 0);
    do {
        CHECK(handling.waits++ < MOST_WAITS);
        rig_settle();
        reply = __real_mesh_client_next(client, wait_ms < 0 ? WAIT_MS : wait_ms);
    } while (!reply && wait_ms < 0);
    return reply;
}

/* A script may have paused the workers, and a call without a timeout would then wait for ever. */
static size_t choose_program(struct input *input)
{
    rig.disk_is_stuck = false;
    workers_release();
    return input_choice(input, RIG_PROGRAMS);
}

/* A program, what becomes of the claim, and the item. The queue must be told once what to do. */
static void take_item(struct input *input)
{
    size_t program = choose_program(input);
    struct batch_runner *runner = &runners[program];
    enum claim claim = input_choice(input, CLAIMS);
    natsMsg *item = wire_receive(input);

    runner->bridge = &bridge;
    runner->program = rig_name(program);
    handling = (struct handling){.reply = natsMsg_GetReply(item), .claim = claim};
    if (handling.reply) {
        bool is_running = batch_runner_begin(runner, item);

        while (is_running && !batch_runner_await(runner, claim == CLAIM_RUN_WHILE_DOWN))
            continue;
        batch_runner_recover(runner);
        CHECK(handling.last_words == 1 && (handling.verdicts == 1 || !is_running));
    }
    natsMsg_Destroy(item);
}

/* A program, what becomes of checkpoints, and the call. */
static void take_stream(struct input *input)
{
    static const natsStatus answers[] = {NATS_OK, NATS_TIMEOUT, NATS_NO_RESPONDERS};
    const char *name = rig_name(choose_program(input));
    struct remote_params params;
    struct error error;

    handling = (struct handling){.checkpoint_status = answers[input_choice(input, 3)]};
    natsMsg *call = wire_receive(input);
    const char *reply_to = natsMsg_GetReply(call);
    if (!reply_to || !bridge_can_publish_to(reply_to) ||
        !remote_get_params(call, &params, &error) || !params.is_stream) {
        natsMsg_Destroy(call);
        return;
    }
    streams_take(&bridge, name, call, &params);
    CHECK(handling.verdicts == 1 && !streams_remain());
}

static void check_heard_verdict(const mesh_reply *verdict)
{
    CHECK(verdict->status <= MESH_CALL_DISCONNECTED && verdict->signal >= 0);
    CHECK(verdict->status != MESH_CALL_OK || verdict->message[0] == '\0');
    CHECK(!__asan_region_is_poisoned((void *)verdict->message, strlen(verdict->message)));
    CHECK(!__asan_region_is_poisoned((void *)verdict->data, verdict->len));
}

/* As the caller of a stream. */
static void hear_piece(struct input *input)
{
    natsMsg *message = wire_receive(input);
    enum remote_part part = message ? remote_get_part(message, pieces_heard) : REMOTE_AFTER_GAP;
    mesh_reply verdict;

    pieces_heard += part == REMOTE_NEXT_PIECE;
    if (part == REMOTE_LAST && remote_get_verdict(message, &verdict))
        check_heard_verdict(&verdict);
    natsMsg_Destroy(message);
}

/* The rest is as a batch. A script is too short to fill its ledger. */
static uint64_t open_ids[LEDGER_PLACES];

static void add_item(struct input *input)
{
    uint64_t id = ledger_add(&ledger);

    (void)input;
    open_ids[id % LEDGER_PLACES] = id;
}

static void hear_note(struct input *input)
{
    natsMsg *note = wire_receive(input);

    handling = (struct handling){.reply = natsMsg_GetReply(note)};
    if (note)
        ledger_hear(bridge.main.nats, NULL, note, &ledger);
}

static void take_verdicts(struct input *input)
{
    (void)input;
    for (struct ledger_entry entry; ledger_take(&ledger, &entry); natsMsg_Destroy(entry.message)) {
        CHECK(entry.id != 0 && open_ids[entry.id % LEDGER_PLACES] == entry.id);
        CHECK(entry.verdict.id == entry.id && !batch_goes_back(&entry.verdict));
        check_heard_verdict(&entry.verdict);
        open_ids[entry.id % LEDGER_PLACES] = 0;
    }
}

/* Each item must have had one verdict, or be able to get it yet. */
static void finish_batch(void)
{
    static const mesh_reply refusal = {.status = MESH_CALL_FAILED, .message = "it is over"};

    for (size_t i = 0; i < LEDGER_PLACES; i++)
        ledger_refuse(&ledger, open_ids[i], &refusal);
    take_verdicts(NULL);
    for (size_t i = 0; i < LEDGER_PLACES; i++)
        CHECK(open_ids[i] == 0);
    CHECK(ledger.waiting == 0 && ledger_held(&ledger) == 0);
    ledger_close(&ledger);
}

static void finish(struct input *input)
{
    (void)input;
    for (size_t i = 0; i < RIG_PROGRAMS; i++) {
        batch_runner_disconnect(&runners[i]);
        runners[i] = (struct batch_runner){0};
    }
    handling = (struct handling){0};
    members_finish();
}

void fuzz_target(struct input input)
{
    static const struct step steps[] = {{'G', members_start},
                                        {'W', members_confer},
                                        {'R', members_publish},
                                        {'Z', members_restart},
                                        {'A', members_regroup},
                                        {'N', members_forge},
                                        {'I', take_item},
                                        {'C', take_stream},
                                        {'P', hear_piece},
                                        {'K', add_item},
                                        {'L', hear_note},
                                        {'V', take_verdicts},
                                        {0, finish}};
    struct error error;

    bridge.main.nats = bridge.claims.nats = wire_connection();
    CHECK(ledger_open(&ledger, &error));
    pieces_heard = 0;
    rig.has_untimed_calls = true;
    rig_run(input, steps);
    finish_batch();
}
