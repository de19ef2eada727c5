#include "daemon/program/errand.h"

#include "base/array.h"
#include "base/text.h"

#include <string.h>

static void note_end(struct errand *errand, uint32_t result, const char *failure)
{
    char said[TASK_MESSAGE_BYTES] = "";

    errand->is_finished = true;
    errand->has_failed = failure != NULL;
    errand->result = result;
    /* It may be on a page, which the worker can still write. */
    for (size_t i = 0; failure && i < sizeof said - 1 && (said[i] = failure[i]); i++)
        continue;
    text_escape(errand->failure, sizeof errand->failure, said, strlen(said));
}

static void on_answer(struct call *call, const struct verdict *verdict)
{
    if (verdict->status == MESHPB__STATUS__OK || verdict->status == MESHPB__STATUS__FAILED)
        note_end(CONTAINER_OF(call, struct errand, call), verdict->result, verdict->message);
}

bool errand_send(struct errand *errand, struct program *program, struct call call, bool on_page,
                 struct error *error)
{
    errand->is_sent = true;
    errand->call = call;
    errand->call.answer = on_answer;
    program_touch(program);
    if (on_page)
        return (errand->page = channel_submit(program->pool->channel, &call, error)) != NULL;
    dispatch_submit(&program->dispatch, &errand->call);
    errand->call.seed = call.seed;
    return true;
}

void errand_look(struct errand *errand)
{
    const struct page *page = errand->page;
    enum page_stage stage = page ? page_stage(LOAD_ACQUIRE(&page->state)) : PAGE_FREE;

    if (stage == PAGE_ACCEPTED)
        note_end(errand, page->result, NULL);
    else if (stage == PAGE_ERROR && page->error.status == PAGE_FAILED)
        note_end(errand, page->result, page->error.message);
}
