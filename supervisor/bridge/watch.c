#include "bridge/watch.h"

#include "bridge/batch.h"
#include "bridge/calls.h"

#include <string.h>

#define ANSWER_NS (2 * NS_PER_S)
#define RETRY_NS  (100 * NS_PER_MS)
#define LOOK_NS   NS_PER_S       /* without an event. A supervisor that hangs sends none. */
#define GRACE_NS  (2 * NS_PER_S) /* for a restart. Calls wait here meanwhile. */

static struct {
    const struct bridge *bridge;
    struct link link;
    uint64_t cursor;
    Meshpb__Status reported;              /* so that each change is said once */
    uint64_t down_since[MESH_PROG_SLOTS]; /* or 0 */
} watch;

static Meshpb__Status ask(Meshpb__Command command, bool follow, uint64_t patience_ns)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = command;
    request.cursor = watch.cursor;
    request.follow = follow;
    Meshpb__Status status =
        mesh_link_ask(&watch.link, &request, NULL, 0, clock_now() + patience_ns);
    return status == MESHPB__STATUS__OK ? watch.link.reply->status : status;
}

static const Meshpb__Program *find(const Meshpb__Reply *reply, const char *name)
{
    for (size_t i = 0; i < reply->n_programs; i++)
        if (strcmp(reply->programs[i]->name, name) == 0)
            return reply->programs[i];
    return NULL;
}

static bool is_back_soon(const Meshpb__Program *program, uint64_t down_since)
{
    uint64_t wait_ns =
        program->next_start_ms > 0 ? (uint64_t)program->next_start_ms * NS_PER_MS : 0;

    return program->wanted && strcmp(program->state, "failed") != 0 &&
           (program->upgrading || clock_now() + wait_ns < down_since + GRACE_NS);
}

static void judge(size_t export, const Meshpb__Program *program)
{
    uint64_t *down_since = &watch.down_since[export];

    if (program && strcmp(program->state, "running") == 0) {
        *down_since = 0;
        calls_offer(export);
        batch_offer(export, program);
        return;
    }
    if (*down_since == 0)
        *down_since = clock_now();
    if (!program || !is_back_soon(program, *down_since)) {
        batch_withdraw(export, program);
        calls_withdraw(export, program ? program->state : "not loaded");
    }
}

/* Returns when the supervisor is lost. */
static void follow(void)
{
    watch.cursor = 0;
    while (ask(MESHPB__COMMAND__STATUS, false, ANSWER_NS) == MESHPB__STATUS__OK) {
        for (size_t i = 0; i < watch.bridge->export_count; i++)
            judge(i, find(watch.link.reply, watch.bridge->exports[i]));
        if (ask(MESHPB__COMMAND__EVENTS, true, LOOK_NS) == MESHPB__STATUS__OK)
            watch.cursor = watch.link.reply->cursor;
    }
}

static void greet(void)
{
    bridge_say("connected to the supervisor at %s", watch.link.path);
    /* It names no program, so all that it can show is whether we may administer. */
    if (ask(MESHPB__COMMAND__PEEK, false, ANSWER_NS) == MESHPB__STATUS__DENIED)
        bridge_say("calls will be served, but lockstep groups need an administrator: run "
                   "meshvisor-nats as the supervisor's user");
}

static void attend(void)
{
    struct link *link = &watch.link;
    Meshpb__Status status = mesh_link_open(link, watch.bridge->socket, clock_now() + ANSWER_NS);

    if (status != MESHPB__STATUS__OK) {
        if (status != watch.reported)
            bridge_say("%s; trying again", link->error);
        watch.reported = status;
        return;
    }
    /* One that hangs, or is shutting down, may still take connections. */
    if (ask(MESHPB__COMMAND__STATUS, false, ANSWER_NS) != MESHPB__STATUS__OK)
        return;
    greet();
    follow();
    bridge_say("lost the supervisor at %s; trying again", link->path);
    watch.reported = MESHPB__STATUS__DISCONNECTED;
    for (size_t i = 0; i < watch.bridge->export_count; i++) {
        batch_withdraw(i, NULL);
        calls_withdraw(i, "out of reach");
    }
}

static void *watch_for_ever(void *unused)
{
    for (;; clock_sleep(RETRY_NS)) {
        attend();
        mesh_link_close(&watch.link);
    }
    return unused;
}

bool watch_start(const struct bridge *bridge, struct error *error)
{
    watch.bridge = bridge;
    watch.link = LINK_CLOSED;
    return bridge_start_thread(watch_for_ever, NULL) || error_errno(error, "cannot start a thread");
}
