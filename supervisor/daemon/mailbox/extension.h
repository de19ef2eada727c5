/* What the supervisor offers a program beyond the contract: its task file and eventfd. */
#ifndef MAILBOX_EXTENSION_H
#define MAILBOX_EXTENSION_H

#include "abi/task_file.h"
#include "base/lane.h"
#include "daemon/mailbox/segment.h"
#include "manifest/manifest.h"

struct extension {
    struct task_limits limits;
    struct segment tasks;
    struct task_file *file;
    int wake_fd;
};

struct task_limits extension_limits(const struct manifest *manifest);

/* Close it even if this fails. */
bool extension_open(struct extension *extension, const struct manifest *manifest,
                    struct error *error);

/* Rewrites the words that a new process reads first. */
void extension_mend(const struct extension *extension, uint32_t slot, uint32_t nodes);

/* Before a process is told to run. */
void extension_prepare_run(const struct extension *extension, uint32_t process);

void extension_halt(const struct extension *extension, uint32_t process);

/* After a process has died: takes its nodes off the doorbell, and wakes the rest in their place. */
void extension_forget_nodes(const struct extension *extension, uint32_t first, uint32_t count);

/* While no node runs. */
void extension_reset_bell(const struct extension *extension);

void extension_close(struct extension *extension, struct lane *lane);

#endif
