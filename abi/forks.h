/*
 * How the host has a template make worker processes.
 *
 * A template is started like any worker, with two differences. Its commands are a packet socket,
 * and descriptor 8 is a copy of its output, by which it knows that pipe wherever main has moved it.
 * If it can be forked, it says "ready 1 ext=1 template=1". Otherwise it says why not, and exits.
 *
 * Each request brings the pipes of one new process. On that status pipe the host first hears the
 * pid, or why there is none. The fork then becomes the host's own child, and from there on it is
 * a worker like any other.
 */
#ifndef ABI_FORKS_H
#define ABI_FORKS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define TEMPLATE_VARIABLE "MESHVISOR_TEMPLATE" /* is 1 */
#define TEMPLATE_ACCEPTS  "template=1"

/* How lines on a status pipe start. */
#define TEMPLATE_REFUSES "unforkable "
#define FORK_HAS_PID     "forked "
#define FORK_HAS_FAILED  "not-forked "

enum {
    TEMPLATE_OUTPUT_FD = 8
};

enum fork_file {
    FORK_COMMANDS,
    FORK_STATUS,
    FORK_OUTPUT,
    FORK_SHELF,
    FORK_CGROUP, /* the cgroup.procs to enter, or -1 */
    FORK_RULES,  /* the Landlock ruleset to enter, or -1 */
    FORK_FILES
};

struct fork_request {
    int32_t node;       /* for MESHVISOR_NODE, or -1 */
    uint32_t is_keeper; /* it is to fork in its turn, for each task */
    int fds[FORK_FILES];
    char home[PATH_MAX]; /* for HOME and TMPDIR, or "" */
};

/* The host's end. It never waits, and fails with errno. */
bool mesh_fork_ask(int socket, const struct fork_request *request);

enum fork_news {
    FORK_ASKED,
    FORK_EXIT, /* any packet without files, such as "exit" */
    FORK_HUNG_UP,
    FORK_GARBLED, /* as when there is no room for the descriptors */
};

/* The template's end. */
enum fork_news mesh_fork_await(int socket, struct fork_request *request);

#endif
