/* Inputs queue up ahead of the nodes, so that none ever waits for us. */
#include "admin/map/loop.h"

#include "admin/map/order.h"
#include "admin/map/raw.h"
#include "base/array.h"

#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#define CHECK_NS     (200 * NS_PER_MS) /* between checks of the room, and of the progress */
#define RETRY_NS     (5 * NS_PER_MS)   /* when the program was busy */
#define FLUSH_NS     (5 * NS_PER_MS)
#define WIND_DOWN_NS NS_PER_S

enum {
    MOST_CRASHES = 100,
    QUEUE_DEPTH = 64,
    QUEUE_BYTES = 16 << 20,
    FLUSH_BYTES = 64 * 1024,
    LONGEST_WAIT_MS = 50, /* a signal does not end a runner's wait */
    SHORT_WAITS = 50,     /* of a millisecond, before we ask for the runner's descriptor */
};

struct flight {
    struct map_input input;
    struct buffer text;
    uint64_t id, turn;
    uint64_t place; /* the hash of its output's, under --out-dir */
    size_t bytes;
    struct map_draft draft;
    TAILQ_ENTRY(flight) link;
};

TAILQ_HEAD(flights, flight);

struct loop {
    struct map_batch *batch;
    struct map_runner *runner;
    uint64_t now;

    struct flight flights[MAP_MAX_FLIGHTS];
    struct flights unused, unsent, sent; /* the last is oldest first */
    size_t out, bytes_out;               /* of those sent */
    size_t room, depth;                  /* how many can run, and how many we send */
    struct buffer file;
    uint64_t turns; /* inputs that have been taken */
    struct map_order order;

    enum map_supply supply;
    unsigned crashes, short_waits;
    uint64_t check_at, show_at, flush_at, send_at, end_at;
    bool cannot_record;
    mesh_status status;
    struct error *why;
};

/* The same one again ends us at once, which loses nothing that is recorded. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction before;

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            admin_catch_signal(numbers[i], SA_RESETHAND);
}

/* Nothing more is sent. What is in flight gets a moment, so that it need not run twice. */
static void stop(struct loop *loop, mesh_status status, const char *why)
{
    if (loop->status != MESH_CALL_OK)
        return;
    loop->status = status;
    loop->end_at = loop->now + WIND_DOWN_NS;
    error_set(loop->why, "%s", why);
}

static bool write_lines(struct loop *loop, bool is_last, struct error *error)
{
    struct map_results *results = &loop->batch->results;
    size_t ready;

    if (fflush(stdout) != 0 || ferror(stdout)) /* which has what --raw has printed */
        return error_errno(error, "cannot write to standard output");
    if (!map_outputs_sync(&loop->batch->outputs, results->pending.len, is_last, &ready, error))
        return false;
    if (!results->path && ready > 0 && loop->batch->progress.is_shown && isatty(STDOUT_FILENO))
        map_progress_hide(&loop->batch->progress);
    if (!map_results_flush(results, ready, error))
        return false;
    if (results->pending.len > 0)
        loop->flush_at = loop->now + FLUSH_NS;
    return !is_last || map_results_sync(results, error);
}

static void flush_lines(struct loop *loop, bool is_last)
{
    struct error error;

    loop->flush_at = CLOCK_NEVER;
    /* A line that came after half of one would make that half permanent. */
    if (loop->cannot_record || write_lines(loop, is_last, &error))
        return;
    loop->cannot_record = true;
    loop->status = MESH_CALL_OK; /* this matters more than any earlier reason */
    stop(loop, MESH_CALL_FAILED, error.text);
}

/* With --raw, standard output has no lines. */
static bool tell(struct map_batch *batch, const struct map_input *input,
                 const struct map_reply *reply)
{
    const struct map_options *options = &batch->in->map;

    if (options->is_raw)
        map_raw_print(&batch->progress, input, reply);
    return (options->is_raw && !options->results) ||
           map_line_append(&batch->results.pending, input, reply);
}

static void record_now(void *context, const struct map_input *input, const struct map_reply *reply)
{
    struct loop *loop = context;
    struct map_batch *batch = loop->batch;

    if (!tell(batch, input, reply)) {
        stop(loop, MESH_CALL_FAILED, "out of memory");
        return;
    }
    batch->progress.done++;
    batch->progress.failed += reply->call.status != MESH_CALL_OK;
    batch->progress.interrupted += reply->call.status == MESH_CALL_INTERRUPTED;
    loop->flush_at = clock_earlier(loop->flush_at, loop->now + FLUSH_NS);
    if (batch->results.pending.len >= FLUSH_BYTES)
        flush_lines(loop, false);
}

static void record(struct loop *loop, const struct flight *flight, const struct map_reply *reply)
{
    if (!loop->batch->in->map.keeps_order)
        record_now(loop, &flight->input, reply);
    else if (!map_order_put(&loop->order, flight->turn, &flight->input, reply, record_now, loop))
        stop(loop, MESH_CALL_FAILED, "out of memory");
}

static void record_failure(struct loop *loop, const struct flight *flight, mesh_status status,
                           bool started, const char *why)
{
    record(loop, flight,
           &(struct map_reply){.call = {.status = status, .started = started, .message = why}});
}

static void release(struct loop *loop, struct flight *flight)
{
    map_outputs_discard(&flight->draft);
    if (flight->text.capacity > FLUSH_BYTES)
        buffer_free(&flight->text);
    TAILQ_INSERT_HEAD(&loop->unused, flight, link);
}

static enum map_supply next_input(struct map_batch *batch, struct map_input *input,
                                  struct error *error)
{
    enum map_supply supply = map_resume_next(&batch->resume, input, error);

    if (supply != MAP_END)
        return supply;
    while ((supply = map_inputs_next(&batch->inputs, false, input, error)) == MAP_GOT &&
           input->is_blank)
        if (admin_signal)
            return MAP_STARVED;
    return supply;
}

/* Copies the next input into a flight that has yet to be sent. */
static bool take_input(struct loop *loop)
{
    struct flight *flight = TAILQ_FIRST(&loop->unused);
    struct map_input *input = &flight->input;
    struct error error;

    loop->supply = next_input(loop->batch, input, &error);
    if (loop->supply == MAP_BROKEN)
        stop(loop, MESH_CALL_FAILED, error.text);
    if (loop->supply != MAP_GOT)
        return false;
    flight->text.len = 0;
    if (!buffer_append(&flight->text, input->text, input->len)) {
        stop(loop, MESH_CALL_FAILED, "out of memory");
        return false;
    }
    flight->turn = loop->turns++;
    input->text = flight->text.data ? flight->text.data : "";
    TAILQ_REMOVE(&loop->unused, flight, link);
    TAILQ_INSERT_TAIL(&loop->unsent, flight, link);
    return true;
}

/* An input in flight has no file yet to show that its place is taken. A repeat is no conflict. */
static bool claim_place(struct loop *loop, struct flight *flight, struct error *error)
{
    const struct flight *other;
    struct map_place place;

    if (!map_place_find(&place, &loop->batch->outputs.places, &flight->input, error))
        return false;
    flight->place = map_place_hash(&place);
    TAILQ_FOREACH (other, &loop->sent, link)
        if (other->place == flight->place && other->input.hash != flight->input.hash)
            return map_place_refuse_shared(&place, error);
    return map_place_check(&place, error);
}

/* OK, or the verdict of an input that cannot be sent. */
static mesh_status prepare(struct loop *loop, struct flight *flight, struct error *error)
{
    struct map_input *input = &flight->input;
    const struct map_options *options = &loop->batch->in->map;

    if (!options->files && input->is_cut) {
        error_set(error, "the request is larger than its limit of %zu bytes",
                  loop->runner->request_limit);
        return MESH_CALL_TOO_LARGE;
    }
    if (options->files && !map_inputs_read_file(input, &loop->file, error))
        return errno == EFBIG ? MESH_CALL_TOO_LARGE : MESH_CALL_FAILED;
    return !options->out_dir || claim_place(loop, flight, error) ? MESH_CALL_OK : MESH_CALL_FAILED;
}

/* False if the runner wants it later. */
static bool send_input(struct loop *loop, struct flight *flight)
{
    const struct buffer *body = loop->batch->in->map.files ? &loop->file : &flight->text;
    struct error error;
    mesh_status status = prepare(loop, flight, &error);

    if (status == MESH_CALL_OK &&
        !(flight->id = loop->runner->submit(loop->runner, &flight->input, body->data, body->len)))
        return false;
    TAILQ_REMOVE(&loop->unsent, flight, link);
    if (status == MESH_CALL_TOO_LARGE && loop->runner->too_large)
        error_set(&error, "%s", loop->runner->too_large);
    if (status != MESH_CALL_OK) {
        record_failure(loop, flight, status, false, error.text);
        release(loop, flight);
        return true;
    }
    flight->bytes = body->len;
    loop->bytes_out += body->len;
    loop->out++;
    TAILQ_INSERT_TAIL(&loop->sent, flight, link);
    return true;
}

/* Large requests do not queue far ahead, and nor does anything during a run of crashes. */
static bool has_room(const struct loop *loop)
{
    return loop->out < loop->depth && (loop->bytes_out < QUEUE_BYTES || loop->out <= loop->room) &&
           (loop->crashes == 0 || loop->out + loop->crashes < MOST_CRASHES);
}

static bool has_unsent(const struct loop *loop)
{
    return !TAILQ_EMPTY(&loop->unsent);
}

static bool may_take_input(const struct loop *loop)
{
    return !TAILQ_EMPTY(&loop->unused) &&
           (!loop->batch->in->map.keeps_order || map_order_has_room(&loop->order, loop->turns));
}

/* One input is read ahead, which tells whether any are left. Returns whether to go on at once. */
static bool send_inputs(struct loop *loop)
{
    for (size_t i = 0; i < QUEUE_DEPTH; i++)
        if (loop->status != MESH_CALL_OK ||
            !(has_unsent(loop) ||
              (loop->supply != MAP_END && may_take_input(loop) && take_input(loop))) ||
            !has_room(loop) || loop->now < loop->send_at ||
            !send_input(loop, TAILQ_FIRST(&loop->unsent)))
            return false;
    return true;
}

/* If it fails, the input is dealt with. */
static bool write_output(struct loop *loop, struct flight *flight, const mesh_reply *piece)
{
    struct error error;

    if (map_outputs_write(&loop->batch->outputs, &flight->input, &flight->draft, piece, &error))
        return true;
    if (errno == ENOSPC || errno == EDQUOT)
        stop(loop, MESH_CALL_FAILED, error.text); /* with no line, so that it is resumed */
    else
        record_failure(loop, flight, MESH_CALL_FAILED, true, error.text);
    return false;
}

static void record_success(struct loop *loop, struct flight *flight, struct map_reply *reply)
{
    const struct map_outputs *outputs = &loop->batch->outputs;

    if (outputs->path && !write_output(loop, flight, &reply->call))
        return;
    reply->file = outputs->path ? outputs->written : NULL;
    reply->file_hash = outputs->written_hash;
    record(loop, flight, reply);
}

static bool ends_the_batch(mesh_status status)
{
    return status == MESH_CALL_NOT_RUNNING || status == MESH_CALL_NO_PROGRAM ||
           status == MESH_CALL_DENIED || status == MESH_CALL_DISCONNECTED;
}

/*
 * What certainly never ran, through no fault of its own, has no verdict yet. Nor has what was in
 * flight when the supervisor went, most of which never ran either. That is left for --resume.
 */
static bool may_go_again(const mesh_reply *call)
{
    if (call->status == MESH_CALL_DISCONNECTED)
        return true;
    return !call->started &&
           (call->status == MESH_CALL_BUSY || call->status == MESH_CALL_INTERRUPTED ||
            ends_the_batch(call->status));
}

static void count_crashes(struct loop *loop, mesh_status status)
{
    if (status == MESH_CALL_OK || status == MESH_CALL_FAILED)
        loop->crashes = 0;
    if (status == MESH_CALL_CRASHED && ++loop->crashes == MOST_CRASHES)
        stop(loop, MESH_CALL_CRASHED, "stopped after 100 crashes in a row");
}

static void hold_back(struct loop *loop, struct flight *flight)
{
    map_outputs_discard(&flight->draft);
    TAILQ_INSERT_HEAD(&loop->unsent, flight, link);
    loop->depth = loop->out > 0 ? loop->out : 1;
    loop->send_at = loop->now + RETRY_NS;
}

static void land(struct loop *loop, struct flight *flight)
{
    TAILQ_REMOVE(&loop->sent, flight, link);
    loop->out--;
    loop->bytes_out -= flight->bytes;
}

static void take_piece(struct loop *loop, struct flight *flight, const mesh_reply *piece)
{
    if (write_output(loop, flight, piece))
        return;
    loop->runner->cancel(loop->runner, flight->id);
    land(loop, flight);
    release(loop, flight);
}

static void take_verdict(struct loop *loop, struct flight *flight, struct map_reply *reply)
{
    land(loop, flight);
    count_crashes(loop, reply->call.status);
    if (ends_the_batch(reply->call.status))
        stop(loop, reply->call.status, reply->call.message);

    if (may_go_again(&reply->call)) {
        hold_back(loop, flight);
        return;
    }
    map_crash_summary_note(&loop->batch->crash_summary, loop->batch->in, &reply->call);
    if (loop->batch->in->private) /* its reports end with it */
        reply->call.crash_id = 0;
    if (reply->call.status == MESH_CALL_OK)
        record_success(loop, flight, reply);
    else
        record(loop, flight, reply);
    release(loop, flight);
}

static void take_reply(struct loop *loop, struct map_reply *reply)
{
    struct flight *flight = TAILQ_FIRST(&loop->sent);

    while (flight && flight->id != reply->call.id)
        flight = TAILQ_NEXT(flight, link);
    if (flight && reply->call.more)
        take_piece(loop, flight, &reply->call);
    else if (flight)
        take_verdict(loop, flight, reply);
}

/*
 * Takes all that have come, since sending in bursts keeps us out of the nodes' cache lines. But a
 * stream may never pause.
 */
static bool collect(struct loop *loop, int wait_ms)
{
    struct map_reply reply;
    bool any = false;

    for (size_t i = 0; i < MAP_MAX_FLIGHTS && loop->out > 0 &&
                       loop->runner->next(loop->runner, any ? 0 : wait_ms, &reply);
         i++) {
        if (!any)
            loop->now = clock_now();
        take_reply(loop, &reply);
        any = true;
    }
    return any;
}

/* Lets the runner look after itself, and asks how much it can take. */
static void check_runner(struct loop *loop)
{
    struct map_runner *runner = loop->runner;
    struct error error;
    mesh_status status = runner->tend ? runner->tend(runner, &error) : MESH_CALL_OK;

    if (status != MESH_CALL_OK)
        stop(loop, status, error.text);
    loop->room = runner->room(runner);
    loop->depth = MIN(MAX(2 * loop->room, QUEUE_DEPTH), MAP_MAX_FLIGHTS);
    loop->check_at = loop->now + CHECK_NS;
}

static void do_periodic_work(struct loop *loop)
{
    struct map_batch *batch = loop->batch;

    loop->now = clock_now();
    if (admin_signal)
        stop(loop, MESH_CALL_FAILED, "interrupted");
    if (loop->now >= loop->flush_at)
        flush_lines(loop, false);
    if (loop->now >= loop->check_at && loop->status == MESH_CALL_OK)
        check_runner(loop);
    if (loop->now >= loop->show_at) {
        map_progress_show(&batch->progress, map_inputs_expected(&batch->inputs), loop->now);
        loop->show_at = loop->now + CHECK_NS;
    }
}

static int wait_ms_of(const struct loop *loop)
{
    uint64_t until = clock_earlier(loop->now + LONGEST_WAIT_MS * NS_PER_MS, loop->flush_at);

    if (loop->send_at > loop->now)
        until = clock_earlier(until, loop->now + RETRY_NS);
    return until > loop->now ? (int)((until - loop->now + NS_PER_MS - 1) / NS_PER_MS) : 0;
}

/* A pipe that runs dry for a moment is not worth the price of the runner's descriptor. */
static void wait_for_news(struct loop *loop)
{
    bool wants_input = loop->supply == MAP_STARVED && !has_unsent(loop) &&
                       loop->status == MESH_CALL_OK && may_take_input(loop);
    struct pollfd watched[] = {{wants_input ? STDIN_FILENO : -1, POLLIN, 0}, {-1, POLLIN, 0}};

    if (loop->out == 0) {
        flush_lines(loop, false);
        poll(watched, 1, wait_ms_of(loop));
    } else if (!wants_input) {
        collect(loop, wait_ms_of(loop));
    } else if (loop->short_waits < SHORT_WAITS) {
        loop->short_waits = collect(loop, 1) ? 0 : loop->short_waits + 1;
    } else {
        watched[1].fd = loop->runner->descriptor(loop->runner);
        if (!collect(loop, 0))
            poll(watched, 2, wait_ms_of(loop));
    }
}

static bool is_over(const struct loop *loop)
{
    if (loop->status != MESH_CALL_OK)
        return loop->out == 0 || loop->now >= loop->end_at || loop->cannot_record;
    return loop->supply == MAP_END && !has_unsent(loop) && loop->out == 0;
}

mesh_status map_loop_run(struct map_batch *batch, struct error *error)
{
    struct loop loop = {.batch = batch,
                        .runner = &batch->runner,
                        .file.limit = batch->runner.request_limit,
                        .flush_at = CLOCK_NEVER,
                        .why = error};

    TAILQ_INIT(&loop.unused);
    TAILQ_INIT(&loop.unsent);
    TAILQ_INIT(&loop.sent);
    for (size_t i = 0; i < MAP_MAX_FLIGHTS; i++) {
        loop.flights[i].text.limit = SIZE_MAX / 2;
        release(&loop, &loop.flights[i]);
    }
    catch_signals();
    for (;;) {
        do_periodic_work(&loop);
        bool has_more = send_inputs(&loop);
        if (is_over(&loop))
            break;
        if (has_more)
            collect(&loop, 0);
        else
            wait_for_news(&loop);
    }
    flush_lines(&loop, true);
    for (size_t i = 0; i < MAP_MAX_FLIGHTS; i++) {
        map_outputs_discard(&loop.flights[i].draft);
        buffer_free(&loop.flights[i].text);
    }
    map_order_free(&loop.order);
    buffer_free(&loop.file);
    return loop.status;
}
