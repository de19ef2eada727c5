/*
 * Each byte on the socket $HOOKS_FD is the new value of `hooks_asks`. The answer is what the daemon
 * holds, as JSON, or null while it is at work.
 */
#include "abi/clock.h"
#include "base/array.h"
#include "daemon/program/supervisor.h"
#include "tests/faults/hooks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef bool thread_starter(struct job_thread *, struct ev_loop *, struct error *);
typedef bool supervisor_starter(struct supervisor *, struct ev_loop *,
                                const struct supervisor_places *, void (*)(struct supervisor *),
                                struct error *);
thread_starter __real_job_thread_start, __wrap_job_thread_start;
supervisor_starter __real_supervisor_start, __wrap_supervisor_start;
void __real_ev_loop_fork(struct ev_loop *loop), __wrap_ev_loop_fork(struct ev_loop *loop);

static const struct supervisor *supervisor;
static const struct job_thread *threads[16];
static size_t thread_count, rebuilds;

static bool is_busy(void)
{
    const struct host *host = &supervisor->host;
    bool busy = !reaper_is_idle(&host->reaper) || host->reports.backlog > 0 ||
                host->state.written != host->changes;

    for (size_t i = 0; i < thread_count; i++)
        busy |= threads[i]->unfinished > 0;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        const struct program *program = supervisor->programs[i];

        busy |= program &&
                (program->touched || program->deadline != CLOCK_NEVER || upgrade_is_busy(program) ||
                 (program_is_active(program) && !lifecycle_complete(&program->pool->lifecycle)));
    }
    return busy;
}

static int64_t lines_in(const struct log *log)
{
    int64_t count = 0;

    for (const struct log_line *line = TAILQ_FIRST(&log->lines); line;
         line = TAILQ_NEXT(line, link))
        count++;
    return count;
}

/* Of the latest lines and crashes, which are kept on purpose and within limits. */
static int64_t blocks_of_history(void)
{
    const struct host *host = &supervisor->host;
    int64_t count = lines_in(&host->logs.own) + (host->reports.archive.entries != NULL);

    for (size_t i = 0; i < LOG_MAX_LOGS; i++)
        count += host->logs.programs[i] ? lines_in(host->logs.programs[i]) : 0;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        for (size_t j = 0; supervisor->programs[i] && j < CRASHES_KEPT; j++)
            count += supervisor->programs[i]->crashes.earlier[j] != NULL;
    return count;
}

/* How many names the archive believes that it has in its folder. */
static size_t archived_names(const struct archive *archive)
{
    size_t count = archive->count;

    for (size_t i = 0; i < archive->count; i++) {
        size_t first = 0;

        while (strcmp(archive->entries[first].image, archive->entries[i].image) != 0)
            first++;
        if (archive->entries[i].image[0])
            count += first == i ? 2 : 1;
    }
    return count;
}

static void describe(char *out, size_t size)
{
    const struct host *host = &supervisor->host;
    uint32_t slots = 0, view_bytes = 0;

    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        const struct slot *slot = &host->mailbox.slots[i];

        slots += slot->manifest != NULL;
        view_bytes += slot->row.entry[WORD(MESH_PT_VIEW_BYTES)] + slot->reserved.bytes;
    }
    snprintf(
        out, size,
        "{\"heap blocks\": %" PRId64 ", \"mapped bytes\": %" PRId64 ", \"slots\": %u, "
        "\"view bytes\": %u, \"booked descriptors\": %zu, \"archived\": %zu, \"rebuilds\": %zu}",
        hooks_blocks - blocks_of_history(), (int64_t)hooks_mapped_bytes, slots, view_bytes,
        host->descriptors.booked, archived_names(&host->reports.archive), rebuilds);
}

static void on_order(struct ev_loop *loop, ev_io *watcher, int events)
{
    char asks;
    char answer[256] = "null";

    (void)events;
    if (read(watcher->fd, &asks, 1) != 1) {
        ev_io_stop(loop, watcher);
        return;
    }
    hooks_asks = asks;
    if (!is_busy())
        describe(answer, sizeof answer);
    if (write(watcher->fd, answer, strlen(answer)) < 0)
        ev_io_stop(loop, watcher);
}

void __wrap_ev_loop_fork(struct ev_loop *loop)
{
    rebuilds++;
    __real_ev_loop_fork(loop);
}

bool __wrap_job_thread_start(struct job_thread *thread, struct ev_loop *loop, struct error *error)
{
    if (thread_count == ARRAY_LEN(threads))
        return error_set(error, "the census has no room for another thread");
    threads[thread_count++] = thread;
    return __real_job_thread_start(thread, loop, error);
}

bool __wrap_supervisor_start(struct supervisor *started, struct ev_loop *loop,
                             const struct supervisor_places *places,
                             void (*save)(struct supervisor *), struct error *error)
{
    static ev_io orders;
    const char *fd = getenv("HOOKS_FD");

    if (!fd)
        return error_set(error, "HOOKS_FD is not set");
    supervisor = started;
    ev_io_init(&orders, on_order, (int)strtol(fd, NULL, 10), EV_READ);
    ev_io_start(loop, &orders);
    return __real_supervisor_start(started, loop, places, save, error);
}
