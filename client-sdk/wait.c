/* Waiting for calls to end, by whichever means suits those that are in flight. */
#include "client-sdk/internal.h"

#include <poll.h>

struct waiter {
    mesh_client *client;
    struct call *wanted; /* NULL for any */
};

/* Oldest first, as that is most often the one. */
static struct call *page_that_ended(const struct waiter *waiter)
{
    struct call *call = waiter->wanted;

    if (call)
        return call->list == &waiter->client->direct && mesh_direct_has_ended(call) ? call : NULL;
    TAILQ_FOREACH (call, &waiter->client->direct, link)
        if (mesh_direct_has_ended(call))
            return call;
    return NULL;
}

static bool a_page_has_ended(void *waiter)
{
    return page_that_ended(waiter) != NULL;
}

static struct call *first_ended(const struct waiter *waiter)
{
    struct call *call = waiter->wanted;

    if (!call)
        return TAILQ_FIRST(&waiter->client->ended);
    return call->list == &waiter->client->ended ? call : NULL;
}

static struct call *find_ended(const struct waiter *waiter)
{
    mesh_client *client = waiter->client;
    struct call *call;

    if (!first_ended(waiter) && (call = page_that_ended(waiter)))
        mesh_direct_collect(client, call);
    mesh_route_resend_moved(client);
    return first_ended(waiter);
}

void mesh_wait_chores(mesh_client *client)
{
    client->next_chore = CLOCK_NEVER;
    mesh_direct_chores(client);
    mesh_relay_chores(client);
}

static void sleep_on_pages(struct waiter *waiter, uint64_t until)
{
    struct page *bell_page = waiter->client->session->pages[0].page;
    uint32_t rings = mesh_page_ask_for_wake(bell_page);
    struct timespec when = clock_timespec(until);

    if (!a_page_has_ended(waiter))
        futex_wait(&bell_page->rings, rings, FUTEX_BITSET_MATCH_ANY, &when);
    STORE_RELAXED(&bell_page->waiting, 0);
}

/* No system call waits for both a futex and a socket. Failing the poller, we take turns. */
static void sleep_on_both(struct waiter *waiter, uint64_t until)
{
    mesh_client *client = waiter->client;

    if (mesh_poller_open(client)) {
        mesh_poller_clear(&client->poller);
        mesh_poller_arm(client);
        poll(&(struct pollfd){client->poller.epoll_fd, POLLIN, 0}, 1, clock_ms_until(until));
    } else {
        sleep_on_pages(waiter, clock_earlier(until, client->now + NS_PER_MS));
    }
    mesh_relay_receive(client, 0);
}

static bool waits_for(const struct waiter *waiter, const struct call_list *list)
{
    return waiter->wanted ? waiter->wanted->list == list : !TAILQ_EMPTY(list);
}

static void sleep_until(struct waiter *waiter, uint64_t until)
{
    mesh_client *client = waiter->client;

    if (!waits_for(waiter, &client->direct))
        mesh_relay_receive(client, until);
    else if (!waiter->wanted && waits_for(waiter, &client->relayed))
        sleep_on_both(waiter, until);
    else
        sleep_on_pages(waiter, until);
}

static bool spin(struct waiter *waiter)
{
    mesh_client *client = waiter->client;
    enum spin_outcome outcome = mesh_spin_until(&client->spin, a_page_has_ended, waiter);
    const struct call *newest = TAILQ_LAST(&client->direct, call_list);

    /* We trusted a node that said it was searching, and it has not come. */
    if (outcome == SPIN_FAILED && !client->woke_a_node &&
        page_stage(LOAD_RELAXED(&newest->page->page->state)) == PAGE_QUEUED)
        mesh_doorbell_nudge(&client->session->bells->bell);
    return outcome == SPIN_DONE;
}

/* For a wait of 0. If nothing has ended, the descriptor is left unready, and armed. */
static struct call *look(struct waiter *waiter)
{
    mesh_client *client = waiter->client;
    bool polled = client->poller.epoll_fd >= 0;

    if (polled)
        mesh_poller_clear(&client->poller);
    if (polled || !TAILQ_EMPTY(&client->relayed))
        mesh_relay_receive(client, 0);
    client->now = clock_now();
    if (client->now >= client->next_chore)
        mesh_wait_chores(client);
    mesh_poller_arm(client);
    return find_ended(waiter);
}

struct call *mesh_wait(mesh_client *client, struct call *wanted, int wait_ms)
{
    struct waiter waiter = {client, wanted};
    struct call *call = find_ended(&waiter);

    if (call)
        return call;
    if (wait_ms != 0 && waits_for(&waiter, &client->direct) && spin(&waiter) &&
        (call = find_ended(&waiter)))
        return call;

    uint64_t start = client->now = clock_now();
    uint64_t until = wait_ms < 0 ? CLOCK_NEVER : start + (uint64_t)wait_ms * NS_PER_MS;
    while (client->now < until && (wanted || client->submitted > 0)) {
        if (client->now >= client->next_chore)
            mesh_wait_chores(client);
        else
            sleep_until(&waiter, clock_earlier(until, client->next_chore));
        client->now = clock_now();
        client->spin.slept_ns = client->now - start;
        if ((call = find_ended(&waiter)))
            return call;
    }
    return look(&waiter);
}
