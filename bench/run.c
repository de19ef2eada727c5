#include "bench/run.h"

#include "abi/clock.h"
#include "base/files.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    AWAIT_S = 20,
    AWAIT_STEP_MS = 5
};

struct folders run_folders;

void run_fail(const char *format, ...)
{
    va_list args;

    fflush(stdout);
    fputs("bench: ", stderr);
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    /* The peers' exit handlers would wait for servers that may be paused or dead. */
    _exit(1);
}

void run_check(bool ok, const char *action)
{
    if (!ok)
        run_fail("cannot %s: %s", action, strerror(errno));
}

char *run_path(char out[PATH_MAX], const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int len = vsnprintf(out, PATH_MAX, format, args);
    va_end(args);
    if (len < 0 || len >= PATH_MAX)
        run_fail("the path %.60s... is too long", out);
    return out;
}

void run_make_folder(const char *path)
{
    struct error error;

    if (!files_make_folder(path, 0700, &error))
        run_fail("%s", error.text);
}

void run_write_file(const char *path, const char *text)
{
    struct error error;

    if (!files_create(path, 0600, text, strlen(text), &error))
        run_fail("%s", error.text);
}

void run_read_text(const char *path, char *text, size_t size)
{
    FILE *file = fopen(path, "re");
    size_t len = 0;

    if (file != NULL) {
        len = fread(text, 1, size - 1, file);
        fclose(file);
    }
    text[len] = '\0';
}

void run_sleep_ms(unsigned ms)
{
    clock_sleep(ms * NS_PER_MS);
}

void run_await(bool (*ready)(void *), void *arg, const char *what)
{
    uint64_t deadline = clock_now() + AWAIT_S * NS_PER_S;

    while (!ready(arg)) {
        if (clock_now() > deadline)
            run_fail("gave up after %d s of waiting for %s", AWAIT_S, what);
        run_sleep_ms(AWAIT_STEP_MS);
    }
}
