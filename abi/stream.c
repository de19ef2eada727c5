#include "abi/stream.h"

#include "abi/clock.h"

#include <stdlib.h>
#include <string.h>

/* Nobody wakes a writer whose reader has gone, so it looks this often. */
#define WRITERS_NAP_NS (20 * NS_PER_MS)

enum {
    HEADER_BYTES = sizeof(uint64_t)
};

static size_t padded(size_t len)
{
    return (len + HEADER_BYTES - 1) & ~(size_t)(HEADER_BYTES - 1);
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static void publish(const struct stream_writer *writer)
{
    /* ORDERED: the reader's last look sees this, or else we see that it is waiting. */
    STORE_ORDERED(&writer->ring.head->produced, writer->written);
    if (LOAD_ORDERED(writer->reader_waits) && SWAP_ORDERED(writer->reader_waits, 0)) {
        ADD_ORDERED(writer->reader_bell, 1);
        futex_wake(writer->reader_bell, FUTEX_BITSET_MATCH_ANY);
    }
}

/* A count that makes no sense leaves no room. */
static bool find_room(void *argument)
{
    struct stream_writer *writer = argument;
    uint32_t used = writer->written - LOAD_ORDERED(&writer->ring.tail->consumed);

    writer->room = used < STREAM_RING_BYTES ? STREAM_RING_BYTES - used : 0;
    return writer->room > 0;
}

struct waiter {
    bool (*is_wanted)(const void *argument);
    const void *argument;
};

static bool await_room(struct stream_writer *writer, struct waiter waiter)
{
    struct stream_tail *tail = writer->ring.tail;

    if (find_room(writer))
        return true;
    publish(writer);
    if (mesh_spin_until(&writer->spin, find_room, writer) == SPIN_DONE)
        return true;

    uint64_t start = clock_now();
    for (;;) {
        struct timespec until = clock_timespec(clock_now() + WRITERS_NAP_NS);

        STORE_ORDERED(&tail->writer_waits, 1);
        if (find_room(writer) || !waiter.is_wanted(waiter.argument))
            break;
        /* On the flag, which a reader may take for room that has been filled since. */
        futex_wait(&tail->writer_waits, 1, FUTEX_BITSET_MATCH_ANY, &until);
    }
    STORE_RELAXED(&tail->writer_waits, 0);
    writer->spin.slept_ns = clock_now() - start;
    return writer->room > 0;
}

static bool put(struct stream_writer *writer, const uint8_t *bytes, size_t len,
                struct waiter waiter)
{
    while (len > 0) {
        if (writer->room == 0 && !await_room(writer, waiter))
            return false;
        size_t at = writer->written % STREAM_RING_BYTES;
        size_t part = least(least(len, writer->room), STREAM_RING_BYTES - at);

        memmove(writer->ring.bytes + at, bytes, part); /* gcc would inline a slower memcpy */
        writer->written += (uint32_t)part;
        writer->room -= (uint32_t)part;
        bytes += part;
        len -= part;
    }
    return true;
}

bool mesh_stream_write(struct stream_writer *writer, const void *bytes, size_t len,
                       bool (*is_wanted)(const void *argument), const void *argument)
{
    static const uint8_t padding[HEADER_BYTES];
    const struct waiter waiter = {is_wanted, argument};
    uint64_t header = len;

    if (!put(writer, (const uint8_t *)&header, sizeof header, waiter) ||
        !put(writer, bytes, len, waiter) || !put(writer, padding, padded(len) - len, waiter))
        return false;
    publish(writer);
    return true;
}

void mesh_stream_reset(struct stream_ring ring)
{
    STORE_RELAXED(&ring.head->produced, 0);
    STORE_RELAXED(&ring.tail->consumed, 0);
}

static bool reserve(struct stream_pieces *pieces, size_t more)
{
    size_t needed = pieces->len + more;

    if (needed <= pieces->capacity)
        return true;
    needed += needed / 2;
    uint8_t *bytes = realloc(pieces->bytes, needed);
    if (!bytes)
        return false;
    pieces->bytes = bytes;
    pieces->capacity = needed;
    return true;
}

static void append(struct stream_pieces *pieces, const uint8_t *bytes, size_t len)
{
    if (len > 0)
        memmove(pieces->bytes + pieces->len, bytes, len);
    pieces->len += len;
}

static void drop_taken(struct stream_pieces *pieces)
{
    if (pieces->next == 0)
        return;
    memmove(pieces->bytes, pieces->bytes + pieces->next, pieces->len - pieces->next);
    pieces->len -= pieces->next;
    pieces->whole -= pieces->next;
    pieces->next = 0;
}

static uint64_t header_at(const struct stream_pieces *pieces, size_t at)
{
    uint64_t len;

    memcpy(&len, pieces->bytes + at, sizeof len);
    return len;
}

static bool find_whole(struct stream_pieces *pieces, size_t largest)
{
    while (pieces->len - pieces->whole >= HEADER_BYTES) {
        uint64_t len = header_at(pieces, pieces->whole);

        if (len > largest)
            return false;
        if (pieces->len - pieces->whole - HEADER_BYTES < padded(len))
            break;
        pieces->whole += HEADER_BYTES + padded(len);
    }
    return true;
}

enum stream_outcome mesh_stream_read(struct stream_reader *reader, struct stream_ring ring,
                                     size_t largest)
{
    struct stream_pieces *pieces = &reader->pieces;
    uint32_t produced = LOAD_ORDERED(&ring.head->produced);
    size_t len = produced - reader->consumed, at = reader->consumed % STREAM_RING_BYTES;
    size_t first = least(len, STREAM_RING_BYTES - at);

    if (len > STREAM_RING_BYTES)
        return STREAM_DAMAGED;
    drop_taken(pieces);
    if (!reserve(pieces, len))
        return STREAM_NO_MEMORY;
    append(pieces, ring.bytes + at, first);
    append(pieces, ring.bytes, len - first);
    /* ORDERED, as for `produced`. */
    STORE_ORDERED(&ring.tail->consumed, reader->consumed = produced);
    if (LOAD_ORDERED(&ring.tail->writer_waits) && SWAP_ORDERED(&ring.tail->writer_waits, 0))
        futex_wake(&ring.tail->writer_waits, FUTEX_BITSET_MATCH_ANY);
    return find_whole(pieces, largest) ? STREAM_READ : STREAM_DAMAGED;
}

const uint8_t *mesh_stream_take(struct stream_pieces *pieces, size_t *len)
{
    const uint8_t *piece = pieces->bytes + pieces->next + HEADER_BYTES;

    *len = header_at(pieces, pieces->next);
    pieces->next += HEADER_BYTES + padded(*len);
    return piece;
}

/* The two swap their memory, and only the part of a piece is copied. */
bool mesh_stream_move(struct stream_pieces *from, struct stream_pieces *to)
{
    size_t part = from->len - from->whole;

    to->next = to->whole = to->len = 0;
    if (!reserve(to, part))
        return false;
    struct stream_pieces rest = *to;
    append(&rest, from->bytes + from->whole, part);
    *to = *from;
    to->len = to->whole;
    *from = rest;
    return true;
}

void mesh_stream_free(struct stream_pieces *pieces)
{
    free(pieces->bytes);
    *pieces = (struct stream_pieces){0};
}
