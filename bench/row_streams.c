/* Streams: a piece's delay beside a call's, rates beside a pipe's, and memory behind a slow reader.
 */
#include "abi/clock.h"
#include "base/files.h"
#include "bench/family.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"
#include "bench/streamer.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ROUNDS = 15,
    SAMPLES = 5000,
    SMALL = 16,
    GIB_PIECES = (1 << 30) / STREAMER_LARGEST,
    PIECES_PER_PAUSE = 64,
};

static mesh_client *start(pid_t *supervisor)
{
    house_add(0, "streamer", 1, "request_bytes = 65536\n");
    *supervisor = house_start(0, 1, "");
    return house_open(0);
}

static void check_piece(const uint8_t *piece, size_t size, uint64_t number)
{
    if (memcmp(piece + size - sizeof number, &number, sizeof number) != 0)
        run_fail("a piece is wrong");
}

static const uint8_t *next_piece(mesh_client *client, size_t size, uint64_t number)
{
    const mesh_reply *reply = mesh_client_next(client, -1);

    if (!reply->more || reply->len != size)
        run_fail("a stream ended early: %s", reply->message);
    check_piece(reply->data, size, number);
    return reply->data;
}

static void await_verdict(mesh_client *client)
{
    const mesh_reply *reply = mesh_client_next(client, -1);

    if (reply->more || reply->status != MESH_CALL_OK)
        run_fail("a stream did not end well: %s", reply->message);
}

static double piece_delay_ns(mesh_client *client)
{
    const struct stream_order order = {.count = SAMPLES, .size = 64, .gap_ns = 2000};
    static double each[SAMPLES];

    mesh_client_submit_stream(client, 0, &order, sizeof order, -1);
    for (size_t i = 0; i < SAMPLES; i++) {
        uint64_t sent;

        memcpy(&sent, next_piece(client, order.size, i), sizeof sent);
        each[i] = (double)(clock_now() - sent);
    }
    await_verdict(client);
    return report_quantile(each, SAMPLES, 0.5);
}

/* Each is timed, so that both figures hold one reading of the clock. */
static double call_ns(mesh_client *client)
{
    const struct stream_order order = {0};
    static double each[SAMPLES];

    for (size_t i = 0; i < SAMPLES; i++) {
        uint64_t begun = clock_now();

        if (mesh_client_call(client, 0, &order, sizeof order, -1, NULL) != MESH_CALL_OK)
            run_fail("a call failed");
        each[i] = (double)(clock_now() - begun);
    }
    return report_quantile(each, SAMPLES, 0.5);
}

static double per_second(uint64_t count, uint64_t begun)
{
    return (double)count * (double)NS_PER_S / (double)(clock_now() - begun);
}

static double stream_rate(mesh_client *client, struct stream_order order)
{
    uint64_t begun = clock_now();

    mesh_client_submit_stream(client, 0, &order, sizeof order, -1);
    for (uint64_t i = 0; i < order.count; i++)
        next_piece(client, order.size, i);
    await_verdict(client);
    return per_second(order.count, begun);
}

__attribute__((noreturn)) static void fill_pipe(int fd, struct stream_order order)
{
    static uint8_t piece[STREAMER_LARGEST];

    for (uint64_t i = 0; i < order.count; i++) {
        streamer_mark(piece, order.size, i);
        files_write_all(fd, piece, order.size);
    }
    _exit(EXIT_SUCCESS);
}

/* A write for each piece. The reader takes all that waits at once, and has no framing to undo. */
static double pipe_rate(struct stream_order order)
{
    static uint8_t bytes[STREAMER_LARGEST];
    uint64_t seen = 0, begun = clock_now();
    size_t held = 0, at;
    int ends[2];

    run_check(pipe(ends) == 0, "make a pipe");
    pid_t writer = child_fork();
    if (writer == 0)
        fill_pipe(ends[1], order);
    close(ends[1]);
    while (seen < order.count) {
        ssize_t len = read(ends[0], bytes + held, sizeof bytes - held);

        run_check(len > 0, "read the pipe");
        for (held += (size_t)len, at = 0; held - at >= order.size; at += order.size)
            check_piece(bytes + at, order.size, seen++);
        memmove(bytes, bytes + at, held -= at);
    }
    double rate = per_second(order.count, begun);
    close(ends[0]);
    waitpid(writer, NULL, 0);
    return rate;
}

static void compare_rates(mesh_client *client, struct stream_order order, const char *what,
                          double unit, const char *target, double ratio)
{
    double ours[ROUNDS], theirs[ROUNDS];

    for (size_t i = 0; i < ROUNDS; i++) {
        ours[i] = stream_rate(client, order) * unit;
        theirs[i] = pipe_rate(order) * unit;
    }
    double our = report_quantile(ours, ROUNDS, 0.5), their = report_quantile(theirs, ROUNDS, 0.5);
    report_amount(what, our, their, target, our >= ratio * their);
}

void row_stream(unsigned nodes)
{
    double pieces[ROUNDS], calls[ROUNDS];
    pid_t supervisor;
    mesh_client *client = start(&supervisor);

    (void)nodes;
    for (size_t i = 0; i < ROUNDS; i++) {
        calls[i] = call_ns(client);
        pieces[i] = piece_delay_ns(client);
    }
    double piece = report_quantile(pieces, ROUNDS, 0.5), call = report_quantile(calls, ROUNDS, 0.5);
    report_columns("a piece", "a call");
    report_amount("ns from emit to the caller", piece, call, "at most 1", piece <= call);
    report_amounts("pipe");
    compare_rates(client, (struct stream_order){.count = 200000, .size = SMALL},
                  "16-byte pieces, millions a second", 1e-6, "at least 5", 5);
    compare_rates(client, (struct stream_order){.count = 4000, .size = STREAMER_LARGEST},
                  "64 KiB pieces, GB a second", STREAMER_LARGEST / 1e9, "at least 2", 2);
}

/* Of the caller, the supervisor and the worker, sampled at every 64 MiB. */
static double peak_mb(mesh_client *client, const struct family *family, uint64_t gib)
{
    const struct stream_order order = {.count = gib * GIB_PIECES, .size = STREAMER_LARGEST};
    uint64_t peak = 0;

    mesh_client_submit_stream(client, 0, &order, sizeof order, -1);
    for (uint64_t i = 0; i < order.count; i++) {
        next_piece(client, order.size, i);
        if (i % PIECES_PER_PAUSE == 0)
            run_sleep_ms(1);

        uint64_t bytes = i % (GIB_PIECES / 16) == 0 ? family_pss_bytes(family) : 0;
        peak = bytes > peak ? bytes : peak;
    }
    await_verdict(client);
    return (double)peak / 1e6;
}

void row_long_stream(unsigned nodes)
{
    struct family family = {0};
    pid_t supervisor;
    mesh_client *client = start(&supervisor);

    (void)nodes;
    family_add(&family, getpid());
    family_add_tree(&family, supervisor);
    double shorter = peak_mb(client, &family, 1), longer = peak_mb(client, &family, 10);
    report_columns("10 GiB", "1 GiB");
    report_amount("peak PSS, MB", longer, shorter, "the same", longer <= 1.1 * shorter);
}
