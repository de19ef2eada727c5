#include "admin/map/results.h"

#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool lock_file(const struct map_results *results, int fd, struct error *error)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return error_set(error, "another meshadm map is writing to %s", results->path);
    return error_errno(error, "cannot lock %s", results->path);
}

/* Until the file that we hold is the one with the name: its last holder may have replaced it. */
static bool open_locked(struct map_results *results, struct stat *ours, struct error *error)
{
    for (struct stat named;; close(results->fd)) {
        results->fd = open(results->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
        if (results->fd < 0 || fstat(results->fd, ours) < 0)
            return error_errno(error, "cannot open %s", results->path);
        if (!S_ISREG(ours->st_mode))
            return error_set(error, "%s is not a regular file, which --results needs",
                             results->path);
        if (!lock_file(results, results->fd, error))
            return false;
        if (stat(results->path, &named) == 0 && named.st_ino == ours->st_ino) {
            *ours = named;
            return true;
        }
    }
}

bool map_results_open(struct map_results *results, const struct map_options *options,
                      struct error *error)
{
    struct stat status = {0};
    struct statx times;

    *results = (struct map_results){
        .path = options->results, .fd = STDOUT_FILENO, .pending.limit = SIZE_MAX / 2};
    if (!results->path)
        return true;
    if (!open_locked(results, &status, error))
        return false;
    if (status.st_size > 0 && !options->resume)
        return error_set(error, "%s exists; add --resume to go on with it, or remove it",
                         results->path);
    results->born_ns = clock_ns(status.st_mtim);
    if (statx(results->fd, "", AT_EMPTY_PATH, STATX_BTIME, &times) == 0 &&
        times.stx_mask & STATX_BTIME)
        results->born_ns = (uint64_t)times.stx_btime.tv_sec * NS_PER_S + times.stx_btime.tv_nsec;
    return true;
}

static bool read_lines(struct map_results *results, FILE *file, map_visit *visit, void *context,
                       struct error *error)
{
    char *text = NULL;
    size_t size = 0, number = 0;
    struct map_line line;
    bool ok = true;

    results->whole_bytes = 0;
    for (ssize_t len; ok && (len = getline(&text, &size, file)) > 0;) {
        bool is_whole = text[len - 1] == '\n';

        number++;
        if (is_whole ? !map_line_parse(text, (size_t)len, &line)
                     : !map_line_is_start(text, (size_t)len))
            ok = error_set(error, "%s:%zu: this is not a line that meshadm map wrote",
                           results->path, number);
        else if (is_whole && (ok = visit(context, &line, text, (size_t)len, error)))
            results->whole_bytes += len;
    }
    free(text);
    return ok && (feof(file) || error_errno(error, "cannot read %s", results->path));
}

bool map_results_read(struct map_results *results, map_visit *visit, void *context,
                      struct error *error)
{
    FILE *file = fopen(results->path, "re");

    if (!file)
        return error_errno(error, "cannot read %s", results->path);
    bool ok = read_lines(results, file, visit, context, error);
    fclose(file);
    return ok;
}

static bool copy_success(void *copy, const struct map_line *line, const char *text, size_t len,
                         struct error *error)
{
    return !line->is_ok || fwrite(text, 1, len, copy) == len ||
           error_errno(error, "cannot copy the results");
}

static bool copy_successes(struct map_results *results, int fd, struct error *error)
{
    FILE *copy = fdopen(dup(fd), "a");
    struct stat status;

    if (!copy)
        return error_errno(error, "cannot copy the results");
    bool ok = map_results_read(results, copy_success, copy, error);
    bool closed = fclose(copy) == 0;
    return ok && ((closed && fstat(results->fd, &status) == 0 &&
                   fchmod(fd, status.st_mode & ACCESSPERMS) == 0 && fsync(fd) == 0) ||
                  error_errno(error, "cannot copy the results"));
}

/* The copy is locked before it has the name, so no other map gets in between. */
static bool drop_failures(struct map_results *results, struct error *error)
{
    char path[PATH_MAX], unfinished[PATH_MAX + sizeof FILES_UNFINISHED];

    if (!realpath(results->path, path))
        return error_errno(error, "cannot find %s", results->path);
    snprintf(unfinished, sizeof unfinished, "%s" FILES_UNFINISHED, path);
    unlink(unfinished);
    int fd = open(unfinished, O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(error, "cannot create %s", unfinished);

    bool ok = lock_file(results, fd, error) && copy_successes(results, fd, error) &&
              (rename(unfinished, path) == 0 || error_errno(error, "cannot replace %s", path));
    close(ok ? results->fd : fd);
    if (ok)
        results->fd = fd;
    else
        unlink(unfinished);
    return ok;
}

bool map_results_prune(struct map_results *results, bool failures_too, struct error *error)
{
    if (failures_too)
        return drop_failures(results, error);
    return ftruncate(results->fd, results->whole_bytes) == 0 ||
           error_errno(error, "cannot write to %s", results->path);
}

bool map_results_flush(struct map_results *results, struct error *error)
{
    size_t len = results->pending.len;

    results->pending.len = 0;
    return len == 0 || files_write_all(results->fd, results->pending.data, len) == len ||
           error_errno(error, "cannot write to %s",
                       results->path ? results->path : "standard output");
}

FILE *map_results_scratch(const struct map_results *results)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", results->path);
    int fd = open(dirname(path), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd >= 0 ? fdopen(fd, "w+") : tmpfile();
}

void map_results_close(struct map_results *results)
{
    if (results->path && results->fd >= 0)
        close(results->fd);
    buffer_free(&results->pending);
}
