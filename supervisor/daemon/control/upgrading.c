/* The upgrade and rollback commands. */
#include "base/array.h"
#include "daemon/control/catalog_request.h"
#include "daemon/control/commands.h"

static void report_failure(struct request *request, const struct program *program)
{
    const struct upgrade *upgrade = &program->upgrade;
    const struct crash *crash = crashes_find(&program->crashes, upgrade->crash_id);

    if (upgrade->ended != request->mark)
        request_fail(request, MESHPB__STATUS__FAILED, "a later request called it off");
    else if (crash)
        request_give_verdict(
            request,
            &(struct verdict){
                .status = upgrade->status,
                .preface = crash->id == upgrade->probe_crash_id
                               ? "the old image stays, because the new one failed its probe: "
                               : "the old image stays, because the new one's ",
                .crash = crash});
    else
        request_fail(request, upgrade->status, "the old image stays: %s", upgrade->why.text);
}

/* If only live keys changed, the attempt is over before any new nodes have started. */
static bool is_growing(const struct program *program)
{
    const struct lifecycle *lc = &program->pool->lifecycle;

    for (uint32_t i = 0; i < lc->count; i++)
        if (lc->members[i].failures > 0)
            return false;
    return lifecycle_active(lc) && !lifecycle_complete(lc) && !upgrade_is_busy(program);
}

/* `mark` holds the attempt's number. */
static void look_for_outcome(struct request *request)
{
    const struct program *program = supervisor_find(request->supervisor, request->name);

    if (!program || program->upgrade.attempts < request->mark)
        request_fail(request, MESHPB__STATUS__NOT_RUNNING, "it was unloaded meanwhile");
    else if (program->upgrade.ended < request->mark)
        return;
    else if (!upgrade_succeeded(program, request->mark))
        report_failure(request, program);
    else if (!is_growing(program))
        request_done_once_stored(request);
}

static void await_attempt(struct request *request, uint64_t number)
{
    request->mark = number;
    request_wait(request, look_for_outcome);
}

/* Ends the catalog request if the program has gone. */
static struct program *program_asked_for(struct catalog_request *pending)
{
    struct program *program = supervisor_find(pending->scan.supervisor, pending->name);

    if (!program)
        catalog_request_fail(pending, MESHPB__STATUS__NOT_RUNNING, "it was unloaded meanwhile");
    return program;
}

static void refuse(struct catalog_request *pending, struct program *program, const char *why)
{
    upgrade_refuse(program, why);
    catalog_request_fail(pending, MESHPB__STATUS__FAILED, "the old image stays: %s", why);
}

static void on_fetched(struct fetch *fetch)
{
    struct catalog_request *pending = CONTAINER_OF(fetch, struct catalog_request, fetch);
    struct program *program = program_asked_for(pending);

    if (program && !fetch->image) {
        refuse(pending, program, fetch->error.text);
    } else if (program) {
        uint64_t number = upgrade_to(program, fetch->image);
        struct request *request = catalog_request_end(pending);

        if (request)
            await_attempt(request, number);
    }
}

static void on_scanned(struct scan *scan)
{
    struct catalog_request *pending = CONTAINER_OF(scan, struct catalog_request, scan);
    struct program *program = program_asked_for(pending);

    if (!program)
        return;
    struct catalog_entry *entry = loader_find_entry(&scan->catalog, program);
    if (!entry)
        refuse(pending, program, scan->ok ? "it is no longer in the catalog" : scan->error.text);
    else if (entry->folder.state != FOLDER_OK)
        refuse(pending, program, entry->folder.problem);
    else
        loader_fetch(&pending->fetch, scan->supervisor, &entry->folder, upgrade_last_offer(program),
                     on_fetched);
}

void command_upgrade(struct request *request, const struct arguments *arguments)
{
    (void)arguments;
    catalog_request_start(request, on_scanned);
}

void command_rollback(struct request *request, const struct arguments *arguments)
{
    if (upgrade_can_roll_back(arguments->program))
        await_attempt(request, upgrade_roll_back(arguments->program));
    else
        request_fail(
            request, MESHPB__STATUS__FAILED,
            "there is no image to go back to: it has not been upgraded since it was loaded");
}
