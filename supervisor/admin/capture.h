/* Runs a program to its end, and keeps what it prints. */
#ifndef ADMIN_CAPTURE_H
#define ADMIN_CAPTURE_H

#include "base/buffer.h"
#include "base/error.h"

struct capture_plan {
    char *const *argv, *const *envp; /* a program with no slash is found on our own PATH */
    const char *folder;              /* to run it in, or NULL for ours */
    bool takes_errors;               /* standard error too */
};

/* Appends its output and a NUL to `said`, and gives its wait status. */
bool capture_run(const struct capture_plan *plan, struct buffer *said, int *status,
                 struct error *error);

#endif
