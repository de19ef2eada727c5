/* The command that runs a crash's input again, in a supervisor that was started for that. */
#include "daemon/control/commands.h"
#include "daemon/program/replay.h"

#include <stdlib.h>
#include <string.h>

static void on_done(struct replay *replay, const struct verdict *verdict)
{
    request_give_verdict(replay->context, verdict);
}

static bool abandon_replay(struct request *request)
{
    replay_abandon(request->work);
    return true;
}

static bool copy_words(struct manifest_list *list, char *const *words, size_t count)
{
    if (!(list->items = calloc(count + 1, sizeof *list->items)))
        return false;
    for (; list->count < count; list->count++)
        if (!(list->items[list->count] = strdup(words[list->count])))
            return false;
    return true;
}

void command_replay(struct request *request, const struct arguments *arguments)
{
    static struct replay replay;
    const Meshpb__Request *message = arguments->message;

    if (!request->supervisor->places.replay || replay.done) {
        request_fail(request, MESHPB__STATUS__FAILED,
                     "a replay needs a supervisor of its own, which meshadm replay starts");
        return;
    }
    replay = (struct replay){.id = message->cursor,
                             .group = message->process_group,
                             .is_unconfined = message->unconfined,
                             .done = on_done,
                             .context = request};
    if (!copy_words(&replay.launch.debugger, message->debugger, message->n_debugger)) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    request_set_work(request, &replay, abandon_replay);
    replay_start(&replay, request->supervisor);
}
