/*
 * A crash report tells what the fatal call printed from what came before it. The host goes by when
 * it read each line, which misleads if a line was still in the pipe as the next call began.
 */
#include "abi/stack_lines.h"
#include "worker-sdk/sdk.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

void mesh_sdk_mark_output(const mesh_worker_ctx *ctx)
{
    uint64_t pipe = LOAD_RELAXED(&mesh_sdk.files.tasks->node_words[ctx->node].output_pipe);
    struct stat status;
    int unread = 0;

    if (pipe == 0 || ioctl(STDERR_FILENO, FIONREAD, &unread) < 0 || unread == 0)
        return;
    /* The program may have put a file of its own there. */
    if (fstat(STDERR_FILENO, &status) == 0 && S_ISFIFO(status.st_mode) && status.st_ino == pipe)
        TEMP_FAILURE_RETRY(write(STDERR_FILENO, OUTPUT_MARK "\n", sizeof OUTPUT_MARK));
}
