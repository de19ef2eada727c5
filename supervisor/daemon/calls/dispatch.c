#include "daemon/calls/dispatch.h"

#include "abi/clock.h"
#include "abi/seed.h"
#include "base/text.h"

#include <mesh/abi/ops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define JOB_PERIOD_NS (2 * NS_PER_MS)

void dispatch_init(struct dispatch *dispatch, struct slot *slot, uint64_t seed)
{
    *dispatch =
        (struct dispatch){.slot = slot, .tickets.ring.control = slot_control(slot), .seeds = seed};
    TAILQ_INIT(&dispatch->tasks);
    TAILQ_INIT(&dispatch->requests);
    TAILQ_INIT(&dispatch->yielding);
    TAILQ_INIT(&dispatch->jobs);
}

void dispatch_use_files(struct dispatch *dispatch, struct task_file *file, struct bell_file *bells)
{
    dispatch->tickets.ring = (struct ticket_ring){slot_control(dispatch->slot), file};
    dispatch->bell = &bells->bell;
}

static struct call_queue *queue_of(struct dispatch *dispatch, const struct call *call)
{
    if (call->kind == CALL_JOB)
        return &dispatch->jobs;
    if (call->kind != CALL_REQUEST)
        return &dispatch->tasks;
    return call->yields ? &dispatch->yielding : &dispatch->requests;
}

static void enqueue(struct dispatch *dispatch, struct call *call, bool first)
{
    if (first)
        TAILQ_INSERT_HEAD(queue_of(dispatch, call), call, link);
    else
        TAILQ_INSERT_TAIL(queue_of(dispatch, call), call, link);
    call->on_ring = false;
    dispatch->queued++;
    dispatch->queued_bytes += call->len;
}

static void dequeue(struct dispatch *dispatch, struct call *call)
{
    TAILQ_REMOVE(queue_of(dispatch, call), call, link);
    dispatch->queued--;
    dispatch->queued_bytes -= call->len;
}

bool dispatch_has_room(const struct dispatch *dispatch, size_t len)
{
    return dispatch->queued < DISPATCH_MAX_CALLS &&
           dispatch->queued_bytes + len <= DISPATCH_MAX_BYTES;
}

void dispatch_submit(struct dispatch *dispatch, struct call *call)
{
    call->seed = seed_next(&dispatch->seeds);
    call->submitted = clock_now();
    enqueue(dispatch, call, call->kind == CALL_INIT);
}

/* The task may have edited the window, so a report of its end needs a copy of the request. */
static void abandon_flight(struct dispatch *dispatch, const struct call *call)
{
    struct flight *flight = &dispatch->flights[call->ticket % MESH_PROG_RING];

    flight->call = NULL;
    if (call->len > 0 && (flight->kept_body = malloc(call->len)))
        memcpy(flight->kept_body, call->body, call->len);
    mesh_tickets_cancel(&dispatch->tickets, call->ticket);
}

bool dispatch_abandon(struct dispatch *dispatch, struct call *call)
{
    if (call->on_ring)
        abandon_flight(dispatch, call);
    else
        dequeue(dispatch, call);
    return call->on_ring || call->retried;
}

static void fill_window(struct dispatch *dispatch, const struct call *call)
{
    struct slot *slot = dispatch->slot;
    struct manifest_region request = slot->manifest->request, response = slot->manifest->response;

    /* So that nothing of an earlier call is there. The two may overlap. */
    slot_zero(slot, response.off, response.len);
    slot_zero(slot, request.off + call->len, request.len - call->len);
    if (call->len > 0)
        memcpy(slot_view(slot).base + request.off, call->body, call->len);
    slot_set(slot, MESH_P_REQ_LEN, (uint32_t)call->len);
    mesh_mailbox_publish64(slot_control(slot), MESH_P_REQ_SEQ, ++dispatch->request_seq);
    dispatch->window_busy = true;
}

uint64_t dispatch_largest_item(const struct manifest *manifest)
{
    if (manifest->policy != MESH_POLICY_JOB)
        return 0;
    return manifest->job_base.len > 0 ? UINT64_MAX : UINT32_MAX;
}

static bool fits_image(const struct call *call, const struct manifest *manifest)
{
    if (call->kind == CALL_JOB)
        return manifest->policy == MESH_POLICY_JOB && call->item <= dispatch_largest_item(manifest);
    if (call->kind == CALL_REQUEST)
        return manifest_has_window(manifest) && call->len <= manifest->request.len;
    return call->op != MESH_OP_REQ || !manifest_has_window(manifest);
}

static uint8_t *job_record(const struct slot *slot, const struct manifest_job_area *area,
                           uint32_t ticket)
{
    return slot_view(slot).base + area->region.off +
           (size_t)area->record_bytes * (ticket % MESH_PROG_RING);
}

/* The records are cleared, so that what an item leaves unwritten is not an earlier item's. */
static void prepare_job(struct dispatch *dispatch, const struct call *call)
{
    const struct slot *slot = dispatch->slot;
    const struct manifest *manifest = slot->manifest;
    uint32_t ticket = dispatch->tickets.tail;

    dispatch->jobs_out++;
    dispatch->job_high = (uint32_t)(call->item >> 32);
    if (manifest->job_base.len > 0)
        mesh_mailbox_publish64(slot_view(slot), manifest->job_base.off, call->item - call->arg);
    memset(job_record(slot, &manifest->job_out, ticket), 0, manifest->job_out.record_bytes);
    memset(job_record(slot, &manifest->job_payload, ticket), 0, manifest->job_payload.record_bytes);
}

static void follow_job_pace(struct dispatch *dispatch, uint64_t now)
{
    uint64_t period = now / JOB_PERIOD_NS;

    if (period == dispatch->job_pace.period)
        return;
    dispatch->job_pace.done_before =
        period == dispatch->job_pace.period + 1 ? dispatch->job_pace.done : 0;
    dispatch->job_pace.done = 0;
    dispatch->job_pace.period = period;
}

/* Nothing can pass an item on the ring, so beyond one for each node it gets a moment's worth. */
static uint32_t most_jobs_out(const struct dispatch *dispatch)
{
    uint32_t lately = dispatch->job_pace.done + dispatch->job_pace.done_before;

    return dispatch->nodes + (lately > dispatch->nodes ? lately : 0);
}

/* One that does not fit waits for the upgrade to end, one way or the other. */
static bool job_may_go(const struct dispatch *dispatch, const struct call *job)
{
    return job && fits_image(job, dispatch->slot->manifest) &&
           dispatch->jobs_out < most_jobs_out(dispatch) &&
           (dispatch->jobs_out == 0 || job->item >> 32 == dispatch->job_high);
}

static struct call *next_to_publish(const struct dispatch *dispatch, bool serving)
{
    struct call *task = TAILQ_FIRST(&dispatch->tasks), *job = TAILQ_FIRST(&dispatch->jobs);

    if (!serving)
        return task && task->kind == CALL_INIT ? task : NULL;
    if (dispatch->most_waiting > 0 &&
        dispatch->tickets.tail - dispatch->tickets.head >= dispatch->most_waiting)
        return NULL;
    if (!dispatch->window_busy && !TAILQ_EMPTY(&dispatch->requests))
        return TAILQ_FIRST(&dispatch->requests);
    struct call *batch = job_may_go(dispatch, job) ? job : NULL;
    if (!batch && !dispatch->window_busy)
        batch = TAILQ_FIRST(&dispatch->yielding);
    /* A policy's tasks never run out, so they and a batch take turns. */
    bool is_batchs_turn = !task || (task->kind == CALL_POLICY && dispatch->tickets.tail % 2 == 0);
    return is_batchs_turn && batch ? batch : task;
}

static void publish(struct dispatch *dispatch, struct call *call, uint64_t now)
{
    uint32_t cell = dispatch->tickets.tail % MESH_PROG_RING;

    dequeue(dispatch, call);
    if (call->kind == CALL_REQUEST)
        fill_window(dispatch, call);
    if (call->kind == CALL_JOB)
        prepare_job(dispatch, call);
    STORE_RELAXED(&dispatch->tickets.ring.file->tickets[cell].stamp,
                  call_is_a_callers(call->kind) ? tally_stamp(call->submitted) : 0);
    call->on_ring = true;
    call->ticket = mesh_tickets_publish(&dispatch->tickets, call->op, call->arg, call->seed);
    dispatch->flights[cell] = (struct flight){.call = call,
                                              .kind = call->kind,
                                              .limit_ms = call->limit_ms,
                                              .len = (uint32_t)call->len,
                                              .seed = call->seed,
                                              .published = now,
                                              .caller = call->caller,
                                              .result_only = call->result_only};
}

size_t dispatch_publish(struct dispatch *dispatch, bool serving, uint32_t nodes, uint64_t now)
{
    size_t count = 0;

    dispatch->nodes = nodes;
    follow_job_pace(dispatch, now);
    for (struct call *call; !dispatch->damaged && mesh_tickets_room(&dispatch->tickets) > 0 &&
                            (call = next_to_publish(dispatch, serving));
         count++)
        publish(dispatch, call, now);
    if (count > 0 && dispatch->extended)
        mesh_doorbell_ring(dispatch->bell);
    return count;
}

void dispatch_poll(struct dispatch *dispatch)
{
    if (dispatch->extended)
        mesh_tickets_ask_for_wake(&dispatch->tickets);
    if (!dispatch->damaged && !mesh_tickets_poll(&dispatch->tickets, dispatch->extended))
        dispatch->damaged = true;
}

static const struct ticket_cell *cell_of(const struct dispatch *dispatch, uint32_t ticket)
{
    return &dispatch->tickets.cells[ticket % MESH_PROG_RING];
}

/* Takes a ticket off the ring, and returns its call unless that was abandoned. */
static struct call *land(struct dispatch *dispatch, uint32_t ticket)
{
    struct flight *flight = &dispatch->flights[ticket % MESH_PROG_RING];

    free(flight->kept_body);
    flight->kept_body = NULL;
    if (flight->kind == CALL_REQUEST)
        dispatch->window_busy = false;
    if (flight->kind == CALL_JOB)
        dispatch->jobs_out--;
    mesh_tickets_release(&dispatch->tickets, ticket);
    return flight->call;
}

static void answer(struct call *call, const struct verdict *verdict)
{
    if (call)
        call->answer(call, verdict);
}

static const char *read_response(const struct dispatch *dispatch, struct verdict *verdict)
{
    const struct slot *slot = dispatch->slot;

    if (mesh_mailbox_get64(slot_control(slot), MESH_P_RESP_SEQ) != dispatch->request_seq)
        return TASK_NO_RESPONSE;
    uint32_t len = mesh_mailbox_get(slot_control(slot), MESH_P_RESP_LEN);
    if (len > slot->manifest->response.len)
        return "the worker's response is longer than its window";
    verdict->data = slot_view(slot).base + slot->manifest->response.off;
    verdict->len = len;
    return NULL;
}

static const char *read_records(const struct slot *slot, uint32_t ticket, struct verdict *verdict)
{
    if (verdict->result == MESH_R_JOB_FAIL)
        return "the program failed the item (R_JOB_FAIL)";
    verdict->job_out = job_record(slot, &slot->manifest->job_out, ticket);
    verdict->job_out_len = slot->manifest->job_out.record_bytes;
    verdict->data = job_record(slot, &slot->manifest->job_payload, ticket);
    verdict->len = slot->manifest->job_payload.record_bytes;
    return NULL;
}

static bool read_failure(const struct dispatch *dispatch, uint32_t ticket,
                         char message[TASK_MESSAGE_BYTES])
{
    const struct task_file *file = dispatch->tickets.ring.file;
    char said[TASK_MESSAGE_BYTES];

    if (!dispatch->extended || !LOAD_RELAXED(&file->tickets[ticket % MESH_PROG_RING].failed))
        return false;
    memcpy(said, file->ticket_messages[ticket % MESH_PROG_RING], sizeof said);
    said[sizeof said - 1] = '\0';
    if (dispatch->slot->manifest->sandbox)
        text_escape(message, TASK_MESSAGE_BYTES, said, strlen(said));
    else
        memcpy(message, said, sizeof said);
    return true;
}

/* A plain worker does not say which node it was, and has node 0. */
static void credit_owner(struct dispatch *dispatch, uint32_t ticket)
{
    int owner = mesh_tickets_owner(&dispatch->tickets, ticket);
    uint32_t node = owner > 0 ? (uint32_t)owner : 0;

    dispatch->answerers[node / 64] |= UINT64_C(1) << node % 64;
}

static void collect_one(struct dispatch *dispatch, uint32_t ticket)
{
    const struct call *call = dispatch->flights[ticket % MESH_PROG_RING].call;
    enum call_kind kind = dispatch->flights[ticket % MESH_PROG_RING].kind;
    struct verdict verdict = {.started = true,
                              .result = mesh_tickets_result(&dispatch->tickets, ticket)};
    char failure[TASK_MESSAGE_BYTES];

    if (read_failure(dispatch, ticket, failure)) {
        verdict.message = failure;
    } else if (kind == CALL_JOB) {
        verdict.message = read_records(dispatch->slot, ticket, &verdict);
    } else if (verdict.result == MESH_R_BAD_OP) {
        snprintf(failure, sizeof failure, TASK_UNKNOWN_OP, cell_of(dispatch, ticket)->op);
        verdict.message = failure;
    } else if (kind == CALL_REQUEST && call && !call->result_only) {
        verdict.message = read_response(dispatch, &verdict);
    }
    verdict.status = verdict.message ? MESHPB__STATUS__FAILED : MESHPB__STATUS__OK;
    credit_owner(dispatch, ticket);
    dispatch->done++;
    dispatch->job_pace.done += kind == CALL_JOB;
    dispatch->answered += call_is_a_callers(kind);
    answer(land(dispatch, ticket), &verdict);
}

size_t dispatch_collect(struct dispatch *dispatch)
{
    uint64_t before = dispatch->done;

    if (dispatch->jobs_out > 0)
        follow_job_pace(dispatch, clock_now());
    for (uint32_t t = dispatch->tickets.oldest; !dispatch->damaged && t != dispatch->tickets.tail;
         t++)
        if (cell_of(dispatch, t)->out && cell_of(dispatch, t)->finished)
            collect_one(dispatch, t);
    return dispatch->done - before;
}

/* On a damaged ring any ticket may have been started, by anyone. */
static int owner_of(const struct dispatch *dispatch, uint32_t ticket)
{
    return dispatch->damaged ? TICKET_SOME_NODE : mesh_tickets_owner(&dispatch->tickets, ticket);
}

void dispatch_list_running(struct dispatch *dispatch, struct running_calls *running)
{
    const struct node_words *words = dispatch->tickets.ring.file->node_words;

    for (uint32_t t = dispatch->tickets.oldest; t != dispatch->tickets.tail; t++) {
        struct flight *flight = &dispatch->flights[t % MESH_PROG_RING];
        const struct ticket_cell *cell = cell_of(dispatch, t);
        int node = cell->out ? owner_of(dispatch, t) : TICKET_UNCLAIMED;

        if (node == TICKET_UNCLAIMED)
            continue;
        running->list[running->count++] = (struct running_call){
            .node = node,
            .kind = flight->kind,
            .ticket = t,
            .op = cell->op,
            .arg = cell->arg,
            .item = flight->kind == CALL_JOB ? (uint64_t)dispatch->job_high << 32 | cell->arg : 0,
            .limit_ms = flight->limit_ms,
            .started = node >= 0 ? LOAD_RELAXED(&words[node].started) : 0,
            .is_wanted = flight->call != NULL,
            .is_guess = dispatch->damaged,
            .timer = &flight->timer,
        };
    }
}

void dispatch_settle(struct dispatch *dispatch, const struct running_call *running,
                     const struct fate *fate)
{
    struct call *call = land(dispatch, running->ticket);

    if (call && call_is_a_callers(call->kind) && fate_allows_retry(fate, &call->tries)) {
        call->retried = true;
        enqueue(dispatch, call, true);
    } else {
        answer(call, &fate->verdict);
    }
}

void dispatch_expire(struct dispatch *dispatch, const struct running_call *running)
{
    struct call *call = dispatch->flights[running->ticket % MESH_PROG_RING].call;
    char message[TASK_MESSAGE_BYTES];

    if (!call)
        return;
    abandon_flight(dispatch, call);
    snprintf(message, sizeof message, TASK_PAST_LIMIT, call->limit_ms);
    answer(call, &(struct verdict){
                     .status = MESHPB__STATUS__TIMED_OUT, .started = true, .message = message});
}

void dispatch_audit(struct dispatch *dispatch, struct audit *audit)
{
    const struct ticket_host *tickets = &dispatch->tickets;

    for (size_t i = 0; i < TASK_FILE_NODES / 64; i++)
        audit->answerers[i] |= dispatch->answerers[i];
    memset(dispatch->answerers, 0, sizeof dispatch->answerers);
    audit->calls_wait |= dispatch->had_unclaimed && tickets->head == dispatch->audited_head;
    dispatch->had_unclaimed = tickets->head != tickets->tail;
    dispatch->audited_head = tickets->head;
}

uint64_t dispatch_nudge(struct dispatch *dispatch, uint64_t now)
{
    const struct ticket_host *tickets = &dispatch->tickets;

    if (!dispatch->extended || tickets->head == tickets->tail) {
        dispatch->nudge_gap = 0;
        return CLOCK_NEVER;
    }
    if (dispatch->nudge_gap == 0 || tickets->head != dispatch->nudge_head) {
        dispatch->nudge_head = tickets->head;
        dispatch->nudge_gap = NS_PER_MS;
        dispatch->nudge_at = now + dispatch->nudge_gap;
    } else if (now >= dispatch->nudge_at) {
        mesh_doorbell_wake_all(dispatch->bell);
        dispatch->nudge_gap = clock_earlier(2 * dispatch->nudge_gap, NS_PER_S);
        dispatch->nudge_at = now + dispatch->nudge_gap;
    }
    return dispatch->nudge_at;
}

void dispatch_take_back(struct dispatch *dispatch, uint64_t done_elsewhere)
{
    const struct verdict unfinished = {.status = MESHPB__STATUS__INTERRUPTED,
                                       .started = true,
                                       .message = "the worker halted without finishing the task"};
    mesh_mailbox control = slot_control(dispatch->slot);
    uint32_t oldest = dispatch->tickets.oldest;

    /* Newest first, since each goes to the front. */
    for (uint32_t t = dispatch->tickets.tail; t-- != oldest;) {
        if (!cell_of(dispatch, t)->out)
            continue;
        bool claimed = owner_of(dispatch, t) != TICKET_UNCLAIMED;
        struct call *call = land(dispatch, t);
        if (call && !claimed && call->kind != CALL_INIT)
            enqueue(dispatch, call, true);
        else
            answer(call, &unfinished);
    }
    mesh_tickets_rebuild(&dispatch->tickets);
    mesh_mailbox_publish64(control, MESH_P_REQ_SEQ, dispatch->request_seq);
    if (dispatch->damaged)
        mesh_mailbox_publish(control, MESH_P_DONE, (uint32_t)(dispatch->done + done_elsewhere));
    dispatch->damaged = false;
}

static void refuse_queue(struct dispatch *dispatch, struct call_queue *queue, bool ours_only,
                         struct verdict verdict)
{
    for (struct call *call = TAILQ_FIRST(queue), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (!ours_only || !call_is_a_callers(call->kind)) {
            dequeue(dispatch, call);
            verdict.started = call->retried;
            answer(call, &verdict);
        }
    }
}

void dispatch_refuse(struct dispatch *dispatch, struct verdict verdict)
{
    refuse_queue(dispatch, &dispatch->tasks, false, verdict);
    refuse_queue(dispatch, &dispatch->requests, false, verdict);
    refuse_queue(dispatch, &dispatch->yielding, false, verdict);
    refuse_queue(dispatch, &dispatch->jobs, false, verdict);
}

void dispatch_drop_ours(struct dispatch *dispatch)
{
    refuse_queue(dispatch, &dispatch->tasks, true,
                 (struct verdict){.status = MESHPB__STATUS__NOT_RUNNING});
}

static void send_back_misfits(struct dispatch *dispatch, struct call_queue *queue)
{
    for (struct call *call = TAILQ_FIRST(queue), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (fits_image(call, dispatch->slot->manifest))
            continue;
        dequeue(dispatch, call);
        answer(call, &(struct verdict){.status = MESHPB__STATUS__MOVED,
                                       .started = call->retried,
                                       .tries = call->tries,
                                       .data = call->body,
                                       .len = call->len,
                                       .message = "an upgrade changed how it takes requests"});
    }
}

void dispatch_send_back_misfits(struct dispatch *dispatch)
{
    send_back_misfits(dispatch, &dispatch->tasks);
    send_back_misfits(dispatch, &dispatch->requests);
    send_back_misfits(dispatch, &dispatch->yielding);
    send_back_misfits(dispatch, &dispatch->jobs);
}

bool dispatch_has_tickets_out(const struct dispatch *dispatch)
{
    return dispatch->tickets.oldest != dispatch->tickets.tail;
}

uint32_t dispatch_shortest_limit(const struct dispatch *dispatch)
{
    uint32_t shortest = 0;

    for (uint32_t t = dispatch->tickets.oldest; t != dispatch->tickets.tail; t++) {
        uint32_t limit_ms = dispatch->flights[t % MESH_PROG_RING].limit_ms;

        if (limit_ms > 0 && (shortest == 0 || limit_ms < shortest))
            shortest = limit_ms;
    }
    return shortest;
}

size_t dispatch_waiting(const struct dispatch *dispatch)
{
    return dispatch->queued + (dispatch->tickets.tail - dispatch->tickets.head);
}
