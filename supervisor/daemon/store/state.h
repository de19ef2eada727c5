/*
 * Keeps the state file up to date, on a thread of its own. An image is synced before the file names
 * it, and held here until a file without it is on the disk. So a kill leaves the old state or the
 * new, and at worst an image that nothing names, which the next start removes.
 */
#ifndef STORE_STATE_H
#define STORE_STATE_H

#include "base/record.h"
#include "daemon/logs/log.h"
#include "daemon/store/image.h"

struct state_version {
    uint64_t number;
    struct buffer packed;
};

struct state_file {
    char path[PATH_MAX];
    struct job_thread thread;
    struct job_thread *image_thread;
    struct log *log;
    LIST_HEAD(, image) named;

    struct state_version latest;
    uint64_t tried, written; /* numbers of the last version tried, and written */
    struct error problem;    /* if those two differ */

    /* The background thread's, while `busy`. */
    bool busy, ok;
    struct job job;
    struct state_version writing;
    struct error error;
};

bool state_open(struct state_file *state, const char *folder, struct job_thread *image_thread,
                struct log *log, struct error *error);

/*
 * At start-up. *stored, for record_free, is NULL if there is nothing to go by. False if there is a
 * file that must not be replaced.
 */
bool state_read(struct state_file *state, Meshpb__StoredState **stored, struct error *error);

/* The name of an image, or "" for NULL, to go in the version with this number. */
char *state_name(struct state_file *state, struct image *image, uint64_t number);

/* Numbers rise. If memory runs out, `latest` keeps its number, so the save is still due. */
void state_save(struct state_file *state, const Meshpb__StoredState *stored, uint64_t number);

/* Tries again after a failure, in case the disk has room now. */
void state_write_latest(struct state_file *state);

#endif
