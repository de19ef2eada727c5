/* Starts a child, and holds all that runs in it before exec. The caller owns the plan. */
#ifndef PROCESS_SPAWN_H
#define PROCESS_SPAWN_H

#include "base/error.h"
#include "daemon/process/confinement.h"
#include "daemon/process/limits.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/types.h>

enum {
    SPAWN_COMMANDS_FD = 8, /* where what was descriptor 0 goes, if that is a terminal's */
    SPAWN_REFEREE_FD,      /* until the exec: see confinement_referee */
    SPAWN_FDS = 11
};

/* How a line of status starts that names what lacks_find has found. */
#define SPAWN_LACKS "meshvisor-lacks "

/* Descriptors 0 to 2 for a replayed worker, in place of our pipes. */
struct spawn_terminal {
    int streams[3];
    bool is_interactive; /* only then does it get the first, and stay in our session */
    pid_t group;         /* which it then joins */
};

struct spawn_plan {
    char *const *argv, *const *envp;
    const char *folder, *spare_folder; /* to start in; the second if the first is gone */
    int fds[SPAWN_FDS];                /* what becomes each descriptor, or -1 */
    struct rlimit files_limit;
    const struct limits *limits;
    const char *cgroup;                    /* from limits_name_group */
    const struct spawn_terminal *terminal; /* or NULL */
    bool is_template;
    struct confinement *confinement; /* or NULL */
    uint64_t home;                   /* in that */

    /*
     * Neither the folder nor the executable can keep the child waiting. We then lend it our memory
     * until its exec, which holds us up for less time than copying that memory would.
     */
    bool is_at_hand;
};

/*
 * Once, before any thread starts. It undoes whatever we inherited, which children would inherit in
 * turn; and with SIGCHLD ignored the kernel would reap them. It ignores SIGPIPE and SIGXFSZ.
 */
void spawn_set_up_signals(const sigset_t *blocked);

/* Returns the child, or -1 with errno. A child that cannot exec says why on descriptor 3. */
pid_t spawn_child(const struct spawn_plan *plan);

/* True if a status line is such a report. `error` then explains it. */
bool spawn_explain(const char *line, struct error *error);

#endif
