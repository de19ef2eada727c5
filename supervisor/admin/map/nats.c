/*
 * The runner that puts each input in a JetStream work queue, for any machine to take. It checks
 * each second that the stream still has them, and sends again what is lost.
 */
#include "admin/map/progress.h"
#include "admin/map/runner.h"
#include "admin/print.h"
#include "remote/batch_ledger.h"
#include "remote/connect.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define AUDIT_NS   NS_PER_S
#define TRANSIT_NS (200 * NS_PER_MS)  /* for which an item may be on its way into the stream */
#define REMAKE_NS  (3 * NS_PER_S / 2) /* for machines to make the stream, after a restart */
#define QUIET_NS   (5 * NS_PER_S)

enum {
    STUCK_TIMEOUTS = 10, /* how many times --timeout a batch waits with nothing moving */
    ASK_MS = 1000,
    PING_MS = 5000,
    SUBJECT_SIZE = 2 * REMOTE_SUBJECT_SIZE
};

/* Kept until it has a verdict, in case the server loses it. */
struct item {
    natsMsg *message;
    uint64_t id, sent_at;
};

struct spread {
    const struct invocation *in;
    struct remote_connection inputs;   /* to the stream */
    struct remote_connection machines; /* a claim's answer must not wait behind inputs */
    jsCtx *jetstream;
    natsInbox *inbox;
    natsSubscription *notes;
    struct batch_names names;

    struct ledger ledger;
    struct item items[LEDGER_PLACES];
    natsMsg *last_verdict;

    uint64_t audit_at;
    struct error too_large, trouble, said; /* the last two are empty while all is well */
};

/* Ends in the id, or in "*" if that is 0. */
static char *subject_of(char out[SUBJECT_SIZE], const char *start, const char *inbox, uint64_t id)
{
    int len = snprintf(out, SUBJECT_SIZE, "%s%s.*", start, strrchr(inbox, '.'));

    if (id != 0)
        snprintf(out + len - 1, SUBJECT_SIZE - (size_t)len, "%" PRIu64, id);
    return out;
}

static char *item_subject(char out[SUBJECT_SIZE], const struct spread *spread, uint64_t id)
{
    return subject_of(out, spread->names.subject, spread->inbox, id);
}

static char *note_subject(char out[SUBJECT_SIZE], const struct spread *spread, uint64_t id)
{
    return subject_of(out, "_INBOX", spread->inbox, id);
}

static void on_change(struct remote_connection *connection, enum remote_state state,
                      const char *refusal)
{
    struct spread *spread = connection->owner;

    (void)refusal;
    if (state == REMOTE_UP)
        ledger_forgive_silence(&spread->ledger);
}

/* While it is not, a call to libnats may wait seconds for an attempt to connect. */
static bool is_connected(const struct spread *spread)
{
    return spread->inputs.state == REMOTE_UP && spread->machines.state == REMOTE_UP;
}

/* We ask for the last error when we want it. Without a handler, libnats would print it. */
static void on_error(natsConnection *nats, natsSubscription *subscription, natsStatus status,
                     void *unused)
{
    (void)nats, (void)subscription, (void)status, (void)unused;
}

static mesh_status dial(struct spread *spread, struct error *error)
{
    natsOptions *options = remote_options(&spread->in->remote, error);

    if (!options)
        return MESH_CALL_FAILED;
    natsOptions_SetName(options, "meshadm map");
    natsOptions_SetPingInterval(options, PING_MS);
    natsOptions_SetErrorHandler(options, on_error, NULL);
    spread->inputs = spread->machines =
        (struct remote_connection){spread->in->remote.url, on_change, .owner = spread};
    mesh_status status = remote_connect(&spread->inputs, options, error);
    if (status == MESH_CALL_OK)
        status = remote_connect(&spread->machines, options, error);
    natsOptions_Destroy(options);
    return status;
}

static bool is_denied_on(const struct remote_connection *connection, struct error *error)
{
    enum remote_state state = connection->state;
    const char *why = "";

    if (state == REMOTE_AWAY ||
        (natsConnection_GetLastError(connection->nats, &why) != NATS_NOT_PERMITTED &&
         state != REMOTE_CLOSED))
        return false;
    error_set(error, "the NATS server says: %s", why);
    return true;
}

static bool is_denied(const struct spread *spread, struct error *error)
{
    return is_denied_on(&spread->inputs, error) || is_denied_on(&spread->machines, error);
}

/* Marks the places of our items that the stream has. */
static natsStatus list_queued(const struct spread *spread, int64_t wait_ms,
                              bool queued[LEDGER_PLACES], struct error *error)
{
    char ours[SUBJECT_SIZE];
    jsOptions options = {.Wait = wait_ms,
                         .Stream.Info.SubjectsFilter = item_subject(ours, spread, 0)};
    jsStreamInfo *info = NULL;
    jsErrCode code = 0;
    natsStatus status =
        js_GetStreamInfo(&info, spread->jetstream, spread->names.stream, &options, &code);

    if (status == NATS_NOT_FOUND)
        error_set(error, "no machine takes its items: none both runs and exports it");
    else if (status != NATS_OK)
        batch_explain(status, code, error);
    for (int i = 0; info && info->State.Subjects && i < info->State.Subjects->Count; i++) {
        uint64_t id = ledger_id_of(info->State.Subjects->List[i].Subject);

        queued[id % LEDGER_PLACES] |= spread->items[id % LEDGER_PLACES].id == id;
    }
    jsStreamInfo_Destroy(info);
    return status;
}

static mesh_status join(struct spread *spread, struct error *error)
{
    bool queued[LEDGER_PLACES] = {false};
    char notes[SUBJECT_SIZE];
    natsStatus status;

    if ((status = natsConnection_JetStream(&spread->jetstream, spread->inputs.nats, NULL)) !=
            NATS_OK ||
        (status = natsInbox_Create(&spread->inbox)) != NATS_OK ||
        (status = natsConnection_Subscribe(&spread->notes, spread->machines.nats,
                                           note_subject(notes, spread, 0), ledger_hear,
                                           &spread->ledger)) != NATS_OK ||
        /* The items in flight bound it, and a verdict that was dropped would be run again. */
        (status = natsSubscription_SetPendingLimits(spread->notes, -1, -1)) != NATS_OK ||
        /* A machine drops an item whose claim finds nobody listening. */
        (status = natsConnection_FlushTimeout(spread->machines.nats, MAP_OPEN_MS)) != NATS_OK) {
        error_set(error, "cannot use NATS: %s", remote_reason(status));
        return MESH_CALL_FAILED;
    }
    status = list_queued(spread, MAP_OPEN_MS, queued, error);
    if (status == NATS_OK || status == NATS_NOT_FOUND)
        return MESH_CALL_OK;
    return is_denied(spread, error) ? MESH_CALL_DENIED : MESH_CALL_FAILED;
}

/* Items that are still queued need no care: whoever claims one finds us gone, and drops it. */
static void close_spread(struct map_runner *runner)
{
    struct spread *spread = runner->self;

    for (size_t i = 0; i < LEDGER_PLACES; i++)
        natsMsg_Destroy(spread->items[i].message);
    natsMsg_Destroy(spread->last_verdict);
    natsConnection_Destroy(spread->machines.nats); /* first: see remote_unsubscribe */
    natsSubscription_Destroy(spread->notes);
    natsInbox_Destroy(spread->inbox);
    jsCtx_Destroy(spread->jetstream);
    natsConnection_Destroy(spread->inputs.nats);
    /* Its threads use the ledger until they end. */
    if (nats_CloseAndWait(MAP_OPEN_MS) == NATS_TIMEOUT)
        return;
    ledger_close(&spread->ledger);
    free(spread);
}

static mesh_status open_spread(struct map_runner *runner, struct error *error)
{
    struct spread *spread = runner->self = calloc(1, sizeof *spread);
    mesh_status status = MESH_CALL_FAILED;

    if (!spread) {
        error_set(error, "out of memory");
        return status;
    }
    spread->in = runner->in;
    batch_name(&spread->names, remote_prefix(&runner->in->remote), runner->in->name);
    if (!ledger_open(&spread->ledger, error) || (status = dial(spread, error)) != MESH_CALL_OK ||
        (status = join(spread, error)) != MESH_CALL_OK) {
        close_spread(runner);
        return status;
    }
    remote_too_large(spread->inputs.nats, "the request", &spread->too_large);
    runner->too_large = spread->too_large.text;
    runner->request_limit = (size_t)natsConnection_GetMaxPayload(spread->inputs.nats);
    spread->audit_at = clock_now() + AUDIT_NS;
    return MESH_CALL_OK;
}

static void refuse_too_large(struct spread *spread, uint64_t id)
{
    ledger_refuse(&spread->ledger, id,
                  &(mesh_reply){.status = MESH_CALL_TOO_LARGE, .message = spread->too_large.text});
}

/* This time we wait for the stream's answer, to learn why if it will not have the item. */
static bool send_again(struct spread *spread, struct item *item, struct error *error)
{
    jsErrCode code = 0;
    natsStatus status = js_PublishMsg(NULL, spread->jetstream, item->message,
                                      &(jsPubOptions){.MaxWait = ASK_MS}, &code);

    item->sent_at = clock_now();
    if (status == NATS_MAX_PAYLOAD)
        refuse_too_large(spread, item->id);
    return status == NATS_OK || status == NATS_MAX_PAYLOAD || batch_explain(status, code, error);
}

/* False, with the reason, if the batch is not getting on. */
static bool audit(struct spread *spread, struct error *error)
{
    bool queued[LEDGER_PLACES] = {false};
    uint64_t began = clock_now();
    natsStatus status =
        is_connected(spread) ? list_queued(spread, ASK_MS, queued, error) : NATS_IO_ERROR;

    /* We may be the first to find out. */
    if (status == NATS_IO_ERROR || !is_connected(spread))
        return error_set(error, "lost the NATS server at %s", spread->in->remote.url);
    if (status != NATS_OK)
        return status == NATS_NOT_FOUND && ledger_quiet_ns(&spread->ledger) < REMAKE_NS;
    for (size_t i = 0; i < LEDGER_PLACES; i++) {
        struct item *item = &spread->items[i];

        if (item->message && !queued[i] && item->sent_at + TRANSIT_NS < began &&
            ledger_is_unattended(&spread->ledger, item->id) && !send_again(spread, item, error))
            return false;
    }
    return ledger_quiet_ns(&spread->ledger) < QUIET_NS ||
           error_set(error, "no machine takes its items: those that export it are busy or gone");
}

static void report_trouble(struct spread *spread)
{
    struct error line;

    if (spread->trouble.text[0] && strcmp(spread->trouble.text, spread->said.text) != 0) {
        error_set(&line, "%s; waiting", spread->trouble.text);
        if (isatty(STDERR_FILENO))
            fputs(MAP_PROGRESS_ERASE, stderr);
        print_complaint(spread->in->name, line.text);
    }
    spread->said = spread->trouble;
}

static bool is_out_of_patience(struct spread *spread)
{
    int32_t timeout_ms = spread->in->timeout_ms;
    uint64_t quiet = ledger_quiet_ns(&spread->ledger);

    return timeout_ms >= 0 && quiet >= QUIET_NS &&
           quiet >= (uint64_t)timeout_ms * STUCK_TIMEOUTS * NS_PER_MS;
}

static mesh_status tend(struct map_runner *runner, struct error *error)
{
    struct spread *spread = runner->self;

    if (clock_now() < spread->audit_at)
        return MESH_CALL_OK;
    if (audit(spread, &spread->trouble))
        spread->trouble.text[0] = '\0';
    spread->audit_at = clock_now() + AUDIT_NS;
    if (is_denied(spread, error))
        return MESH_CALL_DENIED;
    if (spread->trouble.text[0] && is_out_of_patience(spread)) {
        *error = spread->trouble;
        return MESH_CALL_TIMED_OUT;
    }
    report_trouble(spread);
    return MESH_CALL_OK;
}

/* We cannot know, but the loop sends twice this, and so finds out. */
static size_t room(struct map_runner *runner)
{
    return ledger_held(&((struct spread *)runner->self)->ledger) + 1;
}

static natsStatus publish(struct spread *spread, struct item *item, const struct map_input *input,
                          const void *bytes, size_t len)
{
    const struct remote_params params = {.arg = spread->in->arg,
                                         .timeout_ms = spread->in->timeout_ms};
    char subject[SUBJECT_SIZE];
    natsStatus status;

    if ((status = natsMsg_Create(&item->message, item_subject(subject, spread, item->id), NULL,
                                 bytes, (int)len)) != NATS_OK ||
        (status = natsMsgHeader_Set(item->message, BATCH_REPLY_TO,
                                    note_subject(subject, spread, item->id))) != NATS_OK ||
        (status = remote_put_params(item->message, &params)) != NATS_OK ||
        (input->is_item &&
         (status = remote_put_number(item->message, BATCH_JOB_ITEM, input->item)) != NATS_OK))
        return status;
    /* The audit makes good any other failure, and sends what we hold back. */
    if (is_connected(spread))
        status = natsConnection_PublishMsg(spread->inputs.nats, item->message);
    return status == NATS_MAX_PAYLOAD ? status : NATS_OK;
}

static uint64_t submit(struct map_runner *runner, const struct map_input *input, const void *bytes,
                       size_t len)
{
    struct spread *spread = runner->self;
    uint64_t id = ledger_add(&spread->ledger);
    struct item *item = &spread->items[id % LEDGER_PLACES];

    *item = (struct item){.id = id, .sent_at = clock_now()};
    natsStatus status = publish(spread, item, input, bytes, len);
    if (status == NATS_MAX_PAYLOAD)
        refuse_too_large(spread, id);
    else if (status != NATS_OK)
        ledger_refuse(
            &spread->ledger, id,
            &(mesh_reply){.status = MESH_CALL_FAILED, .message = natsStatus_GetText(status)});
    return id;
}

static struct map_reply reply_of(const struct ledger_entry *entry)
{
    struct map_reply reply = {.call = entry->verdict};
    uint64_t len = 0;

    if (entry->message &&
        remote_get_number(entry->message, BATCH_PAYLOAD_BYTES, reply.call.len, &len)) {
        reply.call.len -= len;
        reply.payload_len = len;
    }
    return reply;
}

static bool next(struct map_runner *runner, int wait_ms, struct map_reply *reply)
{
    struct spread *spread = runner->self;
    struct pollfd bell = {.fd = spread->ledger.bell, .events = POLLIN};
    struct ledger_entry entry;

    if (!ledger_take(&spread->ledger, &entry) &&
        !(wait_ms != 0 && poll(&bell, 1, wait_ms) > 0 && ledger_take(&spread->ledger, &entry)))
        return false;
    struct item *item = &spread->items[entry.id % LEDGER_PLACES];
    natsMsg_Destroy(item->message);
    *item = (struct item){0};
    natsMsg_Destroy(spread->last_verdict);
    spread->last_verdict = entry.message;
    *reply = reply_of(&entry);
    return true;
}

static int descriptor(struct map_runner *runner)
{
    return ((struct spread *)runner->self)->ledger.bell;
}

const struct map_runner map_nats_runner = {.open = open_spread,
                                           .room = room,
                                           .tend = tend,
                                           .submit = submit,
                                           .next = next,
                                           .descriptor = descriptor,
                                           .close = close_spread};
