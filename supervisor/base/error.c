#include "base/error.h"

#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>

bool error_set(struct error *error, const char *format, ...)
{
    char raw[sizeof error->text];

    if (!error)
        return false;
    TEXT_FORMAT_ARGUMENTS(raw, format);
    text_escape(error->text, sizeof error->text, raw, strlen(raw));
    return false;
}

bool error_errno(struct error *error, const char *format, ...)
{
    int code = errno;
    char what[sizeof error->text - 128]; /* so that a long path cannot crowd out the cause */
    char cause[128];
    struct rlimit limit;

    TEXT_FORMAT_ARGUMENTS(what, format);
    if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        error_set(error, "%s: too many open files: the limit is %llu descriptors (raise ulimit -n)",
                  what, (unsigned long long)limit.rlim_cur);
    else
        error_set(error, "%s: %s", what, strerror_r(code, cause, sizeof cause));
    errno = code;
    return false;
}
