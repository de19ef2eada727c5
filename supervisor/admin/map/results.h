/* Where a batch's lines go: standard output, or a results file that one map holds at a time. */
#ifndef ADMIN_MAP_RESULTS_H
#define ADMIN_MAP_RESULTS_H

#include "admin/map/line.h"

struct map_results {
    const char *path; /* NULL for standard output */
    int fd;
    struct buffer pending; /* whole lines */
    uint64_t written_ns;   /* when the file last was, before this run; since 1970 */
    off_t whole_bytes;     /* as the last reading found */
};

/* Changes nothing that is there. Close it whatever this returns. */
bool map_results_open(struct map_results *results, const struct map_options *options,
                      struct error *error);

/* Shows each whole line to `visit`, until that fails. Those that it keeps go to any `copy`. */
typedef bool map_visit(void *context, const struct map_line *line, bool *keep, struct error *error);
bool map_results_read(struct map_results *results, map_visit *visit, void *context, FILE *copy,
                      struct error *error);

/* After reading: takes out a last line that was cut short. */
bool map_results_trim(struct map_results *results, struct error *error);

/* Likewise, and atomically, the lines that `visit` does not keep. */
bool map_results_prune(struct map_results *results, map_visit *visit, void *context,
                       struct error *error);

/* Writes the first `len` bytes that are pending. */
bool map_results_flush(struct map_results *results, size_t len, struct error *error);

/* Waits until a results file is on the disk. */
bool map_results_sync(const struct map_results *results, struct error *error);

/* An unnamed file, beside the results if it can be. NULL with errno. */
FILE *map_results_scratch(const struct map_results *results);

void map_results_close(struct map_results *results);

#endif
