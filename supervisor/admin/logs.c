/* logs. */
#include "abi/clock.h"
#include "admin/admin.h"
#include "admin/print.h"
#include "base/date.h"

static void print_log_line(const struct invocation *in, const Meshpb__LogLine *line)
{
    char date[DATE_SIZE];

    date_format(date, line->time_ms);
    if (in->json)
        print_json(json_pack("{s:s, s:s, s:o, s:s}", "time", date, "program", line->program, "pid",
                             line->pid ? json_integer(line->pid) : json_null(), "text",
                             line->text));
    else if (line->pid)
        printf("%s %s[%d]: %s\n", date, line->program, line->pid, line->text);
    else
        printf("%s %s: %s\n", date, line->program, line->text);
}

int run_logs(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    uint64_t deadline = clock_after_ms(in->timeout_ms);
    uint64_t last = UINT64_MAX; /* the newest line when we began, or a busy log would have no end */

    request.follow = in->follow;
    for (;;) {
        mesh_status status = admin_ask(in, &request, NULL, 0, deadline);

        if (status != MESH_CALL_OK)
            return admin_fail(in, status,
                              status == MESH_CALL_TIMED_OUT ? "timed out" : admin_message(in));

        const Meshpb__Reply *reply = in->link.reply;
        for (size_t i = 0; i < reply->n_lines; i++)
            print_log_line(in, reply->lines[i]);
        request.cursor = reply->cursor;
        if (reply->newest < last)
            last = reply->newest;
        if (fflush(stdout) != 0 || (!in->follow && (reply->n_lines == 0 || reply->cursor >= last)))
            return EXIT_DONE;
        if (!in->follow) /* a pager may have held us up for any time */
            deadline = clock_after_ms(in->timeout_ms);
        else if (clock_now() >= deadline)
            return admin_fail(in, MESH_CALL_TIMED_OUT, "timed out");
    }
}
