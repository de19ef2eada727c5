/* meshvisord: start-up, and the order in which it stops. */
#include "base/files.h"
#include "command/worker.h"
#include "daemon/catalog/rescan.h"
#include "daemon/catalog/wanted.h"
#include "daemon/control/server.h"
#include "daemon/loop.h"
#include "daemon/notify.h"
#include "daemon/private.h"
#include "proto/private.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

/* How long a stuck disk, or a log that nobody reads, may delay the exit. */
#define LINGER_SECONDS 1.0

/* The state file and views are worth more, and a large request takes longer even on a good disk. */
enum {
    LINGERS_FOR_STATE = 30
};

/* Static, because the background threads use them until the process has gone. */
static struct options options;
static struct supervisor supervisor;
static struct server server;
static struct lock state_lock;
static struct rescan rescan;
static ev_signal stop_signals[2], hang_up;
static ev_prepare stop_check;
static ev_timer linger;

/* Before any thread starts, so that all of them block what the loop takes through its signalfd. */
static void set_up_signals(void)
{
    sigset_t blocked;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGCHLD);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    spawn_set_up_signals(&blocked);
}

static void on_lingered(struct ev_loop *loop, ev_timer *watcher, int events)
{
    static int lingers;

    (void)watcher, (void)events;
    if ((supervisor.host.state.thread.unfinished == 0 &&
         supervisor.host.reports.large_bytes == 0) ||
        ++lingers == LINGERS_FOR_STATE)
        ev_break(loop, EVBREAK_ALL);
}

static void on_stop_check(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher, (void)events;
    if (!supervisor_is_empty(&supervisor) || !reaper_is_idle(&supervisor.host.reaper))
        return;
    if (reports_finish(&supervisor.host.reports) && supervisor.host.state.thread.unfinished == 0 &&
        supervisor.host.disk.unfinished == 0 && logs_written(&supervisor.host.logs))
        ev_break(loop, EVBREAK_ALL);
    else
        ev_timer_start(loop, &linger);
}

static void stop(struct ev_loop *loop)
{
    if (supervisor.stopping)
        return;
    supervisor_stop(&supervisor);
    ev_timer_init(&linger, on_lingered, LINGER_SECONDS, LINGER_SECONDS);
    /* Last, so that requests which waited for the stop have had their replies. */
    ev_prepare_init(&stop_check, on_stop_check);
    ev_set_priority(&stop_check, EV_MINPRI);
    ev_prepare_start(loop, &stop_check);
}

static void on_stop_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)events;
    if (!supervisor.stopping && !options.places.is_private) {
        log_note(&supervisor.host.logs.own, "stopping on %s",
                 watcher->signum == SIGINT ? "SIGINT" : "SIGTERM");
        notify_stopping();
    }
    stop(loop);
}

static void on_hang_up(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
    log_note(&supervisor.host.logs.own, "reading the catalogs on SIGHUP");
    rescan_everything(&rescan);
}

/* Only now, so that a client's first look already shows every autostart program. */
static void on_autostarted(struct rescan *done)
{
    (void)done;
    server_start(&server, &supervisor);
    log_note(&supervisor.host.logs.own, "version " PACKAGE_VERSION " is listening on %s",
             options.socket);
    notify_ready();
}

static bool start(struct error *error)
{
    struct ev_loop *loop = loop_open();

    if (!loop)
        return error_errno(error, "cannot start the event loop");
    /* A private one must not speak for the service that its host may be. */
    if (!supervisor_start(&supervisor, loop, &options.places, wanted_save, error) ||
        !(options.places.is_private || notify_start(loop, error)) ||
        !subtree_open(&supervisor.host.cgroups, options.cgroup, loop, error))
        return false;
    for (size_t i = 0; i < 2; i++) {
        ev_signal_init(&stop_signals[i], on_stop_signal, i == 0 ? SIGTERM : SIGINT);
        ev_signal_start(loop, &stop_signals[i]);
    }
    descriptors_init(&supervisor.host.descriptors);
    return descriptors_book(&supervisor.host.descriptors, 0, MARGIN_FOR_CALLER) ||
           error_errno(error, "cannot start");
}

static bool serve(struct error *error)
{
    if (!start(error))
        return false;
    ev_signal_init(&hang_up, on_hang_up, SIGHUP);
    ev_signal_start(supervisor.host.loop, &hang_up);
    for (size_t i = 0; i < options.places.catalog_count; i++)
        log_note(&supervisor.host.logs.own, "catalog %s%s", options.catalogs[i],
                 access(options.catalogs[i], F_OK) == 0 ? "" : " (which does not exist yet)");
    if (!wanted_restore(&supervisor, error))
        return false;
    rescan_start(&rescan, &supervisor, on_autostarted);
    ev_run(supervisor.host.loop, 0);
    return true;
}

static bool lock_state(struct error *error)
{
    char path[PATH_MAX], what[PATH_MAX + 32];

    snprintf(what, sizeof what, "the state folder %s", options.places.state);
    return files_make_folder(options.places.state, 0700, error) &&
           files_join(path, options.places.state, "meshvisord.lock", error) &&
           lock_take(&state_lock, path, what, error);
}

static bool run(struct error *error)
{
    if (!lock_state(error))
        return false;
    bool ok = server_bind(&server, options.socket, error);
    if (ok) {
        ok = serve(error);
        subtree_close(&supervisor.host.cgroups);
        server_unbind(&server);
    }
    lock_release(&state_lock);
    return ok;
}

static bool run_privately(void)
{
    struct error error;
    bool ok =
        private_prepare(&options, &error) && start(&error) && private_load(&supervisor, &error);

    if (ok) {
        server_tie(&server, PRIVATE_TIE_FD, stop);
        server_start(&server, &supervisor);
        ev_run(supervisor.host.loop, 0);
    }
    private_clean_up();
    if (!ok)
        private_refuse(&error);
    return ok;
}

int main(int argc, char **argv)
{
    struct error error;

    if (argc > 1 && strcmp(argv[1], COMMAND_WORKER_OPTION) == 0)
        command_serve(argv + 2);
    if (!descriptors_fill_standard(true))
        return EXIT_FAILURE;
    options_parse(&options, argc, argv);
    set_up_signals();
    if (options.places.is_private)
        return run_privately() ? EXIT_SUCCESS : EXIT_FAILURE;
    if (run(&error))
        return EXIT_SUCCESS;
    fprintf(stderr, "meshvisord: %s\n", error.text);
    return EXIT_FAILURE;
}
