/* A batch's counts, and the line that shows them if standard error is a terminal. */
#ifndef ADMIN_MAP_PROGRESS_H
#define ADMIN_MAP_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#define MAP_PROGRESS_ERASE "\r\033[K"

struct map_progress {
    uint64_t done, failed, interrupted; /* the first two with those of earlier runs */
    uint64_t done_before, start;
    bool on_terminal, is_shown;
};

void map_progress_init(struct map_progress *progress, uint64_t done, uint64_t failed);

/* `expected` is 0 if the total is unknown. */
void map_progress_show(struct map_progress *progress, double expected, uint64_t now);

/* Before anything else is written to the terminal. */
void map_progress_hide(struct map_progress *progress);

/* Says how it went, on a terminal or if any input failed or was empty. */
void map_progress_sum_up(struct map_progress *progress, const char *name, uint64_t empties);

#endif
