#include "tests/fuzz/fuzz.h"

#include "abi/task_file.h"
#include "base/files.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define STEP_MARK "\n@"

enum {
    MOST_STEPS = 64
};

static char folder[PATH_MAX];
static bool is_in_target; /* and not in libFuzzer, which reads its inputs from elsewhere */

char *__real_mkdtemp(char *path);

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

static void remove_folder(void)
{
    files_remove_tree(folder);
}

/* libFuzzer reads its arguments after we have changed folder. */
static void make_absolute(char **argument)
{
    char *path = **argument == '-' ? NULL : realpath(*argument, NULL);

    if (path)
        *argument = path;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *parent = getenv("TMPDIR");

    for (int i = 1; i < *argc; i++)
        make_absolute(&(*argv)[i]);
    snprintf(folder, sizeof folder, "%s/fuzz-XXXXXX", parent ? parent : "/tmp");
    CHECK(__real_mkdtemp(folder) && chdir(folder) == 0 && getcwd(folder, sizeof folder));
    atexit(remove_folder);
    signal(SIGPIPE, SIG_IGN);
    /* The SDK expects these numbers, so nothing else may get them. */
    dup2(STDERR_FILENO, TASK_FILE_SHELF_FD);
    dup2(STDERR_FILENO, TASK_FILE_WAKE_FD);
    return 0;
}

/* libFuzzer's alarm must not interrupt a system call, since in the supervisor nothing can. */
static void restart_after_alarm(void)
{
    struct sigaction action;

    sigaction(SIGALRM, NULL, &action);
    action.sa_flags |= SA_RESTART;
    sigaction(SIGALRM, &action, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
    restart_after_alarm();
    is_in_target = true;
    fuzz_target((struct input){bytes, len});
    is_in_target = false;
    return 0;
}

static bool is_ours(const char *path)
{
    return !strstr(path, "../") && (path[0] != '/' || files_contain(folder, path));
}

int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    va_end(args);
    CHECK(!is_in_target || is_ours(path));
    return __real_open(path, flags, mode);
}

DIR *__real_opendir(const char *path);
DIR *__wrap_opendir(const char *path);
DIR *__wrap_opendir(const char *path)
{
    CHECK(!is_in_target || is_ours(path));
    return __real_opendir(path);
}

/* The lowest name that is free, so that an input can name an image. */
char *__wrap_mkdtemp(char *path);
char *__wrap_mkdtemp(char *path)
{
    char *digits = path + strlen(path) - 6;

    for (int number = 0; number < 1000; number++) {
        snprintf(digits, 7, "%06d", number);
        if (mkdir(path, 0700) == 0)
            return path;
    }
    return NULL;
}

int __wrap_fsync(int fd);
int __wrap_fsync(int fd)
{
    (void)fd;
    return 0;
}

uint32_t input_number(struct input *input, size_t bytes)
{
    uint32_t number = 0;

    for (size_t i = 0; i < bytes && input->len > 0; i++, input->len--)
        number |= (uint32_t)*input->bytes++ << 8 * i;
    return number;
}

uint32_t input_choice(struct input *input, size_t count)
{
    return (uint32_t)(input_number(input, 1) % count);
}

bool input_contains(struct input input, const char *text)
{
    return memmem(input.bytes, input.len, text, strlen(text)) != NULL;
}

static const struct step *find_step(const struct step *table, char letter)
{
    for (; table && table->letter; table++)
        if (table->letter == letter)
            return table;
    return NULL;
}

void fuzz_take_steps(struct input script, const struct step *own, const struct step *common)
{
    const uint8_t *end = script.bytes + script.len;
    const uint8_t *mark = memmem(script.bytes, script.len, STEP_MARK, strlen(STEP_MARK));

    for (int count = 0; mark && count < MOST_STEPS; count++) {
        const uint8_t *start = mark + strlen(STEP_MARK);

        mark = memmem(start, (size_t)(end - start), STEP_MARK, strlen(STEP_MARK));
        struct input input = {start, (size_t)((mark ? mark : end) - start)};
        char letter = (char)input_number(&input, 1);
        const struct step *step = find_step(own, letter);

        if (step || (step = find_step(common, letter)))
            step->take(&input);
    }
    while (own->letter)
        own++;
    if (own->take)
        own->take(&(struct input){0});
}

void fuzz_write_file(const char *path, const void *bytes, size_t len)
{
    struct error error;

    unlink(path);
    CHECK(files_create(path, 0700, bytes, len, &error));
}

bool fuzz_is_harmless(const char *text)
{
    size_t len = strlen(text);
    char *escaped = malloc(TEXT_ESCAPED_SIZE(len));
    bool same = text_escape(escaped, TEXT_ESCAPED_SIZE(len), text, len) == len;

    free(escaped);
    return same;
}
