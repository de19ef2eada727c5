/* What every other file needs: the worker's state, and the two ways to reach the host. */
#include "worker-sdk/sdk.h"

#include <errno.h>
#include <mesh/abi/native.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

struct worker mesh_sdk;

void mesh_sdk_tell_host(const char *line)
{
    sigset_t pipe_signal, before;
    ssize_t written;

    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
    /* A pipe takes a short line whole. */
    while ((written = write(MESH_NATIVE_STATUS_FD, line, strlen(line))) < 0 && errno == EINTR)
        continue;
    /* If the host is gone the signal stays blocked: the end of the commands will make us exit. */
    if (written >= 0)
        pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void mesh_sdk_wake_host(void)
{
    if (mesh_sdk.files.tasks)
        eventfd_write(TASK_FILE_WAKE_FD, 1);
}
