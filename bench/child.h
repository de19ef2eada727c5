/* Starts servers, and decides which CPUs they and the caller run on. The keeper ends them. */
#ifndef BENCH_CHILD_H
#define BENCH_CHILD_H

#include <stdbool.h>
#include <sys/types.h>

/* In the temp folder: what the executed children print. */
#define CHILD_LOG "output"

enum placement {
    PLACE_FREE,    /* wherever the scheduler likes */
    PLACE_APART,   /* the caller on one CPU, and servers on the others */
    PLACE_TOGETHER /* everything on one CPU */
};

/* Applies to this process and all later children. Call it once. False if CPUs are too few. */
bool child_place(enum placement placement);

/* Like fork(). The child is placed as a server, and gets SIGTERM if this process dies. */
pid_t child_fork(void);

/* Runs a program. `in` and `out` become its standard input and output, unless they are -1. */
pid_t child_exec(const char *const argv[], int in, int out);

bool child_installed(const char *program);

/* Fails, naming the Debian package, unless the program is on the PATH. */
void child_need(const char *program, const char *package);

#endif
