/*
 * The files of the logs' folder. Any thread but the loop's may call this.
 *
 *     NAME.log                      is being written
 *     NAME.AFTER-LAST.log           was rotated, with the lines above AFTER and up to LAST
 *     NAME.AFTER-LAST.log.zst.part  is being compressed, and is never read
 *     NAME.AFTER-LAST.log.zst       then replaces the plain one
 *
 * AFTER is the LAST of the file before, so a reader can tell that one has gone. Every step is a
 * rename or an unlink, and between any two each line is in a file that readers use.
 */
#ifndef LOGS_LOG_FOLDER_H
#define LOGS_LOG_FOLDER_H

#include "base/files.h"

#include <mesh/abi/base.h>

enum {
    LOG_FOLDER_MAX_FILES = 100000
};

enum log_file_kind {
    LOG_FILE_PLAIN,
    LOG_FILE_PACKED,
    LOG_FILE_PART,
    LOG_FILE_CURRENT,
};

struct log_file {
    char name[MESH_NAME_BYTES];
    uint64_t after, last; /* 0 and UINT64_MAX for the current one */
    enum log_file_kind kind;
};

/* By name, then oldest first, then by kind. Free `files`. */
struct log_listing {
    struct log_file *files;
    size_t count;
};

/* The files of one log, or of all if `name` is NULL. After a failure it is empty. */
bool log_folder_list(const char *folder, const char *name, struct log_listing *listing);

const char *log_folder_path(char out[PATH_MAX], const char *folder, const struct log_file *file);
struct log_file log_folder_current(const char *name);

/* For reading. */
int log_folder_open(const char *folder, const struct log_file *file);

/* Opens the file that has the first line above `cursor`. errno is ENOENT if there is none. */
int log_folder_open_after(const char *folder, const char *name, uint64_t cursor,
                          struct log_file *file);

/* Gives the highest number in any log, or 0. False, with errno, if the folder cannot be read. */
bool log_folder_last_number(const char *folder, uint64_t *highest);

bool log_folder_rotate(const char *folder, const char *name);
bool log_folder_rename(const char *folder, const struct log_file *file, enum log_file_kind kind);
bool log_folder_remove(const char *folder, const struct log_file *file);

#endif
