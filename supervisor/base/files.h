/* Paths, and whole files and folders. Everything here may block, so the daemon's loop avoids it. */
#ifndef BASE_FILES_H
#define BASE_FILES_H

#include "base/buffer.h"
#include "base/error.h"

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>

/* Writes "folder/name". `out` may not be either of them. */
bool files_join(char out[PATH_MAX], const char *folder, const char *name, struct error *error);

/* Whether a path is a folder, or lies in it, going by the spelling alone. */
bool files_contain(const char *folder, const char *path);

/*
 * Appends a regular file to a buffer, without waiting on a FIFO or a device. After a failure errno
 * is ENOENT if there is no such file, and EFBIG if it passes the buffer's limit.
 */
bool files_read(const char *path, struct buffer *buffer, struct error *error);

/* Creates a file that must not exist yet. */
bool files_create(const char *path, mode_t mode, const void *bytes, size_t len,
                  struct error *error);

/*
 * Creates or replaces a private file. Whatever fails, at any kill, and however many do it at once,
 * the path has the old bytes or one writer's. A kill may leave a file whose name ends in
 * FILES_UNFINISHED, which the next call removes.
 */
#define FILES_UNFINISHED ".unfinished"
bool files_replace(const char *path, const void *bytes, size_t len, struct error *error);

/*
 * The same in steps: open a draft beside it, append to `fd`, commit it or not, and close it.
 * Committing syncs and renames it. Its writer locks it, so one without a lock was left by a kill.
 */
struct files_draft {
    int fd;              /* it has the file's flock */
    char path[PATH_MAX]; /* empty once it has the real name */
};

bool files_open_draft(struct files_draft *draft, const char *path, struct error *error);
bool files_commit_draft(struct files_draft *draft, const char *path, struct error *error);
void files_close_draft(struct files_draft *draft);

/* Removes the drafts that kills left in a folder. */
void files_sweep_drafts(const char *folder);

/* As scandir, in byte order whatever the locale. */
int files_list(const char *folder, int (*is_wanted)(const struct dirent *), struct dirent ***names);

/* Whether two statuses are of one file, and whether an open file still has this name. */
bool files_are_same(const struct stat *a, const struct stat *b);
bool files_has_name(int fd, const char *path);

/* Waits until a file, or a folder's list of names, is on the disk. */
bool files_sync(const char *path, struct error *error);
bool files_sync_descriptor(int fd); /* fails with errno */

/* For a process whose files all end with it. Call it before any thread starts. */
void files_forgo_syncs(void);

/* Returns how many bytes were written; if that is short of len, errno says why. */
size_t files_write_all(int fd, const void *bytes, size_t len);

/* Like mkdir -p. The mode is for the last folder, if that has to be made. */
bool files_make_folder(const char *path, mode_t mode, struct error *error);

/* Whether a path is on one of the usual file systems that the kernel serves by itself. */
bool files_are_local(const char *path);

/* Like rm -r: it follows no link. What is not there counts as removed. */
bool files_remove_tree(const char *path);

#endif
