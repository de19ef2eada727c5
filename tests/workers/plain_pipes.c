#include "plain_pipes.h"

#include "ops.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum {
    H_PIPE_EPOCH = 0x58,
    PROG_TABLE = 0x1000,
    PT_BYTES = 0x80,
    PIPE_TABLE = 0x4a000,
    PP_BYTES = 0x40,
    TRIES = 256,
    OWNER_TAG = 0x7e57a000,
    ST_EMPTY = 0,
    ST_FAILED = 4,
};

/* As indexes of words. */
enum {
    PT_STATE = 0,
    PT_GEN = 1,
    PT_VIEW_OFF = 6,
    PP_IN_OFF = 0,
    PP_IN_CAP = 1,
    PP_IN_REC = 2,
    PP_FEEDS_MASK = 4,
    PP_IN_HOLD = 6,
    PP_FLIGHT = 7,
    PP_FLIGHT1 = 12,
    PI_HEAD = 0,
    PI_FULL = 1,
    PI_TAIL = 16,
    PI_EMPTY = 17,
    PI_LAPS = 32,
};

typedef _Atomic uint32_t word;

struct ring {
    word *words;
    uint32_t cells, record_bytes;
};

static atomic_uint armed_step;
static atomic_int armed_signal;

void plain_arm(uint32_t step, int signal)
{
    armed_signal = signal;
    armed_step = step;
}

static void reach(uint32_t step)
{
    if (armed_step == step) {
        armed_step = 0;
        raise(armed_signal);
    }
}

static word *at(uint8_t *mailbox, uint32_t off)
{
    return (void *)(mailbox + off);
}

static uint32_t records_at(const struct ring *ring)
{
    return (4 * PI_LAPS + 8 * ring->cells + 15) / 16 * 16;
}

static struct ring second_ring(struct ring first)
{
    first.words += (records_at(&first) + first.cells * first.record_bytes + 63) / 64 * 16;
    return first;
}

static int32_t judge(uint8_t *mailbox, uint32_t from, uint32_t to, struct ring *ring)
{
    word *entry = at(mailbox, PROG_TABLE + PT_BYTES * to);
    word *block = at(mailbox, PIPE_TABLE + PP_BYTES * to);
    uint32_t state = entry[PT_STATE];

    if (state == ST_EMPTY)
        return PIPE_GONE;
    reach(STEP_SAW_THE_SLOT);
    if (from != to && !(at(mailbox, PIPE_TABLE + PP_BYTES * from)[PP_FEEDS_MASK] >> to & 1))
        return PIPE_NOT_CONNECTED;
    if (from != to && state == ST_FAILED)
        return PIPE_GONE;
    *ring = (struct ring){at(mailbox, entry[PT_VIEW_OFF] + block[PP_IN_OFF]), block[PP_IN_CAP] / 2,
                          block[PP_IN_REC]};
    if (ring->cells == 0)
        return PIPE_NOT_CONNECTED;
    return from != to && block[PP_IN_HOLD] ? PIPE_NONE : PIPE_OK;
}

static int32_t resolve(uint8_t *mailbox, uint32_t from, uint32_t to, struct ring *ring)
{
    for (int tries = 0; to < 32 && tries < TRIES; tries++) {
        word *gen = &at(mailbox, PROG_TABLE + PT_BYTES * to)[PT_GEN];
        uint32_t before = *gen;
        int32_t code = judge(mailbox, from, to, ring);

        if (before % 2 == 0 && *gen == before)
            return code;
    }
    return to < 32 ? PIPE_NONE : PIPE_NOT_CONNECTED;
}

static uint32_t lap_for(const struct ring *ring, uint32_t position)
{
    return (uint32_t)(2 * (uint64_t)(position / ring->cells) % ((UINT64_C(1) << 33) / ring->cells));
}

static word *lap_word(const struct ring *ring, uint32_t position)
{
    return &ring->words[PI_LAPS + position % ring->cells];
}

static word *record_words(const struct ring *ring, uint32_t position)
{
    return &ring->words[(records_at(ring) + position % ring->cells * ring->record_bytes) / 4];
}

static uint32_t sum_of(const void *record, uint32_t len, uint32_t position)
{
    uint32_t h = position ^ 0x6d2b79f5, sum = 0, value;

    h ^= h >> 16;
    h *= 0x85ebca6b;
    h ^= h >> 13;
    h *= 0xc2b2ae35;
    h ^= h >> 16;
    for (uint32_t i = 0; i < len / 4; i++) {
        memcpy(&value, (const uint8_t *)record + 4 * i, 4);
        sum += (value ^ i * 0x9e3779b9) * (2 * i + 1) + i;
    }
    return h ^ sum;
}

static void fill(const struct ring *ring, uint32_t position, uint32_t from, const void *record)
{
    word *lap = lap_word(ring, position), *sum = lap + ring->cells;
    uint32_t value;

    reach(STEP_MOVED_THE_HEAD);
    *sum = OWNER_TAG | from;
    reach(STEP_TAGGED);
    for (uint32_t i = 0; i < ring->record_bytes / 4; i++) {
        memcpy(&value, (const uint8_t *)record + 4 * i, 4);
        record_words(ring, position)[i] = value;
        reach(STEP_WROTE_A_WORD);
    }
    *sum = sum_of(record, ring->record_bytes, position);
    reach(STEP_SUMMED);
    *lap = lap_for(ring, position) + 1;
    reach(STEP_FILLED);
}

static int32_t push_into(const struct ring *ring, uint32_t from, const void *record)
{
    for (int tries = 0; tries < TRIES; tries++) {
        uint32_t head = ring->words[PI_HEAD];

        if (*lap_word(ring, head) == lap_for(ring, head)) {
            if (!atomic_compare_exchange_strong(&ring->words[PI_HEAD], &head, head + 1))
                continue;
            fill(ring, head, from, record);
            return PIPE_OK;
        }
        if (ring->words[PI_HEAD] == head) {
            ring->words[PI_FULL]++;
            break;
        }
    }
    return PIPE_NONE;
}

int32_t plain_push(uint8_t *mailbox, uint32_t from, uint32_t to, const void *record, uint32_t len)
{
    word *block = at(mailbox, PIPE_TABLE + PP_BYTES * from);
    word *flight = &block[*at(mailbox, H_PIPE_EPOCH) % 2 ? PP_FLIGHT1 : PP_FLIGHT];
    struct ring ring;

    ++*flight;
    reach(STEP_TOOK_OFF);
    int32_t code = resolve(mailbox, from, to, &ring);
    reach(STEP_RESOLVED);
    if (code == PIPE_OK)
        code = len == ring.record_bytes ? push_into(&ring, from, record) : PIPE_SIZE;
    --*flight;
    return code;
}

static uint32_t used(const struct ring *ring)
{
    uint32_t tail = ring->words[PI_TAIL];

    return ring->words[PI_HEAD] - tail;
}

static bool pop_from(const struct ring *ring, void *record)
{
    for (int tries = 0; tries < TRIES; tries++) {
        uint32_t tail = ring->words[PI_TAIL];
        word *lap = lap_word(ring, tail);

        if (*lap != lap_for(ring, tail) + 1) {
            if (ring->words[PI_TAIL] == tail)
                break;
            continue;
        }
        for (uint32_t i = 0; i < ring->record_bytes / 4; i++)
            memcpy((uint8_t *)record + 4 * i, &(uint32_t){record_words(ring, tail)[i]}, 4);
        reach(STEP_COPIED);
        if (lap[ring->cells] != sum_of(record, ring->record_bytes, tail) ||
            !atomic_compare_exchange_strong(&ring->words[PI_TAIL], &tail, tail + 1))
            continue;
        reach(STEP_MOVED_THE_TAIL);
        *lap = lap_for(ring, tail + ring->cells);
        reach(STEP_FREED);
        return true;
    }
    return false;
}

int32_t plain_pop(uint8_t *mailbox, uint32_t slot, void *record, uint32_t len)
{
    struct ring rings[2];
    int32_t code = resolve(mailbox, slot, slot, &rings[0]);

    if (code != PIPE_OK || len != rings[0].record_bytes)
        return code != PIPE_OK ? code : PIPE_SIZE;
    rings[1] = second_ring(rings[0]);
    int fuller = used(&rings[1]) > used(&rings[0]);
    if (pop_from(&rings[fuller], record) || pop_from(&rings[!fuller], record))
        return PIPE_OK;
    rings[0].words[PI_EMPTY]++;
    return PIPE_NONE;
}

int32_t plain_pipe_len(uint8_t *mailbox, uint32_t from, uint32_t to, uint32_t *len)
{
    struct ring first, second;
    int32_t code = resolve(mailbox, from, to, &first);

    if (code == PIPE_OK) {
        second = second_ring(first);
        *len = used(&first) + used(&second);
    }
    return code;
}
