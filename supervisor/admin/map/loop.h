/*
 * The loop of a batch: from inputs, through a runner, to results.
 *
 * runner.h runs the inputs and times them. outputs.h gives the order in which a response reaches
 * the disk, and resume.h says how a batch that was cut short goes on.
 */
#ifndef ADMIN_MAP_LOOP_H
#define ADMIN_MAP_LOOP_H

#include "admin/map/crash_summary.h"
#include "admin/map/progress.h"
#include "admin/map/resume.h"

/* All is open before the loop runs, and stays its maker's. */
struct map_batch {
    struct invocation *in;
    struct map_runner runner;
    struct map_inputs inputs;
    struct map_resume resume;
    struct map_results results;
    struct map_outputs outputs;
    struct map_progress progress;
    struct map_crash_summary crash_summary;
};

/* OK if every input has its line. Otherwise the error says why it stopped short. */
mesh_status map_loop_run(struct map_batch *batch, struct error *error);

#endif
