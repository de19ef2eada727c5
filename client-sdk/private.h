/*
 * A meshvisord of our own, which ends with us and leaves nothing behind, however we end.
 * proto/private.h has the protocol.
 *
 * It is our child, in a process group of its own so that Ctrl-C does not reach it. It is started by
 * the first connection, and again by one that finds it gone. So a forked child gets its own.
 *
 * Any thread may use these.
 */
#ifndef CLIENT_PRIVATE_H
#define CLIENT_PRIVATE_H

#include "proto/link.h"
#include "proto/private.h"

#include <string.h>

struct private_supervisor;

static inline bool private_names_folder(const char *name)
{
    return strchr(name, '/') != NULL;
}

/* Where to look first for meshvisord, unless MESHVISOR_DAEMON is set. It keeps the string. */
void mesh_private_prefer_daemon(const char *path);

/* These two return it with one holder more, or NULL with errno. */

/* The one that this process has for a folder. */
struct private_supervisor *mesh_private_share(const char *folder);

/* One that is not shared. It copies the arguments, which end in NULL, and the descriptors. */
struct private_supervisor *mesh_private_new(const char *const *arguments, const int *fds,
                                            size_t fd_count);

struct private_supervisor *mesh_private_hold(struct private_supervisor *supervisor);

/* The last holder waits here until its processes and files are gone. NULL is allowed. */
void mesh_private_release(struct private_supervisor *supervisor);

/* Ends it for good, whoever still holds it. */
void mesh_private_stop(struct private_supervisor *supervisor);

/* As mesh_link_open. */
Meshpb__Status mesh_private_connect(struct private_supervisor *supervisor, struct link *link);

/* Waits until its program runs. Otherwise *why is from malloc, or NULL without memory. */
Meshpb__Status mesh_private_await(struct private_supervisor *supervisor, uint64_t deadline,
                                  char **why);

/* A crash's whole message, with its backtrace, from malloc. NULL if that is not to be had soon. */
char *mesh_private_explain(struct private_supervisor *supervisor, uint64_t crash_id);

#endif
