/* The commands that load, start and stop programs, and the one that lists the catalog. */
#include "base/array.h"
#include "daemon/control/catalog_request.h"
#include "daemon/control/commands.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The state file is closed by then, so the next start would undo whatever we agreed to. */
#define STOPPING_MESSAGE "the supervisor is stopping; try again when it is back"
/* For what the new image would not inherit. */
#define UPGRADING_MESSAGE "it is being upgraded; try again"

/* A load itself has worked. */
static void give_probe_failure(struct request *request, const struct program *program)
{
    const struct crash *crash = crashes_find(&program->crashes, program->upgrade.probe_crash_id);
    struct verdict verdict = {.status = crash ? MESHPB__STATUS__CRASHED : MESHPB__STATUS__FAILED,
                              .message = program->upgrade.probe_error.text,
                              .preface = "its probe failed: ",
                              .crash = crash};

    if (request->command == MESHPB__COMMAND__LOAD)
        verdict.status = MESHPB__STATUS__OK;
    request_give_verdict(request, &verdict);
}

/* `mark` holds the count of failures when the wait began. */
static void look_for_running(struct request *request)
{
    const struct program *program = supervisor_find(request->supervisor, request->name);
    const struct lifecycle *lc = program ? &program->pool->lifecycle : NULL;
    bool must_run =
        request->command == MESHPB__COMMAND__START || request->command == MESHPB__COMMAND__RESTART;

    if (lc && upgrade_is_barred_by_probe(program) &&
        (must_run || request->command == MESHPB__COMMAND__LOAD)) {
        give_probe_failure(request, program);
    } else if (lc && (lc->failures > request->mark ||
                      (must_run && !program_is_active(program) && lc->given_up))) {
        /* The load itself worked. */
        bool loaded = request->command == MESHPB__COMMAND__LOAD;

        request_give_verdict(request, &(struct verdict){.status = loaded ? MESHPB__STATUS__OK
                                                                         : MESHPB__STATUS__CRASHED,
                                                        .crash = &program->crashes.last});
    } else if (lc && program_is_active(program)) {
        if (request->command == MESHPB__COMMAND__SCALE ? lifecycle_complete(lc)
                                                       : lifecycle_state(lc) == STATE_RUNNING)
            request_done_once_stored(request);
    } else if (must_run || !lc) {
        request_fail(request, MESHPB__STATUS__NOT_RUNNING, "it was stopped before it was running");
    } else if (lc->view->state != VIEW_STALE) {
        request_done_once_stored(request);
    }
}

static void look_for_stopped(struct request *request)
{
    const struct program *program = supervisor_find(request->supervisor, request->name);

    if (program && program->pool->lifecycle.wanted)
        request_fail(request, MESHPB__STATUS__FAILED, "it was started again before it had stopped");
    else if (!program || program_state(program) == STATE_STOPPED)
        request_done_once_stored(request);
}

static void look_for_unloaded(struct request *request)
{
    const struct program *program = supervisor_find(request->supervisor, request->name);

    if (!program || !program->unloading)
        request_done_once_stored(request);
}

static bool takes_away(Meshpb__Command command)
{
    return command == MESHPB__COMMAND__STOP || command == MESHPB__COMMAND__UNLOAD;
}

static void (*const wishes[])(struct lifecycle *) = {
    [MESHPB__COMMAND__START] = lifecycle_start,
    [MESHPB__COMMAND__STOP] = lifecycle_stop,
    [MESHPB__COMMAND__RESTART] = lifecycle_restart,
    [MESHPB__COMMAND__RESET_VIEW] = lifecycle_reset_view,
};

/* `request` is NULL if whoever asked has gone. What they asked for is done all the same. */
static void manage(struct supervisor *supervisor, struct request *request, struct program *program,
                   Meshpb__Command command)
{
    if (program->unloading && !takes_away(command)) {
        if (request)
            request_fail(request, MESHPB__STATUS__BUSY, "it is being unloaded; try again");
        return;
    }
    if (command == MESHPB__COMMAND__UNLOAD) {
        supervisor_dismiss(supervisor, upgrade_last_offer(program));
        supervisor_unload(program);
    } else if (command < ARRAY_LEN(wishes) && wishes[command]) {
        program_wish(program, wishes[command]);
    }
    if (!request)
        return;
    snprintf(request->name, sizeof request->name, "%s", program->pool->manifest->name);
    request->mark = program->pool->lifecycle.failures;
    request_wait(request, command == MESHPB__COMMAND__UNLOAD ? look_for_unloaded
                          : command == MESHPB__COMMAND__STOP ? look_for_stopped
                                                             : look_for_running);
}

static void manage_after(struct catalog_request *pending, struct program *program)
{
    struct supervisor *supervisor = pending->scan.supervisor;
    Meshpb__Command command = pending->command;

    manage(supervisor, catalog_request_end(pending), program, command);
}

static void on_fetched(struct fetch *fetch)
{
    struct catalog_request *pending = CONTAINER_OF(fetch, struct catalog_request, fetch);
    struct image *image = fetch->image;
    /* Somebody else may have loaded it meanwhile. */
    struct program *program = image ? supervisor_find(fetch->supervisor, image->folder.name) : NULL;

    if (program || (image && (program = loader_install(fetch->supervisor, image, &fetch->error))))
        manage_after(pending, program);
    else
        catalog_request_fail(pending, MESHPB__STATUS__FAILED, "cannot load it: %s",
                             fetch->error.text);
}

static void on_looked_up(struct scan *scan)
{
    struct catalog_request *pending = CONTAINER_OF(scan, struct catalog_request, scan);
    struct catalog_entry *entry = catalog_find(&scan->catalog, pending->name);
    struct program *program =
        supervisor_find(scan->supervisor, entry ? entry->folder.name : pending->name);

    if (scan->supervisor->stopping)
        catalog_request_fail(pending, MESHPB__STATUS__FAILED, STOPPING_MESSAGE);
    else if (program)
        manage_after(pending, program);
    else if (takes_away(pending->command) &&
             (entry || logs_find(&scan->supervisor->host.logs, pending->name)))
        /* It is known and not loaded, so there is nothing to do. */
        catalog_request_fail(pending, MESHPB__STATUS__OK, "%s", "");
    else if (entry && loader_admits(scan->supervisor, &entry->folder, &scan->error))
        loader_fetch(&pending->fetch, scan->supervisor, &entry->folder, NULL, on_fetched);
    else if (entry)
        catalog_request_fail(pending, MESHPB__STATUS__FAILED, "cannot load it: %s",
                             scan->error.text);
    else if (scan->ok)
        catalog_request_fail(pending, MESHPB__STATUS__NO_PROGRAM,
                             "no such program is in the catalog; meshadm catalog lists what is");
    else
        catalog_request_fail(pending, MESHPB__STATUS__FAILED, "%s", scan->error.text);
}

void command_manage(struct request *request, const struct arguments *arguments)
{
    struct program *program = supervisor_find(request->supervisor, request->name);

    (void)arguments;
    if (request->supervisor->stopping)
        request_fail(request, MESHPB__STATUS__FAILED, STOPPING_MESSAGE);
    else if (!program)
        catalog_request_start(request, on_looked_up);
    else if (request->command == MESHPB__COMMAND__LOAD && !program->unloading)
        request_done_once_stored(request);
    else
        manage(request->supervisor, request, program, request->command);
}

void command_reset_view(struct request *request, const struct arguments *arguments)
{
    if (upgrade_is_busy(arguments->program))
        request_fail(request, MESHPB__STATUS__BUSY, UPGRADING_MESSAGE);
    else
        manage(request->supervisor, request, arguments->program, request->command);
}

void command_scale(struct request *request, const struct arguments *arguments)
{
    struct program *program = arguments->program;
    struct error error;

    if (upgrade_is_busy(program))
        request_fail(request, MESHPB__STATUS__BUSY, UPGRADING_MESSAGE);
    else if (program_scale(program, arguments->message->arg, &error))
        manage(request->supervisor, request, program, request->command);
    else
        request_fail(request, MESHPB__STATUS__FAILED, "cannot scale it: %s", error.text);
}

struct listed_entry {
    Meshpb__CatalogEntry message;
    char path[1024];
};

static void list_entry(struct listed_entry *listed, const struct catalog_entry *entry,
                       const struct supervisor *supervisor)
{
    const struct folder *folder = &entry->folder;
    bool native = folder->parsed && folder->manifest.native;
    bool hidden = entry->shadowed && folder->state != FOLDER_UNSUPPORTED;
    Meshpb__CatalogEntry *message = &listed->message;

    meshpb__catalog_entry__init(message);
    text_escape(listed->path, sizeof listed->path, folder->path, strlen(folder->path));
    message->name = folder->name;
    message->path = listed->path;
    message->state = hidden ? "shadowed" : (char *)folder_state_name(folder->state);
    message->problem = folder->problem;
    message->loaded = !entry->shadowed && supervisor_find(supervisor, folder->name);
    message->autostart = native && folder->manifest.autostart;
}

static void on_listed(struct scan *scan)
{
    struct catalog_request *pending = CONTAINER_OF(scan, struct catalog_request, scan);
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct listed_entry *listed = calloc(scan->catalog.count + 1, sizeof *listed);

    reply.entries = calloc(scan->catalog.count + 1, sizeof(Meshpb__CatalogEntry *));
    if (pending->request && scan->ok && listed && reply.entries) {
        for (; reply.n_entries < scan->catalog.count; reply.n_entries++) {
            list_entry(&listed[reply.n_entries], &scan->catalog.entries[reply.n_entries],
                       scan->supervisor);
            reply.entries[reply.n_entries] = &listed[reply.n_entries].message;
        }
        request_reply(pending->request, &reply, NULL, 0);
        pending->request = NULL;
        catalog_request_end(pending);
    } else {
        catalog_request_fail(pending, MESHPB__STATUS__FAILED, "%s",
                             scan->ok ? "out of memory" : scan->error.text);
    }
    free(reply.entries);
    free(listed);
}

void command_catalog(struct request *request, const struct arguments *arguments)
{
    (void)arguments;
    catalog_request_start(request, on_listed);
}
