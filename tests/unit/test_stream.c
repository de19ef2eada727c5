/* A stream's ring, with a thread at each end, and with a writer that writes anything. */
#include "abi/stream.h"
#include "tests/unit/unit.h"

#include <pthread.h>
#include <string.h>

enum {
    PIECES = 4000,
    LARGEST = 2 * STREAM_RING_BYTES + 100,
};

static struct stream_head head;
static struct stream_tail tail;
static uint8_t bytes[STREAM_RING_BYTES], piece[LARGEST], expected[LARGEST];
static const struct stream_ring ring = {&head, &tail, bytes};
static uint32_t reader_waits, bell;

static bool always(const void *answer)
{
    return *(const bool *)answer;
}

static struct stream_writer writer_from(uint32_t count)
{
    head.produced = tail.consumed = count;
    return (struct stream_writer){ring, &reader_waits, &bell, .written = count};
}

static size_t draw_len(uint64_t *seed)
{
    return unit_random(seed, unit_random(seed, 200) == 0 ? LARGEST : 100);
}

static void *write_all(void *writer)
{
    uint64_t seed = 1;

    for (int i = 0; i < PIECES; i++) {
        size_t len = draw_len(&seed);

        mesh_stream_write(writer, memset(piece, i, len), len, always, &(bool){true});
    }
    return NULL;
}

/* With no timeout, so a lost wake would show. */
static void await_piece(struct stream_reader *reader)
{
    while (!stream_has_piece(&reader->pieces)) {
        uint32_t rings = LOAD_ORDERED(&bell);

        STORE_ORDERED(&reader_waits, 1);
        if (!stream_has_news(reader, ring))
            futex_wait(&bell, rings, FUTEX_BITSET_MATCH_ANY, NULL);
        ck_assert_int_eq(mesh_stream_read(reader, ring, LARGEST), STREAM_READ);
    }
}

START_TEST(pieces_of_any_size_arrive_whole_while_the_counts_wrap)
{
    struct stream_writer writer = writer_from(UINT32_MAX - 4095);
    struct stream_reader reader = {.consumed = writer.written};
    struct stream_pieces batch = {0};
    uint64_t seed = 1;
    pthread_t thread;
    size_t len;
    int right = 0;

    ck_assert_int_eq(pthread_create(&thread, NULL, write_all, &writer), 0);
    for (int i = 0; i < PIECES; i++) {
        if (!stream_has_piece(&batch)) {
            await_piece(&reader);
            ck_assert(mesh_stream_move(&reader.pieces, &batch));
        }
        const uint8_t *got = mesh_stream_take(&batch, &len);
        right += len == draw_len(&seed) && memcmp(got, memset(expected, i, len), len) == 0;
    }
    pthread_join(thread, NULL);
    ck_assert_int_eq(right, PIECES);
    ck_assert(!stream_has_news(&reader, ring) && !stream_ends_in_a_part(&reader.pieces));
    mesh_stream_free(&reader.pieces);
    mesh_stream_free(&batch);
}
END_TEST

START_TEST(a_writer_that_is_not_wanted_leaves_only_a_part)
{
    struct stream_writer writer = writer_from(0);
    struct stream_reader reader = {0};

    ck_assert(!mesh_stream_write(&writer, piece, LARGEST, always, &(bool){false}));
    ck_assert(stream_is_full(&head, reader.consumed));
    ck_assert_int_eq(mesh_stream_read(&reader, ring, LARGEST), STREAM_READ);
    ck_assert(!stream_has_piece(&reader.pieces) && stream_ends_in_a_part(&reader.pieces));
    mesh_stream_free(&reader.pieces);
}
END_TEST

static bool takes_only_its_own(struct stream_pieces *pieces, size_t largest)
{
    for (size_t len; stream_has_piece(pieces);) {
        const uint8_t *got = mesh_stream_take(pieces, &len);

        if (len > largest || got + len > pieces->bytes + pieces->len)
            return false;
    }
    return pieces->len - pieces->whole <= largest + 2 * sizeof(uint64_t);
}

START_TEST(no_forgery_takes_the_reader_out_of_bounds)
{
    struct stream_reader reader = {0};
    uint64_t seed = 2;
    int damaged = 0, sound = 0;

    for (int i = 0; i < 5000; i++) {
        bytes[(reader.consumed + unit_random(&seed, 512)) % STREAM_RING_BYTES] =
            (uint8_t)unit_random(&seed, 256);
        head.produced = reader.consumed + unit_random(&seed, i % 50 == 0 ? UINT32_MAX : 512);
        if (mesh_stream_read(&reader, ring, 1000) == STREAM_READ) {
            sound += takes_only_its_own(&reader.pieces, 1000);
        } else {
            damaged++;
            mesh_stream_free(&reader.pieces);
        }
    }
    ck_assert(damaged > 100 && sound > 100 && damaged + sound == 5000);
    mesh_stream_free(&reader.pieces);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, pieces_of_any_size_arrive_whole_while_the_counts_wrap);
    tcase_add_test(tests, a_writer_that_is_not_wanted_leaves_only_a_part);
    tcase_add_test(tests, no_forgery_takes_the_reader_out_of_bounds);
}
