/* replay. It runs a crash again in a private supervisor: see daemon/program/replay.h. */
#include "admin/crashes.h"
#include "admin/print.h"
#include "base/files.h"
#include "base/record.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The worker's output on its way to ours. A debugger writes to ours itself. */
struct relay {
    int ends[2];
    FILE *out;
    char bytes[8192];
    size_t held; /* the start of a character */
    bool in_line;
};

static bool is_debugged(const struct invocation *in)
{
    return in->operand_count > 1;
}

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* As a shell would. The path is absolute, since the worker starts in another folder. */
static bool find_program(const char *name, char found[PATH_MAX], struct error *error)
{
    const char *folders = strchr(name, '/') ? "" : getenv("PATH") ? getenv("PATH") : "/usr/bin";
    char here[PATH_MAX] = "", path[PATH_MAX];

    for (const char *next = folders; next;) {
        int len = (int)strcspn(next, ":");

        snprintf(path, sizeof path, "%.*s%s%s", len, next, len > 0 ? "/" : "", name);
        if (is_program(path) && (path[0] == '/' || getcwd(here, sizeof here)))
            return files_join(found, here, path + (path[0] == '/'), error);
        next = next[len] ? next + len + 1 : NULL;
    }
    return error_set(error, "cannot find the command %s", name);
}

/* Otherwise whoever can write to a catalog, or crash a worker, could have code run as root. */
static bool become_supervisors_user(const struct link *link, struct error *error)
{
    struct ucred who;
    socklen_t len = sizeof who;

    if (getsockopt(link->fd, SOL_SOCKET, SO_PEERCRED, &who, &len) < 0)
        return error_errno(error, "cannot tell whose the supervisor is");
    if (who.uid == geteuid())
        return true;
    const struct passwd *user = getpwuid(who.uid);
    if ((user ? initgroups(user->pw_name, who.gid) : setgroups(0, NULL)) < 0 ||
        setgid(who.gid) < 0 || setuid(who.uid) < 0)
        return error_errno(error, "cannot become the supervisor's user (uid %u)", who.uid);
    setenv("HOME", user ? user->pw_dir : "/", 1);
    return true;
}

static bool open_relay(struct relay *relay, struct error *error)
{
    return (pipe2(relay->ends, O_CLOEXEC) == 0 &&
            fcntl(relay->ends[0], F_SETFL, O_NONBLOCK) == 0) ||
           error_errno(error, "cannot make a pipe");
}

/* Returns whether there was any. */
static bool relay_some(struct relay *relay)
{
    ssize_t n = read(relay->ends[0], relay->bytes + relay->held, sizeof relay->bytes - relay->held);

    if (n <= 0)
        return false;
    size_t len = relay->held + (size_t)n, whole = text_whole_characters(relay->bytes, len);
    print_text(relay->out, relay->bytes, whole, "");
    fflush(relay->out);
    relay->in_line = relay->bytes[len - 1] != '\n';
    relay->held = len - whole;
    memmove(relay->bytes, relay->bytes + whole, relay->held);
    return true;
}

static void relay_the_rest(struct relay *relay)
{
    while (relay_some(relay))
        continue;
    print_text(relay->out, relay->bytes, relay->held, "");
    if (relay->in_line)
        fputc('\n', relay->out);
}

/* The supervisor keeps the deadline. */
static mesh_status await_verdict(struct link *link, struct relay *relay)
{
    struct pollfd watched[] = {{link->fd, POLLIN, 0}, {relay->ends[0], POLLIN, 0}};

    while (watched[0].revents == 0 && (poll(watched, 2, -1) >= 0 || errno == EINTR))
        relay_some(relay);
    Meshpb__Status status = mesh_link_receive(link, CLOCK_NEVER);
    return (mesh_status)(status == MESHPB__STATUS__OK ? link->reply->status : status);
}

static mesh_status ask_for_replay(struct invocation *in, struct private_supervisor *supervisor,
                                  uint64_t id, struct relay *relay)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_after_ms(in->timeout_ms);
    Meshpb__Status status = mesh_private_connect(supervisor, &in->link);

    if (status != MESHPB__STATUS__OK)
        return (mesh_status)status;
    request.command = MESHPB__COMMAND__REPLAY;
    request.cursor = id;
    request.debugger = in->operands + 1;
    request.n_debugger = (size_t)in->operand_count - 1;
    request.unconfined = in->unconfined;
    request.process_group = getpgrp();
    if (is_debugged(in)) { /* it joins our process group, and the keys are meant for it */
        signal(SIGINT, SIG_IGN);
        signal(SIGQUIT, SIG_IGN);
    }
    if (!mesh_link_send(&in->link, &request, NULL, 0, deadline))
        return (mesh_status)mesh_link_receive(&in->link, 0);
    return await_verdict(&in->link, relay);
}

static int report_outcome(const struct invocation *in, mesh_status status)
{
    struct error error;

    if (status == MESH_CALL_CRASHED && is_debugged(in))
        error_set(&error, "the input did not finish: %s", admin_message(in));
    else if (status == MESH_CALL_CRASHED)
        error_set(&error, "it crashed again: %s", admin_message(in));
    else if (status == MESH_CALL_TIMED_OUT)
        error_set(&error, "the replay timed out");
    else
        error_set(&error, "cannot replay it: %s", admin_message(in));
    if (status != MESH_CALL_OK)
        return admin_fail(in, status, error.text);

    const Meshpb__Reply *reply = in->link.reply;
    if (reply->message[0])
        error_set(&error, "it did not crash this time, but failed: %s", reply->message);
    else
        error_set(&error, "it did not crash this time; the result was %u", reply->result);
    print_complaint(in->name, error.text);
    if (in->json)
        print_json(json_pack("{s:s, s:I, s:o}", "status", "ok", "result", (json_int_t)reply->result,
                             "failure",
                             reply->message[0] ? print_json_text(reply->message) : json_null()));
    return EXIT_DONE;
}

static int replay_privately(struct invocation *in, const char *folder, uint64_t id)
{
    struct relay relay = {.out = in->json ? stderr : stdout};
    struct error error;

    if (!become_supervisors_user(&in->link, &error) || !open_relay(&relay, &error))
        return admin_fail(in, MESH_CALL_FAILED, error.text);
    const int streams[] = {STDIN_FILENO, is_debugged(in) ? STDOUT_FILENO : relay.ends[1],
                           is_debugged(in) ? STDERR_FILENO : relay.ends[1]};
    struct private_supervisor *supervisor =
        mesh_private_new((const char *[]){"--replay", folder, NULL}, streams, 3);
    if (!supervisor) {
        error_errno(&error, "cannot start a private supervisor");
        return admin_fail(in, MESH_CALL_FAILED, error.text);
    }
    mesh_status status = ask_for_replay(in, supervisor, id, &relay);
    mesh_private_release(supervisor);
    relay_the_rest(&relay);
    return report_outcome(in, status);
}

int run_replay(struct invocation *in)
{
    static char debugger[PATH_MAX];
    Meshpb__CrashList *list;
    struct error error;
    uint64_t id;

    in->name = NULL;
    if (!crashes_parse_id(in->operands[0], &id))
        return admin_usage(in, "\"%s\" is not a crash's number", in->operands[0]);
    if (is_debugged(in)) {
        if (!find_program(in->operands[1], debugger, &error))
            return admin_fail(in, MESH_CALL_FAILED, error.text);
        in->operands[1] = debugger;
    }
    int code = crashes_fetch(in, id, &list);
    if (code != EXIT_DONE)
        return code;

    const char *why_not = crashes_why_no_replay(list->reports[0]);
    in->name = list->reports[0]->name;
    if (why_not) {
        error_set(&error, "crash %" PRIu64 " cannot be replayed: %s", id, why_not);
        code = admin_fail(in, MESH_CALL_FAILED, error.text);
    } else {
        code = replay_privately(in, list->folder, id);
    }
    in->name = NULL;
    record_free(list);
    return code;
}
