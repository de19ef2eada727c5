#include "daemon/logs/log_folder.h"

#include "daemon/logs/log_plain.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"

static const char *const endings[] = {
    [LOG_FILE_PLAIN] = "log", [LOG_FILE_PACKED] = "log.zst", [LOG_FILE_PART] = "log.zst.part"};

/* readdir may miss a file that is renamed meanwhile, and a reader would then skip its lines. */
static pthread_mutex_t names_lock = PTHREAD_MUTEX_INITIALIZER;

struct log_file log_folder_current(const char *name)
{
    struct log_file file = {.last = UINT64_MAX, .kind = LOG_FILE_CURRENT};

    snprintf(file.name, sizeof file.name, "%s", name);
    return file;
}

/* Padded, so that a shell's * lists them in order. */
static void spell(char out[NAME_MAX], const struct log_file *file)
{
    if (file->kind == LOG_FILE_CURRENT)
        snprintf(out, NAME_MAX, "%s.log", file->name);
    else
        snprintf(out, NAME_MAX, "%s.%012" PRIu64 "-%012" PRIu64 ".%s", file->name, file->after,
                 file->last, endings[file->kind]);
}

const char *log_folder_path(char out[PATH_MAX], const char *folder, const struct log_file *file)
{
    char entry[NAME_MAX];

    spell(entry, file);
    return files_join(out, folder, entry, NULL) ? out : "";
}

/* A file is ours to prune only if its name is exactly what we would have written. */
static bool recognise(const char *entry, struct log_file *file)
{
    size_t len = strspn(entry, NAME_CHARACTERS);
    const char *at = entry + len + 1, *end = entry + strlen(entry);
    char spelt[NAME_MAX];

    if (len == 0 || len >= sizeof file->name || entry[len] != '.')
        return false;
    *file = log_folder_current("");
    memcpy(file->name, entry, len);
    if (strcmp(at, "log") == 0)
        return true;
    if (!log_record_take_number(&at, end, '-', &file->after) ||
        !log_record_take_number(&at, end, '.', &file->last))
        return false;
    for (file->kind = LOG_FILE_PLAIN; file->kind < LOG_FILE_CURRENT; file->kind++) {
        spell(spelt, file);
        if (strcmp(spelt, entry) == 0)
            return true;
    }
    return false;
}

static int compare(const void *left, const void *right)
{
    const struct log_file *a = left, *b = right;
    int names = strcmp(a->name, b->name);

    if (names != 0)
        return names;
    if (a->last != b->last)
        return a->last < b->last ? -1 : 1;
    if (a->after != b->after)
        return a->after < b->after ? -1 : 1;
    return (int)a->kind - (int)b->kind;
}

/* False at the end, when errno is 0, or on an error. */
static bool next_file(DIR *dir, struct log_file *file)
{
    for (const struct dirent *entry; (errno = 0, entry = readdir(dir));)
        if (recognise(entry->d_name, file))
            return true;
    return false;
}

static bool list_locked(const char *folder, const char *name, struct log_listing *listing)
{
    struct buffer found = {.limit = LOG_FOLDER_MAX_FILES * sizeof(struct log_file)};
    DIR *dir = opendir(folder);
    bool ok = dir != NULL;

    for (struct log_file file; ok && next_file(dir, &file);)
        ok = (name && strcmp(file.name, name) != 0) || buffer_append(&found, &file, sizeof file);
    ok = ok && errno == 0;
    if (dir)
        closedir(dir);
    if (!ok)
        buffer_free(&found);
    *listing = (struct log_listing){(void *)found.data, found.len / sizeof(struct log_file)};
    if (listing->count > 0)
        qsort(listing->files, listing->count, sizeof *listing->files, compare);
    return ok;
}

bool log_folder_list(const char *folder, const char *name, struct log_listing *listing)
{
    pthread_mutex_lock(&names_lock);
    bool ok = list_locked(folder, name, listing);
    pthread_mutex_unlock(&names_lock);
    return ok;
}

int log_folder_open(const char *folder, const struct log_file *file)
{
    char path[PATH_MAX];

    return open(log_folder_path(path, folder, file), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

int log_folder_open_after(const char *folder, const char *name, uint64_t cursor,
                          struct log_file *file)
{
    struct log_listing listing;
    int fd = -1;

    *file = log_folder_current(name);
    pthread_mutex_lock(&names_lock);
    if (list_locked(folder, name, &listing))
        errno = ENOENT;
    for (size_t i = 0; i < listing.count; i++) {
        if (listing.files[i].last > cursor && listing.files[i].kind != LOG_FILE_PART) {
            *file = listing.files[i];
            fd = log_folder_open(folder, file);
            break;
        }
    }
    pthread_mutex_unlock(&names_lock);
    free(listing.files);
    return fd;
}

static bool read_last_number(const char *folder, const struct log_file *current, uint64_t *last)
{
    int fd = log_folder_open(folder, current);

    *last = 0;
    if (fd < 0)
        return false;
    bool ok = log_plain_last_number(fd, last);
    close(fd);
    return ok;
}

/* Not by a listing, whose size has a limit. */
bool log_folder_last_number(const char *folder, uint64_t *highest)
{
    DIR *dir = opendir(folder);

    *highest = 0;
    if (!dir)
        return false;
    for (struct log_file file; next_file(dir, &file);) {
        if (file.kind == LOG_FILE_CURRENT)
            read_last_number(folder, &file, &file.last);
        *highest = file.last > *highest ? file.last : *highest;
    }
    bool whole = errno == 0;
    closedir(dir);
    return whole;
}

static bool move(const char *folder, const struct log_file *from, const struct log_file *to)
{
    char old[PATH_MAX], new[PATH_MAX];

    pthread_mutex_lock(&names_lock);
    bool ok = rename(log_folder_path(old, folder, from), log_folder_path(new, folder, to)) == 0;
    pthread_mutex_unlock(&names_lock);
    return ok;
}

bool log_folder_rotate(const char *folder, const char *name)
{
    struct log_file current = log_folder_current(name), rotated = current;
    struct log_listing listing;

    if (!log_folder_list(folder, name, &listing))
        return false;
    for (size_t i = 0; i < listing.count; i++)
        if (listing.files[i].kind != LOG_FILE_CURRENT)
            rotated.after = listing.files[i].last;
    free(listing.files);

    /* With a guessed number in its name, readers would skip its lines. */
    uint64_t last;
    if (!read_last_number(folder, &current, &last))
        return false;
    rotated.last = last > rotated.after ? last : rotated.after;
    rotated.kind = LOG_FILE_PLAIN;
    return move(folder, &current, &rotated);
}

bool log_folder_rename(const char *folder, const struct log_file *file, enum log_file_kind kind)
{
    struct log_file renamed = *file;

    renamed.kind = kind;
    return move(folder, file, &renamed);
}

bool log_folder_remove(const char *folder, const struct log_file *file)
{
    char path[PATH_MAX];
    /* Freeing its blocks takes time. This puts that off until the lock is released. */
    int fd = log_folder_open(folder, file);

    pthread_mutex_lock(&names_lock);
    bool ok = unlink(log_folder_path(path, folder, file)) == 0 || errno == ENOENT;
    pthread_mutex_unlock(&names_lock);
    if (fd >= 0)
        close(fd);
    return ok;
}
