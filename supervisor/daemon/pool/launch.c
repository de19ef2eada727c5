#include "daemon/pool/launch.h"

#include "base/array.h"
#include "command/worker.h"
#include "manifest/executable.h"

#include <mesh/abi/native.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Meant for the supervisor alone. A worker could use the first three to speak for it. */
static char *const withheld[] = {"NOTIFY_SOCKET=",  "WATCHDOG_USEC=",      "WATCHDOG_PID=",
                                 "MESHVISOR_NODE=", "MESHVISOR_DEBUGGER=", (TEMPLATE_VARIABLE "=")};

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
static char **make_environment(char *const *ours, size_t our_count, const struct manifest *manifest)
{
    const struct manifest_list *env = &manifest->env;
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
            (manifest->sandbox ? sandbox_inherits(environ[i])
                               : !has_variable(withheld, ARRAY_LEN(withheld), environ[i])))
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
                             const struct manifest *manifest)
{
    const bool has_command = manifest_has_command(manifest);
    const struct manifest_list *args = has_command ? &manifest->command : &manifest->args;
    const struct replay_launch *replay = host->replay;
    size_t before = host_runs_debugger(host) ? replay->debugger.count + ARRAY_LEN(shell) : 0;
    char **list = calloc(before + args->count + 3, sizeof *list), **end = list;

    if (!list)
        return NULL;
    if (host_runs_debugger(host)) {
        end = append(end, replay->debugger.items, replay->debugger.count);
        end = append(end, shell, replay->needs_shell ? ARRAY_LEN(shell) : 0);
    }
    *end++ = executable;
    if (has_command)
        *end++ = COMMAND_WORKER_OPTION;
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
                                   .is_keeper = manifest_has_keepers(pool->manifest)};
    int fds[SPAWN_FDS];

    /* The others are the template's for good, but a shelf may have been replaced. */
    channel_give_descriptors(pool->channel, fds);
    request.fds[FORK_SHELF] = fds[TASK_FILE_SHELF_FD];
    return process_fork(process, template, &request, events, error);
}

/* The variables that are the supervisor's to set. */
struct variables {
    char *list[9];
    size_t count;
    char *libraries; /* from malloc, or NULL */
    char name[32], system[32], node[32];
    char home[sizeof "HOME=" + PATH_MAX], temporary[sizeof "TMPDIR=" + PATH_MAX];
};

static void set_variables(struct variables *ours, const struct pool *pool, uint32_t member,
                          uint64_t home)
{
    char folder[PATH_MAX];

    *ours = (struct variables){
        .list = {"MESH_NATIVE_ABI=1", ours->name, ours->system, "MESHVISOR_EXT=1"}, .count = 4};
    snprintf(ours->name, sizeof ours->name, "MESH_PROGRAM=%s", pool->manifest->name);
    snprintf(ours->system, sizeof ours->system, "MESH_SYSTEM=%u", pool->home.host->rank);
    snprintf(ours->node, sizeof ours->node, "MESHVISOR_NODE=%d", node_of(pool, member));
    if (pool->lifecycle.members[member].role == ROLE_TEMPLATE)
        ours->list[ours->count++] = TEMPLATE_VARIABLE "=1";
    else if (node_of(pool, member) >= 0)
        ours->list[ours->count++] = ours->node;
    if (host_runs_debugger(pool->home.host))
        ours->list[ours->count++] = "MESHVISOR_DEBUGGER=1";
    if (!pool->confinement)
        return;
    confinement_name_home(pool->confinement, home, folder);
    snprintf(ours->home, sizeof ours->home, "HOME=%s", folder);
    snprintf(ours->temporary, sizeof ours->temporary, "TMPDIR=%s", folder);
    if (pool->manifest->sandbox)
        ours->list[ours->count++] = ours->home;
    ours->list[ours->count++] = ours->temporary;
}

/* A command and a Python pool run an executable that is no part of the image. */
static bool add_library_path(struct variables *ours, const struct pool *pool)
{
    const char *target = pool->code->folder.target;

    if (!target || !target[0])
        return true;
    ours->libraries = executable_library_path(pool->code->executable, pool->manifest);
    ours->list[ours->count++] = ours->libraries;
    return ours->libraries != NULL;
}

bool launch_process(struct pool *pool, uint32_t member, struct process *process,
                    const struct process_events *events, struct error *error)
{
    struct host *host = pool->home.host;
    uint64_t home = pool->confinement ? confinement_new_home(pool->confinement) : 0;
    struct variables ours;

    set_variables(&ours, pool, member, home);
    char **argv = make_arguments(host, pool->code->executable, pool->manifest);
    char **envp = add_library_path(&ours, pool)
                      ? make_environment(ours.list, ours.count, pool->manifest)
                      : NULL;
    struct spawn_plan plan = {
        .argv = argv,
        .envp = envp,
        .folder = pool->code->folder.path,
        .spare_folder = pool->code->path,
        .fds[MESH_NATIVE_MAILBOX_FD] = pool->home.slot->mailbox->segment.fd,
        .fds[TASK_FILE_SCRATCH_FD] = host->enclosure ? host->enclosure : pool->scratch.fd,
        .fds[SPAWN_COMMANDS_FD] = -1,
        .terminal = host->replay ? &host->replay->terminal : NULL,
        .is_template = pool->lifecycle.members[member].role == ROLE_TEMPLATE,
        .confinement = pool->confinement,
        .home = home,
        .files_limit = host->descriptors.original,
        .limits = &pool->limits,
        /* It has just been running, so what exec reads is in memory. */
        .is_at_hand = pool->code->is_local && pool->lifecycle.has_been_up &&
                      pool->lifecycle.members[member].failures == 0,
    };

    pool_log_limits(pool);
    channel_give_descriptors(pool->channel, plan.fds);
    bool ok = argv && envp ? process_start(process, &plan, &host->reaper, events, error)
                           : error_set(error, "out of memory");
    free(argv);
    free(envp);
    free(ours.libraries);
    return ok;
}
