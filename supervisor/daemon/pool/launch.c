#include "daemon/pool/launch.h"

#include "base/array.h"

#include <mesh/abi/native.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Meant for the supervisor alone. A worker could use the first three to speak for it. */
static char *const withheld[] = {"NOTIFY_SOCKET=",  "WATCHDOG_USEC=",      "WATCHDOG_PID=",
                                 "MESHVISOR_NODE=", "MESHVISOR_DEBUGGER=", TEMPLATE_VARIABLE "="};

/* Under a debugger, for a worker that knows only descriptor 0. gdb follows the exec. */
static char *const shell[] = {"/bin/sh", "-c", "exec \"$0\" \"$@\" <&8"};
MESH_STATIC_ASSERT(DEBUGGER_COMMANDS_FD == 8 && SPAWN_COMMANDS_FD == 8, "as the shell is told");

static bool has_variable(char *const *list, size_t count, const char *assignment)
{
    size_t len = strcspn(assignment, "=") + 1;

    for (size_t i = 0; i < count; i++)
        if (strncmp(list[i], assignment, len) == 0)
            return true;
    return false;
}

/* Ours win over the manifest's, and those over the inherited ones. The strings are borrowed. */
static char **make_environment(char *const *ours, size_t our_count, const struct manifest_list *env)
{
    size_t inherited = 0, count = 0;

    while (environ[inherited])
        inherited++;
    char **list = calloc(our_count + env->count + inherited + 1, sizeof *list);
    if (!list)
        return NULL;

    while (count < our_count)
        list[count] = ours[count], count++;
    for (size_t i = env->count; i-- > 0;) /* the last of a name wins, as in a shell */
        if (!has_variable(list, count, env->items[i]))
            list[count++] = env->items[i];
    size_t chosen = count;
    for (size_t i = 0; i < inherited; i++)
        if (!has_variable(list, chosen, environ[i]) &&
            !has_variable(withheld, ARRAY_LEN(withheld), environ[i]))
            list[count++] = environ[i];
    return list;
}

static char **append(char **end, char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *end++ = words[i];
    return end;
}

static char **make_arguments(const struct host *host, char *executable,
                             const struct manifest_list *args)
{
    const struct replay_launch *replay = host->replay;
    size_t before = host_runs_debugger(host) ? replay->debugger.count + ARRAY_LEN(shell) : 0;
    char **list = calloc(before + args->count + 2, sizeof *list), **end = list;

    if (!list)
        return NULL;
    if (host_runs_debugger(host)) {
        end = append(end, replay->debugger.items, replay->debugger.count);
        end = append(end, shell, replay->needs_shell ? ARRAY_LEN(shell) : 0);
    }
    *end++ = executable;
    append(end, args->items, args->count);
    return list;
}

/* -1 if it has none. A standby that only preloading calls for can become no other than node 0. */
static int node_of(const struct pool *pool, uint32_t member)
{
    enum role role = pool->lifecycle.members[member].role;

    if (!pool->manifest->process_isolation)
        return -1;
    return role == ROLE_ACTIVE                                ? (int)member
           : role == ROLE_STANDBY && !pool->manifest->standby ? 0
                                                              : -1;
}

bool launch_fork(const struct pool *pool, uint32_t member, struct process *process,
                 const struct process *template, const struct process_events *events,
                 struct error *error)
{
    struct fork_request request = {.node = node_of(pool, member),
                                   .is_keeper = pool->manifest->process_isolation &&
                                                pool->manifest->max_tasks == 1};

    return process_fork(process, template, request, events, error);
}

bool launch_process(struct pool *pool, uint32_t member, struct process *process,
                    const struct process_events *events, struct error *error)
{
    struct host *host = pool->home.host;
    char name[32], system[32], node[32];
    char *ours[6] = {"MESH_NATIVE_ABI=1", name, system, "MESHVISOR_EXT=1"};
    size_t our_count = 4;
    bool is_template = pool->lifecycle.members[member].role == ROLE_TEMPLATE;

    if (is_template)
        ours[our_count++] = TEMPLATE_VARIABLE "=1";
    else if (node_of(pool, member) >= 0)
        ours[our_count++] = node;
    if (host_runs_debugger(host))
        ours[our_count++] = "MESHVISOR_DEBUGGER=1";
    snprintf(name, sizeof name, "MESH_PROGRAM=%s", pool->manifest->name);
    snprintf(system, sizeof system, "MESH_SYSTEM=%u", host->rank);
    snprintf(node, sizeof node, "MESHVISOR_NODE=%u", member);
    char **argv = make_arguments(host, pool->image->executable, &pool->manifest->args);
    char **envp = make_environment(ours, our_count, &pool->manifest->env);
    struct spawn_plan plan = {
        .argv = argv,
        .envp = envp,
        .folder = pool->image->folder.path,
        .spare_folder = pool->image->path,
        .fds[MESH_NATIVE_MAILBOX_FD] = host->mailbox.segment.fd,
        .fds[TASK_FILE_SCRATCH_FD] = pool->scratch.fd,
        .fds[SPAWN_COMMANDS_FD] = -1,
        .fds[SPAWN_UNUSED_FD] = -1,
        .terminal = host->replay ? &host->replay->terminal : NULL,
        .is_template = is_template,
        .files_limit = host->descriptors.original,
        .limits = &pool->limits,
        /* It has just been running, so what exec reads is in memory. */
        .is_at_hand = pool->image->is_local && pool->lifecycle.has_been_up &&
                      pool->lifecycle.members[member].failures == 0,
    };

    pool_log_limits(pool);
    channel_give_descriptors(pool->channel, plan.fds);
    bool ok = argv && envp ? process_start(process, &plan, &host->reaper, events, error)
                           : error_set(error, "out of memory");
    free(argv);
    free(envp);
    return ok;
}
