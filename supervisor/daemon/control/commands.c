#include "daemon/control/commands.h"

#include "base/array.h"

static const struct command {
    command_handler *handle;
    bool for_callers;   /* otherwise only root and our own user may */
    bool names_program; /* one that must be loaded */
} commands[] = {
    [MESHPB__COMMAND__STATUS] = {command_status, .for_callers = true},
    [MESHPB__COMMAND__OPEN] = {command_open, .for_callers = true, .names_program = true},
    [MESHPB__COMMAND__TASK] = {command_task, .for_callers = true, .names_program = true},
    [MESHPB__COMMAND__CALL] = {command_call, .for_callers = true, .names_program = true},
    [MESHPB__COMMAND__JOB] = {command_job, .for_callers = true, .names_program = true},
    [MESHPB__COMMAND__LEASE] = {command_lease, .for_callers = true, .names_program = true},
    [MESHPB__COMMAND__CANCEL] = {command_cancel, .for_callers = true},
    [MESHPB__COMMAND__PIPES] = {command_pipes, .for_callers = true},
    [MESHPB__COMMAND__METRICS] = {command_metrics, .for_callers = true},
    [MESHPB__COMMAND__CATALOG] = {command_catalog, .for_callers = false},
    [MESHPB__COMMAND__LOAD] = {command_manage, .for_callers = false},
    [MESHPB__COMMAND__UNLOAD] = {command_manage, .for_callers = false},
    [MESHPB__COMMAND__START] = {command_manage, .for_callers = false},
    [MESHPB__COMMAND__STOP] = {command_manage, .for_callers = false},
    [MESHPB__COMMAND__RESTART] = {command_manage, .for_callers = false},
    [MESHPB__COMMAND__RESET_VIEW] = {command_reset_view, .names_program = true},
    [MESHPB__COMMAND__INPUT] = {command_input, .names_program = true},
    [MESHPB__COMMAND__PEEK] = {command_peek, .names_program = true},
    [MESHPB__COMMAND__LOGS] = {command_logs, .for_callers = false},
    [MESHPB__COMMAND__EVENTS] = {command_events, .for_callers = true},
    [MESHPB__COMMAND__SCALE] = {command_scale, .names_program = true},
    [MESHPB__COMMAND__CRASH] = {command_crash, .names_program = true},
    [MESHPB__COMMAND__UPGRADE] = {command_upgrade, .names_program = true},
    [MESHPB__COMMAND__ROLLBACK] = {command_rollback, .names_program = true},
    [MESHPB__COMMAND__GROUP] = {command_group, .for_callers = false},
    [MESHPB__COMMAND__REGROUP] = {command_regroup, .for_callers = false},
    [MESHPB__COMMAND__SAVE] = {command_save, .names_program = true},
    [MESHPB__COMMAND__RESTORE] = {command_restore, .names_program = true},
    [MESHPB__COMMAND__CRASHES] = {command_crashes, .for_callers = false},
    [MESHPB__COMMAND__EXPLAIN] = {command_explain, .names_program = true},
    [MESHPB__COMMAND__REPLAY] = {command_replay, .for_callers = false},
};

void commands_run(struct peer *peer, const Meshpb__Request *message, const uint8_t *payload,
                  size_t payload_len)
{
    struct request *request = request_open(peer, message);
    struct arguments arguments = {message, payload, payload_len, NULL};
    unsigned number = (unsigned)message->command;

    if (!request)
        return;
    if (number >= ARRAY_LEN(commands) || !commands[number].handle)
        request_fail(request, MESHPB__STATUS__FAILED,
                     "this supervisor, version " PACKAGE_VERSION ", has no command %u", number);
    else if (!peer->admin && !commands[number].for_callers)
        request_fail(request, MESHPB__STATUS__DENIED,
                     "permission denied: only root and the supervisor's user (uid %u) may do that",
                     geteuid());
    else if (number == MESHPB__COMMAND__OPEN && !peers_have_room_for_caller(peer->peers))
        request_fail(request, MESHPB__STATUS__BUSY,
                     "the supervisor has too many connections (%zu) for its %zu descriptors",
                     peer->peers->count, request->supervisor->host.descriptors.limit);
    else if (!commands[number].names_program || (arguments.program = request_program(request)))
        commands[number].handle(request, &arguments);
}
