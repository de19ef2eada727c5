#include "abi/input.h"

#include <mesh/abi/input_queue.h>

static size_t byte_at(const struct input_queue *queue, uint32_t position)
{
    return MESH_IQ_DATA + (size_t)(position & (queue->len - 1));
}

uint32_t mesh_input_pending(const struct input_queue *queue)
{
    if (queue->len == 0)
        return 0;

    /* The tail first: it cannot pass a head that is read later. */
    uint32_t tail = mesh_mailbox_get(queue->words, MESH_IQ_TAIL);
    uint32_t pending = mesh_mailbox_get(queue->words, MESH_IQ_HEAD) - tail;
    return pending < queue->len ? pending : queue->len;
}

bool mesh_input_pop(const struct input_queue *queue, uint8_t *byte)
{
    while (queue->len > 0) {
        uint32_t tail = mesh_mailbox_get(queue->words, MESH_IQ_TAIL);
        uint32_t pending = mesh_mailbox_get(queue->words, MESH_IQ_HEAD) - tail;

        /* Too many is damage, unless our tail is merely stale. */
        if (pending == 0 ||
            (pending > queue->len && tail == mesh_mailbox_get(queue->words, MESH_IQ_TAIL)))
            break;
        /* Read before the CAS, which lets the host overwrite it. */
        uint8_t value = mesh_mailbox_get8(queue->words, byte_at(queue, tail));
        if (mesh_mailbox_cas(queue->words, MESH_IQ_TAIL, tail, tail + 1) == tail) {
            *byte = value;
            return true;
        }
    }
    return false;
}

uint32_t mesh_input_mend(const struct input_queue *queue, uint32_t head)
{
    if (queue->len == 0)
        return 0;
    if (mesh_mailbox_get(queue->words, MESH_IQ_HEAD) != head)
        mesh_mailbox_publish(queue->words, MESH_IQ_HEAD, head);

    uint32_t pending = head - mesh_mailbox_get(queue->words, MESH_IQ_TAIL);
    if (pending <= queue->len)
        return queue->len - pending;
    mesh_mailbox_publish(queue->words, MESH_IQ_TAIL, head);
    return queue->len;
}

uint32_t mesh_input_write(const struct input_queue *queue, uint32_t head, const uint8_t *bytes,
                          uint32_t n)
{
    for (uint32_t i = 0; i < n; i++)
        mesh_mailbox_set8(queue->words, byte_at(queue, head + i), bytes[i]);
    mesh_mailbox_publish(queue->words, MESH_IQ_HEAD, head + n);
    return head + n;
}
