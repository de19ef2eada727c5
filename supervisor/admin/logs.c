/* logs. It holds a page of each log, and merges them by their lines' numbers. */
#include "admin/admin.h"
#include "admin/print.h"
#include "base/date.h"

#include <stdlib.h>
#include <string.h>

/* Where the merge is in one log. */
struct source {
    const char *name;
    uint64_t cursor;     /* after the page */
    Meshpb__Reply *page; /* or NULL */
    size_t next;
};

struct reader {
    struct invocation *in;
    uint64_t deadline; /* under -f */
    int code;          /* of the first failure, after which nothing is asked */
    bool quiet;        /* while it only counts */

    Meshpb__Reply *names;
    struct source *sources;
    uint64_t until;
};

static void print_log_line(const struct invocation *in, const Meshpb__LogLine *line)
{
    char date[DATE_SIZE];

    date_format(date, line->time_ms);
    /* Escaped again, since anything may have got into a file. */
    if (in->json) {
        print_json(json_pack("{s:s, s:s, s:o, s:o}", "time", date, "program", line->program, "pid",
                             line->pid ? json_integer(line->pid) : json_null(), "text",
                             print_json_text(line->text)));
        return;
    }
    if (line->pid)
        printf("%s %s[%d]: ", date, line->program, line->pid);
    else
        printf("%s %s: ", date, line->program);
    print_text(stdout, line->text, strlen(line->text), "");
    putchar('\n');
}

static void drop_reply(Meshpb__Reply **reply)
{
    meshpb__reply__free_unpacked(*reply, NULL);
    *reply = NULL;
}

/* Returns a reply to keep, or NULL after a failure. */
static Meshpb__Reply *ask(struct reader *reader, Meshpb__Request *request)
{
    struct invocation *in = reader->in;

    if (reader->code == EXIT_DONE && fflush(stdout) != 0)
        reader->code = EXIT_REFUSED; /* main reports it */
    if (reader->code != EXIT_DONE)
        return NULL;

    /* Without -f each request gets the whole time, since a pager may hold us up for any. */
    uint64_t deadline = in->follow ? reader->deadline : clock_after_ms(in->timeout_ms);
    mesh_status status = in->follow && in->link.fd >= 0 && clock_now() >= deadline
                             ? MESH_CALL_TIMED_OUT
                             : admin_ask(in, request, NULL, 0, deadline);
    if (status != MESH_CALL_OK) {
        reader->code =
            admin_fail(in, status, status == MESH_CALL_TIMED_OUT ? "timed out" : admin_message(in));
        return NULL;
    }

    Meshpb__Reply *reply = in->link.reply;
    in->link.reply = NULL;
    if (reply->log_notice[0] && !reader->quiet)
        print_complaint(request->log[0] ? request->log : in->name, reply->log_notice);
    return reply;
}

static const Meshpb__LogLine *peek(struct reader *reader, struct source *source)
{
    while (!source->page || source->next == source->page->n_lines) {
        Meshpb__Request request = MESHPB__REQUEST__INIT;

        drop_reply(&source->page);
        request.log = (char *)source->name;
        request.cursor = source->cursor;
        request.until = reader->until;
        if (source->cursor >= reader->until || !(source->page = ask(reader, &request)))
            return NULL;
        source->cursor = source->page->cursor;
        source->next = 0;
    }
    return source->page->lines[source->next];
}

/* It lasts until the next call. NULL at the end, and after a failure. */
static const Meshpb__LogLine *next_line(struct reader *reader)
{
    const Meshpb__LogLine *oldest = NULL;
    struct source *from = NULL;

    for (size_t i = 0; i < reader->names->n_logs; i++) {
        const Meshpb__LogLine *line = peek(reader, &reader->sources[i]);

        if (line && (!oldest || line->number < oldest->number)) {
            oldest = line;
            from = &reader->sources[i];
        }
    }
    if (!from || reader->code != EXIT_DONE)
        return NULL;
    from->next++;
    return oldest;
}

/* Makes next_line give those numbered above `cursor`, up to `until`. */
static void select_lines(struct reader *reader, uint64_t cursor, uint64_t until)
{
    reader->until = until;
    for (size_t i = 0; i < reader->names->n_logs; i++) {
        drop_reply(&reader->sources[i].page);
        reader->sources[i] = (struct source){.name = reader->names->logs[i], .cursor = cursor};
    }
}

static uint64_t count_lines(struct reader *reader, uint64_t cursor, uint64_t until)
{
    uint64_t count = 0;

    select_lines(reader, cursor, until);
    while (next_line(reader))
        count++;
    return count;
}

static uint64_t skip_lines(struct reader *reader, uint64_t cursor, uint64_t until, uint64_t count)
{
    select_lines(reader, cursor, until);
    for (const Meshpb__LogLine *line; count > 0 && (line = next_line(reader)); count--)
        cursor = line->number;
    return cursor;
}

/* The cursor before the last lines. Other logs take numbers too, so it looks ever further back. */
static uint64_t find_tail(struct reader *reader, uint64_t wanted)
{
    uint64_t until = reader->names->newest;

    for (uint64_t span = wanted; wanted > 0 && until > 0; span *= 2) {
        uint64_t cursor = until > span ? until - span : 0;
        uint64_t count = count_lines(reader, cursor, until);

        if (count > wanted)
            return skip_lines(reader, cursor, until, count - wanted);
        wanted -= count;
        until = cursor;
    }
    return until;
}

/* Prints up to the line that is newest now, or a busy log would have no end. Returns its number. */
static uint64_t print_round(struct reader *reader, uint64_t cursor)
{
    if (cursor == 0 && reader->in->has_lines) {
        reader->quiet = true;
        cursor = find_tail(reader, reader->in->lines);
        reader->quiet = false;
    }
    select_lines(reader, cursor, reader->names->newest);
    for (const Meshpb__LogLine *line; (line = next_line(reader));)
        print_log_line(reader->in, line);
    select_lines(reader, 0, 0); /* frees the pages */
    return reader->names->newest;
}

int run_logs(struct invocation *in)
{
    struct reader reader = {.in = in, .deadline = clock_after_ms(in->timeout_ms)};
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    while ((reader.names = ask(&reader, &request))) {
        reader.sources = calloc(reader.names->n_logs + 1, sizeof *reader.sources);
        if (reader.sources)
            request.cursor = print_round(&reader, request.cursor);
        else
            reader.code = admin_fail(in, MESH_CALL_FAILED, "out of memory");
        free(reader.sources);
        drop_reply(&reader.names);
        if (!in->follow)
            break;
    }
    return reader.code;
}
