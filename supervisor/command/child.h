/* One run of a command: its input, its output, and how it ended. */
#ifndef COMMAND_CHILD_H
#define COMMAND_CHILD_H

#include <mesh/worker.h>
#include <sys/types.h>

enum {
    CHILD_LAST_WORDS_BYTES = 400 /* which leaves room in a failure's message */
};

struct child {
    pid_t pid;
    int ending, output, errors; /* the first is a pidfd. Each is -1 once it is of no more use */
    int wait_status;
    bool is_cut_short; /* its output was still coming, from a process that it had left */
    size_t errors_len;
    char last_words[CHILD_LAST_WORDS_BYTES + 1]; /* the end of its standard error, as one line */
};

/* `input` becomes its standard input. False, with errno, if it did not start. */
bool child_start(struct child *child, const char *path, char *const *argv, int input);

/*
 * Emits its output until it ends, and for a second more if another process holds the pipe. False if
 * the call was cancelled or a piece refused, and so it was killed.
 */
bool child_follow(struct child *child, const mesh_worker_ctx *ctx);

#endif
