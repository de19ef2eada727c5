/*
 * Holds lines back until their files are on the disk, so that a power cut cannot keep a line and
 * lose its file.
 *
 * One sync of the whole file system serves a group of lines, where one for each file would cost
 * more than the calls. It runs on a thread, since the batch must go on however long that takes.
 */
#ifndef ADMIN_MAP_SYNCER_H
#define ADMIN_MAP_SYNCER_H

#include "admin/map/outputs.h"

#include <pthread.h>

struct map_syncer {
    const struct map_outputs *outputs;
    int fd;           /* of the folder, or -1 to sync every file system */
    uint64_t next_at; /* when the next may begin */
    size_t group;     /* bytes of lines that wait for the one under way; 0 if none is */
    bool has_thread;
    pthread_t thread;

    /* The thread's, until it is joined. */
    bool syncs_all;
    int failure;
};

/* Before any output is written, or a failure to store it could go unreported. */
void map_syncer_open(struct map_syncer *syncer, const struct map_outputs *outputs);

/*
 * Of `waiting` bytes of lines, says how many at the start are `ready`, which the caller then takes
 * away. It sees to the rest, and never blocks unless `is_last`, when all become ready.
 */
bool map_syncer_step(struct map_syncer *syncer, size_t waiting, bool is_last, size_t *ready,
                     struct error *error);

void map_syncer_close(struct map_syncer *syncer);

#endif
