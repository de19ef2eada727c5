/* Frames: finding them in a stream, and sending them through a socket that takes only a part. */
#include "base/array.h"
#include "proto/frame.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PAYLOAD_BYTES = 1 << 20
};

START_TEST(a_frame_is_partial_until_its_last_byte)
{
    static const char bytes[] = "\2\0\0\0\3\0\0\0mmpppnext";
    struct frame frame;

    for (size_t len = 0; len < 13; len++) {
        ck_assert_int_eq(mesh_frame_find(bytes, len, 2, &frame), FRAME_PARTIAL);
        ck_assert_uint_eq(frame.size, len < 8 ? 8 : 13);
    }
    for (size_t len = 13; len < sizeof bytes; len++) {
        ck_assert_int_eq(mesh_frame_find(bytes, len, 2, &frame), FRAME_WHOLE);
        ck_assert(frame.message == (const uint8_t *)bytes + 8 && frame.message_len == 2);
        ck_assert(frame.payload == frame.message + 2 && frame.payload_len == 3);
    }
}
END_TEST

static const struct {
    struct frame_header header;
    enum frame_state state;
} headers[] = {
    {{0, 0}, FRAME_WHOLE},
    {{FRAME_MAX_REQUEST, FRAME_MAX_PAYLOAD}, FRAME_PARTIAL},
    {{FRAME_MAX_REQUEST + 1, 0}, FRAME_TOO_LARGE},
    {{0, FRAME_MAX_PAYLOAD + 1}, FRAME_TOO_LARGE},
    {{UINT32_MAX, 1}, FRAME_TOO_LARGE},
};

START_TEST(the_header_alone_shows_a_frame_to_be_too_large)
{
    struct frame frame;

    ck_assert_int_eq(mesh_frame_find(&headers[_i].header, 8, FRAME_MAX_REQUEST, &frame),
                     headers[_i].state);
}
END_TEST

static size_t transfer(struct outgoing_frame *frame, uint8_t *received, size_t size)
{
    size_t len = 0;
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ck_assert_int_eq(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)), 0);
    while (mesh_frame_unsent(frame) > 0) {
        /* The second finds the socket full, which is no error. */
        ck_assert(mesh_frame_send(frame, ends[0]));
        ck_assert(mesh_frame_send(frame, ends[0]));
        ssize_t n = read(ends[1], received + len, size - len);
        ck_assert_int_gt(n, 0);
        len += (size_t)n;
    }
    close(ends[0]);
    close(ends[1]);
    return len;
}

/* On both sides of what fits in a frame's own buffer, and more than the socket takes at once. */
static const size_t name_lengths[] = {0, 245, 246, 50000};

START_TEST(a_frame_sent_in_pieces_arrives_whole)
{
    static uint8_t payload[PAYLOAD_BYTES], received[2 * PAYLOAD_BYTES];
    static char name[50001];
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    struct outgoing_frame outgoing;
    struct frame frame;
    uint64_t seed = 1;

    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)unit_random(&seed, 256);
    request.name = memset(name, 'n', name_lengths[_i]);
    ck_assert(mesh_frame_pack(&outgoing, &request.base, payload, sizeof payload));
    size_t len = transfer(&outgoing, received, sizeof received);
    mesh_frame_free(&outgoing);

    ck_assert_int_eq(mesh_frame_find(received, len, FRAME_MAX_REPLY, &frame), FRAME_WHOLE);
    ck_assert(frame.size == len && memcmp(frame.payload, payload, sizeof payload) == 0);
    Meshpb__Request *copy = meshpb__request__unpack(NULL, frame.message_len, frame.message);
    ck_assert(copy && strcmp(copy->name, name) == 0);
    meshpb__request__free_unpacked(copy, NULL);
}
END_TEST

START_TEST(a_closed_socket_is_an_error_and_no_signal)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    struct outgoing_frame frame;
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    close(ends[1]);
    ck_assert(mesh_frame_pack(&frame, &request.base, NULL, 0));
    ck_assert(!mesh_frame_send(&frame, ends[0]) && errno == EPIPE);
    mesh_frame_free(&frame);
    close(ends[0]);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_frame_is_partial_until_its_last_byte);
    tcase_add_loop_test(tests, the_header_alone_shows_a_frame_to_be_too_large, 0,
                        ARRAY_LEN(headers));
    tcase_add_loop_test(tests, a_frame_sent_in_pieces_arrives_whole, 0, ARRAY_LEN(name_lengths));
    tcase_add_test(tests, a_closed_socket_is_an_error_and_no_signal);
}
