/*
 * Functions, files and lines for the addresses of one ELF file, from its own debug information or
 * from a debug file on this machine. Nothing is fetched. Without libdw, no file opens.
 */
#ifndef STACKS_SYMBOLS_H
#define STACKS_SYMBOLS_H

#include <stddef.h>
#include <stdint.h>

enum {
    SYMBOLS_MOST_INLINED = 32
};

/* Each member is NULL or 0 if it is unknown. The strings are the file's, and may hold anything. */
struct source {
    char *function, *file;
    unsigned line;
};

struct symbols;

/* NULL unless it is an ELF file with that build id, in hexadecimal. An empty id matches any. */
struct symbols *symbols_open(const char *path, const char *build_id);

/*
 * What is at an offset: the functions that were inlined there, innermost first, and last the real
 * one. Returns how many, which may be 0. They last until the file is closed.
 */
size_t symbols_find(struct symbols *symbols, uint64_t offset, const struct source **sources);

/* NULL is allowed. */
void symbols_close(struct symbols *symbols);

#endif
