#include "tests/fuzz/rig.h"

#include "abi/clock.h"
#include "base/files.h"
#include "daemon/catalog/rescan.h"
#include "daemon/catalog/wanted.h"
#include "tests/fuzz/callers.h"
#include "tests/fuzz/catalog.h"
#include "tests/fuzz/machine.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/peers.h"
#include "tests/fuzz/workers.h"

#include <mesh/abi/view_heap.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    MOST_TURNS = 1000, /* before it must be at rest */
    MOST_SECONDS = 15, /* before a program must answer again, or a stop be over */
    FENCED_VIEWS = 2 * RIG_PROGRAMS,
    PROGRAM_DESCRIPTORS = 100 /* so that `scale` cannot ask for more mocks than there are */
};

struct rig rig;

static struct rescan rescan;
static ev_check after_poll;
static bool had_events;

static void on_polled(struct ev_loop *loop, ev_check *watcher, int events)
{
    (void)watcher, (void)events;
    had_events = ev_pending_count(loop) > 0;
}

void rig_settle(void)
{
    bool busy = rig.is_running;

    for (int turns = 0; busy; turns++) {
        CHECK(turns < MOST_TURNS);
        ev_run(rig.supervisor.host.loop, EVRUN_NOWAIT);
        busy = had_events;
        busy |= !rig.disk_is_stuck && machine_run_jobs();
        busy |= workers_take_turns();
        busy |= peers_receive();
    }
}

void rig_wait(uint64_t ns)
{
    machine_pass_time(ns);
    rig_settle();
}

void rig_fence_views(bool fenced)
{
    uint8_t *end = rig.supervisor.host.mailbox.box.base + MESH_VIEW_HEAP + CATALOG_VIEW_BYTES;

    for (int i = 0; i < FENCED_VIEWS; i++, end += MESH_VIEW_PAGE)
        (fenced ? __asan_poison_memory_region
                : __asan_unpoison_memory_region)(end, MESH_VIEW_PAGE - CATALOG_VIEW_BYTES);
}

static void on_scanned(struct rescan *done)
{
    (void)done;
}

void rig_start(void)
{
    static const char *const catalogs[] = {CATALOG};
    const struct supervisor_places places = {
        .catalogs = catalogs,
        .catalog_count = 1,
        .machines = 2,
        .state = RIG_STATE,
        .images = RIG_STATE "/images",
        .views = RIG_STATE "/views",
        .homes = RIG_STATE "/homes",
        .logs = RIG_STATE "/logs",
        .crashes = RIG_STATE "/crashes",
        .log_limits = {.file_bytes = 16 << 10, .keep = 2, .rate = 1 << 20},
        .crash_budget = 128 << 10,
    };
    struct error error;

    if (rig.is_running)
        return;
    workers_reset();
    catalog_restore();
    struct ev_loop *loop = ev_loop_new(EVBACKEND_POLL | EVFLAG_NOENV);
    ev_check_init(&after_poll, on_polled);
    ev_set_priority(&after_poll, EV_MAXPRI);
    ev_check_start(loop, &after_poll);

    CHECK(supervisor_start(&rig.supervisor, loop, &places, wanted_save, &error));
    rig.supervisor.host.descriptors.limit = PROGRAM_DESCRIPTORS;
    rig.server.fd = eventfd(0, 0); /* nobody connects */
    server_start(&rig.server, &rig.supervisor);
    rig_fence_views(true);
    rig.is_running = true;
    rig.is_mending = false;
    if (wanted_restore(&rig.supervisor, &error) && !supervisor_is_empty(&rig.supervisor))
        rescan_start(&rescan, &rig.supervisor, on_scanned);
    rig_settle();
}

static void free_log(struct log *log)
{
    for (struct log_line *line = TAILQ_FIRST(&log->lines), *next; line; line = next) {
        next = TAILQ_NEXT(line, link);
        free(line);
    }
    sink_free(&log->sink);
}

static void free_logs(struct logs *logs)
{
    for (size_t i = 0; i < LOG_MAX_LOGS && logs->programs[i]; i++) {
        free_log(logs->programs[i]);
        free(logs->programs[i]);
    }
    free_log(&logs->own);
    sink_free(&logs->remarks);
    free(logs->events);
}

/* The state file holds its images for the next run, so their folders must outlast their memory. */
static void free_images(struct supervisor *supervisor)
{
    struct host *host = &supervisor->host;

    CHECK(rename(RIG_STATE "/images", RIG_STATE "/aside") == 0);
    for (struct image *image; (image = LIST_FIRST(&host->state.named));) {
        LIST_REMOVE(image, among_named);
        image->last_named = 0;
        image_release(image, &host->disk);
    }
    for (size_t i = 0; i < supervisor->dismissed_count; i++)
        image_release(supervisor->dismissed[i], &host->disk);
    machine_run_jobs();
    CHECK(rename(RIG_STATE "/aside", RIG_STATE "/images") == 0);
}

/* What meshvisord keeps until it exits. Anything else is a leak. */
static void free_supervisor(struct supervisor *supervisor)
{
    struct host *host = &supervisor->host;

    free_images(supervisor);
    free_logs(&host->logs);
    free(host->reports.archive.entries);
    buffer_free(&host->state.latest.packed);
    buffer_free(&host->state.writing.packed);
    rig_fence_views(false);
    segment_close(&host->mailbox.segment);
    close(supervisor->alarm.fd);
    close(rig.server.fd);
    ev_loop_destroy(host->loop);
    memset(supervisor, 0, sizeof *supervisor);
    rig.server = (struct server){0};
}

void rig_stop(void)
{
    struct host *host = &rig.supervisor.host;

    supervisor_stop(&rig.supervisor);
    rig_settle();
    for (int seconds = 0; !supervisor_is_empty(&rig.supervisor); seconds++) {
        CHECK(seconds < MOST_SECONDS);
        rig_wait(NS_PER_S);
    }
    callers_finish();
    peers_finish();
    rig_settle();
    CHECK(rig.server.peers.count == 0 && host->descriptors.booked == 0);
    CHECK(host->reports.backlog == 0);
    rig.is_running = false;
    free_supervisor(&rig.supervisor);
}

static void check_that_it_answers(const char *name)
{
    for (int tries = 0; supervisor_find(&rig.supervisor, name); tries++) {
        if (peers_ask(MESHPB__COMMAND__TASK, name, ACT_ECHO) && callers_try(name))
            return;
        CHECK(tries < MOST_SECONDS);
        rig_wait(NS_PER_S);
        peers_ask(MESHPB__COMMAND__SCALE, name, 1); /* a plain worker may have too many nodes */
        peers_ask(MESHPB__COMMAND__START, name, 0);
    }
}

static void check_recovery(void)
{
    rig.is_mending = true;
    rig.disk_is_stuck = false;
    rig_wait(NS_PER_S);
    CHECK(peers_ask(MESHPB__COMMAND__METRICS, "", 0));
    workers_release();
    rig.supervisor.host.descriptors.limit += 20;
    for (size_t i = 0; i < RIG_PROGRAMS; i++)
        check_that_it_answers(rig_name(i));
    host_mend(&rig.supervisor.host);
    CHECK(!mailbox_mend(&rig.supervisor.host.mailbox));
}

struct program *rig_choose(struct input *input)
{
    return supervisor_find(&rig.supervisor, rig_name(input_choice(input, RIG_PROGRAMS)));
}

void rig_damage(uint8_t *base, size_t size, struct input *input)
{
    bool adds = input_choice(input, 2);
    size_t off = input_number(input, 2) % size;

    rig.is_damaged = true;
    if (adds)
        *(uint32_t *)(void *)(base + off / 4 * 4) += (uint32_t)(int8_t)input_number(input, 1);
    else
        memcpy(base + off, input->bytes, input->len < size - off ? input->len : size - off);
}

static void load(struct input *input)
{
    struct error error;

    rig_start();
    struct program *program =
        loader_install(&rig.supervisor, catalog_image(input_choice(input, RIG_PROGRAMS)), &error);
    if (program)
        program_wish(program, lifecycle_start);
    rig_settle();
}

static void pass_time(struct input *input)
{
    rig_wait(NS_PER_MS << input_choice(input, 14));
}

static void stick_disk(struct input *input)
{
    rig.disk_is_stuck = input_choice(input, 2);
}

void rig_run(struct input script, const struct step *steps)
{
    static const struct step common[] = {
        {'l', load},           {'t', pass_time},
        {'d', stick_disk},     {'e', catalog_edit},
        {'r', peers_request},  {'p', peers_set_payload},
        {'h', peers_hang_up},  {'c', callers_submit},
        {'s', callers_stream}, {'n', callers_collect},
        {'u', callers_cancel}, {'q', callers_close},
        {'i', callers_limit},  {'g', callers_change_user},
        {'z', workers_pause},  {'y', workers_pause_new},
        {'k', workers_kill},   {0},
    };
    int descriptors = machine_descriptors();

    machine_reset_clock();
    catalog_restore();
    rig.script = script;
    rig.is_damaged = rig.is_forged = rig.disk_is_stuck = false;
    fuzz_take_steps(script, steps, common);
    if (rig.is_running) {
        check_recovery();
        rig_stop();
    }
    rig.disk_is_stuck = false;
    peers_finish();
    callers_finish();
    files_remove_tree(RIG_STATE);
    CHECK(machine_descriptors() == descriptors);
}
