#include "sandbox/links.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40 /* as the kernel has it */
};

struct walk {
    int at;
    char rest[PATH_MAX];
    int links;
};

static bool fail(int code)
{
    errno = code;
    return false;
}

static bool is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

static bool is_write_path(const struct stat *folder, const struct grants *grants)
{
    struct stat granted;

    for (size_t i = 0; i < grants->count; i++)
        if (grants->list[i].access == GRANT_WRITE && stat(grants->list[i].path, &granted) == 0 &&
            is_same(folder, &granted))
            return true;
    return false;
}

/* Up to the root, which is its own parent. A folder that cannot be judged counts as writable. */
static bool is_writable(int folder, const struct grants *grants)
{
    char up[PATH_MAX] = ".";
    struct stat here, below = {0};

    for (char *end = up + 1; end + sizeof "/.." < up + sizeof up; end = stpcpy(end, "/..")) {
        if (fstatat(folder, up, &here, 0) < 0 || is_write_path(&here, grants))
            return true;
        if (is_same(&here, &below))
            return false;
        below = here;
    }
    return true;
}

/* Puts the link's target before the rest of the path, which is empty or starts with a slash. */
static bool follow(struct walk *walk, int link, const struct grants *grants)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(link, "", target, sizeof target);
    size_t rest_bytes = strlen(walk->rest) + 1;

    if (len < 0)
        return false;
    if (is_writable(walk->at, grants))
        return fail(EXDEV);
    if (++walk->links > MOST_LINKS)
        return fail(ELOOP);
    if ((size_t)len + rest_bytes > sizeof walk->rest)
        return fail(ENAMETOOLONG);
    memmove(walk->rest + len, walk->rest, rest_bytes);
    memcpy(walk->rest, target, (size_t)len);
    return true;
}

/* A slash counts as a name only at the start of a path, or of a link's target. */
static void take_name(struct walk *walk, char name[PATH_MAX])
{
    size_t len = walk->rest[0] == '/' ? 1 : strcspn(walk->rest, "/");

    memcpy(name, walk->rest, len);
    name[len] = '\0';
    memmove(walk->rest, walk->rest + len, strlen(walk->rest + len) + 1);
}

static void drop_slashes(struct walk *walk)
{
    const char *next = walk->rest + strspn(walk->rest, "/");

    memmove(walk->rest, next, strlen(next) + 1);
}

static bool step(struct walk *walk, const struct grants *grants)
{
    char name[PATH_MAX];
    struct stat status;

    take_name(walk, name);
    int next = openat(walk->at, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0)
        return false;
    bool ok = fstat(next, &status) == 0;
    if (!ok || S_ISLNK(status.st_mode)) {
        ok = ok && follow(walk, next, grants);
        close(next);
        return ok;
    }
    if (walk->at >= 0)
        close(walk->at);
    walk->at = next;
    drop_slashes(walk);
    return true;
}

int links_open(const char *path, const struct grants *grants)
{
    struct walk walk = {.at = AT_FDCWD};
    bool ok = memccpy(walk.rest, path, '\0', sizeof walk.rest) || fail(ENAMETOOLONG);

    while (ok && (ok = step(&walk, grants)) && walk.rest[0])
        continue;
    if (!ok && walk.at >= 0)
        close(walk.at);
    return ok ? walk.at : -1;
}
