/* The part of a channel that makes, passes and closes the files of abi/task_file.h. */
#ifndef CALLS_TASK_FILES_H
#define CALLS_TASK_FILES_H

#include "abi/notes.h"
#include "base/descriptors.h"
#include "daemon/mailbox/segment.h"
#include "manifest/manifest.h"

#include <sys/types.h>

/* The page file of the administrators, or of one guest. */
struct user_pages {
    uint32_t serial; /* 0 while the place is free */
    uid_t uid;       /* of a guest */
    uint32_t pages;  /* that are in it */
    struct segment segment;
    struct page_file *file;
    struct segment note_segment;
    struct note_file *notes; /* NULL unless the program is sandboxed */
};

struct task_files {
    struct task_limits limits;
    struct segment tasks, bell_segment;
    struct segment mailbox; /* of a sandboxed program */
    struct task_file *file;
    struct bell_file *bells;
    int wake_fd, shelf[2];
    struct user_pages users[PAGE_FILES];
    uint32_t guests_ever;

    struct descriptors *budget;
    struct job_thread *thread; /* on which files are closed */
};

struct task_limits task_files_limits(const struct manifest *manifest);

/* How many it needs, beside those of guests, which it books itself. */
static inline size_t task_files_descriptors(const struct manifest *manifest)
{
    return manifest->sandbox ? 8 : 6;
}

/* Close it even if this fails. */
bool task_files_open(struct task_files *files, const struct manifest *manifest,
                     struct descriptors *budget, struct job_thread *thread, struct error *error);

static inline struct user_pages *task_files_admins(struct task_files *files)
{
    return &files->users[ADMINS_SERIAL % PAGE_FILES];
}

/* Makes the guest's file if there is none. NULL if it cannot. */
struct user_pages *task_files_guest(struct task_files *files, uid_t uid, struct error *error);

/* Closes the guests' files that have no pages. */
void task_files_dismiss_guests(struct task_files *files);

/* Before a process starts, since an earlier one may have emptied or broken the shelf. */
void task_files_restock(struct task_files *files);

void task_files_close(struct task_files *files);

#endif
