/*
 * One cgroup, known by its folder. Each function fails with errno. Reading is quick, but a change
 * waits for a lock that the whole machine shares, so the loop makes none unless memory has run out.
 * The first four functions neither lock nor allocate, and may be called between fork and exec.
 */
#ifndef PROCESS_CGROUP_H
#define PROCESS_CGROUP_H

#include <stdbool.h>
#include <stddef.h>

enum {
    CGROUP_PATH_BYTES = 1024
};

/* As much of the file as fits, with a NUL. After a failure the text is empty. */
bool cgroup_read(const char *group, const char *file, char *text, size_t size);
bool cgroup_write(const char *group, const char *file, const char *text);

/* It may exist already. */
bool cgroup_make(const char *group);

/* Moves the calling process, with all its threads. */
bool cgroup_enter(const char *group);

/* A descriptor by which any process moves itself in, by writing "0"; or -1. */
int cgroup_open_entrance(const char *group);

bool cgroup_join_path(char out[CGROUP_PATH_BYTES], const char *group, const char *name);

/* From a file of "key number" lines. 0 if there is no such file or key. */
unsigned long long cgroup_count(const char *group, const char *file, const char *key);

typedef bool cgroup_visitor(const char *child, const char *context);

/* Visits the groups just below it, and returns whether every visit did. */
bool cgroup_each_child(const char *group, cgroup_visitor *visit, const char *context);

/* Kills what is in and below it, waits about a second at most for that, and removes it all. */
bool cgroup_remove(const char *group);

#endif
