#include "admin/top/model.h"

#include "abi/clock.h"
#include "admin/histogram.h"

#include <mesh/abi/node.h>
#include <mesh/abi/ops.h>
#include <string.h>

/* A reply that a key asked for comes too soon after the last to give a rate. */
#define SHORTEST_SAMPLE_NS (750 * NS_PER_MS)

static void find_percentiles(struct top_history *history, const Meshpb__Program *program)
{
    struct histogram lengths = {0};

    for (size_t i = 0; i < program->n_tasks; i++)
        if (program->tasks[i]->op != MESH_OP_INIT)
            histogram_add(&lengths, program->tasks[i]->length_ns);
    history->has_times = lengths.count > 0;
    history->p50 = histogram_percentile(&lengths, 500);
    history->p99 = histogram_percentile(&lengths, 990);
}

/* Rounded up, so that any work shows. A node's record grows only when a task ends. */
static uint8_t percent_busy(const struct top_node *last, const Meshpb__Node *node, size_t index,
                            uint64_t elapsed)
{
    uint64_t busy = node->busy_ns + node->running_ns;

    if (index >= MESH_PROG_MAX_NODES)
        return node->state == MESHPB__NODE_STATE__NODE_BUSY ? 100 : 0;
    if (busy <= last->busy_ns)
        return 0;
    return (uint8_t)((100 * clock_earlier(busy - last->busy_ns, elapsed) + elapsed - 1) / elapsed);
}

static void add_sample(struct top_history *history, const Meshpb__Program *program,
                       uint64_t elapsed)
{
    size_t at = history->samples++ % TOP_HISTORY;

    history->rates[at] = (double)(program->totals->done - history->done) * 1e9 / (double)elapsed;
    history->cpu = (double)(program->totals->cpu_ns - history->cpu_ns) / (double)elapsed;
    for (size_t i = 0; i < TASK_FILE_NODES; i++)
        history->nodes[i].percent[at] =
            i < program->n_node_list && i < history->node_count
                ? percent_busy(&history->nodes[i], program->node_list[i], i, elapsed)
                : 0;
}

static void remember(struct top_history *history, const Meshpb__Program *program, uint64_t now)
{
    history->loaded_ns = program->totals->loaded_ns;
    history->sampled_ns = now;
    history->done = program->totals->done;
    history->cpu_ns = program->totals->cpu_ns;
    history->node_count = program->n_node_list;
    for (size_t i = 0; i < program->n_node_list && i < TASK_FILE_NODES; i++)
        history->nodes[i].busy_ns =
            program->node_list[i]->busy_ns + program->node_list[i]->running_ns;
}

static void follow(struct top_history *history, const Meshpb__Program *program, uint64_t now)
{
    if (history->loaded_ns != program->totals->loaded_ns) {
        memset(history, 0, sizeof *history);
        remember(history, program, now);
    } else if (now - history->sampled_ns >= SHORTEST_SAMPLE_NS) {
        add_sample(history, program, now - history->sampled_ns);
        remember(history, program, now);
    }
    find_percentiles(history, program);
}

void top_model_update(struct top_model *model, Meshpb__Reply *reply)
{
    const Meshpb__Program *selected = top_model_selected(model);

    for (size_t i = 0; i < reply->n_programs; i++) {
        const Meshpb__Program *program = reply->programs[i];

        follow(&model->histories[program->slot % MESH_PROG_SLOTS], program, reply->clock_ns);
        if (selected && strcmp(selected->name, program->name) == 0)
            model->selected = i;
    }
    meshpb__reply__free_unpacked(model->reply, NULL);
    model->reply = reply;
    model->trouble[0] = '\0';
    top_model_move(model, 0);
}

const Meshpb__Program *top_model_selected(const struct top_model *model)
{
    return model->reply && model->selected < model->reply->n_programs
               ? model->reply->programs[model->selected]
               : NULL;
}

void top_model_move(struct top_model *model, long rows)
{
    long last = (long)model->reply->n_programs - 1, wanted = (long)model->selected + rows;

    wanted = wanted > last ? last : wanted;
    model->selected = wanted < 0 ? 0 : (size_t)wanted;
    if (rows != 0)
        model->first_node = 0;
}

const struct top_history *top_model_history(const struct top_model *model,
                                            const Meshpb__Program *program)
{
    return &model->histories[program->slot % MESH_PROG_SLOTS];
}
