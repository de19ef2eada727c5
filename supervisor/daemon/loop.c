#include "daemon/loop.h"

#include <errno.h>
#include <malloc.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RETRY_SECONDS 0.05

static struct ev_loop *loop;
static ev_timer rebuild;

/*
 * libev has a few arrays, which double and never shrink, so no room here needs to be used twice.
 * It costs no memory until it is touched.
 */
static alignas(max_align_t) char reserve[4 << 20];
static size_t reserve_used;

static bool is_in_reserve(const void *block)
{
    return (uintptr_t)block - (uintptr_t)reserve < sizeof reserve;
}

static void *take_from_reserve(size_t size)
{
    if (size > sizeof reserve - reserve_used)
        return NULL;
    char *block = reserve + reserve_used;
    reserve_used += (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    return block;
}

/* In the reserve a block's end is not known, and what follows it does no harm in a copy. */
static size_t readable_bytes(char *block)
{
    return is_in_reserve(block) ? (size_t)(reserve + reserve_used - block)
                                : malloc_usable_size(block);
}

static void *reallocate(void *old, long wanted)
{
    size_t size = (size_t)wanted, held = readable_bytes(old);
    void *block = size > 0 ? malloc(size) : NULL;

    if (size > 0 && !block && !(block = take_from_reserve(size)))
        return NULL;
    if (old && block)
        memcpy(block, old, held < size ? held : size);
    if (!is_in_reserve(old))
        free(old);
    return block;
}

/* Despite its name, this only makes libev tell a new epoll instance about every watcher. */
static void on_rebuild(struct ev_loop *unused, ev_timer *watcher, int events)
{
    (void)unused, (void)watcher, (void)events;
    ev_loop_fork(loop);
}

/* libev calls this in place of libc's. A refusal for lack of room is hidden, and made good. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int epoll_ctl(int epoll, int change, int fd,
                                                     struct epoll_event *event)
{
    int result = (int)syscall(SYS_epoll_ctl, epoll, change, fd, event);

    if (result == 0 || (errno != ENOMEM && errno != ENOSPC))
        return result;
    if (!ev_is_active(&rebuild)) {
        ev_timer_set(&rebuild, RETRY_SECONDS, 0);
        ev_timer_start(loop, &rebuild);
    }
    return 0;
}

/* It could not make that new instance, and tries again when this returns. */
static void on_system_error(const char *what)
{
    (void)what;
    ev_sleep(RETRY_SECONDS);
}

struct ev_loop *loop_open(void)
{
    ev_set_allocator(reallocate);
    ev_set_syserr_cb(on_system_error);
    ev_init(&rebuild, on_rebuild);
    /* Not the default loop, which would reap children itself. */
    loop = ev_loop_new(EVBACKEND_EPOLL | EVFLAG_SIGNALFD | EVFLAG_NOENV);
    return loop;
}
