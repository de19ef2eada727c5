/* Calls on task pages. While both sides are busy, nothing here enters the kernel or allocates. */
#include "client-sdk/internal.h"

#include "abi/seed.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A killed supervisor wakes no futex, so we look at its socket when we have not heard from it. */
#define LONGEST_SLEEP_NS (250 * NS_PER_MS)
#define QUIET_NS         NS_PER_MS /* less than any supervisor needs to die and come back */
#define FIRST_NUDGE_NS   NS_PER_MS

enum {
    LARGE_PAYLOAD = 256 * 1024
};

static bool has_ended(uint64_t state, uint32_t number)
{
    return !page_in_flight(state) || page_stage(state) == PAGE_EXPIRED ||
           page_call(state) != number;
}

static void refuse(mesh_client *client, struct call *call, uint32_t gate, bool started)
{
    struct refusal refusal = mesh_gate_refusal(gate);

    mesh_call_end(client, call, (mesh_status)refusal.status, started, "%s", refusal.message);
}

/* True too if its program has moved, which collecting then deals with. */
bool mesh_direct_has_ended(const struct call *call)
{
    return has_ended(LOAD_ORDERED(&call->page->page->state), call->number) ||
           LOAD_ORDERED(&call->page->session->file->gate) == GATE_MOVED;
}

static void end_damaged(mesh_client *client, struct call *call)
{
    mesh_call_end(client, call, MESH_CALL_INTERRUPTED, true, PAGE_DAMAGED);
}

static void collect_error(mesh_client *client, struct call *call)
{
    struct page *page = call->page->page;
    uint32_t status = LOAD_RELAXED(&page->error.status);
    bool started = LOAD_RELAXED(&page->error.started);

    if (status < PAGE_FAILED || (status > PAGE_NO_PROGRAM && status != PAGE_DISCONNECTED)) {
        end_damaged(client, call);
        return;
    }
    if (status == PAGE_FAILED && started)
        call->reply.result = LOAD_RELAXED(&page->result);
    call->reply.signal = page->error.signal;
    call->reply.crash_id = page->error.crash_id;
    mesh_call_end(client, call, (mesh_status)status, started, "%.*s", (int)PAGE_MESSAGE_BYTES,
                  page_message(page));
}

static const uint8_t *response_of(const struct leased_page *leased, uint32_t len)
{
    if (len <= PAGE_SMALL_BYTES)
        return leased->page->response;
    return leased->area + mesh_page_area(&leased->session->limits, leased->index).request_bytes;
}

static void collect_response(mesh_client *client, struct call *call)
{
    struct leased_page *leased = call->page;
    const struct task_limits *limits = &leased->session->limits;
    uint32_t len = LOAD_RELAXED(&leased->page->response_len);

    if (len > limits->response_bytes) {
        end_damaged(client, call);
        return;
    }
    call->reply.data = response_of(leased, len);
    call->reply.len = len;
    call->reply.result = LOAD_RELAXED(&leased->page->result);
    call->reply.started = true;
    if (len > LARGE_PAYLOAD || leased->large_at == CLOCK_NEVER)
        leased->large_at = clock_now();
    client->spin.shares_cpu = LOAD_RELAXED(&leased->page->cpu) == (uint32_t)sched_getcpu();
    leased->session->alive_at = client->now;
    mesh_call_move(call, &client->ended);
}

static void collect(mesh_client *client, struct call *call, uint64_t state)
{
    struct page *page = call->page->page;
    const struct call *next = TAILQ_NEXT(call, link);

    /* With many in flight, the next to end is most likely this, and this page is soon used again.
     */
    if (next) {
        __builtin_prefetch(next->page->page);
        __builtin_prefetch(next->page->page->response);
        prefetch_to_write(page);
        prefetch_to_write(page->request);
    }
    enum page_stage stage = page_call(state) == call->number ? page_stage(state) : PAGE_FREE;
    if (stage == PAGE_ACCEPTED)
        collect_response(client, call);
    else if (stage == PAGE_ERROR)
        collect_error(client, call);
    else if (stage == PAGE_EXPIRED || stage == PAGE_LATE)
        mesh_call_end(client, call, MESH_CALL_TIMED_OUT, true, TASK_PAST_LIMIT,
                      call->order.limit_ms);
    else
        end_damaged(client, call);
    mesh_page_keep_response(page);
}

/* If the call turns out to have ended, it gets its true verdict and not this one. */
void mesh_direct_give_up(mesh_client *client, struct call *call, mesh_status status,
                         const char *why)
{
    uint64_t state;
    bool withdrawn = mesh_page_withdraw(call->page->page, call->number, &state);

    if (!withdrawn && has_ended(state, call->number)) {
        collect(client, call, state);
        return;
    }
    bool started = !withdrawn || page_was_retried(state);
    mesh_call_end(client, call, status, started, "%s%s", why,
                  status != MESH_CALL_TIMED_OUT ? ""
                  : started                     ? "; the work may still go on"
                                                : " before it could start");
    /* Nobody takes the page again until its node is done, so a late reply reaches no one. */
    mesh_session_put(call->page);
    call->page = NULL;
}

static void leave_session(mesh_client *client, const char *why)
{
    mesh_session_retire(client);
    if (TAILQ_EMPTY(&client->relayed)) /* so that the next call learns the route afresh */
        mesh_relay_close(client, MESH_CALL_DISCONNECTED, why);
}

/* A call that moves keeps its page, where its request is, until it has been sent again. */
static void follow_move(mesh_client *client)
{
    for (struct call *call; (call = TAILQ_FIRST(&client->direct));) {
        uint64_t state;

        if (mesh_page_withdraw(call->page->page, call->number, &state)) {
            call->order.tries = LOAD_RELAXED(&call->page->page->tries);
            mesh_call_end(client, call, CALL_MOVED, page_was_retried(state), "it was upgraded");
        } else {
            collect(client, call, state);
        }
    }
    leave_session(client, "it was upgraded");
}

void mesh_direct_collect(mesh_client *client, struct call *call)
{
    uint64_t state = LOAD_ACQUIRE(&call->page->page->state);

    if (has_ended(state, call->number) || LOAD_ORDERED(&client->session->file->gate) != GATE_MOVED)
        collect(client, call, state);
    else
        follow_move(client);
}

static void end_session(mesh_client *client, uint32_t gate)
{
    char went_away[sizeof client->link.path + 64];
    struct refusal why = {MESH_CALL_DISCONNECTED, went_away};

    snprintf(went_away, sizeof went_away, "the supervisor at %s went away",
             client->session->link.path);
    if (gate_is_gone(gate))
        why = mesh_gate_refusal(gate);
    while (!TAILQ_EMPTY(&client->direct))
        mesh_direct_give_up(client, TAILQ_FIRST(&client->direct), (mesh_status)why.status,
                            why.message);
    leave_session(client, why.message);
}

void mesh_direct_check_session(mesh_client *client)
{
    struct session *session = client->session;

    if (!session || (LOAD_RELAXED(&session->file->gate) == GATE_OPEN &&
                     client->now - session->alive_at < QUIET_NS))
        return;
    bool is_alive = mesh_link_alive(&session->link);
    uint32_t gate = LOAD_ORDERED(&session->file->gate); /* afterwards, as it says why not */

    /* A program that is going still finishes the tasks that it has started. */
    if (gate == GATE_MOVED)
        follow_move(client);
    else if (is_alive && !(gate_is_gone(gate) && TAILQ_EMPTY(&client->direct)))
        session->alive_at = client->now;
    else
        end_session(client, gate);
}

/* Returns where the request is, with the page in call->page; or NULL, with the call ended. */
static const uint8_t *place_request(mesh_client *client, struct call *call,
                                    const struct order *order)
{
    struct leased_page *reserved = client->reserved_page;
    uint8_t *room = NULL;

    if (reserved && reserved->session == client->session && order->bytes == client->reserved &&
        order->len <= client->reserved_len) {
        call->page = reserved;
        room = client->reserved;
        client->reserved_page = NULL;
        client->reserved = NULL;
    } else {
        mesh_status status = mesh_session_take(client, order->deadline, &call->page);

        if (status != MESH_CALL_OK) {
            mesh_call_end(client, call, status, false, "%s", client->link.error);
            return NULL;
        }
        if ((room = mesh_session_request_room(call->page, order->len)) && order->len > 0)
            memcpy(room, order->bytes, order->len);
    }
    /* Now, since a response that could not be mapped afterwards would be lost. */
    if (room && (client->session->limits.response_bytes <= PAGE_SMALL_BYTES ||
                 mesh_session_map_area(call->page)))
        return room;
    mesh_call_end(client, call, MESH_CALL_FAILED, false, "cannot map room for the call: %s",
                  strerror(errno));
    return NULL;
}

static void fill_page(struct session *session, struct page *page, const struct order *order,
                      bool in_area)
{
    STORE_RELAXED(&page->deadline, session->same_clock ? order->deadline : CLOCK_NEVER);
    STORE_RELAXED(&page->seed, seed_next(&session->seeds));
    STORE_RELAXED(&page->tries, order->tries);
    STORE_RELAXED(&page->limit_ms, order->limit_ms);
    STORE_RELAXED(&page->op, order->op);
    STORE_RELAXED(&page->arg, order->arg);
    STORE_RELAXED(&page->request_len, (uint32_t)order->len);
    STORE_RELAXED(&page->flags, (order->is_request ? PAGE_IS_REQUEST : 0U) |
                                    (in_area ? PAGE_REQUEST_IN_AREA : 0U));
    STORE_RELAXED(&page->bell_page, session->pages[0].index);
    STORE_RELAXED(&page->cpu, (uint32_t)sched_getcpu());
}

/*
 * A nudge is for a node that sleeps while the call waits. With none asleep, a long wait is most
 * likely a queue, and the last wait says how long. Or each caller would wake the more often, the
 * more of them there are.
 */
static uint64_t first_nudge_gap(const mesh_client *client)
{
    uint64_t gap = 2 * client->spin.slept_ns;

    if (gap <= FIRST_NUDGE_NS || mesh_doorbell_has_sleeper(&client->session->bells->bell))
        return FIRST_NUDGE_NS;
    return clock_earlier(gap, LONGEST_SLEEP_NS);
}

void mesh_direct_start(mesh_client *client, struct call *call)
{
    const struct order *order = &call->order;
    struct session *session = client->session;
    const struct page_file *file = session->file;
    uint32_t gate = LOAD_RELAXED(&file->gate);
    const uint8_t *request;

    if (order->len > session->limits.request_bytes) {
        mesh_call_end(client, call, MESH_CALL_TOO_LARGE, false,
                      "the request is larger than its limit of %u bytes (request_bytes)",
                      session->limits.request_bytes);
        return;
    }
    if (gate_refuses(gate)) {
        refuse(client, call, gate, false);
        return;
    }
    if (!(request = place_request(client, call, order)))
        return;
    call->order.bytes = request;
    if (order->len > LARGE_PAYLOAD)
        call->page->large_at = CLOCK_NEVER; /* its idle time starts when the call ends */
    fill_page(session, call->page->page, order, request != call->page->page->request);
    call->number = mesh_page_queue(call->page->page, session->bells, call->page->index);
    client->woke_a_node = mesh_doorbell_ring(&session->bells->bell);

    call->nudge_gap = first_nudge_gap(client);
    call->nudge_at = client->now + call->nudge_gap;
    if (TAILQ_EMPTY(&client->direct) && TAILQ_EMPTY(&client->relayed))
        client->next_chore = CLOCK_NEVER;
    client->next_chore =
        clock_earlier(client->next_chore, clock_earlier(call->nudge_at, call->order.deadline));
    mesh_call_move(call, &client->direct);

    /* The supervisor shuts the gate and then refuses what is queued, so one of us sees the other.
     */
    uint64_t state;
    if (gate_refuses(gate = LOAD_ORDERED(&file->gate)) &&
        mesh_page_withdraw(call->page->page, call->number, &state))
        refuse(client, call, gate, page_was_retried(state));
}

/* True if it is time to wake everyone: the node that should have come may be paused or dead. */
static bool nudge(mesh_client *client, struct call *call)
{
    if (client->now < call->nudge_at)
        return false;
    bool queued = page_stage(LOAD_ORDERED(&call->page->page->state)) == PAGE_QUEUED;

    call->nudge_gap =
        queued ? clock_earlier(2 * call->nudge_gap, LONGEST_SLEEP_NS) : LONGEST_SLEEP_NS;
    call->nudge_at = client->now + call->nudge_gap;
    if (queued)
        mesh_page_hint(client->session->bells, call->page->index);
    return queued;
}

void mesh_direct_chores(mesh_client *client)
{
    bool wake = false;

    if (!TAILQ_EMPTY(&client->direct))
        mesh_direct_check_session(client);
    for (struct call *call = TAILQ_FIRST(&client->direct), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (client->now >= call->order.deadline) {
            mesh_direct_give_up(client, call, MESH_CALL_TIMED_OUT, "timed out");
            continue;
        }
        wake |= nudge(client, call);
        client->next_chore =
            clock_earlier(client->next_chore, clock_earlier(call->nudge_at, call->order.deadline));
    }
    if (wake)
        mesh_doorbell_wake_all(&client->session->bells->bell);
}
