#include "admin/map/syncer.h"

#include "abi/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define GROUP_NS (200 * NS_PER_MS)

void map_syncer_open(struct map_syncer *syncer, const struct map_outputs *outputs)
{
    *syncer = (struct map_syncer){.outputs = outputs, .fd = -1};
    if (outputs->path)
        syncer->fd = openat(outputs->root, ".", O_RDONLY | O_CLOEXEC);
}

static void *sync_group(void *argument)
{
    struct map_syncer *syncer = argument;

    if (syncer->syncs_all)
        sync();
    if (syncer->fd >= 0 && syncfs(syncer->fd) < 0)
        syncer->failure = errno;
    return NULL;
}

static void begin(struct map_syncer *syncer, size_t group)
{
    syncer->group = group;
    syncer->next_at = clock_now() + GROUP_NS;
    syncer->syncs_all = syncer->fd < 0 || syncer->outputs->spans_devices;
    syncer->has_thread = pthread_create(&syncer->thread, NULL, sync_group, syncer) == 0;
    if (!syncer->has_thread)
        sync_group(syncer);
}

/* Returns the group's size once it is over, and until then 0. */
static size_t end(struct map_syncer *syncer, bool may_wait)
{
    size_t group = syncer->group;

    if (syncer->has_thread &&
        (may_wait ? pthread_join : pthread_tryjoin_np)(syncer->thread, NULL) != 0)
        return 0;
    syncer->has_thread = false;
    syncer->group = 0;
    return group;
}

bool map_syncer_step(struct map_syncer *syncer, size_t waiting, bool is_last, size_t *ready,
                     struct error *error)
{
    *ready = syncer->outputs->path ? end(syncer, is_last) : waiting;
    if (syncer->group > 0)
        return true;
    if (syncer->failure == 0 && *ready < waiting && is_last) {
        begin(syncer, waiting - *ready);
        *ready += end(syncer, true);
    }
    if (syncer->failure != 0) {
        errno = syncer->failure;
        return error_errno(error, "cannot write to %s", syncer->outputs->path);
    }
    if (*ready < waiting && clock_now() >= syncer->next_at)
        begin(syncer, waiting - *ready);
    return true;
}

void map_syncer_close(struct map_syncer *syncer)
{
    end(syncer, true);
    if (syncer->fd >= 0)
        close(syncer->fd);
}
