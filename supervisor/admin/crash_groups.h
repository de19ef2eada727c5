/*
 * Crashes counted by where they happened, so that many of one bug read as one line.
 *
 * Two are alike if they have the same program, cause and top three frames. Those are the program's
 * own: every abort has the same frames of libc above them, and every task those of the SDK below.
 */
#ifndef ADMIN_CRASH_GROUPS_H
#define ADMIN_CRASH_GROUPS_H

#include "stacks/frames.h"

/* All but its count and key describe its latest crash. */
struct crash_group {
    uint64_t count, id, time_ms;
    char program[72], message[400];
    char place[640]; /* such as "parse (png.c:41) < decode < task", or empty */
    char key[800];
};

struct crash_groups {
    struct frame_namer namer;
    struct crash_group *list; /* in the order of their first crashes */
    size_t count;
};

/* `archive` is the folder of the reports, or NULL if they are not stored ones. */
void crash_groups_init(struct crash_groups *groups, const char *archive);

/* Returns its group, until the next call; or NULL if memory is short. */
const struct crash_group *crash_groups_add(struct crash_groups *groups,
                                           const Meshpb__CrashReport *report);

/* The largest first. */
void crash_groups_sort(struct crash_groups *groups);

void crash_groups_free(struct crash_groups *groups);

#endif
