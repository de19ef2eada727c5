#include "admin/map/results.h"

#include "base/files.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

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
        if (flock(results->fd, LOCK_EX | LOCK_NB) < 0)
            return errno == EWOULDBLOCK
                       ? error_set(error, "another meshadm map is writing to %s", results->path)
                       : error_errno(error, "cannot lock %s", results->path);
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

    *results = (struct map_results){
        .path = options->results, .fd = STDOUT_FILENO, .pending.limit = SIZE_MAX / 2};
    if (!results->path)
        return true;
    if (!open_locked(results, &status, error))
        return false;
    if (status.st_size > 0 && !options->resume)
        return error_set(error, "%s exists; add --resume to go on with it, or remove it",
                         results->path);
    results->written_ns = clock_ns(status.st_mtim);
    return true;
}

static bool read_lines(struct map_results *results, FILE *file, map_visit *visit, void *context,
                       FILE *copy, struct error *error)
{
    char *text = NULL;
    size_t size = 0, number = 0;
    struct map_line line;
    bool ok = true;

    results->whole_bytes = 0;
    for (ssize_t len; ok && (len = getline(&text, &size, file)) > 0;) {
        bool is_whole = text[len - 1] == '\n', keep = false;
        bool has_mark = number++ == 0 && strncmp(text, TEXT_UTF8_MARK, strlen(TEXT_UTF8_MARK)) == 0;
        const char *start = text + (has_mark ? strlen(TEXT_UTF8_MARK) : 0);
        size_t rest = (size_t)(text + len - start);

        if (is_whole ? !map_line_parse(start, rest, &line) : !map_line_is_start(start, rest))
            ok = error_set(error, "%s:%zu: this is not a line that meshadm map wrote",
                           results->path, number);
        else if (is_whole && (ok = visit(context, &line, &keep, error)))
            results->whole_bytes += len;
        if (ok && copy && keep && fwrite(start, 1, rest, copy) != rest)
            ok = error_errno(error, "cannot copy the results");
    }
    free(text);
    return ok && (feof(file) || error_errno(error, "cannot read %s", results->path));
}

bool map_results_read(struct map_results *results, map_visit *visit, void *context, FILE *copy,
                      struct error *error)
{
    FILE *file = fopen(results->path, "re");

    if (!file)
        return error_errno(error, "cannot read %s", results->path);
    bool ok = read_lines(results, file, visit, context, copy, error);
    fclose(file);
    return ok;
}

bool map_results_trim(struct map_results *results, struct error *error)
{
    return ftruncate(results->fd, results->whole_bytes) == 0 ||
           error_errno(error, "cannot write to %s", results->path);
}

static bool copy_lines(struct map_results *results, map_visit *visit, void *context, int fd,
                       struct error *error)
{
    FILE *copy = fdopen(dup(fd), "a");
    struct stat status;

    if (!copy)
        return error_errno(error, "cannot copy the results");
    bool ok = map_results_read(results, visit, context, copy, error);
    bool closed = fclose(copy) == 0;
    return ok && ((closed && fstat(results->fd, &status) == 0 &&
                   fchmod(fd, status.st_mode & ACCESSPERMS) == 0) ||
                  error_errno(error, "cannot copy the results"));
}

/* A draft is locked before it has the name, so no other map gets in between. */
bool map_results_prune(struct map_results *results, map_visit *visit, void *context,
                       struct error *error)
{
    struct files_draft draft;
    char path[PATH_MAX];

    if (!realpath(results->path, path))
        return error_errno(error, "cannot find %s", results->path);
    if (!files_open_draft(&draft, path, error))
        return false;
    if (!copy_lines(results, visit, context, draft.fd, error) ||
        !files_commit_draft(&draft, path, error)) {
        files_close_draft(&draft);
        return false;
    }
    close(results->fd);
    results->fd = draft.fd;
    return true;
}

bool map_results_flush(struct map_results *results, size_t len, struct error *error)
{
    struct buffer *pending = &results->pending;

    if (len == 0)
        return true;
    if (files_write_all(results->fd, pending->data, len) != len)
        return error_errno(error, "cannot write to %s",
                           results->path ? results->path : "standard output");
    pending->len -= len;
    memmove(pending->data, pending->data + len, pending->len);
    return true;
}

bool map_results_sync(const struct map_results *results, struct error *error)
{
    return !results->path || fsync(results->fd) == 0 || errno == EINVAL ||
           error_errno(error, "cannot write to %s", results->path);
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
