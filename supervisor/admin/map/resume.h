/*
 * Going on with a results file.
 *
 * Every recorded input is compared with ours before anything runs or changes, since one line for
 * the wrong input would spoil the file. Those among them that have still to run are set aside
 * meanwhile. All of this is kept in unnamed files, so it takes no memory per input.
 *
 * A line whose input has changed, or whose output is missing, is taken out. Its output goes first,
 * since without the line nothing would show that file to be ours.
 */
#ifndef ADMIN_MAP_RESUME_H
#define ADMIN_MAP_RESUME_H

#include "admin/map/outputs.h"
#include "admin/map/results.h"

/* Start from zeros, which is a batch with nothing recorded. */
struct map_resume {
    uint64_t recorded, failed; /* lines that stay in the file */
    FILE *set_aside;
    struct buffer text;
};

bool map_resume_begin(struct map_resume *resume, struct map_results *results,
                      struct map_inputs *inputs, struct map_outputs *outputs, struct error *error);

/* The next input that was set aside. The text lasts until the next call. */
enum map_supply map_resume_next(struct map_resume *resume, struct map_input *input,
                                struct error *error);

void map_resume_free(struct map_resume *resume);

#endif
