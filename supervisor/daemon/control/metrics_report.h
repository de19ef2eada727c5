/* A program's totals, nodes and trace as messages. Nothing here reads them afresh. */
#ifndef CONTROL_METRICS_REPORT_H
#define CONTROL_METRICS_REPORT_H

#include "daemon/control/status.h"

struct metrics_report {
    struct status_report status;
    Meshpb__Totals totals;
    Meshpb__Times running, queued;
    Meshpb__Value causes[CRASH_CAUSES], *cause_list[CRASH_CAUSES];
    Meshpb__Pipe inbox;
    Meshpb__Node nodes[TASK_FILE_NODES], *node_list[TASK_FILE_NODES];
    Meshpb__TracedTask tasks[MESH_TRACE_PER_PROG], *task_list[MESH_TRACE_PER_PROG];
};

/* Its status, with the totals. */
Meshpb__Program *metrics_describe(struct metrics_report *report, const struct program *program,
                                  bool admin);

/* Adds its nodes and its latest tasks. */
void metrics_add_detail(struct metrics_report *report, const struct program *program);

#endif
