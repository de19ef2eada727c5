/*
 * Closes the library's descriptors in a forked child.
 *
 * A child that kept a socket open would keep its parent's lease alive after the parent's death, and
 * one that used the pages would take the parent's replies. So each owner of descriptors has a hook.
 */
#ifndef CLIENT_FORK_H
#define CLIENT_FORK_H

#include <sys/queue.h>

struct fork_hook {
    LIST_ENTRY(fork_hook) link;
    void (*in_child)(void *owner); /* may call nothing but close() */
    void *owner;
};

void mesh_fork_watch(struct fork_hook *hook, void (*in_child)(void *), void *owner);
void mesh_fork_unwatch(struct fork_hook *hook);

/* No fork happens between these, as while a descriptor changes owners. */
void mesh_fork_lock(void);
void mesh_fork_unlock(void);

/* Closes it if it is open, and sets it to -1. */
void mesh_fork_close(int *fd);

#endif
