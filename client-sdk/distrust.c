#include "client-sdk/distrust.h"

#include "abi/escape.h"

static void end_as_judged(struct call_table *calls, struct call *call)
{
    const struct noted_verdict *verdict = &call->page->lease->notes->verdicts[call->page->index];

    call->reply.signal = verdict->signal;
    call->reply.cause = crash_cause_name(verdict->cause);
    call->reply.crash_id = verdict->crash_id;
    mesh_call_end(calls, call, (mesh_status)verdict->status, verdict->started, "%.*s",
                  (int)sizeof verdict->message, verdict->message);
}

static void end_as_failed(struct call_table *calls, struct call *call)
{
    const struct page *page = call->page->page;
    char said[TASK_MESSAGE_BYTES], message[TASK_MESSAGE_BYTES];

    memcpy(said, page->error.message, sizeof said);
    escape_text(message, sizeof message, said, strnlen(said, sizeof said));
    call->reply.result = LOAD_RELAXED(&page->result);
    mesh_call_end(calls, call, MESH_CALL_FAILED, true, "%s", message);
}

static void end_with_error(struct call_table *calls, struct call *call)
{
    uint32_t status = LOAD_RELAXED(&call->page->page->error.status);

    if (status == PAGE_FAILED)
        end_as_failed(calls, call);
    else if (status == PAGE_TIMED_OUT && clock_now() >= call->params.deadline)
        mesh_call_end(calls, call, MESH_CALL_TIMED_OUT, true, "timed out");
    else
        mesh_call_end(calls, call, MESH_CALL_INTERRUPTED, true, PAGE_DAMAGED);
}

bool mesh_distrust_end(struct call_table *calls, struct call *call, uint64_t state)
{
    struct page_note *note = call->page->note;
    enum page_stage stage = page_call(state) == call->number ? page_stage(state) : PAGE_FREE;

    if (!page_in_flight(state))
        note_settle(note);
    if (note_is_judged(note, call->number)) {
        end_as_judged(calls, call);
        return true;
    }
    if (stage != PAGE_ACCEPTED && stage != PAGE_ERROR) {
        mesh_call_end(calls, call, MESH_CALL_INTERRUPTED, true, PAGE_DAMAGED);
        return true;
    }
    note_credit(note, page_owner(state));
    if (stage == PAGE_ERROR)
        end_with_error(calls, call);
    return stage == PAGE_ERROR;
}
