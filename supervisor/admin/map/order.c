#include "admin/map/order.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_HELD_BYTES = 64 << 20
};

/* All that the two point to follows them. */
struct held_verdict {
    struct map_input input;
    struct map_reply reply;
    size_t bytes;
    char copies[];
};

bool map_order_has_room(const struct map_order *order, uint64_t turn)
{
    return turn - order->next < MAP_ORDER_TURNS && order->bytes < MOST_HELD_BYTES;
}

/* With a NUL after it. */
static char *copy_to(char **end, const void *bytes, size_t len)
{
    char *copy = *end;

    if (len > 0)
        memcpy(copy, bytes, len);
    copy[len] = '\0';
    *end += len + 1;
    return copy;
}

static struct held_verdict *hold(const struct map_input *input, const struct map_reply *reply)
{
    const char *message = reply->call.message ? reply->call.message : "";
    const char *file = reply->file ? reply->file : "";
    size_t data_len = reply->file ? 0 : reply->call.len + reply->payload_len;
    size_t bytes = input->len + data_len + strlen(message) + strlen(file) + 4;
    struct held_verdict *held = malloc(sizeof *held + bytes);

    if (!held)
        return NULL;
    char *end = held->copies;
    *held = (struct held_verdict){*input, *reply, bytes};
    held->input.text = copy_to(&end, input->text, input->len);
    held->reply.call.data = (const uint8_t *)copy_to(&end, reply->call.data, data_len);
    held->reply.call.message = copy_to(&end, message, strlen(message));
    if (reply->file)
        held->reply.file = copy_to(&end, file, strlen(file));
    return held;
}

bool map_order_put(struct map_order *order, uint64_t turn, const struct map_input *input,
                   const struct map_reply *reply, map_order_sink *sink, void *context)
{
    struct held_verdict *held;

    if (turn != order->next) {
        order->held[turn % MAP_ORDER_TURNS] = held = hold(input, reply);
        order->bytes += held ? held->bytes : 0;
        return held != NULL;
    }
    sink(context, input, reply);
    while ((held = order->held[++order->next % MAP_ORDER_TURNS])) {
        sink(context, &held->input, &held->reply);
        order->bytes -= held->bytes;
        order->held[order->next % MAP_ORDER_TURNS] = NULL;
        free(held);
    }
    return true;
}

void map_order_free(struct map_order *order)
{
    for (size_t i = 0; i < MAP_ORDER_TURNS; i++)
        free(order->held[i]);
}
