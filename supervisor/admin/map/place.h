/*
 * Where under --out-dir an input's output goes, and whether it may take the place of what is there.
 *
 * That is asked before the input runs, so that a conflict costs no work, and again if the name
 * turns out to be taken when the output is whole.
 */
#ifndef ADMIN_MAP_PLACE_H
#define ADMIN_MAP_PLACE_H

#include "admin/map/inputs.h"
#include "admin/map/seal.h"

#include <sys/stat.h>

/* What all the places of a batch share. */
struct map_places {
    const struct map_options *options;
    int root;            /* the folder */
    uint64_t batch;      /* the hash of the results file's path; without one, of this run */
    struct stat results; /* of wherever the lines go */
};

struct map_place {
    const struct map_places *places;
    const struct map_input *input;
    char shown[2 * PATH_MAX]; /* its path, as the user would give it */
    const char *rooted;       /* the end of that: a slash before each part, and no "." */
    const char *name;         /* the last part */
};

/* What an output may do to a file that is at its place. */
enum map_right {
    MAP_CONFLICT,
    MAP_MAY_MATCH, /* leave it, and succeed if the two have the same bytes */
    MAP_MAY_REPLACE,
};

/* False if the input has none. The place borrows both. */
bool map_place_find(struct map_place *place, const struct map_places *places,
                    const struct map_input *input, struct error *error);

/* Equal for inputs that have one place. Never 0. */
uint64_t map_place_hash(const struct map_place *place);

/* The seal that the output gets. */
struct map_seal map_place_seal(const struct map_place *place);

/* Opens what is there, if that is a regular file. `folder` is the place's parent. */
int map_place_open(const struct map_place *place, int folder);

/* Of a file that map_place_open has opened, or -1. The error says why it may not be replaced. */
enum map_right map_place_judge(const struct map_place *place, int fd, struct error *error);

/* Whether the input is worth running. It changes nothing. */
bool map_place_check(const struct map_place *place, struct error *error);

/* Whether a file is the input itself, as when a batch runs inside its --out-dir. */
bool map_place_is_input(const struct map_place *place, const struct stat *file);

/* These set the error, and return false. */
bool map_place_refuse_shared(const struct map_place *place, struct error *error);
bool map_place_refuse_parent(const struct map_place *place, const char *part, struct error *error);

#endif
