#include "bench/family.h"

#include "abi/clock.h"
#include "bench/run.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* A file of each of a process's threads. Free it with globfree(). */
static glob_t thread_files(pid_t pid, const char *name)
{
    char pattern[PATH_MAX];
    glob_t files = {0};

    glob(run_path(pattern, "/proc/%d/task/*/%s", pid, name), GLOB_NOSORT, NULL, &files);
    return files;
}

static uint64_t number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);

    return at != NULL ? strtoull(at + strlen(label), NULL, 10) : 0;
}

bool family_has(const struct family *family, pid_t pid)
{
    for (size_t i = 0; i < family->count; i++)
        if (family->pids[i] == pid)
            return true;
    return false;
}

void family_add(struct family *family, pid_t pid)
{
    if (family->count == FAMILY_MAX)
        run_fail("cannot follow more than %d processes", FAMILY_MAX);
    family->pids[family->count++] = pid;
}

void family_add_children(struct family *family, pid_t parent)
{
    glob_t files = thread_files(parent, "children");
    char text[4096];

    for (size_t i = 0; i < files.gl_pathc; i++) {
        char *rest = text;
        long pid;

        run_read_text(files.gl_pathv[i], text, sizeof text);
        while ((pid = strtol(rest, &rest, 10)) > 0)
            family_add(family, (pid_t)pid);
    }
    globfree(&files);
}

void family_add_tree(struct family *family, pid_t root)
{
    size_t next = family->count;

    family_add(family, root);
    for (; next < family->count; next++)
        family_add_children(family, family->pids[next]);
}

uint64_t family_cpu_ns(const struct family *family)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < family->count; i++) {
        clockid_t clock;
        struct timespec used;

        if (clock_getcpuclockid(family->pids[i], &clock) == 0 && clock_gettime(clock, &used) == 0)
            sum += clock_ns(used);
    }
    return sum;
}

uint64_t family_context_switches(const struct family *family)
{
    uint64_t sum = 0;
    char text[16384];

    for (size_t i = 0; i < family->count; i++) {
        glob_t files = thread_files(family->pids[i], "status");

        for (size_t j = 0; j < files.gl_pathc; j++) {
            run_read_text(files.gl_pathv[j], text, sizeof text);
            sum += number_after(text, "\nvoluntary_ctxt_switches:") +
                   number_after(text, "\nnonvoluntary_ctxt_switches:");
        }
        globfree(&files);
    }
    return sum;
}

uint64_t family_pss_bytes(const struct family *family)
{
    uint64_t kib = 0;
    char path[PATH_MAX], text[4096];

    for (size_t i = 0; i < family->count; i++) {
        run_read_text(run_path(path, "/proc/%d/smaps_rollup", family->pids[i]), text, sizeof text);
        kib += number_after(text, "\nPss:");
    }
    return kib * 1024;
}
