#include "admin/admin.h"

#include "admin/print.h"
#include "base/text.h"

#include <unistd.h>

mesh_status admin_ask(struct invocation *in, Meshpb__Request *request, const void *payload,
                      size_t len, uint64_t deadline)
{
    Meshpb__Status status = MESHPB__STATUS__OK;

    if (request->command == MESHPB__COMMAND__NO_COMMAND)
        request->command = in->command->request;
    if (in->name && !in->private)
        request->name = (char *)in->name;
    if (in->link.fd < 0 || in->link.broken)
        status = in->private ? mesh_private_connect(in->private, &in->link)
                             : mesh_link_open(&in->link, in->socket, deadline);
    if (status == MESHPB__STATUS__OK)
        status = mesh_link_ask(&in->link, request, payload, len, deadline);
    return (mesh_status)(status == MESHPB__STATUS__OK ? in->link.reply->status : status);
}

const char *admin_message(const struct invocation *in)
{
    return in->link.reply ? in->link.reply->message : in->link.error;
}

int admin_request(struct invocation *in, Meshpb__Request *request, const void *payload, size_t len)
{
    mesh_status status = admin_ask(in, request, payload, len, clock_after_ms(in->timeout_ms));

    return status == MESH_CALL_OK ? EXIT_DONE : admin_fail(in, status, admin_message(in));
}

int admin_open_client(const struct invocation *in, mesh_client **client)
{
    mesh_status status = mesh_client_open_within(
        client, in->socket, in->folder ? in->folder : in->name, in->timeout_ms);

    return status == MESH_CALL_OK ? EXIT_DONE : admin_fail(in, status, mesh_client_open_error());
}

int admin_exit_code(mesh_status status)
{
    switch (status) {
    case MESH_CALL_OK:
        return EXIT_DONE;
    case MESH_CALL_NO_PROGRAM:
        return EXIT_NO_PROGRAM;
    case MESH_CALL_DENIED:
    case MESH_CALL_DISCONNECTED:
        return EXIT_NO_SUPERVISOR;
    case MESH_CALL_CRASHED:
    case MESH_CALL_INTERRUPTED:
        return EXIT_CRASHED;
    case MESH_CALL_TIMED_OUT:
        return EXIT_TIMED_OUT;
    default:
        return EXIT_REFUSED;
    }
}

static int report(const struct invocation *in, mesh_status status, const char *message,
                  json_t *more)
{
    print_complaint(in->name, message);
    if (in->json) {
        json_t *object = json_pack("{s:s, s:o}", "status", mesh_status_name(status), "error",
                                   print_json_text(message));

        json_object_update(object, more);
        print_json(object);
    }
    json_decref(more);
    return admin_exit_code(status);
}

int admin_fail(const struct invocation *in, mesh_status status, const char *message)
{
    return report(in, status, message, NULL);
}

int admin_fail_call(const struct invocation *in, mesh_status status, const mesh_reply *reply)
{
    return report(in, status, reply->message,
                  json_pack("{s:b, s:s?, s:o, s:o}", "started", reply->started, "cause",
                            reply->cause && reply->cause[0] ? reply->cause : NULL, "signal",
                            reply->signal ? json_integer(reply->signal) : json_null(), "crash_id",
                            reply->crash_id ? print_json_u64(reply->crash_id) : json_null()));
}

int admin_fail_too_large(const struct invocation *in, size_t limit)
{
    struct error error;

    error_set(&error, "the request is larger than its limit of %zu bytes%s", limit,
              limit == 0 ? ": its manifest has no `request` or `request_bytes`" : "");
    return admin_fail(in, MESH_CALL_TOO_LARGE, error.text);
}

int admin_usage(const struct invocation *in, const char *format, ...)
{
    char message[512];

    TEXT_FORMAT_ARGUMENTS(message, format);
    print_complaint(NULL, message);
    if (in->command)
        fprintf(stderr, "Usage: meshadm %s %s\n", in->command->name, in->command->synopsis);
    else
        fputs("Try meshadm --help.\n", stderr);
    return EXIT_USAGE;
}

int admin_done(const struct invocation *in)
{
    if (in->json)
        print_json(json_pack("{s:s}", "status", "ok"));
    return EXIT_DONE;
}

static json_t *success(const mesh_reply *reply)
{
    return json_pack("{s:s, s:I}", "status", "ok", "result", (json_int_t)reply->result);
}

int admin_print_verdict(const struct invocation *in, const mesh_reply *reply, bool is_task)
{
    if (reply->status == MESH_CALL_OK && !is_task && !in->json)
        print_piece(reply->data, reply->len);
    print_end_pieces();
    if (reply->status != MESH_CALL_OK) {
        fflush(stdout);
        return admin_fail_call(in, reply->status, reply);
    }
    if (in->json && !is_task)
        print_json_with_output(success(reply), reply->data, reply->len);
    else if (in->json)
        print_json(success(reply));
    else if (is_task)
        printf("%u\n", reply->result);
    return EXIT_DONE;
}

int admin_fail_input(const struct invocation *in)
{
    struct error error;

    error_errno(&error, "cannot read standard input");
    return admin_fail(in, MESH_CALL_FAILED, error.text);
}

volatile sig_atomic_t admin_signal;

static void note_signal(int number)
{
    admin_signal = number;
}

void admin_catch_signal(int number, unsigned flags)
{
    sigaction(number, &(struct sigaction){.sa_handler = note_signal, .sa_flags = (int)flags}, NULL);
}
