/* Both ends of the input queue. One host writes; any number of nodes read. */
#ifndef ABI_INPUT_H
#define ABI_INPUT_H

#include <mesh/mailbox.h>

struct input_queue {
    mesh_mailbox words; /* based at the queue */
    uint32_t len;       /* a power of two; 0 if the program has no queue */
};

/* A node's end. */

uint32_t mesh_input_pending(const struct input_queue *queue);
bool mesh_input_pop(const struct input_queue *queue, uint8_t *byte);

/* The host's end, which keeps its own `head`. */

/* Restores IQ_HEAD, empties a queue whose tail is impossible, and returns the free bytes. */
uint32_t mesh_input_mend(const struct input_queue *queue, uint32_t head);

/* Writes bytes that fit, and returns the new head. */
uint32_t mesh_input_write(const struct input_queue *queue, uint32_t head, const uint8_t *bytes,
                          uint32_t n);

#endif
