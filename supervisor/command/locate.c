#include "command/locate.h"

#include "base/files.h"
#include "sandbox/lacks.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_runnable(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return false;
    errno = EACCES;
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static bool search(const char *name, char path[PATH_MAX], struct error *error)
{
    const char *given = getenv("PATH"), *all = given ? given : "/usr/bin:/bin";

    for (const char *rest = all; *rest; rest += *rest == ':') {
        int len = (int)strcspn(rest, ":");

        if (len > 0 && snprintf(path, PATH_MAX, "%.*s/%s", len, rest, name) < PATH_MAX &&
            is_runnable(path))
            return true;
        rest += len;
    }
    error_set(error, "the command \"%s\" is not found; install it, or give its path%s", name,
              strchr(name, ' ') ? ". No shell is involved, so give each argument by itself" : "");
    errno = ENOENT;
    return false;
}

static bool take_as_it_is(const char *name, char path[PATH_MAX], struct error *error)
{
    snprintf(path, PATH_MAX, "%s", name);
    if (is_runnable(name))
        return true;
    if (errno == EACCES)
        return error_set(error, "the command %s is not an executable file; see its mode", name);
    return error_errno(error, "cannot find the command %s", name);
}

bool command_locate(const char *name, const char *remedy, char path[PATH_MAX], struct error *error)
{
    char lacking[PATH_MAX], real[PATH_MAX];

    if (!(strchr(name, '/') ? take_as_it_is : search)(name, path, error))
        return false;
    /* The file alone, where that is all it takes: its folder may be a whole home. */
    if (lacks_file(path))
        snprintf(lacking, sizeof lacking, "%s", realpath(path, real) ? real : path);
    else if (!lacks_find(path, environ, lacking))
        return true;
    error_set(error, "%s cannot start, because its sandbox hides %s; allow that with %s", name,
              lacking, remedy);
    errno = EACCES;
    return false;
}
