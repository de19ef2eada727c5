/* load, unload, start, stop, restart, reset-view, scale, upgrade, rollback, regroup and wait. */
#include "admin/admin.h"
#include "admin/parse.h"
#include "admin/print.h"
#include "admin/status.h"

#include <string.h>

#define WAIT_POLL_NS (10 * NS_PER_MS)
/* Long enough for a folder that was just copied to settle and load. */
#define WAIT_EXPLAIN_MS 3000

static int conclude(const struct invocation *in, mesh_status status)
{
    if (status != MESH_CALL_OK)
        return admin_fail(in, status, admin_message(in));
    if (admin_message(in)[0]) /* it was done, and something else is amiss */
        print_complaint(in->name, admin_message(in));
    return admin_done(in);
}

int run_manage(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.arg = in->arg;
    return conclude(in, admin_ask(in, &request, NULL, 0, clock_after_ms(in->timeout_ms)));
}

/* On a link of its own. True once it has had something to say. */
static bool name_slow_task(const struct invocation *in)
{
    struct invocation aside = {.name = in->name, .socket = in->link.path, .link = LINK_CLOSED};
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    const Meshpb__Program *program = NULL;
    struct error remark;

    request.command = MESHPB__COMMAND__STATUS;
    if (admin_ask(&aside, &request, NULL, 0, clock_now()) == MESH_CALL_OK &&
        aside.link.reply->n_programs == 1)
        program = aside.link.reply->programs[0];
    bool is_slow = program && program->upgrading && program->longest_task_ms >= STATUS_SLOW_TASK_MS;
    if (is_slow) {
        error_set(&remark, "the %s " STATUS_WAITS_FOR, in->command->name, program->longest_task,
                  program->longest_task_ms);
        print_complaint(in->name, remark.text);
    }
    mesh_link_close(&aside.link);
    return is_slow;
}

int run_upgrade(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_after_ms(in->timeout_ms), last = link_with_grace(deadline);
    Meshpb__Status status = mesh_link_open(&in->link, in->socket, deadline);

    if (status != MESHPB__STATUS__OK)
        return conclude(in, (mesh_status)status);
    request.command = in->command->request;
    request.name = (char *)in->name;
    mesh_link_send(&in->link, &request, NULL, 0, deadline);
    uint64_t until = clock_earlier(last, clock_after_ms(STATUS_SLOW_TASK_MS));
    while ((status = mesh_link_receive(&in->link, until)) == MESHPB__STATUS__TIMED_OUT &&
           until < last)
        until =
            name_slow_task(in) ? last : clock_earlier(last, clock_after_ms(STATUS_SLOW_TASK_MS));
    return conclude(in, (mesh_status)(in->link.reply ? in->link.reply->status : status));
}

int run_scale(struct invocation *in)
{
    if (!parse_u32(in->operands[1], &in->arg))
        return admin_usage(in, "\"%s\" is not a number of nodes", in->operands[1]);
    return run_manage(in);
}

static bool may_pass(mesh_status status)
{
    return status == MESH_CALL_OK || status == MESH_CALL_DISCONNECTED ||
           status == MESH_CALL_NO_PROGRAM || status == MESH_CALL_BUSY ||
           status == MESH_CALL_TIMED_OUT;
}

static int give_up(const struct invocation *in, mesh_status status, const Meshpb__Program *program)
{
    const char *prefix = status == MESH_CALL_TIMED_OUT ? "timed out waiting for it: " : "";
    char message[1024];

    if (!program)
        snprintf(message, sizeof message, "%s%s", prefix, admin_message(in));
    else
        snprintf(message, sizeof message, "%sits state is %s%s%s", prefix, program->state,
                 program->last_crash ? "; last, " : "",
                 program->last_crash ? program->last_crash->message : "");
    return admin_fail(in, status, message);
}

/* Says what keeps a folder from loading, if the catalog has it and we may look. */
static void explain_absence(struct invocation *in, uint64_t deadline)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__CATALOG;
    if (mesh_link_ask(&in->link, &request, NULL, 0, deadline) != MESHPB__STATUS__OK)
        return;
    for (size_t i = 0; i < in->link.reply->n_entries; i++) {
        const Meshpb__CatalogEntry *entry = in->link.reply->entries[i];

        if (strcmp(entry->name, in->name) != 0)
            continue;
        if (entry->problem[0])
            print_complaint(in->name, entry->problem);
        else if (!entry->autostart)
            print_complaint(in->name, "it has no autostart, so it waits for meshadm start");
        return;
    }
}

/* It polls, because the supervisor may not be there yet. */
int run_wait(struct invocation *in)
{
    uint64_t deadline = clock_after_ms(in->timeout_ms);
    uint64_t explain_at = clock_after_ms(WAIT_EXPLAIN_MS);

    for (;; clock_sleep(WAIT_POLL_NS)) {
        Meshpb__Request request = MESHPB__REQUEST__INIT;
        mesh_status status = admin_ask(in, &request, NULL, 0, deadline);
        const Meshpb__Program *program = status == MESH_CALL_OK && in->link.reply->n_programs == 1
                                             ? in->link.reply->programs[0]
                                             : NULL;

        if (program && strcmp(program->state, "running") == 0)
            return admin_done(in);
        if (program && strcmp(program->state, "failed") == 0)
            return give_up(in, MESH_CALL_NOT_RUNNING, program);
        if (!may_pass(status))
            return give_up(in, status, NULL);
        if (clock_now() + WAIT_POLL_NS >= deadline)
            return give_up(in, MESH_CALL_TIMED_OUT, program);
        if (status == MESH_CALL_NO_PROGRAM && clock_now() >= explain_at) {
            explain_absence(in, deadline);
            explain_at = UINT64_MAX;
        }
    }
}
