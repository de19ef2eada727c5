#include "daemon/logs/log_tidy.h"

#include "base/array.h"
#include "base/descriptors.h"
#include "daemon/logs/log_folder.h"
#include "daemon/logs/log_packed.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RETRY_TICKS = 5
};

static void fail(struct log_tidier *tidier, const char *action, const struct log_file *file)
{
    char path[PATH_MAX];

    tidier->failed = true;
    error_errno(&tidier->error, "cannot %s %s", action,
                file ? log_folder_path(path, tidier->folder, file) : tidier->folder);
}

static bool write_part(const char *folder, const struct log_file *file, const struct log_file *part)
{
    char path[PATH_MAX];
    int in = log_folder_open(folder, file);
    int out = in < 0 ? -1
                     : open(log_folder_path(path, folder, part),
                            O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = out >= 0 && log_packed_write(in, out) && fsync(out) == 0;

    descriptors_close(&in);
    descriptors_close(&out);
    return ok;
}

static bool compress(struct log_tidier *tidier, const struct log_file *file)
{
    const char *folder = tidier->folder;
    struct log_file part = *file;

    part.kind = LOG_FILE_PART;
    /* Without the sync, a power cut could keep the unlink and lose the rename. */
    if (write_part(folder, file, &part) && log_folder_rename(folder, &part, LOG_FILE_PACKED) &&
        files_sync(folder, NULL) && log_folder_remove(folder, file))
        return true;
    fail(tidier, "compress", file);
    log_folder_remove(folder, &part);
    return false;
}

/* Oldest first, so that a kill leaves no hole. It leaves in the listing the files that stay. */
static void prune(struct log_tidier *tidier, struct log_listing *listing)
{
    struct log_file *files = listing->files;
    size_t kept = 0;

    for (size_t i = 0; i < listing->count; i++) {
        uint64_t last = files[i].last;
        unsigned newer = 0;

        /* A file that is there both plain and compressed counts once. */
        for (size_t j = i + 1; j < listing->count && files[j].kind != LOG_FILE_CURRENT &&
                               strcmp(files[j].name, files[i].name) == 0 && newer < tidier->keep;
             j++) {
            if (files[j].kind != LOG_FILE_PART && files[j].last != last) {
                newer++;
                last = files[j].last;
            }
        }
        if (newer < tidier->keep && files[i].kind != LOG_FILE_PART)
            files[kept++] = files[i];
        else if (!log_folder_remove(tidier->folder, &files[i]))
            fail(tidier, "remove", &files[i]);
    }
    listing->count = kept;
}

/* One file is compressed in a round, so that pruning never waits for more than that. */
static void tidy(struct job *job)
{
    struct log_tidier *tidier = CONTAINER_OF(job, struct log_tidier, job);
    struct log_listing listing;

    tidier->progressed = tidier->failed = false;
    if (!log_folder_list(tidier->folder, NULL, &listing))
        fail(tidier, "list", NULL);
    prune(tidier, &listing);
    for (size_t i = 0; i < listing.count && !tidier->progressed; i++)
        if (listing.files[i].kind == LOG_FILE_PLAIN)
            tidier->progressed = compress(tidier, &listing.files[i]);
    free(listing.files);
}

static void on_tidied(struct job *job)
{
    struct log_tidier *tidier = CONTAINER_OF(job, struct log_tidier, job);

    if (tidier->failed && !tidier->in_trouble)
        tidier->on_trouble(tidier, tidier->error.text);
    tidier->in_trouble = tidier->failed;
    tidier->ticks_to_retry = tidier->failed ? RETRY_TICKS : 0;
    if (tidier->progressed || tidier->wanted)
        log_tidier_wake(tidier);
}

void log_tidier_wake(struct log_tidier *tidier)
{
    tidier->wanted = tidier->thread.unfinished > 0;
    if (!tidier->wanted)
        job_thread_add(&tidier->thread, &tidier->job);
}

bool log_tidier_start(struct log_tidier *tidier, struct ev_loop *loop, struct error *error)
{
    tidier->job = (struct job){.work = tidy, .done = on_tidied};
    /* Not at once: at start-up, the descriptors that it opens would be counted as inherited. */
    tidier->ticks_to_retry = 1;
    return job_thread_start(&tidier->thread, loop, error);
}

void log_tidier_tick(struct log_tidier *tidier)
{
    if (tidier->ticks_to_retry > 0 && --tidier->ticks_to_retry == 0)
        log_tidier_wake(tidier);
}
