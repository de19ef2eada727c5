#include "client-sdk/fork.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static LIST_HEAD(, fork_hook) hooks = LIST_HEAD_INITIALIZER(hooks);

void mesh_fork_lock(void)
{
    pthread_mutex_lock(&lock);
}

void mesh_fork_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void mesh_fork_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void run_hooks(void)
{
    struct fork_hook *hook;

    LIST_FOREACH (hook, &hooks, link)
        hook->in_child(hook->owner);
    mesh_fork_unlock();
}

static void install_handlers(void)
{
    pthread_atfork(mesh_fork_lock, mesh_fork_unlock, run_hooks);
}

void mesh_fork_watch(struct fork_hook *hook, void (*in_child)(void *), void *owner)
{
    *hook = (struct fork_hook){.in_child = in_child, .owner = owner};
    pthread_once(&once, install_handlers);
    mesh_fork_lock();
    LIST_INSERT_HEAD(&hooks, hook, link);
    mesh_fork_unlock();
}

void mesh_fork_unwatch(struct fork_hook *hook)
{
    mesh_fork_lock();
    LIST_REMOVE(hook, link);
    mesh_fork_unlock();
}
