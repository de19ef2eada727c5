#include "sandbox/sandbox.h"

#include "abi/confine.h"
#include "abi/passing.h"
#include "base/array.h"
#include "base/files.h"
#include "sandbox/filter.h"
#include "sandbox/links.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Debian 12's headers end at ABI 2. */
#define ACCESS_TRUNCATE (UINT64_C(1) << 14)
#define SCOPE_SIGNAL    (UINT64_C(1) << 1)
struct ruleset {
    uint64_t handled_access_fs, handled_access_net, scoped;
};

enum {
    ABI_REFER = 2,
    ABI_TRUNCATE = 3,
    ABI_SCOPES = 6,
};

enum {
    FIRST_HELD_FD = 32 /* well above those that the protocol or a script may name */
};

#define FS(name)   LANDLOCK_ACCESS_FS_##name
#define FOR_FILES  (FS(EXECUTE) | FS(READ_FILE) | FS(WRITE_FILE) | ACCESS_TRUNCATE)
#define NEVER_MADE (FS(MAKE_CHAR) | FS(MAKE_BLOCK) | FS(MAKE_SOCK))

/* Not all of it: `net` lists the machine's connections, and `mountinfo` its disks. */
static const char *const own_proc_files[] = {
    "/proc/self/auxv",   "/proc/self/cgroup", "/proc/self/cmdline", "/proc/self/environ",
    "/proc/self/limits", "/proc/self/maps",   "/proc/self/smaps",   "/proc/self/stat",
    "/proc/self/statm",  "/proc/self/status"};

/* With errno 0 if it is the variable that says that there is none. */
static int landlock_abi(void)
{
    const char *ceiling = getenv(SANDBOX_ABI_VARIABLE);
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (abi < 0 || !ceiling || !ceiling[0] || strtol(ceiling, NULL, 10) >= abi)
        return (int)abi;
    errno = 0;
    return (int)strtol(ceiling, NULL, 10);
}

/* With the errno that landlock_abi left. */
static bool is_possible_with(int abi, struct error *error)
{
    if (abi < 0 && errno == ENOMEM)
        return error_errno(error, "Landlock cannot be used just now");
    if (abi <= 0)
        return error_set(
            error, "%s",
            errno == 0            ? SANDBOX_ABI_VARIABLE " turns Landlock off"
            : errno == EOPNOTSUPP ? "this kernel was started without Landlock; add it to lsm="
            : errno == ENOSYS     ? "this kernel has no Landlock, which came with Linux 5.13"
                                  : "a system call filter here refuses Landlock");
    if (syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(uint32_t){SECCOMP_RET_USER_NOTIF}) < 0)
        return error_errno(error, "seccomp filters cannot be used here");
    return true;
}

bool sandbox_is_possible(struct error *error)
{
    return is_possible_with(landlock_abi(), error);
}

bool sandbox_open(struct sandbox *sandbox, const struct manifest *manifest,
                  const struct grant_places *places, struct error *error)
{
    struct error why;

    *sandbox = (struct sandbox){.abi = landlock_abi()};
    if (!is_possible_with(sandbox->abi, &why))
        return error_set(error, "its manifest has sandbox = true, but %s", why.text);
    unsigned traits = (manifest->network ? FILTER_NETWORK : FILTER_NO_NETWORK) |
                      (manifest_isolates_calls(manifest) ? FILTER_LONE_CALLS : FILTER_MANY_CALLS) |
                      (sandbox_scopes_signals(sandbox) ? FILTER_SCOPED : FILTER_REFEREED);
    if (grants_list(&sandbox->grants, manifest, places, error) &&
        grants_list_guarded(&sandbox->guarded, places, error) &&
        filter_compile(&sandbox->filter, traits, error))
        return true;
    sandbox_close(sandbox);
    return false;
}

void sandbox_close(struct sandbox *sandbox)
{
    grants_free(&sandbox->grants);
    grants_free(&sandbox->guarded);
    free(sandbox->filter.filter);
    *sandbox = (struct sandbox){0};
}

bool sandbox_inherits(const char *variable)
{
    static const char *const starts[] = {"PATH=", "LANG=", "LC_", "TZ="};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++)
        if (strncmp(variable, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

bool sandbox_scopes_signals(const struct sandbox *sandbox)
{
    return sandbox->abi >= ABI_SCOPES;
}

/* Not error_errno, since strerror may lock. */
static bool fail(struct error *error, const char *action, const char *object)
{
    snprintf(error->text, sizeof error->text, "cannot %s%.900s: %s", action, object,
             strerrordesc_np(errno));
    return false;
}

static uint64_t handled_access(int abi)
{
    return (FS(REFER) - 1) | (abi >= ABI_REFER ? FS(REFER) : 0) |
           (abi >= ABI_TRUNCATE ? ACCESS_TRUNCATE : 0);
}

static uint64_t rights_of(enum grant_access access, int abi)
{
    if (access == GRANT_LIST)
        return FS(READ_DIR);
    return access == GRANT_READ ? FS(EXECUTE) | FS(READ_FILE) | FS(READ_DIR)
                                : handled_access(abi) & ~NEVER_MADE;
}

/* Takes the descriptor, which is -1, with errno, if the path could not be opened. */
static bool add_rule(int rules, int abi, struct grant grant, int fd, struct error *error)
{
    struct landlock_path_beneath_attr rule = {rights_of(grant.access, abi), fd};
    struct stat status;

    if (fd < 0 && !grant.is_needed && (errno == ENOENT || errno == EACCES || errno == ENOTDIR))
        return true;
    bool ok = fd >= 0 && fstat(fd, &status) == 0;
    if (ok && !S_ISDIR(status.st_mode))
        rule.allowed_access &= FOR_FILES;
    ok = (ok && syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0) ||
         fail(error, grant.access == GRANT_WRITE ? "let it write " : "let it read ", grant.path);
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool allow(int rules, int abi, struct grant grant, struct error *error)
{
    return add_rule(rules, abi, grant, open(grant.path, O_PATH | O_CLOEXEC), error);
}

/* The paths that are not needed are the system's and the program's folder, which are trusted. */
static bool allow_listed(int rules, const struct sandbox *sandbox, struct grant grant,
                         struct error *error)
{
    if (!grant.is_needed)
        return allow(rules, sandbox->abi, grant, error);

    int fd = links_open(grant.path, &sandbox->grants);
    if (fd >= 0 || errno != EXDEV)
        return add_rule(rules, sandbox->abi, grant, fd, error);
    snprintf(error->text, sizeof error->text,
             "%.800s leads through a link in write_paths, which a worker may have made; name its "
             "target instead",
             grant.path);
    return false;
}

static bool allow_own(int rules, int abi, const struct sandbox_own *own, struct error *error)
{
    const char *listed = own->process == SANDBOX_FOR_TEMPLATE ? "/proc" : "/proc/self";
    bool has_home = strcmp(own->home, SANDBOX_NO_HOME) != 0;
    bool ok =
        allow(rules, abi, (struct grant){own->home, GRANT_WRITE, has_home}, error) &&
        (!own->shared || allow(rules, abi, (struct grant){own->shared, GRANT_READ, false}, error));

    if (own->process == SANDBOX_FOR_FORK)
        return ok;
    for (size_t i = 0; ok && i < ARRAY_LEN(own_proc_files); i++)
        ok = allow(rules, abi, (struct grant){own_proc_files[i], GRANT_READ, false}, error);
    return ok && allow(rules, abi, (struct grant){listed, GRANT_LIST, false}, error);
}

static bool is_harmless(const struct sandbox *sandbox, struct grant grant, struct error *error)
{
    const char *covered = NULL;

    if (grant.access == GRANT_WRITE && grant.is_needed &&
        !grants_find_covered(&sandbox->guarded, grant.path, &covered))
        return fail(error, "resolve ", grant.path);
    if (covered)
        snprintf(error->text, sizeof error->text,
                 "write_paths covers %.800s, by which it could lift its own sandbox; name a "
                 "narrower path",
                 covered);
    return !covered;
}

int sandbox_make_rules(const struct sandbox *sandbox, const struct sandbox_own *own,
                       struct error *error)
{
    const struct ruleset handled = {.handled_access_fs = handled_access(sandbox->abi),
                                    .scoped = sandbox_scopes_signals(sandbox) ? SCOPE_SIGNAL : 0};
    int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool ok = rules >= 0 || fail(error, "make Landlock rules", "");

    for (size_t i = 0; ok && i < sandbox->grants.count; i++)
        ok = allow_listed(rules, sandbox, sandbox->grants.list[i], error) &&
             is_harmless(sandbox, sandbox->grants.list[i], error);
    if (ok && allow_own(rules, sandbox->abi, own, error))
        return rules;
    if (rules >= 0)
        close(rules);
    return -1;
}

static void hold_open(const char *path)
{
    int fd = open(path, O_PATH | O_CLOEXEC);

    if (fd < 0)
        return;
    fcntl(fd, F_DUPFD, FIRST_HELD_FD);
    close(fd);
}

/*
 * A rule is tied to an inode. When memory is short, /proc forgets a file that nobody has open, and
 * then gives it a new inode. These descriptors last through the exec, and allow nothing.
 */
static void hold_proc_files(const struct grants *grants)
{
    for (size_t i = 0; i < grants->count; i++)
        if (files_contain("/proc", grants->list[i].path))
            hold_open(grants->list[i].path);
    for (size_t i = 0; i < ARRAY_LEN(own_proc_files); i++)
        hold_open(own_proc_files[i]);
}

/* Neither is a limit of its own, which only a cgroup can give. They keep the rest of us alive. */
static bool yield_resources(void)
{
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    struct rlimit processes;

    if (score >= 0 && (write(score, "1000", 4) < 0 || close(score) < 0))
        return false;
    if (getrlimit(RLIMIT_NPROC, &processes) < 0)
        return false;
    processes.rlim_max = processes.rlim_cur /= processes.rlim_cur == RLIM_INFINITY ? 1 : 2;
    return setrlimit(RLIMIT_NPROC, &processes) == 0;
}

/* With no new privileges, not even root's exec gives them back. */
static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_capset, &header, none) == 0;
}

static bool install_filter(const struct sandbox *sandbox, int referee)
{
    bool is_scoped = sandbox_scopes_signals(sandbox);
    int listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                is_scoped ? 0 : SECCOMP_FILTER_FLAG_NEW_LISTENER, &sandbox->filter);

    return listener >= 0 &&
           (is_scoped || (mesh_pass_descriptor(referee, listener) && close(listener) == 0));
}

bool sandbox_enter(const struct sandbox *sandbox, const struct sandbox_own *own, int referee,
                   struct error *error)
{
    hold_proc_files(&sandbox->grants);

    int rules = sandbox_make_rules(sandbox, own, error);
    if (rules < 0)
        return false;
    if (!yield_resources() || !drop_capabilities())
        return fail(error, "give up its privileges", "");
    if (!mesh_confine_to(rules) || close(rules) < 0)
        return fail(error, "enter its Landlock rules", "");
    if ((own->process != SANDBOX_FOR_TEMPLATE && !mesh_confine_to_group()) ||
        !install_filter(sandbox, referee))
        return fail(error, "install its seccomp filter", "");
    return true;
}
