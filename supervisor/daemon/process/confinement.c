#include "daemon/process/confinement.h"

#include "abi/passing.h"
#include "base/array.h"
#include "base/cleanup.h"
#include "base/files.h"
#include "sandbox/signals.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct confinement *confinement_open(struct confinement_site *site, const struct manifest *manifest,
                                     const char *folder, const char *image, struct error *error)
{
    const struct grant_places places = {folder, image, site->hidden, site->hidden_count};
    struct confinement *confinement = malloc(sizeof *confinement);

    if (!confinement) {
        error_set(error, "out of memory");
        return NULL;
    }
    *confinement = (struct confinement){.has_sandbox = manifest->sandbox,
                                        .site = site,
                                        .number = ++site->last_number,
                                        .holders = 1};
    if (!(confinement->removal = confinement_plan_removal(confinement, 0)))
        error_set(error, "out of memory");
    else if (!manifest->sandbox || sandbox_open(&confinement->sandbox, manifest, &places, error))
        return confinement;
    free(confinement->removal);
    free(confinement);
    return NULL;
}

struct confinement *confinement_hold(struct confinement *confinement)
{
    if (confinement)
        confinement->holders++;
    return confinement;
}

void confinement_release(struct confinement *confinement)
{
    if (!confinement || --confinement->holders > 0)
        return;
    confinement_remove_home(confinement->removal);
    if (confinement->has_sandbox)
        sandbox_close(&confinement->sandbox);
    free(confinement);
}

uint64_t confinement_new_home(struct confinement *confinement)
{
    return ++confinement->site->last_number;
}

void confinement_name_home(const struct confinement *confinement, uint64_t home, char out[PATH_MAX])
{
    const char *site = confinement->site->folder;

    if (!site)
        snprintf(out, PATH_MAX, SANDBOX_NO_HOME);
    else if (home == 0)
        snprintf(out, PATH_MAX, "%s/%" PRIu64, site, confinement->number);
    else
        snprintf(out, PATH_MAX, "%s/%" PRIu64 "/%" PRIu64, site, confinement->number, home);
}

static bool make_folder(const char *path)
{
    return mkdir(path, 0700) == 0 || errno == EEXIST;
}

bool confinement_make_home(const struct confinement *confinement, uint64_t home)
{
    char pools[PATH_MAX], own[PATH_MAX];

    if (!confinement->site->folder)
        return true;
    confinement_name_home(confinement, 0, pools);
    confinement_name_home(confinement, home, own);
    return make_folder(confinement->site->folder) && make_folder(pools) && mkdir(own, 0700) == 0;
}

struct home_removal {
    struct cleanup cleanup;
    struct job_thread *thread; /* NULL if there is nowhere for homes */
    char path[];
};

static bool remove_tree(struct cleanup *cleanup)
{
    return files_remove_tree(CONTAINER_OF(cleanup, struct home_removal, cleanup)->path);
}

static void free_removal(struct cleanup *cleanup)
{
    free(CONTAINER_OF(cleanup, struct home_removal, cleanup));
}

struct home_removal *confinement_plan_removal(const struct confinement *confinement, uint64_t home)
{
    const struct confinement_site *site = confinement->site;
    char path[PATH_MAX];

    confinement_name_home(confinement, home, path);
    size_t size = strlen(path) + 1;
    struct home_removal *removal = malloc(sizeof *removal + size);
    if (!removal)
        return NULL;
    removal->cleanup = (struct cleanup){.attempt = remove_tree, .end = free_removal};
    removal->thread = site->folder ? site->removals : NULL;
    memcpy(removal->path, path, size);
    return removal;
}

void confinement_remove_home(struct home_removal *removal)
{
    if (removal && removal->thread)
        cleanup_start(&removal->cleanup, removal->thread);
    else
        free(removal);
}

/* Closes the descriptor that it watches, and goes on to the next one, if there is any. */
static void move_on(struct ev_loop *loop, ev_io *watcher, int next)
{
    ev_io_stop(loop, watcher);
    close(watcher->fd);
    if (next < 0) {
        free(watcher);
        return;
    }
    ev_io_set(watcher, next, EV_READ);
    ev_io_start(loop, watcher);
}

static void on_question(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    if (!signals_referee(watcher->fd))
        move_on(loop, watcher, -1);
}

static void on_listener(struct ev_loop *loop, ev_io *watcher, int events)
{
    int listener;

    (void)events;
    mesh_take_descriptor(watcher->fd, &listener);
    ev_set_cb(watcher, on_question);
    move_on(loop, watcher, listener);
}

int confinement_referee(const struct confinement *confinement)
{
    ev_io *watcher = malloc(sizeof *watcher);
    int ends[2];

    if (!watcher ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) {
        free(watcher);
        return -1;
    }
    ev_io_init(watcher, on_listener, ends[0], EV_READ);
    ev_io_start(confinement->site->removals->loop, watcher);
    return ends[1];
}
