/* pipes. */
#include "admin/admin.h"
#include "admin/print.h"

#include <inttypes.h>

static const char *state_of(const Meshpb__Pipe *pipe)
{
    return pipe->room == 0 ? "unconnected" : pipe->held ? "held" : "open";
}

static json_t *pipe_json(const Meshpb__Pipe *pipe)
{
    json_t *producers = json_array();

    for (size_t i = 0; i < pipe->n_producers; i++)
        json_array_append_new(producers, json_string(pipe->producers[i]));
    return json_pack("{s:s, s:s, s:s, s:o, s:I, s:I, s:I, s:o, s:o, s:o, s:o, s:o}", "consumer",
                     pipe->consumer, "type", pipe->type, "state", state_of(pipe), "producers",
                     producers, "record_bytes", (json_int_t)pipe->record_bytes, "capacity",
                     (json_int_t)pipe->room, "waiting", (json_int_t)pipe->waiting, "pushed",
                     print_json_u64(pipe->pushed_total), "full", print_json_u64(pipe->full_total),
                     "empty", print_json_u64(pipe->empty_total), "skipped",
                     print_json_u64(pipe->skipped), "dropped", print_json_u64(pipe->dropped));
}

static void print_pipe(const Meshpb__Pipe *pipe)
{
    char waiting[24];

    snprintf(waiting, sizeof waiting, "%u/%u", pipe->waiting, pipe->room);
    printf("%-15s %-15s %-11s %11s %10" PRIu64 " %10" PRIu64 " %4" PRIu64 " ", pipe->consumer,
           pipe->type, state_of(pipe), waiting, pipe->pushed_total, pipe->full_total,
           pipe->skipped + pipe->dropped);
    for (size_t i = 0; i < pipe->n_producers; i++)
        printf(" %s", pipe->producers[i]);
    puts(pipe->n_producers > 0 ? "" : " -");
}

int run_pipes(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    int code = admin_request(in, &request, NULL, 0);

    if (code != EXIT_DONE)
        return code;
    json_t *list = in->json ? json_array() : NULL;
    if (!in->json)
        puts("CONSUMER        TYPE            STATE           WAITING     PUSHED       FULL LOST  "
             "PRODUCERS");
    for (size_t i = 0; i < in->link.reply->n_pipes; i++) {
        if (in->json)
            json_array_append_new(list, pipe_json(in->link.reply->pipes[i]));
        else
            print_pipe(in->link.reply->pipes[i]);
    }
    if (in->json)
        print_json(json_pack("{s:o}", "pipes", list));
    return EXIT_DONE;
}
