/* What meshadm's commands share: the parsed command line, exit codes, and the way to the daemon. */
#ifndef ADMIN_ADMIN_H
#define ADMIN_ADMIN_H

#include "admin/map/options.h"
#include "client-sdk/private.h"
#include "remote/settings.h"

#include <jansson.h>
#include <mesh/client.h>
#include <signal.h>

enum exit_code {
    EXIT_DONE,
    EXIT_REFUSED,
    EXIT_USAGE,
    EXIT_NO_PROGRAM,
    EXIT_NO_SUPERVISOR,
    EXIT_CRASHED,
    EXIT_TIMED_OUT,
};

/* bench's options. Each is 0 unless it was given. */
struct bench_options {
    uint32_t rate, count, in_flight, size, op;
    int32_t duration_ms, warm_up_ms;
    const char *file;
    bool has_size, has_op, has_duration, has_warm_up; /* where 0 can be given */
};

struct invocation {
    const struct command *command;
    char **operands;
    int operand_count;
    const char *name;   /* of the program, if the first operand is one */
    const char *folder; /* if that is a folder; it has a slash */

    const char *socket;
    struct private_supervisor *private; /* if set, admin_ask goes there */
    bool json, follow;
    int32_t timeout_ms; /* negative for none */
    uint32_t arg;
    uint32_t lines; /* -n, if `has_lines` */
    bool has_lines;
    struct bench_options bench;
    struct map_options map;
    const char *crash_id;
    Meshpb__CrashPart crash_part;
    bool lists_all, unconfined, in_python, in_cpp;
    struct remote_settings remote; /* checked, if it has a URL */

    struct link link;
};

/* The options that only some commands take. */
enum {
    TAKES_ARG = 1,
    TAKES_FOLLOW = 2,
    TAKES_BENCH = 4,
    TAKES_LINES = 8,
    TAKES_CRASH = 16,
    TAKES_NATS = 32,
    TAKES_MAP = 64,
    TAKES_NO_SANDBOX = 128,
    TAKES_FOLDER = 256, /* in place of a name */
    TAKES_LANGUAGE = 512,
};

struct command {
    const char *name, *synopsis, *summary;
    int (*run)(struct invocation *in);
    int min_operands, max_operands;
    Meshpb__Command request; /* NO_COMMAND if it needs no supervisor */
    int32_t timeout_ms;      /* without --timeout */
    unsigned takes;
};

int run_new(struct invocation *in);
int run_check(struct invocation *in);
int run_sandbox(struct invocation *in);
int run_catalog(struct invocation *in);
int run_status(struct invocation *in);
int run_pipes(struct invocation *in);
int run_top(struct invocation *in);
int run_metrics(struct invocation *in);
int run_trace(struct invocation *in);
int run_wait(struct invocation *in);
int run_manage(struct invocation *in);
int run_upgrade(struct invocation *in);
int run_scale(struct invocation *in);
int run_save(struct invocation *in);
int run_restore(struct invocation *in);
int run_task(struct invocation *in);
int run_call(struct invocation *in);
int run_map(struct invocation *in);
int run_input(struct invocation *in);
int run_peek(struct invocation *in);
int run_logs(struct invocation *in);
int run_events(struct invocation *in);
int run_bench(struct invocation *in);
int run_crashes(struct invocation *in);
int run_replay(struct invocation *in);

/* task and call over NATS. Only builds with libnats have this; in others, main refuses --nats. */
int run_remotely(const struct invocation *in, bool is_task, uint32_t op, uint32_t arg);

/* Sends a request, the command's if it names none. Returns the reply's status, or the link's. */
mesh_status admin_ask(struct invocation *in, Meshpb__Request *request, const void *payload,
                      size_t len, uint64_t deadline);

/* What went wrong in the last admin_ask. */
const char *admin_message(const struct invocation *in);

/* The two together, for the common case. Returns an exit code, having reported any failure. */
int admin_request(struct invocation *in, Meshpb__Request *request, const void *payload, size_t len);

/* Opens a client of the program. Returns an exit code, having reported any failure. */
int admin_open_client(const struct invocation *in, mesh_client **client);

int admin_exit_code(mesh_status status);

/* These report on standard error, and under --json on standard output too, and return the code. */
int admin_fail(const struct invocation *in, mesh_status status, const char *message);
int admin_fail_call(const struct invocation *in, mesh_status status, const mesh_reply *reply);
int admin_fail_too_large(const struct invocation *in, size_t limit);
int admin_fail_input(const struct invocation *in); /* with errno, from reading standard input */

/* Prints a task's result or a response, or reports the failure. Returns the exit code. */
int admin_print_verdict(const struct invocation *in, const mesh_reply *reply, bool is_task);

int admin_usage(const struct invocation *in, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Under --json, says that the command is done. Returns EXIT_DONE. */
int admin_done(const struct invocation *in);

/* The last signal that was caught, or 0. `flags` are sigaction's. */
extern volatile sig_atomic_t admin_signal;
void admin_catch_signal(int number, unsigned flags);

#endif
