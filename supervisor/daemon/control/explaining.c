/*
 * The command that names a crash's frames, in a private supervisor. Any other leaves that to
 * meshadm, and so never reads a file that a worker has named.
 */
#include "base/array.h"
#include "daemon/control/commands.h"
#include "stacks/frames.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_FRAMES = 16,
    LONGEST_FRAME = 512,
};

/* It cannot be stopped, so it may outlive its request. */
struct explanation {
    struct job job;
    struct request *request; /* NULL once that is gone */
    const char *images;
    struct crash crash;
    char text[sizeof(struct crash) + (size_t)MOST_FRAMES * (LONGEST_FRAME + 16)];
};

static void name_frames(struct job *job)
{
    /* This thread's. Files stay open in it, since one bug tends to crash many calls. */
    static struct frame_namer namer = {.skips_runtime = true};
    static struct frames frames;
    struct explanation *explanation = CONTAINER_OF(job, struct explanation, job);
    Meshpb__CrashReport report = MESHPB__CRASH_REPORT__INIT;
    struct backtrace_message room;
    char frame[LONGEST_FRAME];

    crash_fill_report(&explanation->crash, &report, &room);
    report.image = explanation->crash.backtrace.image;
    namer.archive = explanation->images;
    frames_name(&namer, &report, &frames);
    for (size_t i = 0; i < frames.count && i < MOST_FRAMES; i++) {
        size_t len = strlen(explanation->text);

        frames_describe(&frames.list[i], frame, sizeof frame);
        snprintf(explanation->text + len, sizeof explanation->text - len, "%s\n  #%-2zu %s",
                 i == 0 ? "\nBacktrace:" : "", i, frame);
    }
}

static void on_named(struct job *job)
{
    struct explanation *explanation = CONTAINER_OF(job, struct explanation, job);
    Meshpb__Reply reply = MESHPB__REPLY__INIT;

    reply.message = explanation->text;
    if (explanation->request)
        request_reply(explanation->request, &reply, NULL, 0);
    free(explanation);
}

static bool abandon_explanation(struct request *request)
{
    ((struct explanation *)request->work)->request = NULL;
    return true;
}

void command_explain(struct request *request, const struct arguments *arguments)
{
    struct supervisor *supervisor = request->supervisor;
    const struct crash *crash =
        crashes_find(&arguments->program->crashes, arguments->message->cursor);
    struct explanation *explanation =
        supervisor->places.is_private && crash ? malloc(sizeof *explanation) : NULL;

    if (!explanation) {
        request_fail(request, MESHPB__STATUS__FAILED,
                     "only a private supervisor explains a crash, and only a recent one");
        return;
    }
    *explanation = (struct explanation){.job = {.work = name_frames, .done = on_named},
                                        .request = request,
                                        .images = supervisor->places.images,
                                        .crash = *crash};
    /* Nobody has chosen to look, so of a sandboxed worker only the image and /usr are believed. */
    explanation->crash.backtrace.has_write_paths = arguments->program->pool->manifest->sandbox;
    verdict_describe(&(struct verdict){.status = MESHPB__STATUS__CRASHED, .crash = crash}, true,
                     explanation->text, sizeof explanation->text);
    request_set_work(request, explanation, abandon_explanation);
    job_thread_add(&supervisor->host.reports.thread, &explanation->job);
}
