#include "daemon/control/commands.h"

#include "base/array.h"

static const struct command {
    command_handler *handle;
    bool for_callers; /* otherwise only root and our own user may */
} commands[] = {
    [MESHPB__COMMAND__STATUS] = {command_status, true},
    [MESHPB__COMMAND__OPEN] = {command_open, true},
    [MESHPB__COMMAND__TASK] = {command_task, true},
    [MESHPB__COMMAND__CALL] = {command_call, true},
    [MESHPB__COMMAND__JOB] = {command_job, true},
    [MESHPB__COMMAND__LEASE] = {command_lease, true},
    [MESHPB__COMMAND__CANCEL] = {command_cancel, true},
    [MESHPB__COMMAND__PIPES] = {command_pipes, true},
    [MESHPB__COMMAND__METRICS] = {command_metrics, true},
    [MESHPB__COMMAND__CATALOG] = {command_catalog, false},
    [MESHPB__COMMAND__LOAD] = {command_manage, false},
    [MESHPB__COMMAND__UNLOAD] = {command_manage, false},
    [MESHPB__COMMAND__START] = {command_manage, false},
    [MESHPB__COMMAND__STOP] = {command_manage, false},
    [MESHPB__COMMAND__RESTART] = {command_manage, false},
    [MESHPB__COMMAND__RESET_VIEW] = {command_reset_view, false},
    [MESHPB__COMMAND__INPUT] = {command_input, false},
    [MESHPB__COMMAND__PEEK] = {command_peek, false},
    [MESHPB__COMMAND__LOGS] = {command_logs, false},
    [MESHPB__COMMAND__EVENTS] = {command_events, true},
    [MESHPB__COMMAND__SCALE] = {command_scale, false},
    [MESHPB__COMMAND__CRASH] = {command_crash, false},
    [MESHPB__COMMAND__UPGRADE] = {command_upgrade, false},
    [MESHPB__COMMAND__ROLLBACK] = {command_rollback, false},
    [MESHPB__COMMAND__GROUP] = {command_group, false},
    [MESHPB__COMMAND__REGROUP] = {command_regroup, false},
    [MESHPB__COMMAND__SAVE] = {command_save, false},
    [MESHPB__COMMAND__RESTORE] = {command_restore, false},
    [MESHPB__COMMAND__CRASHES] = {command_crashes, false},
    [MESHPB__COMMAND__REPLAY] = {command_replay, false},
};

void commands_run(struct peer *peer, const Meshpb__Request *message, const uint8_t *payload,
                  size_t payload_len)
{
    struct request *request = request_open(peer, message);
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
    else
        commands[number].handle(request, &(struct arguments){message, payload, payload_len});
}
