#include "admin/map/place.h"

#include "base/descriptors.h"
#include "base/files.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

/* Returns the end of what it has written, or NULL if the path has "..". */
static char *append_parts(char *to, const struct map_input *input)
{
    const char *end = input->text + input->len;

    for (const char *part = input->text; part < end;) {
        const char *slash = memchr(part, '/', (size_t)(end - part));
        size_t len = (size_t)((slash ? slash : end) - part);

        if (len == 2 && memcmp(part, "..", 2) == 0)
            return NULL;
        if (len > 1 || (len == 1 && part[0] != '.')) {
            *to++ = '/';
            to = mempcpy(to, part, len);
        }
        part += len + (slash != NULL);
    }
    return to;
}

bool map_place_find(struct map_place *place, const struct map_places *places,
                    const struct map_input *input, struct error *error)
{
    const char *folder = places->options->out_dir;
    const char *suffix = places->options->suffix ? places->options->suffix : "";
    size_t len = strlen(folder); /* below PATH_MAX, since it is open */
    char *rooted = mempcpy(place->shown, folder, len - (folder[len - 1] == '/'));

    *rooted = '\0';
    place->places = places;
    place->input = input;
    place->rooted = place->name = rooted;
    if (input->len + strlen(suffix) >= PATH_MAX)
        return error_set(error, "the name is too long");
    char *end = append_parts(rooted, input);
    if (!end)
        return error_set(error, "a path with \"..\" has no place under --out-dir; give it as "
                                "realpath does");
    if (end == rooted)
        return error_set(error, "it names no file");
    memcpy(end, suffix, strlen(suffix) + 1);
    place->name = strrchr(rooted, '/') + 1;
    return strlen(place->name) <= NAME_MAX ||
           error_set(error, "with --suffix, the name is longer than %d bytes", NAME_MAX);
}

uint64_t map_place_hash(const struct map_place *place)
{
    return hash_contents(place->rooted, strlen(place->rooted));
}

static bool is_absolute(const struct map_input *input)
{
    return input->len > 0 && input->text[0] == '/';
}

/* "/a" and "a" are two files with one place. Any other paths that share one name the same file. */
static uint64_t author_of(const struct map_place *place, bool has_slash)
{
    const char *path = place->rooted + !has_slash;
    uint64_t author = place->places->batch;

    hash_mix(&author, path, strlen(path));
    return author;
}

struct map_seal map_place_seal(const struct map_place *place)
{
    return (struct map_seal){author_of(place, is_absolute(place->input)), place->input->hash};
}

static int open_regular(int folder, const char *path)
{
    struct stat status;

    if (fstatat(folder, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return -1;
    return openat(folder, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

int map_place_open(const struct map_place *place, int folder)
{
    return open_regular(folder, place->name);
}

bool map_place_is_input(const struct map_place *place, const struct stat *file)
{
    char path[PATH_MAX];
    struct stat status;

    return map_inputs_path(place->input, path, NULL) && stat(path, &status) == 0 &&
           files_are_same(&status, file);
}

bool map_place_refuse_shared(const struct map_place *place, struct error *error)
{
    return error_set(error,
                     "%s is another input's output, and was kept; give every input by its "
                     "absolute path",
                     place->shown);
}

bool map_place_refuse_parent(const struct map_place *place, const char *part, struct error *error)
{
    return error_set(error, "cannot write %s: \"%s\" there is a link or a file", place->shown,
                     part);
}

/* What not even --overwrite replaces. */
static bool check_replaceable(const struct map_place *place, int fd, struct error *error)
{
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return error_set(error,
                         "%s exists as a link, a folder or something else that cannot be read as "
                         "a file, and was kept; move it away",
                         place->shown);
    if (files_are_same(&status, &place->places->results))
        return error_set(error, "%s is where this batch's results go, and was kept", place->shown);
    return !map_place_is_input(place, &status) ||
           error_set(error,
                     "%s is the input itself, and was kept; add --suffix, or choose another "
                     "--out-dir",
                     place->shown);
}

enum map_right map_place_judge(const struct map_place *place, int fd, struct error *error)
{
    const struct map_options *options = place->places->options;
    const struct map_seal ours = map_place_seal(place);
    struct map_seal its;

    if (!check_replaceable(place, fd, error))
        return MAP_CONFLICT;
    bool can_tell = map_seal_read(fd, &its), has_same_source = its.source == ours.source;
    if (its.author == author_of(place, !is_absolute(place->input))) {
        map_place_refuse_shared(place, error);
        return has_same_source ? MAP_MAY_MATCH : MAP_CONFLICT;
    }
    if (options->overwrites || (options->resume && its.author == ours.author))
        return MAP_MAY_REPLACE;
    error_set(error, "%s exists, and was kept; move it away, or add --overwrite", place->shown);
    /* Without seals, a resume must allow for a file whose line a kill has prevented. */
    return has_same_source || (options->resume && !can_tell) ? MAP_MAY_MATCH : MAP_CONFLICT;
}

static bool check_file(const struct map_place *place, struct error *error)
{
    int fd = open_regular(place->places->root, place->rooted + 1);
    enum map_right right = map_place_judge(place, fd, error);

    descriptors_close(&fd);
    return right != MAP_CONFLICT;
}

/* From the top down, so that no link is followed. */
bool map_place_check(const struct map_place *place, struct error *error)
{
    char path[PATH_MAX + 1];
    struct stat status;

    memcpy(path, place->rooted + 1, strlen(place->rooted));
    for (char *part = path;;) {
        char *slash = strchr(part, '/');

        if (slash)
            *slash = '\0';
        if (fstatat(place->places->root, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return errno == ENOENT || error_errno(error, "cannot write %s", place->shown);
        if (!slash)
            return check_file(place, error);
        if (!S_ISDIR(status.st_mode))
            return map_place_refuse_parent(place, part, error);
        *slash = '/';
        part = slash + 1;
    }
}
