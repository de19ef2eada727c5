/* The rows. Each starts its servers, measures and prints, in a process of its own. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include "bench/child.h"

struct row {
    const char *name, *about;
    void (*run)(unsigned nodes);
    enum placement placement;
    bool varies_nodes; /* otherwise it runs once, and is passed 0 */
    bool needs_roudi;
};

/* row_restart.c */
void row_restart(unsigned nodes);
void row_standby(unsigned nodes);
void row_segfault(unsigned nodes);

/* row_preload.c */
void row_preload(unsigned nodes);
void row_sharing(unsigned nodes);
void row_fresh(unsigned nodes);
void row_fresh_box(unsigned nodes);

/* row_thumbnails.c */
void row_thumbnails(unsigned nodes);

/* row_folders.c */
void row_folder(unsigned nodes);
void row_executor(unsigned nodes);

/* row_upgrade.c */
void row_upgrade(unsigned nodes);

/* row_pipe.c */
void row_pipe(unsigned nodes);

/* row_map.c */
void row_map_files(unsigned nodes);
void row_map_lines(unsigned nodes);
void row_map_command(unsigned nodes);

/* row_fairness.c */
void row_beside_map(unsigned nodes);
void row_asyncio(unsigned nodes);

/* row_streams.c */
void row_stream(unsigned nodes);
void row_long_stream(unsigned nodes);

/* row_idle.c */
void row_idle(unsigned nodes);

/* row_flood.c */
void row_flood(unsigned nodes);

/* row_growth.c */
void row_growth(unsigned nodes);

/* row_calls.c */
void row_ring(unsigned nodes);
void row_roundtrip(unsigned nodes);
void row_pipelined(unsigned nodes);
void row_sandboxed(unsigned nodes);
void row_large(unsigned nodes);
void row_sparse(unsigned nodes);
void row_one_core(unsigned nodes);
void row_python(unsigned nodes);
void row_remote(unsigned nodes);
void row_lockstep(unsigned nodes);
void row_spread(unsigned nodes);

#endif
