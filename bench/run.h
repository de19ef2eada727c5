/*
 * What every part of a run shares: its folders, and how it waits and fails.
 *
 * Each row runs in a process of its own, and the keeper clears up after it. So a row frees nothing,
 * and may fail from anywhere.
 */
#ifndef BENCH_RUN_H
#define BENCH_RUN_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Set before a row starts. All are absolute. */
struct folders {
    char build[PATH_MAX], source[PATH_MAX];
    char against[PATH_MAX]; /* the build of another version, or empty */
    char temp[PATH_MAX];    /* private, and new for each row */
    char memory[PATH_MAX];  /* likewise, on a tmpfs */
};

extern struct folders run_folders;

/* Says why, and ends this process with status 1. */
void run_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Fails with "cannot <action>" and what errno means, unless `ok`. */
void run_check(bool ok, const char *action);

/* Formats a path into `out`, and returns that. */
char *run_path(char out[PATH_MAX], const char *format, ...) __attribute__((format(printf, 2, 3)));

void run_make_folder(const char *path);
void run_write_file(const char *path, const char *text);

/* As much of the file as fits, with a NUL. Empty if there is no such file. */
void run_read_text(const char *path, char *text, size_t size);

void run_sleep_ms(unsigned ms);

/* Asks `ready` every few milliseconds, and fails if it stays false for too long. */
void run_await(bool (*ready)(void *), void *arg, const char *what);

#endif
