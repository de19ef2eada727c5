#include "admin/map/progress.h"

#include "abi/clock.h"
#include "admin/print.h"
#include "base/error.h"

#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define LONGEST_GUESS_S 3.6e6

void map_progress_init(struct map_progress *progress, uint64_t done, uint64_t failed)
{
    *progress = (struct map_progress){.done = done,
                                      .failed = failed,
                                      .done_before = done,
                                      .start = clock_now(),
                                      .on_terminal = isatty(STDERR_FILENO)};
}

static double seconds_of(const struct map_progress *progress, uint64_t now)
{
    return (double)(now - progress->start + 1) / (double)NS_PER_S;
}

static void describe_rest(char *out, size_t size, double done, double expected, double rate)
{
    double left = rate > 0 ? (expected - done) / rate : LONGEST_GUESS_S;
    unsigned s = left > 0 && left < LONGEST_GUESS_S ? (unsigned)(left + 0.999) : 0;

    if (left >= LONGEST_GUESS_S)
        snprintf(out, size, ", %d%%", (int)(100 * done / expected));
    else
        snprintf(out, size, ", %d%%, %u:%02u:%02u left", (int)(100 * done / expected), s / 3600,
                 s / 60 % 60, s % 60);
}

void map_progress_show(struct map_progress *progress, double expected, uint64_t now)
{
    double rate = (double)(progress->done - progress->done_before) / seconds_of(progress, now);
    struct winsize window = {0};
    char rest[64] = "", line[160];

    if (!progress->on_terminal)
        return;
    if (expected > 0)
        describe_rest(rest, sizeof rest, (double)progress->done, expected, rate);
    snprintf(line, sizeof line, "%" PRIu64 " done, %" PRIu64 " failed, %.*f/s%s", progress->done,
             progress->failed, rate < 100, rate, rest);
    /* A line that wraps could not be taken back. */
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col > 0 ? window.ws_col - 1 : 79, line);
    progress->is_shown = true;
}

void map_progress_hide(struct map_progress *progress)
{
    if (progress->is_shown)
        fputs(MAP_PROGRESS_ERASE, stderr);
    progress->is_shown = false;
}

void map_progress_sum_up(struct map_progress *progress, const char *name, uint64_t empties)
{
    char of_empties[64] = "";
    struct error note;

    map_progress_hide(progress);
    if (!progress->on_terminal && progress->failed == 0 && empties == 0)
        return;
    if (empties > 0)
        snprintf(of_empties, sizeof of_empties, "; %" PRIu64 " %s empty", empties,
                 empties == 1 ? "input was" : "inputs were");
    error_set(&note, "%" PRIu64 " ok, %" PRIu64 " failed, in %.1f s%s",
              progress->done - progress->failed, progress->failed,
              seconds_of(progress, clock_now()), of_empties);
    print_complaint(name, note.text);
    if (progress->interrupted == 0)
        return;
    error_set(&note,
              "%" PRIu64 " of the failures had only been interrupted; --retry-failed runs them "
              "again, and so does `retries` in the manifest",
              progress->interrupted);
    print_complaint(name, note.text);
}
