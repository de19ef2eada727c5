/*
 * The least that a supervisor could do after a segfault. Standard input is a socket, on which the
 * first request kills a fork. We reap that, say so, and let a fork that was made beforehand answer
 * the second.
 */
#include "bench/payload.h"

#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

static bool put_byte(int fd)
{
    return write(fd, "", 1) == 1;
}

static bool get_byte(int fd)
{
    char byte;

    return read(fd, &byte, 1) == 1;
}

int main(void)
{
    int go[2], status;
    pid_t victim = fork();

    if (victim == 0 && get_byte(STDIN_FILENO))
        payload_segfault();
    if (victim <= 0 || pipe(go) < 0)
        return 1;

    pid_t heir = fork();
    if (heir == 0) {
        close(go[1]);
        return !(get_byte(go[0]) && get_byte(STDIN_FILENO) && put_byte(STDIN_FILENO));
    }
    return !(heir > 0 && waitpid(victim, &status, 0) > 0 && WIFSIGNALED(status) &&
             put_byte(go[1]) && put_byte(STDIN_FILENO) && waitpid(heir, NULL, 0) > 0);
}
