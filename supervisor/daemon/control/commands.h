/*
 * The commands. Each is a value in control.proto, a handler that sees to it that the request gets a
 * reply, and a row in commands.c that says who may use it. A new one needs no new FRAME_VERSION.
 */
#ifndef CONTROL_COMMANDS_H
#define CONTROL_COMMANDS_H

#include "daemon/control/request.h"

/* What came with a request. It lasts only until the handler returns. */
struct arguments {
    const Meshpb__Request *message;
    const uint8_t *payload;
    size_t payload_len;
    struct program *program; /* if its row has `names_program` */
};

void commands_run(struct peer *peer, const Meshpb__Request *message, const uint8_t *payload,
                  size_t payload_len);

typedef void command_handler(struct request *request, const struct arguments *arguments);

command_handler command_task, command_call, command_job;           /* calling.c */
command_handler command_cancel, command_input, command_peek;       /* calling.c */
command_handler command_crashes;                                   /* crashes.c */
command_handler command_events;                                    /* events.c */
command_handler command_explain;                                   /* explaining.c */
command_handler command_group, command_regroup;                    /* grouping.c */
command_handler command_open, command_lease, command_crash;        /* leasing.c */
command_handler command_logs;                                      /* logs.c */
command_handler command_manage, command_reset_view, command_scale; /* managing.c */
command_handler command_catalog;                                   /* managing.c */
command_handler command_metrics;                                   /* metrics.c */
command_handler command_pipes;                                     /* pipes.c */
command_handler command_replay;                                    /* replaying.c */
command_handler command_save, command_restore;                     /* saving.c */
command_handler command_status;                                    /* status.c */
command_handler command_upgrade, command_rollback;                 /* upgrading.c */

/* leasing.c: tells a caller which of its calls can go on task pages. */
Meshpb__Route command_route(const struct program *program);

#endif
