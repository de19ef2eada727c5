#include "daemon/program/supervisor.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/files.h"
#include "daemon/program/step.h"

#include <string.h>
#include <sys/random.h>
#include <sys/timerfd.h>

static void obey_run_requests(struct supervisor *supervisor)
{
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        struct program *program = supervisor->programs[i];
        bool on;

        if (!program || !slot_take_run_request(program->slot, &on) || program->unloading)
            continue;
        /* A controller may say the same at every task, which must not cut a backoff short. */
        const struct lifecycle *lifecycle = &program->pool->lifecycle;
        if (on ? lifecycle_active(lifecycle) : !lifecycle->wanted)
            continue;
        log_note(program->log, "another program asked for it to %s", on ? "start" : "stop");
        program_wish(program, on ? lifecycle_start : lifecycle_stop);
    }
}

/* Returns whether any program needed a step, and notes if one of those may ask for runs. */
static bool step_programs(struct supervisor *supervisor, uint64_t now, bool *may_have_asked)
{
    bool stepped = false;

    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        struct program *program = supervisor->programs[i];

        if ((mailbox_take_step_request(&supervisor->host.mailbox, i) && program) ||
            probe_is_touched(supervisor->probes[i]))
            program_touch(program);
        if (!program || (!program->touched && program->deadline > now))
            continue;
        stepped = true;
        program_step(program, now);
        program_step_by(program, probe_step(&supervisor->probes[i], program, now));
        *may_have_asked |= program->installed->manifest->reads_all;
        if (program_can_unload(program) && !supervisor->probes[i]) {
            supervisor->programs[i] = NULL;
            program_unload(program);
        }
    }
    return stepped;
}

/* Returns whether there may be new run requests. */
static bool step_until_settled(struct supervisor *supervisor, uint64_t now)
{
    bool may_have_asked = false;

    while (step_programs(supervisor, now, &may_have_asked))
        continue;
    return may_have_asked;
}

static void set_alarm(struct supervisor *supervisor)
{
    uint64_t next = CLOCK_NEVER;

    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (supervisor->programs[i])
            next = clock_earlier(next, supervisor->programs[i]->deadline);
    /* An alarm that is too early costs one wake-up. Moving it would cost a call each time. */
    if (next >= supervisor->alarm_at)
        return;
    supervisor->alarm_at = next;
    timerfd_settime(supervisor->alarm.fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = clock_timespec(next)}, NULL);
}

static void on_before_sleep(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    struct supervisor *supervisor = CONTAINER_OF(watcher, struct supervisor, before_sleep);
    uint64_t now = clock_now();

    (void)loop, (void)events;
    /* Once only, or a task that keeps asking would keep the loop here. */
    if (step_until_settled(supervisor, now)) {
        obey_run_requests(supervisor);
        step_until_settled(supervisor, now);
    }
    supervisor->save_wanted(supervisor);
    set_alarm(supervisor);
}

static void on_alarm(struct ev_loop *loop, ev_io *watcher, int events)
{
    uint64_t count;

    (void)loop, (void)events;
    if (read(watcher->fd, &count, sizeof count) > 0)
        CONTAINER_OF(watcher, struct supervisor, alarm)->alarm_at = CLOCK_NEVER;
}

/* Every Nth tick for N programs, so that all resting ones together cost as much as one. */
static bool is_time_for_round(struct supervisor *supervisor)
{
    uint32_t loaded = 0;

    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        loaded += supervisor->programs[i] != NULL;
    if (++supervisor->ticks_since_round < loaded)
        return false;
    supervisor->ticks_since_round = 0;
    return true;
}

static void tick_programs(struct supervisor *supervisor)
{
    bool is_round = is_time_for_round(supervisor);
    uint64_t now = clock_now();
    uint32_t awake = 0;

    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (supervisor->programs[i])
            awake |= (uint32_t)rest_look(supervisor->programs[i], is_round) << i;
    if (awake != 0 || is_round) {
        host_mend(&supervisor->host);
        obey_run_requests(supervisor);
    }
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        if (awake >> i & 1)
            program_tick(supervisor->programs[i]);
        else if (supervisor->programs[i])
            program_skip_tick(supervisor->programs[i], now);
    }
}

static void on_tick(struct ev_loop *loop, ev_timer *watcher, int events)
{
    struct supervisor *supervisor = CONTAINER_OF(watcher, struct supervisor, tick);

    (void)loop, (void)events;
    tick_programs(supervisor);
    mailbox_raise(&supervisor->host.mailbox, MESH_H_LOAD_WIN);
    reaper_tick(&supervisor->host.reaper);
    logs_tick(&supervisor->host.logs);
    state_write_latest(&supervisor->host.state);
}

static bool open_mailbox(struct host *host, const struct supervisor_places *places,
                         struct error *error)
{
    host->rank = places->rank;
    if (!mailbox_open(&host->mailbox, places->shm, error))
        return false;
    if (places->machines > 1)
        mailbox_set_rank(&host->mailbox, places->rank, places->machines);
    return true;
}

static bool start_watchers(struct supervisor *supervisor, struct ev_loop *loop, struct error *error)
{
    int alarm_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

    if (alarm_fd < 0)
        return error_errno(error, "cannot make a timer");
    supervisor->alarm_at = CLOCK_NEVER;
    ev_io_init(&supervisor->alarm, on_alarm, alarm_fd, EV_READ);
    ev_io_start(loop, &supervisor->alarm);
    ev_timer_init(&supervisor->tick, on_tick, 1, 1);
    ev_timer_start(loop, &supervisor->tick);
    /* Ahead of other prepare watchers, which look at what the steps have done. */
    ev_prepare_init(&supervisor->before_sleep, on_before_sleep);
    ev_set_priority(&supervisor->before_sleep, EV_MAXPRI);
    ev_prepare_start(loop, &supervisor->before_sleep);
    return true;
}

static bool prepare_store(const struct supervisor_places *places, struct error *error)
{
    if (places->homes)
        files_remove_tree(places->homes); /* those of a supervisor that was killed */
    files_sweep_drafts(places->views);    /* of programs that may never save again */
    return files_make_folder(places->images, 0700, error) &&
           files_make_folder(places->views, 0700, error);
}

bool supervisor_start(struct supervisor *supervisor, struct ev_loop *loop,
                      const struct supervisor_places *places,
                      void (*save_wanted)(struct supervisor *), struct error *error)
{
    struct host *host = &supervisor->host;

    supervisor->places = *places;
    supervisor->save_wanted = save_wanted;
    supervisor->group = (struct membership){.rank = places->rank, .size = places->machines};
    host->loop = loop;
    host->views = places->views;
    if (getrandom(&host->seeds, sizeof host->seeds, GRND_NONBLOCK) != sizeof host->seeds)
        host->seeds = clock_now();
    host->sandboxes = (struct confinement_site){places->homes, places->hidden, places->hidden_count,
                                                &host->disk, 0};
    return (places->is_private || prepare_store(places, error)) &&
           logs_start(&host->logs, loop, places->logs, places->log_limits, error) &&
           open_mailbox(host, places, error) && reaper_start(&host->reaper, loop, error) &&
           job_thread_start(&host->disk, loop, error) &&
           (places->is_private ||
            state_open(&host->state, places->state, &host->disk, &host->logs.own, error)) &&
           reports_start(&host->reports, places->crashes, places->crash_budget, &host->disk,
                         &host->logs.own, error) &&
           start_watchers(supervisor, loop, error);
}

struct program *supervisor_load(struct supervisor *supervisor, struct image *image,
                                struct error *error)
{
    struct program *program = program_load(&supervisor->host, &supervisor->group, image, error);

    if (program)
        supervisor->programs[program->slot->index] = program;
    return program;
}

struct program *supervisor_find(const struct supervisor *supervisor, const char *name)
{
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (supervisor->programs[i] && strcmp(program_name(supervisor->programs[i]), name) == 0)
            return supervisor->programs[i];
    return NULL;
}

void supervisor_unload(struct program *program)
{
    handover_call_off(&program->upgrade.handover);
    program_wish_unload(program, false);
}

void supervisor_stop(struct supervisor *supervisor)
{
    supervisor->save_wanted(supervisor);
    state_write_latest(&supervisor->host.state);
    supervisor->stopping = true;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        struct program *program = supervisor->programs[i];

        if (program) {
            program_wish_unload(program, true);
            supervisor_unload(program);
        }
    }
}

static size_t place_of_dismissed(const struct supervisor *supervisor, const char *name)
{
    size_t i = 0;

    while (i < supervisor->dismissed_count &&
           strcmp(supervisor->dismissed[i]->folder.name, name) != 0)
        i++;
    return i;
}

void supervisor_dismiss(struct supervisor *supervisor, struct image *image)
{
    if (!image || !image->folder.manifest.autostart ||
        supervisor_find_dismissed(supervisor, image->folder.name) ||
        supervisor->dismissed_count == ARRAY_LEN(supervisor->dismissed))
        return;
    supervisor->dismissed[supervisor->dismissed_count++] = image_hold(image);
    host_note_change(&supervisor->host);
}

struct image *supervisor_find_dismissed(const struct supervisor *supervisor, const char *name)
{
    size_t i = place_of_dismissed(supervisor, name);

    return i < supervisor->dismissed_count ? supervisor->dismissed[i] : NULL;
}

void supervisor_forget_dismissal(struct supervisor *supervisor, const char *name)
{
    size_t i = place_of_dismissed(supervisor, name);

    if (i == supervisor->dismissed_count)
        return;
    image_release(supervisor->dismissed[i], &supervisor->host.disk);
    supervisor->dismissed[i] = supervisor->dismissed[--supervisor->dismissed_count];
    host_note_change(&supervisor->host);
}

bool supervisor_is_empty(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (supervisor->programs[i])
            return false;
    return true;
}
