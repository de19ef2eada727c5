/*
 * Streams: both ends of the ring that carries a task's pieces to its caller while it runs.
 *
 * The ring is a pipe of bytes. Each piece is its length in 64 bits, its bytes, and padding to a
 * multiple of 8, so one that is larger than the ring passes through in parts. The writer counts
 * what it has produced, and the reader what it has consumed. Both start each call at 0, and wrap.
 *
 *     writer   copy in, store `produced`, and wake the reader if that is waiting
 *              while the ring is full: set `writer_waits`, look again, and sleep on it
 *     reader   load `produced`, copy all of it out, store `consumed`, and wake the writer
 *
 * The reader looks only at its own copy, and hands out only whole pieces. So a writer may die at
 * any instruction, or write anything, and no piece is torn or changes afterwards. To miss none, the
 * reader looks for the call's end first and at the ring second.
 *
 * tests/model/stream.pml is a model of this file.
 */
#ifndef ABI_STREAM_H
#define ABI_STREAM_H

#include "abi/atomics.h"
#include "abi/spin.h"

#include <stddef.h>

enum {
    STREAM_RING_BYTES = 256 * 1024,
    STREAM_LEAST_PIECE_LIMIT = 16 * 1024 * 1024,
};

/* Either side's words. They are best kept on different cache lines. */
struct stream_head {
    uint32_t produced;
};

struct stream_tail {
    uint32_t consumed;
    uint32_t writer_waits;
};

/* Where one process has the parts. */
struct stream_ring {
    struct stream_head *head;
    struct stream_tail *tail;
    uint8_t *bytes;
};

static inline size_t stream_largest_piece(uint32_t response_bytes)
{
    return response_bytes > STREAM_LEAST_PIECE_LIMIT ? response_bytes : STREAM_LEAST_PIECE_LIMIT;
}

/* Whether the writer has to wait for a reader that has come this far. */
static inline bool stream_is_full(const struct stream_head *head, uint32_t consumed)
{
    return LOAD_ORDERED(&head->produced) - consumed == STREAM_RING_BYTES;
}

/* The writer's end. Set the first three members, and start the rest from zero. */
struct stream_writer {
    struct stream_ring ring;
    uint32_t *reader_waits, *reader_bell; /* whoever swaps the first for 0 rings the second */
    uint32_t written, room;
    struct mesh_spin spin;
};

/* While it waits, it asks `is_wanted` now and then. After false, write no more. */
bool mesh_stream_write(struct stream_writer *writer, const void *bytes, size_t len,
                       bool (*is_wanted)(const void *argument), const void *argument);

/* Pieces that have left the ring. Start from zero, and free `bytes`. */
struct stream_pieces {
    uint8_t *bytes;
    size_t next, whole; /* the first that is yet to be taken, and the end of the last whole one */
    size_t len, capacity;
};

/* The reader's end. Start from zero. */
struct stream_reader {
    uint32_t consumed;
    struct stream_pieces pieces;
};

enum stream_outcome {
    STREAM_READ,
    STREAM_DAMAGED,
    STREAM_NO_MEMORY,
};

/* Before the writer is given the ring. */
void mesh_stream_reset(struct stream_ring ring);

static inline bool stream_has_news(const struct stream_reader *reader, struct stream_ring ring)
{
    return LOAD_ORDERED(&ring.head->produced) != reader->consumed;
}

/* Empties the ring into `pieces`. A piece of more than `largest` bytes is damage. */
enum stream_outcome mesh_stream_read(struct stream_reader *reader, struct stream_ring ring,
                                     size_t largest);

static inline bool stream_has_piece(const struct stream_pieces *pieces)
{
    return pieces->next < pieces->whole;
}

static inline bool stream_ends_in_a_part(const struct stream_pieces *pieces)
{
    return pieces->whole < pieces->len;
}

/* There must be one. It lasts until `pieces` is next read into, or moved to. */
const uint8_t *mesh_stream_take(struct stream_pieces *pieces, size_t *len);

/* Moves the whole pieces to `to`, which loses what it had. False without memory. */
bool mesh_stream_move(struct stream_pieces *from, struct stream_pieces *to);

void mesh_stream_free(struct stream_pieces *pieces);

#endif
