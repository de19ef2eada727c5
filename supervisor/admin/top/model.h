/* What top shows: the latest reply, which it owns, rates from earlier ones, and the selection. */
#ifndef ADMIN_TOP_MODEL_H
#define ADMIN_TOP_MODEL_H

#include "abi/task_file.h"
#include "proto/control.pb-c.h"

enum {
    TOP_HISTORY = 240 /* samples, which are about a second apart */
};

/* Of one load of a program. Sample n is at n % TOP_HISTORY. */
struct top_history {
    uint64_t loaded_ns, sampled_ns, done, cpu_ns;
    size_t samples;
    double rates[TOP_HISTORY], cpu;
    bool has_times;
    uint64_t p50, p99;

    size_t node_count;
    struct top_node {
        uint64_t busy_ns;
        uint8_t percent[TOP_HISTORY];
    } nodes[TASK_FILE_NODES];
};

/* Start from zero. */
struct top_model {
    Meshpb__Reply *reply;
    char log_of[MESH_NAME_BYTES]; /* whose lines the reply has */
    char trouble[512];            /* why the reply is old, or empty */
    const char *socket;

    size_t selected;
    size_t first_node, nodes_shown; /* drawing keeps these within what there is */
    struct top_history histories[MESH_PROG_SLOTS];
};

/* It takes the reply. The selection stays with its program. */
void top_model_update(struct top_model *model, Meshpb__Reply *reply);

/* NULL if no program is loaded. */
const Meshpb__Program *top_model_selected(const struct top_model *model);

/* Moves the selection, as far as there are programs. */
void top_model_move(struct top_model *model, long rows);

const struct top_history *top_model_history(const struct top_model *model,
                                            const Meshpb__Program *program);

#endif
