/* What the supervisor offers a program beyond the contract: the files of abi/task_file.h. */
#ifndef MAILBOX_EXTENSION_H
#define MAILBOX_EXTENSION_H

#include "abi/task_file.h"
#include "base/descriptors.h"
#include "base/lane.h"
#include "daemon/mailbox/segment.h"
#include "manifest/manifest.h"

#include <sys/types.h>

enum {
    EXTENSION_DESCRIPTORS = 6 /* and one for each guest, which it books itself */
};

/* The page file of the administrators, or of one guest. */
struct user_pages {
    uint32_t serial; /* 0 while the place is free */
    uid_t uid;       /* of a guest */
    uint32_t pages;  /* that are in it */
    struct segment segment;
    struct page_file *file;
};

struct extension {
    struct task_limits limits;
    struct segment tasks, bell_segment;
    struct task_file *file;
    struct bell_file *bells;
    int wake_fd, shelf[2];
    struct user_pages users[PAGE_FILES];
    uint32_t guests_ever;

    struct descriptors *budget;
    struct lane *lane; /* on which files are closed */
};

struct task_limits extension_limits(const struct manifest *manifest);

/* Close it even if this fails. */
bool extension_open(struct extension *extension, const struct manifest *manifest,
                    struct descriptors *budget, struct lane *lane, struct error *error);

static inline struct user_pages *extension_admins(struct extension *extension)
{
    return &extension->users[ADMINS_SERIAL % PAGE_FILES];
}

/* Makes the guest's file if there is none. NULL if it cannot. */
struct user_pages *extension_guest(struct extension *extension, uid_t uid, struct error *error);

/* Closes the guests' files that have no pages. */
void extension_dismiss_guests(struct extension *extension);

/* Rewrites the words that a new process reads first. */
void extension_mend(const struct extension *extension, uint32_t slot, uint32_t nodes);

/* Before a process starts, since an earlier one may have read from a descriptor not its own. */
void extension_restock(const struct extension *extension);

/* Before a process is told to run. */
void extension_prepare_run(const struct extension *extension, uint32_t process);

void extension_halt(const struct extension *extension, uint32_t process);

/* After a process has died: takes its nodes off the doorbell, and wakes the rest in their place. */
void extension_forget_nodes(const struct extension *extension, uint32_t first, uint32_t count);

/* While no node runs. */
void extension_reset_bell(const struct extension *extension);

void extension_close(struct extension *extension);

#endif
