/* task, call, input and peek. */
#include "admin/admin.h"
#include "admin/parse.h"
#include "admin/print.h"
#include "base/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static int parse_two_numbers(const struct invocation *in, uint32_t numbers[2])
{
    for (int i = 0; i < 2; i++)
        if (!parse_u32(in->operands[i + 1], &numbers[i]))
            return admin_usage(in, "\"%s\" is not a number from 0 to 4294967295",
                               in->operands[i + 1]);
    return EXIT_DONE;
}

int run_task(struct invocation *in)
{
    uint32_t numbers[2] = {0};
    mesh_client *client = NULL;
    const mesh_reply *reply;
    int code = parse_two_numbers(in, numbers);

#ifdef HAVE_NATS
    if (code == EXIT_DONE && in->remote.url)
        return run_remotely(in, true, numbers[0], numbers[1]);
#endif
    if (code != EXIT_DONE || (code = admin_open_client(in, &client)) != EXIT_DONE)
        return code;
    mesh_client_task(client, numbers[0], numbers[1], in->timeout_ms, &reply);
    code = admin_print_verdict(in, reply, true);
    mesh_client_close(client);
    return code;
}

/* Returns the verdict, or NULL if standard output has failed. */
static const mesh_reply *print_pieces(mesh_client *client)
{
    while (!ferror(stdout)) {
        const mesh_reply *reply = mesh_client_next(client, 0);

        if (!reply && (fflush(stdout) != 0 || !(reply = mesh_client_next(client, -1))))
            break;
        if (!reply->more)
            return reply;
        print_piece(reply->data, reply->len);
    }
    return NULL;
}

static int call_with_input(const struct invocation *in, mesh_client *client, struct buffer *body)
{
    /* It stops at the limit, so even endless input is refused at once. */
    if (!buffer_read_all(body, STDIN_FILENO))
        return errno == EFBIG ? admin_fail_too_large(in, body->limit) : admin_fail_input(in);
    (in->json ? mesh_client_submit_call : mesh_client_submit_stream)(client, in->arg, body->data,
                                                                     body->len, in->timeout_ms);
    buffer_free(body); /* before the response comes into our memory too */

    const mesh_reply *reply = print_pieces(client);
    return reply ? admin_print_verdict(in, reply, false) : EXIT_REFUSED;
}

int run_call(struct invocation *in)
{
#ifdef HAVE_NATS
    if (in->remote.url)
        return run_remotely(in, false, 0, in->arg);
#endif
    mesh_client *client;
    int code = admin_open_client(in, &client);

    if (code != EXIT_DONE)
        return code;
    struct buffer body = {.limit = mesh_client_request_limit(client)};
    code = call_with_input(in, client, &body);
    buffer_free(&body);
    mesh_client_close(client);
    return code;
}

int run_input(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    struct buffer bytes = {.limit = FRAME_MAX_PAYLOAD};
    bool whole = buffer_read_all(&bytes, STDIN_FILENO);

    /* For too much we send only a length, and the supervisor names the queue's limit. */
    request.length = whole ? bytes.len : bytes.limit + 1;
    int code = whole || errno == EFBIG
                   ? admin_request(in, &request, bytes.data, whole ? bytes.len : 0)
                   : admin_fail_input(in);
    buffer_free(&bytes);
    return code == EXIT_DONE ? admin_done(in) : code;
}

static void print_hex_rows(const uint8_t *bytes, size_t len, size_t offset)
{
    for (size_t i = 0; i < len; i++) {
        if (i % 16 == 0)
            printf("%08zx ", offset + i);
        printf(" %02x%s", bytes[i], i % 16 == 15 || i + 1 == len ? "\n" : "");
    }
}

static json_t *hex_string(const uint8_t *bytes, size_t len)
{
    char *text = malloc(2 * len + 1);

    for (size_t i = 0; text && i < len; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
    json_t *string = text ? json_stringn_nocheck(text, 2 * len) : NULL;
    free(text);
    return string;
}

int run_peek(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint32_t numbers[2] = {0};
    int code = parse_two_numbers(in, numbers);

    request.offset = numbers[0];
    request.length = numbers[1];
    if (code != EXIT_DONE || (code = admin_request(in, &request, NULL, 0)) != EXIT_DONE)
        return code;

    const uint8_t *bytes = in->link.payload;
    size_t len = in->link.payload_len;
    if (in->json)
        print_json(json_pack("{s:I, s:I, s:o}", "offset", (json_int_t)request.offset, "length",
                             (json_int_t)len, "hex", hex_string(bytes, len)));
    else if (isatty(STDOUT_FILENO))
        print_hex_rows(bytes, len, request.offset);
    else
        fwrite(bytes, 1, len, stdout);
    return EXIT_DONE;
}
