/* --raw: a response on standard output, whole and alone, or a failure on standard error. */
#ifndef ADMIN_MAP_RAW_H
#define ADMIN_MAP_RAW_H

#include "admin/map/progress.h"
#include "admin/map/runner.h"

/* A failure to write shows when standard output is flushed. */
void map_raw_print(struct map_progress *progress, const struct map_input *input,
                   const struct map_reply *reply);

#endif
