/*
 * --out-dir: each response as a file, at its input's path.
 *
 * No link under the folder is followed, and a file has its name only once it is whole. Without
 * --overwrite, what is there already is kept, unless it is known to be this batch's own and
 * untouched: by the hash in its line, or, if a kill came before the line, by its seal. place.h
 * decides that.
 *
 * A file is written unnamed, sealed and linked. Then it is synced, and only then is its line
 * written, so that a power cut cannot keep a line and lose its file. A resume runs an input again
 * unless it has got that far.
 *
 * One sync of the whole file system serves a group of lines, where one for each file would cost
 * more than the calls. It runs on a thread, since the batch must go on however long that takes.
 */
#ifndef ADMIN_MAP_OUTPUTS_H
#define ADMIN_MAP_OUTPUTS_H

#include "admin/map/place.h"

#include <mesh/client.h>
#include <pthread.h>
#include <sys/stat.h>

struct map_outputs {
    const char *path;
    struct map_places places;
    dev_t device;       /* the root's */
    bool spans_devices; /* a file has gone to another */

    /* The latest folder, since inputs mostly come folder by folder. */
    int folder;
    char folder_name[PATH_MAX];

    /* The latest file. Its hash is 0 if somebody else had put the same bytes there. */
    char written[2 * PATH_MAX];
    uint64_t written_hash;

    int sync_fd;      /* of the folder, or -1 to sync every file system */
    uint64_t sync_at; /* when the next may begin */
    size_t group;     /* bytes of lines that wait for the one under way; 0 if none is */
    bool has_thread;
    pthread_t thread;
    bool syncs_all; /* these two are the thread's, until it is joined */
    int sync_failure;
};

#define MAP_OUTPUTS_CLOSED ((struct map_outputs){.places.root = -1, .folder = -1, .sync_fd = -1})

/* `results` is the descriptor that the lines go to. */
bool map_outputs_open(struct map_outputs *outputs, const struct map_options *options, int results,
                      struct error *error);

/* A file that is being written, and is not at its place yet. Start from zero. */
struct map_draft {
    bool is_open;
    int fd;
    int folder;    /* these two only if it has a name of its own meanwhile */
    char name[48]; /* or empty */
};

/*
 * Adds a piece of a response. The last gives the file its name, and ends the draft, as a failure
 * does. After a failure errno is ENOSPC or EDQUOT if the disk is full.
 */
bool map_outputs_write(struct map_outputs *outputs, const struct map_input *input,
                       struct map_draft *draft, const mesh_reply *piece, struct error *error);

/* It may have ended already. Leaves errno as it was. */
void map_outputs_discard(struct map_draft *draft);

/*
 * Of `waiting` bytes of lines, says how many at the start are `ready`, which the caller then takes
 * away. It sees to the rest, and never blocks unless `is_last`, when all become ready.
 */
bool map_outputs_sync(struct map_outputs *outputs, size_t waiting, bool is_last, size_t *ready,
                      struct error *error);

/* Whether anything is at an input's place. */
bool map_outputs_find(const struct map_outputs *outputs, const struct map_input *input,
                      struct stat *status);

/* Removes an input's file, if that still has this hash. What stays is a clash for the next one. */
void map_outputs_remove(struct map_outputs *outputs, const struct map_input *input, uint64_t hash);

void map_outputs_close(struct map_outputs *outputs);

#endif
