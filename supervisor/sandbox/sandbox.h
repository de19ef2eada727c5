/*
 * One program's sandbox: its rules, and how a process enters them. meshvisor-sandbox(7) gives the
 * reasons. grants.c has the paths, which Landlock enforces, and filter.c the system calls, which
 * seccomp does.
 */
#ifndef SANDBOX_SANDBOX_H
#define SANDBOX_SANDBOX_H

#include "manifest/manifest.h"
#include "sandbox/grants.h"

#include <linux/filter.h>

/* For trying what an older kernel would do. It can only lower the ABI, and 0 is no Landlock. */
#define SANDBOX_ABI_VARIABLE "MESHVISOR_LANDLOCK_ABI"

/* In place of a folder of its own. Nothing can be made there. */
#define SANDBOX_NO_HOME "/dev/null/home"

/* It never changes once it is open, so any thread may read it. */
struct sandbox {
    int abi; /* Landlock's */
    struct grants grants, guarded;
    struct sock_fprog filter;
};

/* What differs between the processes of one sandbox. */
struct sandbox_own {
    const char *home;   /* a folder that it may write */
    const char *shared; /* one that it may read, or NULL */
    enum {
        SANDBOX_FOR_CALLER,   /* the process that makes the rules, which gets its part of /proc */
        SANDBOX_FOR_TEMPLATE, /* likewise, and it may list processes */
        SANDBOX_FOR_FORK,
    } process;
};

/* Whether this kernel can have one. */
bool sandbox_is_possible(struct error *error);

/* It borrows nothing. After a failure there is nothing to close. */
bool sandbox_open(struct sandbox *sandbox, const struct manifest *manifest,
                  const struct grant_places *places, struct error *error);
void sandbox_close(struct sandbox *sandbox);

/* Whether one of our own variables, as "NAME=value", is passed on. */
bool sandbox_inherits(const char *variable);

/* If not, whoever starts a process must answer for its signals: see signals.h. */
bool sandbox_scopes_signals(const struct sandbox *sandbox);

/*
 * These two may be called between fork and exec, but not after vfork. They open paths, and so may
 * block.
 */

/* Returns a Landlock ruleset, or -1. */
int sandbox_make_rules(const struct sandbox *sandbox, const struct sandbox_own *own,
                       struct error *error);

/*
 * For good. `referee` is a socket that is sent the listener, unless signals are scoped. It leaves
 * O_PATH descriptors open, without which the rules for files in /proc may lapse.
 */
bool sandbox_enter(const struct sandbox *sandbox, const struct sandbox_own *own, int referee,
                   struct error *error);

#endif
