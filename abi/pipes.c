#include "abi/pipes.h"

#include "abi/atomics.h"

#include <mesh/abi/header.h>
#include <mesh/abi/program_table.h>
#include <mesh/abi/view_heap.h>
#include <string.h>

/* How far ahead lines are fetched: a cell's lap word and its sum each share one with 15 others. */
enum {
    RECORDS_AHEAD = 8,
    WORDS_AHEAD = 32
};

struct ring {
    uint32_t *head, *tail, *laps, *sums, *records;
    uint32_t cells, words;
};

static uint32_t round_up(uint32_t n, uint32_t step)
{
    return (n + step - 1) / step * step;
}

static uint32_t records_at(uint32_t cells)
{
    return round_up(MESH_PIPE_PI_LAPS + 8 * cells, 16);
}

static uint32_t ring_bytes(uint32_t cells, uint32_t record_bytes)
{
    return round_up(records_at(cells) + cells * record_bytes, 64);
}

uint32_t mesh_inbox_bytes(uint32_t capacity, uint32_t record_bytes)
{
    return INBOX_RINGS * ring_bytes(capacity / INBOX_RINGS, record_bytes);
}

static uint32_t *word_of(const struct inbox *inbox, uint32_t ring, size_t off)
{
    return mesh_mailbox_word((mesh_mailbox){inbox->base},
                             ring * ring_bytes(inbox->cells, inbox->record_bytes) + off);
}

static inline struct ring ring_of(const struct inbox *inbox, uint32_t which)
{
    uint32_t *head = word_of(inbox, which, MESH_PIPE_PI_HEAD), *laps = head + MESH_PIPE_PI_LAPS / 4;

    return (struct ring){.head = head,
                         .tail = head + MESH_PIPE_PI_TAIL / 4,
                         .laps = laps,
                         .sums = laps + inbox->cells,
                         .records = head + records_at(inbox->cells) / 4,
                         .cells = inbox->cells,
                         .words = inbox->record_bytes / 4};
}

static uint32_t cell_of(const struct ring *ring, uint32_t position)
{
    return position & (ring->cells - 1);
}

static uint32_t *record_of(const struct ring *ring, uint32_t position)
{
    return ring->records + (size_t)cell_of(ring, position) * ring->words;
}

/* The lap word of a cell that is free for a position. One more means that it holds that. */
static uint32_t free_lap(const struct ring *ring, uint32_t position)
{
    return 2 * (position >> __builtin_ctz(ring->cells));
}

static uint32_t lap_at(const struct ring *ring, uint32_t position)
{
    return LOAD_ACQUIRE(&ring->laps[cell_of(ring, position)]);
}

/* Release, so that the next producer's stores come after our loads of the record. */
static void free_cell(const struct ring *ring, uint32_t position)
{
    STORE_RELEASE(&ring->laps[cell_of(ring, position)], free_lap(ring, position + ring->cells));
}

/* What the word at index i adds to a record's sum. Either may be a vector. */
#define TERM(word, i) (((word) ^ (i)*0x9e3779b9) * (2 * (i) + 1) + (i))

/* Records may be unaligned. */
typedef uint32_t one_word __attribute__((aligned(1), may_alias));
typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));

/*
 * Returns the terms of exactly what it stored. A consumer may be copying a cell that another has
 * taken and a producer is filling again. That race is meant: its CAS of the tail then fails.
 */
__attribute__((no_sanitize_thread)) static uint32_t
copy_words(volatile void *to, const volatile void *from, uint32_t count)
{
    four_words index = {0, 1, 2, 3}, terms = {0};

    for (uint32_t i = 0; i < count / 4; i++, index += 4) {
        four_words words = ((const volatile four_words *)from)[i];

        ((volatile four_words *)to)[i] = words;
        terms += TERM(words, index);
    }

    uint32_t sum = terms[0] + terms[1] + terms[2] + terms[3];
    for (uint32_t i = count / 4 * 4; i < count; i++) {
        uint32_t word = ((const volatile one_word *)from)[i];

        ((volatile one_word *)to)[i] = word;
        sum += TERM(word, i);
    }
    return sum;
}

/* The position goes through MurmurHash3's finaliser. */
static uint32_t seal(uint32_t terms, uint32_t position)
{
    uint32_t h = position ^ 0x6d2b79f5;

    h = (h ^ h >> 16) * 0x85ebca6b;
    h = (h ^ h >> 13) * 0xc2b2ae35;
    return h ^ h >> 16 ^ terms;
}

static uint32_t used_of(const struct ring *ring)
{
    /* The tail first: it cannot pass a head that is read later. */
    uint32_t tail = LOAD_ACQUIRE(ring->tail), used = LOAD_ACQUIRE(ring->head) - tail;

    return used < ring->cells ? used : ring->cells;
}

uint32_t mesh_inbox_used(const struct inbox *inbox, uint32_t which)
{
    struct ring ring = ring_of(inbox, which);

    return used_of(&ring);
}

static bool fits_view(uint32_t capacity, uint32_t record_bytes, uint32_t off, uint32_t view_off,
                      uint32_t view_bytes)
{
    return capacity >= 4 && capacity <= MESH_PIPE_CAP_MAX && (capacity & (capacity - 1)) == 0 &&
           record_bytes <= MESH_PIPE_REC_MAX && (record_bytes | off | view_off) % 4 == 0 &&
           view_off >= MESH_VIEW_HEAP && (uint64_t)view_off + view_bytes <= MESH_MAILBOX_BYTES &&
           (uint64_t)off + mesh_inbox_bytes(capacity, record_bytes) <= view_bytes;
}

/* The answer counts only if the target's seqlock stood still meanwhile. */
static int32_t resolve_once(mesh_mailbox box, uint32_t from, uint32_t to, struct inbox *inbox)
{
    const mesh_mailbox entry = {box.base + mesh_prog_entry(to)};
    const mesh_mailbox block = {box.base + mesh_pipe_entry(to)};
    uint32_t state = mesh_mailbox_get(entry, MESH_PT_STATE);
    uint32_t capacity = mesh_mailbox_get(block, MESH_PP_IN_CAP);

    if (state == MESH_ST_EMPTY)
        return MESH_PIPE_GONE;
    /* An unload empties the slot before it takes our bit away, so we look at that again. */
    if (from != to &&
        !(mesh_mailbox_get(box, mesh_pipe_entry(from) + MESH_PP_FEEDS_MASK) >> to & 1))
        return mesh_mailbox_get(entry, MESH_PT_STATE) == MESH_ST_EMPTY ? MESH_PIPE_GONE
                                                                       : MESH_PIPE_NOT_CONNECTED;
    if (from != to && state == MESH_ST_FAILED)
        return MESH_PIPE_GONE;
    if (capacity == 0)
        return MESH_PIPE_NOT_CONNECTED;
    if (from != to && mesh_mailbox_get(block, MESH_PP_IN_HOLD))
        return MESH_PIPE_NONE;

    uint32_t off = mesh_mailbox_get(block, MESH_PP_IN_OFF);
    uint32_t record_bytes = mesh_mailbox_get(block, MESH_PP_IN_REC);
    uint32_t view_off = mesh_mailbox_get(entry, MESH_PT_VIEW_OFF);
    if (!fits_view(capacity, record_bytes, off, view_off,
                   mesh_mailbox_get(entry, MESH_PT_VIEW_BYTES)))
        return MESH_PIPE_NONE; /* until the host mends it */
    *inbox = (struct inbox){box.base + view_off + off, capacity / INBOX_RINGS, record_bytes};
    return MESH_PIPE_OK;
}

int32_t mesh_pipe_resolve(mesh_mailbox box, uint32_t from, uint32_t to, struct inbox *inbox)
{
    if (to >= MESH_PROG_SLOTS)
        return MESH_PIPE_NOT_CONNECTED;
    for (int tries = 0; tries < MESH_PIPE_TRIES; tries++, cpu_relax()) {
        uint32_t gen = mesh_mailbox_get(box, mesh_prog_entry(to) + MESH_PT_GEN);
        int32_t code = resolve_once(box, from, to, inbox);

        if (gen % 2 == 0 && mesh_mailbox_get(box, mesh_prog_entry(to) + MESH_PT_GEN) == gen)
            return code;
    }
    return MESH_PIPE_NONE;
}

size_t mesh_pipe_flight(uint32_t slot, uint32_t parity)
{
    return mesh_pipe_entry(slot) + (parity % 2 ? MESH_PP_FLIGHT1 : MESH_PP_FLIGHT);
}

uint32_t *mesh_pipe_begin_push(mesh_mailbox box, uint32_t slot)
{
    uint32_t epoch = mesh_mailbox_get(box, MESH_H_PIPE_EPOCH);
    uint32_t *flight = mesh_mailbox_word(box, mesh_pipe_flight(slot, epoch));

    ADD_ORDERED(flight, 1);
    return flight;
}

void mesh_pipe_end_push(uint32_t *flight)
{
    ADD_ORDERED(flight, UINT32_MAX);
}

/* By adding 0, so that a push which begins after this sees all that the host did before. */
bool mesh_pipe_pushes_ended(mesh_mailbox box, uint32_t slot, uint32_t parity)
{
    return ADD_ORDERED(mesh_mailbox_word(box, mesh_pipe_flight(slot, parity)), 0) == 0;
}

static void fill_cell(const struct ring *ring, uint32_t position, uint32_t from, const void *record)
{
    uint32_t *sum = &ring->sums[cell_of(ring, position)];

    STORE_RELAXED(sum, MESH_PIPE_OWNER_TAG | from);
    uint32_t terms = copy_words(record_of(ring, position), record, ring->words);
    STORE_RELAXED(sum, seal(terms, position));
    STORE_RELEASE(&ring->laps[cell_of(ring, position)], free_lap(ring, position) + 1);
}

bool mesh_inbox_push(const struct inbox *inbox, uint32_t from, const void *record)
{
    const struct ring ring = ring_of(inbox, 0);

    for (int tries = 0; tries < MESH_PIPE_TRIES; tries++) {
        uint32_t head = LOAD_ACQUIRE(ring.head);

        if (lap_at(&ring, head) != free_lap(&ring, head)) {
            if (LOAD_ACQUIRE(ring.head) != head)
                continue;
            ADD_ORDERED(word_of(inbox, 0, MESH_PIPE_PI_FULL), 1);
            return false;
        }
        if (!CAS_ORDERED(ring.head, &head, head + 1))
            continue;
        fill_cell(&ring, head, from, record);
        /* The consumer had these last, and each locked instruction waits for our stores. */
        prefetch_to_write(record_of(&ring, head + RECORDS_AHEAD));
        prefetch_to_write(&ring.laps[cell_of(&ring, head + WORDS_AHEAD)]);
        prefetch_to_write(&ring.sums[cell_of(&ring, head + WORDS_AHEAD)]);
        return true;
    }
    return false;
}

/* True if the sum is right. Another consumer may have let a producer at the cell meanwhile. */
static bool copy_cell(const struct ring *ring, uint32_t position, void *record)
{
    uint32_t terms = copy_words(record, record_of(ring, position), ring->words);

    return LOAD_RELAXED(&ring->sums[cell_of(ring, position)]) == seal(terms, position);
}

static bool pop_from(const struct inbox *inbox, uint32_t which, void *record)
{
    const struct ring ring = ring_of(inbox, which);

    for (int tries = 0; tries < MESH_PIPE_TRIES; tries++) {
        uint32_t tail = LOAD_ACQUIRE(ring.tail);

        if (lap_at(&ring, tail) != free_lap(&ring, tail) + 1 || !copy_cell(&ring, tail, record)) {
            if (LOAD_ACQUIRE(ring.tail) == tail)
                break;
        } else if (CAS_ORDERED(ring.tail, &tail, tail + 1)) {
            free_cell(&ring, tail);
            __builtin_prefetch(record_of(&ring, tail + RECORDS_AHEAD));
            return true;
        }
    }
    return false;
}

bool mesh_inbox_pop(const struct inbox *inbox, void *record)
{
    /* The second is usually empty, and then we need not take the first's head from its producer. */
    uint32_t in_second = mesh_inbox_used(inbox, 1);
    uint32_t fuller = in_second > 0 && in_second > mesh_inbox_used(inbox, 0);

    if (pop_from(inbox, fuller, record) || (in_second > 0 && pop_from(inbox, !fuller, record)))
        return true;
    ADD_ORDERED(word_of(inbox, 0, MESH_PIPE_PI_EMPTY), 1);
    return false;
}

uint32_t mesh_inbox_word(const struct inbox *inbox, uint32_t ring, size_t off)
{
    return LOAD_ACQUIRE(word_of(inbox, ring, off));
}

static bool is_between(const struct ring *ring, uint32_t tail, uint32_t end)
{
    return end - tail - 1 < ring->cells;
}

bool mesh_inbox_find_holes(const struct inbox *inbox, uint32_t which, uint32_t *end)
{
    const struct ring ring = ring_of(inbox, which);

    for (uint32_t tail = LOAD_ACQUIRE(ring.tail); is_between(&ring, tail, *end); --*end)
        if (lap_at(&ring, *end - 1) == free_lap(&ring, *end - 1))
            return true;
    return false;
}

bool mesh_inbox_drop(const struct inbox *inbox, uint32_t which, uint32_t tail)
{
    const struct ring ring = ring_of(inbox, which);

    if (!CAS_ORDERED(ring.tail, &tail, tail + 1))
        return false;
    free_cell(&ring, tail);
    return true;
}

bool mesh_inbox_skip_holes(const struct inbox *inbox, uint32_t which, uint32_t end, uint64_t *count)
{
    const struct ring ring = ring_of(inbox, which);

    for (uint32_t tries = 0, tail; tries <= ring.cells; tries++) {
        if (!is_between(&ring, tail = LOAD_ACQUIRE(ring.tail), end))
            return false;
        if (lap_at(&ring, tail) != free_lap(&ring, tail))
            break;
        *count += mesh_inbox_drop(inbox, which, tail);
    }
    return true;
}

/* In the reverse of a push's order, so a full cell has its record and lies before the head. */
void mesh_inbox_copy(const struct inbox *inbox, uint8_t *copy)
{
    const struct ring from = ring_of(inbox, 0);
    const struct ring to = ring_of(&(struct inbox){copy, inbox->cells, inbox->record_bytes}, 0);

    for (uint32_t cell = 0; cell < from.cells; cell++)
        to.laps[cell] = LOAD_ACQUIRE(&from.laps[cell]);
    memcpy(to.sums, from.sums, sizeof *to.sums * from.cells);
    memcpy(to.records, from.records, (size_t)inbox->record_bytes * from.cells);
    *to.head = LOAD_ACQUIRE(from.head);
}

uint32_t mesh_inbox_free_taken(const struct inbox *inbox, uint32_t which)
{
    const struct ring ring = ring_of(inbox, which);
    uint32_t tail = LOAD_ACQUIRE(ring.tail), count = 0;

    for (uint32_t position = tail - ring.cells; position != tail; position++) {
        if (lap_at(&ring, position) == free_lap(&ring, position) + 1) {
            free_cell(&ring, position);
            count++;
        }
    }
    return count;
}

enum ring_health mesh_inbox_examine(const struct inbox *inbox, uint32_t which, uint32_t *tail)
{
    const struct ring ring = ring_of(inbox, which);
    uint8_t record[MESH_PIPE_REC_MAX];

    *tail = LOAD_ACQUIRE(ring.tail);
    uint32_t used = LOAD_ACQUIRE(ring.head) - *tail, lap = lap_at(&ring, *tail);
    if (used > ring.cells)
        return RING_IMPOSSIBLE;
    if (lap == free_lap(&ring, *tail))
        return used > 0 ? RING_HOLE : RING_SOUND;
    /* A consumer may be paused between taking the cell a lap ago and freeing it. */
    if (used == 0)
        return lap == free_lap(&ring, *tail - ring.cells) + 1 ? RING_SOUND : RING_IMPOSSIBLE;
    if (lap != free_lap(&ring, *tail) + 1)
        return RING_IMPOSSIBLE;
    return copy_cell(&ring, *tail, record) ? RING_SOUND : RING_BAD_RECORD;
}
