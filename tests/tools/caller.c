/*
 * Lets the tests drive libmesh-client, in a process that they can pause, kill or sanitize.
 *
 * Usage: caller PROGRAM [SOCKET]. It opens the program, and then obeys lines on standard input:
 *   task OP ARG TIMEOUT_MS
 *   call LEN ARG TIMEOUT_MS     followed by LEN bytes
 *   echo 0 ARG TIMEOUT_MS       a call whose body is the last reply, still in the library's memory
 * The open and each command get a line of numbers, followed by the message and the data.
 */
#include <inttypes.h>
#include <mesh/client.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void report(const mesh_client *client, mesh_status status, const mesh_reply *reply)
{
    printf("%s %u %d %" PRIu64 " %d %zu %zu %zu\n%s", mesh_status_name(status), reply->result,
           reply->signal, reply->crash_id, reply->started,
           client ? mesh_client_request_limit(client) : 0, strlen(reply->message), reply->len,
           reply->message);
    if (reply->len > 0)
        fwrite(reply->data, 1, reply->len, stdout);
    fflush(stdout);
}

static mesh_status call(mesh_client *client, size_t len, uint32_t arg, int timeout_ms,
                        const mesh_reply **reply)
{
    void *body = len > 0 ? malloc(len) : NULL;

    if (len > 0 && (!body || fread(body, 1, len, stdin) != len))
        abort();
    mesh_status status = mesh_client_call(client, arg, body, len, timeout_ms, reply);
    free(body);
    return status;
}

static mesh_status obey(mesh_client *client, char *line, const mesh_reply **reply)
{
    const char *command = strsep(&line, " ");

    if (!line)
        abort();
    uint32_t first = (uint32_t)strtoul(line, &line, 10);
    uint32_t arg = (uint32_t)strtoul(line, &line, 10);
    int timeout_ms = (int)strtol(line, NULL, 10);

    if (strcmp(command, "task") == 0)
        return mesh_client_task(client, first, arg, timeout_ms, reply);
    if (strcmp(command, "echo") == 0)
        return mesh_client_call(client, arg, (*reply)->data, (*reply)->len, timeout_ms, reply);
    return call(client, first, arg, timeout_ms, reply);
}

int main(int argc, char **argv)
{
    mesh_client *client;
    char line[128];

    if (argc < 2)
        return 2;
    mesh_status status = mesh_client_open(&client, argv[2], argv[1]);
    const mesh_reply *reply = &(mesh_reply){.message = mesh_client_open_error()};

    report(client, status, reply);
    while (client && fgets(line, sizeof line, stdin)) {
        status = obey(client, line, &reply);
        report(client, status, reply);
    }
    mesh_client_close(client);
    return 0;
}
