/*
 * The least that a process can do. Given a number, it forks and awaits that many such processes in
 * turn, and prints the nanoseconds that this took.
 */
#include "abi/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    uint64_t start = clock_now();

    if (argc < 2)
        return getpid() <= 0;
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        pid_t pid = fork();

        if (pid == 0)
            _exit(0);
        if (pid < 0 || waitpid(pid, NULL, 0) != pid)
            return 1;
    }
    return printf("%" PRIu64 "\n", clock_now() - start) < 0;
}
