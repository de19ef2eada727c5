#include "client-sdk/direct.h"

#include "abi/out_of_line.h"
#include "abi/seed.h"
#include "client-sdk/distrust.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_SLEEP_NS (250 * NS_PER_MS)
#define FIRST_NUDGE_NS   NS_PER_MS

static bool is_judged(const struct call *call)
{
    return call->page->note && note_is_judged(call->page->note, call->number);
}

static inline bool has_ended(const struct call *call, uint64_t state)
{
    return !page_in_flight(state) || page_stage(state) == PAGE_EXPIRED ||
           page_call(state) != call->number || is_judged(call);
}

/* As mesh_page_withdraw. A page that is queued again cannot undo the supervisor's verdict. */
static bool withdraw(const struct call *call, uint64_t *state)
{
    if (!mesh_page_withdraw(call->page->page, call->number, state))
        return false;
    if (call->page->note)
        note_settle(call->page->note);
    return !is_judged(call);
}

/* Nobody else will hear of it. */
static void count_unserved(const struct direct *direct, uint32_t verdict)
{
    ADD_ORDERED(&direct->lease->bells->unserved[verdict], 1);
}

bool mesh_direct_is_queued(const struct direct *direct, const struct call *call)
{
    return call->list == &direct->base.in_flight &&
           page_stage(LOAD_ORDERED(&call->page->page->state)) == PAGE_QUEUED && !is_judged(call);
}

bool mesh_direct_withdraw(const struct direct *direct, const struct call *call)
{
    uint64_t state;

    if (call->list != &direct->base.in_flight || !withdraw(call, &state))
        return false;
    count_unserved(direct, TALLY_CANCELLED);
    return true;
}

static void refuse(struct direct *direct, struct call *call, uint32_t gate, bool started)
{
    struct refusal refusal = mesh_gate_refusal(gate);

    count_unserved(direct, refusal.status);
    mesh_call_end(direct->base.calls, call, (mesh_status)refusal.status, started, "%s",
                  refusal.message);
}

static struct stream_ring ring_of(const struct call *call)
{
    return page_ring(call->page->page, call->page->ring);
}

static bool has_news(const struct call *call)
{
    return call->params.is_stream &&
           (call_has_piece(call) || stream_has_news(&call->reader, ring_of(call)));
}

static enum stream_outcome read_stream(struct call *call)
{
    const struct leased_page *leased = call->page;
    enum stream_outcome outcome = mesh_stream_read(
        &call->reader, ring_of(call), stream_largest_piece(leased->lease->limits.response_bytes));

    if (leased->note)
        STORE_RELAXED(&leased->note->consumed, call->reader.consumed);
    return outcome;
}

/* If the program has moved, any call will do. */
static inline bool can_collect(const struct direct *direct, const struct call *call)
{
    return has_ended(call, LOAD_ORDERED(&call->page->page->state)) || has_news(call) ||
           lease_gate(direct->lease) == GATE_MOVED;
}

/* Oldest first, as that is most often the one. */
static inline struct call *find_ended(const struct direct *direct, const struct call *wanted)
{
    struct call *call = (struct call *)wanted;

    if (wanted)
        return call->list == &direct->base.in_flight && can_collect(direct, call) ? call : NULL;
    TAILQ_FOREACH (call, &direct->base.in_flight, link)
        if (can_collect(direct, call))
            break;
    return call;
}

bool mesh_direct_has_ended(const struct direct *direct, const struct call *wanted)
{
    return find_ended(direct, wanted) != NULL;
}

static void end_damaged(struct direct *direct, struct call *call)
{
    mesh_call_end(direct->base.calls, call, MESH_CALL_INTERRUPTED, true, PAGE_DAMAGED);
}

static void end_for_stream(struct direct *direct, struct call *call, enum stream_outcome outcome)
{
    if (outcome == STREAM_NO_MEMORY)
        mesh_call_end(direct->base.calls, call, MESH_CALL_FAILED, true, CALL_NO_MEMORY);
    else
        end_damaged(direct, call);
}

/* Its task has ended, so this is all. A verdict of success stands only if nothing is missing. */
static void finish_stream(struct direct *direct, struct call *call)
{
    enum stream_outcome outcome = read_stream(call);

    if (call->reply.status == MESH_CALL_OK &&
        (outcome != STREAM_READ || stream_ends_in_a_part(&call->reader.pieces)))
        end_for_stream(direct, call, outcome);
}

static void collect_error(struct direct *direct, struct call *call)
{
    struct page *page = call->page->page;
    uint32_t status = LOAD_RELAXED(&page->error.status);
    bool started = LOAD_RELAXED(&page->error.started);

    if (status < PAGE_FAILED || (status > PAGE_NO_PROGRAM && status != PAGE_DISCONNECTED)) {
        end_damaged(direct, call);
        return;
    }
    if (status == PAGE_FAILED && started)
        call->reply.result = LOAD_RELAXED(&page->result);
    call->reply.signal = page->error.signal;
    call->reply.cause = crash_cause_name(page->error.cause);
    call->reply.crash_id = page->error.crash_id;
    mesh_call_end(direct->base.calls, call, (mesh_status)status, started, "%.*s",
                  (int)PAGE_MESSAGE_BYTES, page_message(page));
}

OUT_OF_LINE static void collect_failure(struct direct *direct, struct call *call,
                                        enum page_stage stage)
{
    if (stage == PAGE_ERROR)
        collect_error(direct, call);
    else if (stage == PAGE_EXPIRED || stage == PAGE_LATE)
        mesh_call_end(direct->base.calls, call, MESH_CALL_TIMED_OUT, true, TASK_PAST_LIMIT,
                      call->params.limit_ms);
    else
        end_damaged(direct, call);
}

static const uint8_t *response_of(const struct leased_page *leased, uint32_t len)
{
    if (len <= PAGE_SMALL_BYTES)
        return leased->page->response;
    return leased->area + mesh_page_area(&leased->lease->limits, leased->index).request_bytes;
}

/* Then the page stays taken until the call is recycled, or the supervisor might trim it. */
static bool lends_response(const struct direct *direct, size_t len)
{
    return direct->copies_in_steps && len > LEASE_LARGE_PAYLOAD;
}

static inline void collect_response(struct direct *direct, struct call *call)
{
    struct leased_page *leased = call->page;
    const struct task_limits *limits = &leased->lease->limits;
    uint32_t len = LOAD_RELAXED(&leased->page->response_len);

    if (len > limits->response_bytes) {
        end_damaged(direct, call);
        return;
    }
    call->reply.data = response_of(leased, len);
    if (leased->note && !lends_response(direct, len) &&
        !(call->reply.data = mesh_lease_copy_response(leased, call->reply.data, len))) {
        mesh_call_end(direct->base.calls, call, MESH_CALL_FAILED, true, CALL_NO_MEMORY);
        return;
    }
    call->reply.len = len;
    call->reply.result = LOAD_RELAXED(&leased->page->result);
    call->reply.started = true;
    lease_note_response(leased, len);
    direct->spin.shares_cpu = LOAD_RELAXED(&leased->page->cpu) == direct->cpu;
    direct->alive_at = direct->base.calls->now;
    call_move(call, &direct->base.calls->ended);
}

static inline void collect(struct direct *direct, struct call *call, uint64_t state)
{
    struct page *page = call->page->page;
    const struct call *next = TAILQ_NEXT(call, link);

    /* With many in flight, `next` most likely ends next, and this page is soon used again. */
    if (next) {
        __builtin_prefetch(next->page->page);
        __builtin_prefetch(next->page->page->response);
        prefetch_to_write(page);
        prefetch_to_write(page->request);
    }
    enum page_stage stage = page_call(state) == call->number ? page_stage(state) : PAGE_FREE;
    if (call->page->note ? !mesh_distrust_end(direct->base.calls, call, state)
                         : stage == PAGE_ACCEPTED)
        collect_response(direct, call);
    else if (!call->page->note)
        collect_failure(direct, call, stage);
    if (call->params.is_stream)
        finish_stream(direct, call);
    if (call->page->note && !lends_response(direct, call->reply.len))
        mesh_note_put(call->page->note);
    mesh_page_keep_response(page);
}

/* Nobody takes the page again until its node is done, so a late reply reaches no one. */
static void abandon(struct call *call)
{
    mesh_lease_put(call->page);
    call->page = NULL;
}

/* If the call turns out to have ended, it gets its true verdict and not this one. */
static void give_up(struct direct *direct, struct call *call, mesh_status status, const char *why)
{
    uint64_t state;
    bool withdrawn = withdraw(call, &state);

    if (!withdrawn && has_ended(call, state)) {
        collect(direct, call, state);
        return;
    }
    if (withdrawn)
        count_unserved(direct, direct->base.calls->now >= call->params.deadline ? PAGE_TIMED_OUT
                                                                                : TALLY_CANCELLED);
    else if (call->page->note)
        note_credit(call->page->note, page_owner(state));
    if (call->params.is_stream && !direct->lease->inherited)
        read_stream(call);
    abandon(call);
    bool started = !withdrawn || page_was_retried(state);
    mesh_call_end(direct->base.calls, call, status, started, "%s%s", why,
                  status != MESH_CALL_TIMED_OUT ? ""
                  : started                     ? "; the work may still go on"
                                                : " before it could start");
}

static void disconnect(struct transport *base, mesh_status status, const char *why)
{
    struct direct *direct = (struct direct *)base;

    if (!direct->lease)
        return;
    while (!transport_is_idle(base))
        give_up(direct, TAILQ_FIRST(&base->in_flight), status, why);
    mesh_poller_unwatch_page(base->poller);
    mesh_lease_retire(direct->lease);
    direct->lease = NULL;
    direct->on_disconnect(direct->owner);
}

/* A call that moves keeps its page, where its request is, until it has been sent again. */
OUT_OF_LINE static void follow_move(struct direct *direct)
{
    for (struct call *call; (call = TAILQ_FIRST(&direct->base.in_flight));) {
        uint64_t state;

        if (withdraw(call, &state)) {
            call->params.tries = LOAD_RELAXED(call->page->note ? &call->page->note->tries
                                                               : &call->page->page->tries);
            mesh_call_end(direct->base.calls, call, CALL_MOVED, page_was_retried(state),
                          "it was upgraded");
        } else {
            collect(direct, call, state);
        }
    }
    disconnect(&direct->base, CALL_MOVED, "it was upgraded");
}

/* Returns whether it has pieces. It goes to the back, so that no stream starves another call. */
static bool follow_stream(struct direct *direct, struct call *call)
{
    enum stream_outcome outcome = call_has_piece(call) ? STREAM_READ : read_stream(call);

    if (outcome != STREAM_READ) {
        abandon(call);
        end_for_stream(direct, call, outcome);
        return false;
    }
    call_move(call, &direct->base.in_flight);
    return call_has_piece(call);
}

struct call *mesh_direct_collect(struct direct *direct, const struct call *wanted)
{
    struct call *call = find_ended(direct, wanted);

    if (!call)
        return NULL;
    uint64_t state = LOAD_ACQUIRE(&call->page->page->state);
    bool is_over = has_ended(call, state);
    if (!is_over && lease_gate(direct->lease) == GATE_MOVED)
        follow_move(direct);
    else if (is_over || !call->params.is_stream)
        collect(direct, call, state);
    else if (follow_stream(direct, call))
        return call;
    return NULL;
}

static void lose_lease(struct direct *direct, uint32_t gate)
{
    char went_away[sizeof direct->lease->link.path + 64];
    struct refusal why = {MESH_CALL_DISCONNECTED, went_away};

    snprintf(went_away, sizeof went_away, "the supervisor at %s went away",
             direct->lease->link.path);
    if (gate_is_gone(gate))
        why = mesh_gate_refusal(gate);
    disconnect(&direct->base, (mesh_status)why.status, why.message);
}

void mesh_direct_test_lease(struct direct *direct)
{
    struct lease *lease = direct->lease;
    bool is_alive = mesh_link_alive(&lease->link);
    uint32_t gate = lease_gate(lease); /* second, as it explains a hang-up */

    /* A program that is going still finishes the tasks that it has started. */
    if (gate == GATE_MOVED)
        follow_move(direct);
    else if (is_alive && !(gate_is_gone(gate) && transport_is_idle(&direct->base)))
        direct->alive_at = direct->base.calls->now;
    else
        lose_lease(direct, gate);
}

mesh_status mesh_direct_connect(struct direct *direct, struct link *link, uint64_t deadline)
{
    mesh_status status = mesh_lease_open(&direct->lease, direct->base.route, link, deadline);

    direct->alive_at = calls_read_clock(direct->base.calls);
    direct_note_cpu(direct);
    direct->seeds = direct->lease ? direct->lease->seed : 0;
    return status;
}

static mesh_status take_page(struct direct *direct, uint64_t deadline, struct leased_page **page)
{
    return mesh_lease_take(direct->lease, direct->base.calls->now, deadline, page);
}

mesh_status mesh_direct_await_page(struct direct *direct, uint64_t deadline)
{
    struct leased_page *page;
    mesh_status status = take_page(direct, deadline, &page);

    if (page)
        mesh_lease_put(page);
    return status;
}

uint8_t *mesh_direct_reserve(struct direct *direct, size_t len, uint64_t deadline)
{
    direct->reserved_len = len;
    if (direct->lease && len <= direct->lease->limits.request_bytes &&
        take_page(direct, deadline, &direct->reserved_page) == MESH_CALL_OK &&
        (direct->reserved = lease_request_room(direct->reserved_page, len)))
        return direct->reserved;
    direct_unreserve(direct);
    return NULL;
}

/* Returns where the request is, with the page in call->page; or NULL, with the call ended. */
static const uint8_t *place_request(struct direct *direct, struct call *call,
                                    const struct call_params *params)
{
    struct leased_page *reserved = direct->reserved_page;
    uint8_t *room = NULL;

    if (reserved && reserved->lease == direct->lease && params->bytes == direct->reserved &&
        params->len <= direct->reserved_len) {
        call->page = reserved;
        room = direct->reserved;
        direct->reserved_page = NULL;
    } else {
        mesh_status status = take_page(direct, params->deadline, &call->page);

        if (status != MESH_CALL_OK) {
            count_unserved(direct, status == MESH_CALL_TIMED_OUT ? status : MESH_CALL_BUSY);
            mesh_call_end(direct->base.calls, call, status, false, "%s", direct->lease->link.error);
            return NULL;
        }
        if ((room = lease_request_room(call->page, params->len)) && params->len > 0)
            memcpy(room, params->bytes, params->len);
    }
    /* Now, since a response that could not be mapped afterwards would be lost. */
    if (room &&
        (direct->lease->limits.response_bytes <= PAGE_SMALL_BYTES || call->page->area ||
         mesh_lease_map_area(call->page)) &&
        (!params->is_stream || mesh_lease_map_ring(call->page)))
        return room;
    mesh_call_end(direct->base.calls, call, MESH_CALL_FAILED, false,
                  "cannot map room for the call: %s", strerror(errno));
    return NULL;
}

static void fill_page(struct direct *direct, struct page *page, const struct call_params *params,
                      bool in_area)
{
    STORE_RELAXED(&page->deadline, direct->lease->same_clock ? params->deadline : CLOCK_NEVER);
    STORE_RELAXED(&page->seed, seed_next(&direct->seeds));
    STORE_RELAXED(&page->stamp,
                  direct->lease->same_clock ? tally_stamp(direct->base.calls->now) : 0);
    STORE_RELAXED(&page->tries, params->tries);
    STORE_RELAXED(&page->limit_ms, params->limit_ms);
    STORE_RELAXED(&page->op, params->op);
    STORE_RELAXED(&page->arg, params->arg);
    STORE_RELAXED(&page->request_len, (uint32_t)params->len);
    STORE_RELAXED(&page->flags, (params->command == MESHPB__COMMAND__CALL ? PAGE_IS_REQUEST : 0U) |
                                    (in_area ? PAGE_REQUEST_IN_AREA : 0U) |
                                    (params->is_stream ? PAGE_IS_STREAM : 0U) |
                                    (direct->keeps_order ? page_turn_flags(++direct->turns) : 0U));
    STORE_RELAXED(&page->bell_page, direct->lease->pages[0].index);
    STORE_RELAXED(&page->cpu, direct->cpu);
}

/* Returns the call's number. */
static uint32_t queue_page(const struct leased_page *leased, const struct call_params *params)
{
    const struct lease *lease = leased->lease;
    struct page_note *note = leased->note;

    mesh_page_set_yielding(lease->bells, leased->index, params->yields);
    if (!note)
        return mesh_page_queue(leased->page, lease->bells, leased->index);
    STORE_RELAXED(&note->deadline, lease->same_clock ? params->deadline : CLOCK_NEVER);
    STORE_RELAXED(&note->limit_ms, params->limit_ms);
    STORE_RELAXED(&note->tries, params->tries);
    STORE_RELAXED(&note->is_stream, params->is_stream);
    STORE_RELAXED(&note->consumed, 0);
    return mesh_note_queue(note, leased->page, lease->bells, leased->index);
}

/*
 * A nudge is for a node that sleeps while the call waits. With none asleep, the call is most likely
 * in a queue, so it waits twice as long as the last one did. Otherwise the callers in a long queue
 * would keep waking for nothing.
 */
static uint64_t first_nudge_gap(const struct direct *direct)
{
    uint64_t gap = 2 * direct->spin.slept_ns;

    if (gap <= FIRST_NUDGE_NS || mesh_doorbell_has_sleeper(&direct->lease->bells->bell))
        return FIRST_NUDGE_NS;
    return clock_earlier(gap, LONGEST_SLEEP_NS);
}

static void start_call(struct transport *base, struct call *call)
{
    struct direct *direct = (struct direct *)base;
    const struct call_params *params = &call->params;
    struct lease *lease = direct->lease;
    uint32_t gate = lease_gate(lease);
    const uint8_t *request;

    if (params->len > lease->limits.request_bytes) {
        count_unserved(direct, MESH_CALL_TOO_LARGE);
        mesh_call_end(direct->base.calls, call, MESH_CALL_TOO_LARGE, false,
                      "the request is larger than its limit of %u bytes (request_bytes)",
                      lease->limits.request_bytes);
        return;
    }
    if (gate_refuses(gate)) {
        refuse(direct, call, gate, false);
        return;
    }
    if (!(request = place_request(direct, call, params)))
        return;
    call->params.bytes = request;
    lease_note_request(call->page, params->len);
    fill_page(direct, call->page->page, params, request != call->page->page->request);
    if (params->is_stream) {
        mesh_stream_reset(ring_of(call));
        call->reader.consumed = 0;
    }
    call->number = queue_page(call->page, params);
    direct->woke_a_node |= mesh_doorbell_ring(&lease->bells->bell);

    direct_note_cpu(direct);
    call->nudge_gap = first_nudge_gap(direct);
    call->nudge_at = direct->base.calls->now + call->nudge_gap;
    if (transport_is_idle(base))
        base->poll_at = CLOCK_NEVER;
    transport_poll_by(base, clock_earlier(call->nudge_at, call->params.deadline));
    call_move(call, &direct->base.in_flight);

    /* The supervisor shuts the gate, then refuses what is queued. One of us sees the other. */
    uint64_t state;
    if (gate_refuses(gate = lease_gate(lease)) && withdraw(call, &state))
        refuse(direct, call, gate, page_was_retried(state));
}

/* True if it is time to wake everyone: the node that should have come may be paused or dead. */
static bool nudge(struct direct *direct, struct call *call)
{
    if (direct->base.calls->now < call->nudge_at)
        return false;
    bool queued = page_stage(LOAD_ORDERED(&call->page->page->state)) == PAGE_QUEUED;

    call->nudge_gap =
        queued ? clock_earlier(2 * call->nudge_gap, LONGEST_SLEEP_NS) : LONGEST_SLEEP_NS;
    call->nudge_at = direct->base.calls->now + call->nudge_gap;
    if (queued)
        mesh_page_hint(direct->lease->bells, call->page->index);
    return queued;
}

static void poll_calls(struct transport *base)
{
    struct direct *direct = (struct direct *)base;
    bool wake = false;

    base->poll_at = CLOCK_NEVER;
    if (!transport_is_idle(&direct->base))
        direct_check_lease(direct);
    for (struct call *call = TAILQ_FIRST(&direct->base.in_flight), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (direct->base.calls->now >= call->params.deadline) {
            give_up(direct, call, MESH_CALL_TIMED_OUT, "timed out");
            continue;
        }
        wake |= nudge(direct, call);
        transport_poll_by(base, clock_earlier(call->nudge_at, call->params.deadline));
    }
    if (wake)
        mesh_doorbell_wake_all(&direct->lease->bells->bell);
}

static void cancel_call(struct transport *base, struct call *call)
{
    give_up((struct direct *)base, call, MESH_CALL_TIMED_OUT, "timed out");
}

const struct transport_ops mesh_direct_ops = {
    .start = start_call, .poll = poll_calls, .cancel = cancel_call, .close = disconnect};
