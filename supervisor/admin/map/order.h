/*
 * --keep-order: holds each verdict until those of all earlier inputs have been passed on. Inputs
 * have *turns*, counted from 0. What is still held when a batch stops short counts as not done.
 */
#ifndef ADMIN_MAP_ORDER_H
#define ADMIN_MAP_ORDER_H

#include "admin/map/runner.h"

enum {
    MAP_ORDER_TURNS = 16384 /* that others may run ahead of a slow input */
};

/* Start from zero. */
struct map_order {
    uint64_t next;
    size_t bytes;
    struct held_verdict *held[MAP_ORDER_TURNS];
};

typedef void map_order_sink(void *context, const struct map_input *input,
                            const struct map_reply *reply);

/* Whether the input of this turn may be sent yet. */
bool map_order_has_room(const struct map_order *order, uint64_t turn);

/* Passes on all that is then in order. False without memory. */
bool map_order_put(struct map_order *order, uint64_t turn, const struct map_input *input,
                   const struct map_reply *reply, map_order_sink *sink, void *context);

void map_order_free(struct map_order *order);

#endif
