/*
 * The table of commands, and their handlers. Each handler sees to it that the request gets a reply.
 */
#ifndef CONTROL_COMMANDS_H
#define CONTROL_COMMANDS_H

#include "daemon/control/request.h"

/* What came with a request. It lasts only until the handler returns. */
struct arguments {
    const Meshpb__Request *message;
    const uint8_t *payload;
    size_t payload_len;
};

void commands_run(struct peer *peer, const Meshpb__Request *message, const uint8_t *payload,
                  size_t payload_len);

typedef void command_handler(struct request *request, const struct arguments *arguments);

/* calling.c */
command_handler command_task, command_call, command_cancel, command_input, command_peek,
    command_job;

/* crashes.c and replaying.c */
command_handler command_crashes, command_replay;

/* leasing.c */
command_handler command_open, command_lease, command_crash;
Meshpb__Route command_route(const struct program *program);

/* managing.c */
command_handler command_manage, command_reset_view, command_scale, command_catalog;

/* grouping.c */
command_handler command_group, command_regroup;

/* pipes.c */
command_handler command_pipes;

/* metrics.c */
command_handler command_metrics;

/* upgrading.c and saving.c */
command_handler command_upgrade, command_rollback, command_save, command_restore;

/* status.c and logs.c */
command_handler command_status, command_logs;

/* events.c */
command_handler command_events;

#endif
