#include "daemon/catalog/watch.h"

#include "abi/clock.h"
#include "base/array.h"
#include "base/files.h"
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

#define SETTLE_NS NS_PER_S

/* Not for ever, since truncate(2) and some changes of time look like a write that never ends. */
#define WRITER_PATIENCE_NS (10 * NS_PER_S)

enum {
    MOST_STIRRINGS = 2 * CATALOG_MAX_FOLDERS,
    MOST_READS = 64, /* in one go, or a busy writer could hold the loop */
};

struct stirring {
    LIST_ENTRY(stirring) link;
    uint64_t last;
    uint64_t writing; /* a bit for each open file, by a hash: a clash only ends the wait early */
    char path[];
};

static uint64_t settles_at(const struct stirring *stirring)
{
    return stirring->last + (stirring->writing ? WRITER_PATIENCE_NS : SETTLE_NS);
}

static struct stirring *add_stirring(struct watch *watch, const char *path)
{
    size_t size = strlen(path) + 1;
    struct stirring *stirring =
        watch->stirring_count < MOST_STIRRINGS ? calloc(1, sizeof *stirring + size) : NULL;

    if (!stirring)
        return NULL;
    memcpy(stirring->path, path, size);
    LIST_INSERT_HEAD(&watch->stirrings, stirring, link);
    watch->stirring_count++;
    return stirring;
}

static void remove_stirring(struct watch *watch, struct stirring *stirring)
{
    LIST_REMOVE(stirring, link);
    watch->stirring_count--;
    free(stirring);
}

static void lose_track(struct watch *watch)
{
    watch->all_settle_at = clock_now() + SETTLE_NS;
}

static struct stirring *stir(struct watch *watch, const char *path)
{
    struct stirring *stirring;

    LIST_FOREACH (stirring, &watch->stirrings, link)
        if (strcmp(stirring->path, path) == 0)
            break;
    if (stirring || (stirring = add_stirring(watch, path)))
        stirring->last = clock_now();
    else
        lose_track(watch);
    return stirring;
}

static void set_timer(struct watch *watch)
{
    struct ev_loop *loop = watch->supervisor->host.loop;
    uint64_t next = watch->all_settle_at ? watch->all_settle_at : CLOCK_NEVER;
    const struct stirring *stirring;

    LIST_FOREACH (stirring, &watch->stirrings, link)
        next = clock_earlier(next, settles_at(stirring));
    ev_timer_stop(loop, &watch->timer);
    if (next == CLOCK_NEVER)
        return;
    ev_timer_set(&watch->timer, clock_ms_until(next) / 1000.0, 0);
    ev_timer_start(loop, &watch->timer);
}

static void tell_of_settled(struct watch *watch)
{
    uint64_t now = clock_now();

    if (watch->all_settle_at && now >= watch->all_settle_at) {
        watch->all_settle_at = 0;
        watch->on_settled(watch, "/");
    }
    for (struct stirring *stirring = LIST_FIRST(&watch->stirrings), *next; stirring;
         stirring = next) {
        next = LIST_NEXT(stirring, link);
        if (now >= settles_at(stirring)) {
            watch->on_settled(watch, stirring->path);
            remove_stirring(watch, stirring);
        }
    }
    set_timer(watch);
}

static void place_watches(struct job *job)
{
    struct watch *watch = CONTAINER_OF(job, struct watch, job);
    const struct supervisor_places *places = &watch->supervisor->places;

    inotify_watches_place(&watch->fresh, watch->events.fd, places->catalogs, places->catalog_count);
}

static void adopt_watches(struct watch *watch)
{
    if (watch->fresh.incomplete && !watch->watches.incomplete)
        log_note(&watch->supervisor->host.logs.own, "%s; some changes will need SIGHUP",
                 watch->fresh.why.text);
    for (size_t i = 0; i < watch->watches.count; i++)
        if (!inotify_watches_have(&watch->fresh, watch->watches.items[i].wd))
            inotify_rm_watch(watch->events.fd, watch->watches.items[i].wd);
    inotify_watches_free(&watch->watches);
    watch->watches = watch->fresh;
    watch->fresh = (struct inotify_watches){0};
}

static void renew_watches(struct watch *watch)
{
    watch->place_again = watch->placing;
    if (!watch->placing)
        job_thread_add(&watch->supervisor->host.disk, &watch->job);
    watch->placing = true;
}

static void on_watches_placed(struct job *job)
{
    struct watch *watch = CONTAINER_OF(job, struct watch, job);

    /* Whatever happened under a new one, before it was there, went unseen. */
    for (size_t i = 0; i < watch->fresh.count; i++)
        if (!inotify_watches_have(&watch->watches, watch->fresh.items[i].wd))
            stir(watch, watch->fresh.items[i].subject);
    adopt_watches(watch);
    watch->placing = false;
    tell_of_settled(watch);
    if (watch->place_again)
        renew_watches(watch);
}

/* Nothing settles until we know that all of it was being watched. */
static void on_timer(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct watch *watch = CONTAINER_OF(timer, struct watch, timer);

    (void)loop, (void)events;
    (ev_is_active(&watch->events) ? renew_watches : tell_of_settled)(watch);
}

static void note_writer(struct stirring *stirring, const struct inotify_event *event)
{
    uint64_t hash = HASH_START;

    hash_mix(&hash, &event->wd, sizeof event->wd);
    hash_mix(&hash, event->name, strnlen(event->name, event->len));
    uint64_t bit = UINT64_C(1) << (hash >> 32) % 64;
    if (event->mask & IN_MODIFY)
        stirring->writing |= bit;
    else if (!(event->mask & IN_ATTRIB))
        stirring->writing &= ~bit;
}

/* True if new watches may be needed. */
static bool take_event(struct watch *watch, const struct inotify_event *event)
{
    char subject[PATH_MAX];
    bool matters = event->mask & IN_Q_OVERFLOW;

    if (matters)
        lose_track(watch);
    for (size_t i = 0; i < watch->watches.count; i++) {
        const struct inotify_watch *entry = &watch->watches.items[i];

        if (entry->wd != event->wd || !inotify_subject_of(entry, event, subject))
            continue;
        struct stirring *stirring = stir(watch, subject);
        if (stirring)
            note_writer(stirring, event);
        matters = true;
    }
    return matters && !(event->mask & (IN_MODIFY | IN_CLOSE_WRITE));
}

/* False once there are no more. */
static bool take_events(struct watch *watch)
{
    _Alignas(struct inotify_event) char bytes[8192];
    ssize_t len = read(watch->events.fd, bytes, sizeof bytes);
    bool renew = false;

    for (const char *at = bytes; len > 0 && at < bytes + len;) {
        const struct inotify_event *event = (const void *)at;

        renew |= take_event(watch, event);
        at += sizeof *event + event->len;
    }
    if (renew)
        renew_watches(watch);
    set_timer(watch);
    return len > 0;
}

static void on_events(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    take_events(CONTAINER_OF(watcher, struct watch, events));
}

void watch_catch_up(struct watch *watch)
{
    for (int reads = 0; reads < MOST_READS && ev_is_active(&watch->events); reads++)
        if (!take_events(watch))
            return;
}

void watch_start(struct watch *watch, struct supervisor *supervisor,
                 void (*on_settled)(struct watch *, const char *))
{
    struct host *host = &supervisor->host;
    struct error error;

    *watch = (struct watch){.supervisor = supervisor,
                            .on_settled = on_settled,
                            .job = {.work = place_watches, .done = on_watches_placed}};
    LIST_INIT(&watch->stirrings);
    ev_init(&watch->timer, on_timer);
    if (!supervisor->places.watched)
        return;

    int fd = descriptors_book(&host->descriptors, 1, MARGIN_FOR_CALLER)
                 ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK)
                 : -1;
    if (fd < 0) {
        error_errno(&error, "cannot watch the catalogs");
        log_note(&host->logs.own, "%s (or see fs.inotify.max_user_instances); changes need SIGHUP",
                 error.text);
        return;
    }
    ev_io_init(&watch->events, on_events, fd, EV_READ);
    ev_io_start(host->loop, &watch->events);
    place_watches(&watch->job);
    adopt_watches(watch);
}

bool watch_is_unsettled(const struct watch *watch, const char *folder)
{
    const struct stirring *stirring;

    LIST_FOREACH (stirring, &watch->stirrings, link)
        if (files_contain(stirring->path, folder))
            return true;
    return watch->all_settle_at != 0;
}

void watch_stir(struct watch *watch, const char *folder)
{
    stir(watch, folder);
    set_timer(watch);
}

void watch_settle_all(struct watch *watch)
{
    watch_catch_up(watch);
    for (struct stirring *stirring = LIST_FIRST(&watch->stirrings), *next; stirring;
         stirring = next) {
        next = LIST_NEXT(stirring, link);
        remove_stirring(watch, stirring);
    }
    watch->all_settle_at = 0;
    if (ev_is_active(&watch->events))
        renew_watches(watch);
}
