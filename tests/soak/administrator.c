/* What the soak does through the control socket. */
#include "abi/atomics.h"
#include "base/array.h"
#include "tests/soak/soak.h"

#include <err.h>
#include <mesh/client.h>
#include <string.h>

enum {
    MOST_NODES = 4,
    LONGEST_GAP_US = 200000,
};

static const char *name_of(Meshpb__Command command)
{
    return protobuf_c_enum_descriptor_get_value(&meshpb__command__descriptor, (int)command)->name;
}

/* A connection each time, as meshadm makes, so that none is open at a census. */
const Meshpb__Reply *administrator_ask(const struct site *site, Meshpb__Command command,
                                       const char *name, uint32_t arg)
{
    static Meshpb__Reply *reply;
    struct link link = LINK_CLOSED;
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_now() + PATIENCE_NS;

    request.command = command;
    request.name = (char *)name;
    request.arg = arg;
    request.detail = true;
    if (mesh_link_open(&link, site->socket, deadline) != MESHPB__STATUS__OK ||
        mesh_link_ask(&link, &request, NULL, 0, deadline) != MESHPB__STATUS__OK) {
        ledger_complain(site->ledger, "%s %s: %s", name_of(command), name, link.error);
        site_close(site);
    }
    if (reply)
        meshpb__reply__free_unpacked(reply, NULL);
    reply = link.reply;
    link.reply = NULL;
    mesh_link_close(&link);
    return reply;
}

/* A kill may make it fail. A rollback may have no earlier image, and a save no view just now. */
static void attempt(const struct site *site, Meshpb__Command command, const char *name,
                    uint32_t arg, uint32_t *successes)
{
    const Meshpb__Reply *reply = administrator_ask(site, command, name, arg);

    if (reply->status == MESHPB__STATUS__OK)
        ADD_ORDERED(successes, 1);
    else if (reply->status == MESHPB__STATUS__CRASHED)
        ADD_ORDERED(&site->ledger->changes_failed, 1);
    else if (!strstr(reply->message, "no image to go back to") &&
             !strstr(reply->message, "its init has not run"))
        ledger_complain(site->ledger, "%s %s: %s", name_of(command), name, reply->message);
}

static void read_something(const struct site *site, const char *name, uint64_t *random)
{
    static const Meshpb__Command readings[] = {MESHPB__COMMAND__STATUS,  MESHPB__COMMAND__METRICS,
                                               MESHPB__COMMAND__PIPES,   MESHPB__COMMAND__EVENTS,
                                               MESHPB__COMMAND__LOGS,    MESHPB__COMMAND__CRASHES,
                                               MESHPB__COMMAND__CATALOG, MESHPB__COMMAND__SAVE};
    uint32_t successes = 0;

    attempt(site, readings[random_below(random, ARRAY_LEN(readings))], name, 0, &successes);
}

static void act(const struct site *site, uint64_t *random)
{
    struct ledger *ledger = site->ledger;
    uint32_t index = random_below(random, site->cast->count), dice = random_below(random, 5);
    const struct program *program = &site->cast->programs[index];

    if (dice == 0) {
        attempt(site, MESHPB__COMMAND__SCALE, program->name, 1 + random_below(random, MOST_NODES),
                &ledger->scalings);
    } else if (dice == 1 || !cast_is_upgraded(index)) {
        read_something(site, program->name, random);
    } else if (dice == 2) {
        attempt(site, MESHPB__COMMAND__ROLLBACK, program->name, 0, &ledger->rollbacks);
    } else {
        site_revise(site, program, 4 + random_below(random, 100000));
        attempt(site, MESHPB__COMMAND__UPGRADE, program->name, 0, &ledger->upgrades);
    }
}

void administrator_run(const struct site *site, uint64_t seed)
{
    for (;; nap(random_below(&seed, LONGEST_GAP_US)))
        if (LOAD_ORDERED(&site->ledger->calm) % 2 == 0)
            act(site, &seed);
}

/* The last kill, or a command of the last leg, may still be taking effect. */
static void insist(const struct site *site, Meshpb__Command command, const char *name, uint32_t arg)
{
    const Meshpb__Reply *reply;

    for (uint64_t end = clock_now() + PATIENCE_NS;
         (reply = administrator_ask(site, command, name, arg))->status != MESHPB__STATUS__OK;
         nap(10000)) {
        if (clock_now() > end) {
            ledger_complain(site->ledger, "%s %s: %s", name_of(command), name, reply->message);
            site_close(site);
        }
    }
}

static void fill_buffers(const struct site *site, const char *name)
{
    mesh_client *client;
    const mesh_reply *reply;

    if (mesh_client_open(&client, site->socket, name) != MESH_CALL_OK)
        errx(1, "%s: %s", name, mesh_client_open_error());
    for (int tries = 1;
         mesh_client_task(client, VICTIM_OP_FILL, 0, PATIENCE_NS / NS_PER_MS, &reply); tries++)
        if (tries == 3)
            errx(1, "%s: %s; see %s", name, reply->message, site->folder);
    mesh_client_close(client);
}

/* Edition 3 brings a new task file, and stays as the image to go back to. */
void administrator_settle(const struct site *site)
{
    static const uint32_t editions[] = {3, 0};

    for (uint32_t i = 0; i < site->cast->count; i++) {
        const struct program *program = &site->cast->programs[i];

        for (size_t j = 0; cast_is_upgraded(i) && j < ARRAY_LEN(editions); j++) {
            site_revise(site, program, editions[j]);
            insist(site, MESHPB__COMMAND__UPGRADE, program->name, 0);
        }
        insist(site, MESHPB__COMMAND__SCALE, program->name, program->nodes);
        fill_buffers(site, program->name);
    }
}
