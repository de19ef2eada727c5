#include "daemon/calls/channel.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

static void on_woken(struct ev_loop *loop, ev_io *watcher, int events)
{
    eventfd_t count;

    (void)loop, (void)events;
    eventfd_read(watcher->fd, &count);
    *CONTAINER_OF(watcher, struct channel, woken)->touched = true;
}

struct channel *channel_open(const struct manifest *manifest, struct descriptors *budget,
                             struct job_thread *thread, bool *touched, struct error *error)
{
    static uint64_t opened;
    struct channel *channel = malloc(sizeof *channel);

    if (!channel) {
        error_set(error, "out of memory");
        return NULL;
    }
    *channel = (struct channel){.number = ++opened, .holders = 1, .touched = touched};
    if (!task_files_open(&channel->files, manifest, budget, thread, error)) {
        channel_release(channel);
        return NULL;
    }
    channel->direct.files = &channel->files;
    ev_io_init(&channel->woken, on_woken, channel->files.wake_fd, EV_READ);
    ev_io_start(thread->loop, &channel->woken);
    return channel;
}

bool channel_suits(const struct channel *channel, const struct manifest *manifest)
{
    struct task_limits limits = task_files_limits(manifest);

    return memcmp(&limits, &channel->files.limits, sizeof limits) == 0;
}

void channel_tick(struct channel *channel)
{
    /* First, since that tells whether a page has been used since it was last trimmed. */
    trimmer_tick(&channel->trimmer, &channel->direct);
    direct_tick(&channel->direct);
}

void channel_release(struct channel *channel)
{
    if (--channel->holders > 0)
        return;
    ev_io_stop(channel->files.thread->loop, &channel->woken);
    trimmer_close(&channel->trimmer);
    task_files_close(&channel->files);
    direct_free(&channel->direct);
    free(channel);
}
