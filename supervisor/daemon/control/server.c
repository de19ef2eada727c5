#include "daemon/control/server.h"

#include "abi/passing.h"
#include "base/array.h"
#include "base/files.h"
#include "daemon/control/commands.h"
#include "proto/address.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <string.h>

/* We hold the lock, so a socket that is there is stale, unless some other program's. */
static bool remove_stale_socket(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) < 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, "%s is in the way, and is not a socket", path);

    /* A killed supervisor's child, caught before its exec, holds the socket for a moment more. */
    for (int tries = 0; tries < 100; tries++) {
        int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        bool stale = probe >= 0 &&
                     connect(probe, (const struct sockaddr *)address, sizeof *address) < 0 &&
                     errno == ECONNREFUSED;

        descriptors_close(&probe);
        if (stale)
            return unlink(path) == 0 || error_errno(error, "cannot remove the old socket %s", path);
        ev_sleep(0.01);
    }
    return error_set(error, "the socket %s is already in use by another program", path);
}

static bool set_access(const char *path, struct error *error)
{
    const struct group *callers =
        strcmp(path, ADDRESS_SYSTEM_SOCKET) == 0 ? getgrnam(ADDRESS_SYSTEM_GROUP) : NULL;

    if (callers && chown(path, (uid_t)-1, callers->gr_gid) < 0)
        return error_errno(error, "cannot give %s to the group %s", path, ADDRESS_SYSTEM_GROUP);
    return chmod(path, 0660) == 0 || error_errno(error, "cannot set the mode of %s", path);
}

static bool listen_on(struct server *server, const struct sockaddr_un *address, struct error *error)
{
    server->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (server->fd < 0 || bind(server->fd, (const struct sockaddr *)address, sizeof *address) < 0)
        return error_errno(error, "cannot make the socket %s", server->path);
    /* Nobody can connect before listen(), so the mode that bind() gave it does no harm. */
    return set_access(server->path, error) &&
           (listen(server->fd, SOMAXCONN) == 0 ||
            error_errno(error, "cannot listen on %s", server->path));
}

bool server_bind(struct server *server, const char *path, struct error *error)
{
    struct sockaddr_un address;
    char folder[sizeof address.sun_path], lock_path[sizeof folder + 8], what[sizeof folder + 16];

    *server = (struct server){.path = path, .fd = -1};
    if (!mesh_address_fill(&address, path))
        return error_set(error, "a socket's path may have %zu bytes, and this has %zu: %s",
                         sizeof address.sun_path - 1, strlen(path), path);
    memcpy(folder, address.sun_path, sizeof folder);
    snprintf(lock_path, sizeof lock_path, "%s.lock", address.sun_path);
    snprintf(what, sizeof what, "the socket %s", address.sun_path);
    if (!files_make_folder(dirname(folder), 0755, error) ||
        !lock_take(&server->lock, lock_path, what, error))
        return false;
    if (remove_stale_socket(&address, error) && listen_on(server, &address, error))
        return true;
    lock_release(&server->lock);
    return false;
}

void server_unbind(struct server *server)
{
    unlink(server->path);
    lock_release(&server->lock);
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct server *server = CONTAINER_OF(watcher, struct server, listener);
    int fd = accept4(server->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    (void)events;
    if (fd >= 0) {
        peers_admit(&server->peers, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* The connection stays in the backlog, so going straight on would be a busy loop. */
        ev_io_stop(loop, watcher);
        ev_timer_set(&server->pause, 0.1, 0);
        ev_timer_start(loop, &server->pause);
    }
}

static void on_tie(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct server *server = CONTAINER_OF(watcher, struct server, listener);
    int fd;

    (void)events;
    if (mesh_take_descriptor(server->fd, &fd) == 0) {
        ev_io_stop(loop, watcher);
        server->on_untied(loop);
    } else if (fd >= 0) {
        fcntl(fd, F_SETFL, O_NONBLOCK);
        peers_admit(&server->peers, fd);
    }
}

void server_tie(struct server *server, int tie, void (*on_untied)(struct ev_loop *))
{
    *server = (struct server){.fd = tie, .on_untied = on_untied};
}

static void on_pause_over(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)events;
    ev_io_start(loop, &CONTAINER_OF(watcher, struct server, pause)->listener);
}

static void on_before_sleep(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    struct server *server = CONTAINER_OF(watcher, struct server, before_sleep);

    (void)loop, (void)events;
    /* First, so that whoever hears that an unload is done finds its callers hung up on. */
    peers_follow_unloads(&server->peers);
    requests_look_again(&server->peers);
}

void server_start(struct server *server, struct supervisor *supervisor)
{
    static const struct peer_events events = {commands_run, requests_abandon};
    struct ev_loop *loop = supervisor->host.loop;

    peers_init(&server->peers, supervisor, &events);
    ev_init(&server->pause, on_pause_over);
    ev_io_init(&server->listener, server->on_untied ? on_tie : on_connection, server->fd, EV_READ);
    ev_io_start(loop, &server->listener);
    ev_prepare_init(&server->before_sleep, on_before_sleep);
    ev_prepare_start(loop, &server->before_sleep);
}
