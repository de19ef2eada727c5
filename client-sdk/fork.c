/*
 * What a fork does to clients.
 *
 * A child that kept a socket open would keep its parent's lease alive after the parent's death, and
 * one that used the pages would take the parent's replies. So the child closes every descriptor at
 * once, and a client that it goes on to use starts afresh.
 */
#include "client-sdk/internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static LIST_HEAD(, mesh_client) clients = LIST_HEAD_INITIALIZER(clients);

void mesh_fork_lock(void)
{
    pthread_mutex_lock(&lock);
}

void mesh_fork_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void let_go(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void in_child(void)
{
    mesh_client *client;
    struct session *session;

    LIST_FOREACH (client, &clients, link_in_process) {
        client->forked = true;
        let_go(&client->link.fd);
        mesh_poller_close(&client->poller);
        LIST_FOREACH (session, &client->sessions, link_in_client) {
            session->inherited = true;
            let_go(&session->link.fd);
            let_go(&session->fd);
        }
    }
    mesh_fork_unlock();
}

static void install_handlers(void)
{
    pthread_atfork(mesh_fork_lock, mesh_fork_unlock, in_child);
}

void mesh_fork_watch(mesh_client *client)
{
    pthread_once(&once, install_handlers);
    mesh_fork_lock();
    LIST_INSERT_HEAD(&clients, client, link_in_process);
    mesh_fork_unlock();
}

void mesh_fork_unwatch(mesh_client *client)
{
    mesh_fork_lock();
    LIST_REMOVE(client, link_in_process);
    mesh_fork_unlock();
}

static void disown(mesh_client *client, struct call *call, const char *why)
{
    call->reply = (mesh_reply){.data = (const uint8_t *)"", .id = call->reply.id};
    mesh_call_end(client, call, MESH_CALL_DISCONNECTED, true, "%s", why);
}

void mesh_fork_recover(mesh_client *client)
{
    const char *why = "the call belongs to the process that forked this one";

    if (!client->forked)
        return;
    client->forked = false;
    /* Responses that had come are in the parent's pages, which it goes on using. */
    for (struct call *call = client->slots; call < client->slots + client->slots_made; call++)
        if (call->page && call != client->given && !call->owned)
            disown(client, call, why);
    mesh_relay_close(client, MESH_CALL_DISCONNECTED, why);
    mesh_session_retire(client);
}
