/*
 * What all fuzz targets share: a check, a way to read an input, and a temporary folder.
 *
 * The process works in that folder, and aborts before it opens a path outside it.
 */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "base/array.h"

#include <stdbool.h>
#include <stdint.h>

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void fuzz_fail(const char *file, int line, const char *condition);

/* What is left of an input, or of one step. */
struct input {
    const uint8_t *bytes;
    size_t len;
};

/* Each target defines it. */
void fuzz_target(struct input input);

/* Little-endian. Past the end, every byte is 0. */
uint32_t input_number(struct input *input, size_t bytes);

/* One byte, as a number below `count`. */
uint32_t input_choice(struct input *input, size_t count);

bool input_contains(struct input input, const char *text);

/*
 * Most inputs are scripts. Each step is "\n@", a letter, and that step's bytes. With no lengths to
 * keep right, a mutation of one step leaves the others as they were.
 */
struct step {
    char letter; /* 0 ends a table. That row's `take`, if it has one, follows the script */
    void (*take)(struct input *input);
};

/* Takes each step that one of the tables has. `common` may be NULL. */
void fuzz_take_steps(struct input script, const struct step *own, const struct step *common);

void fuzz_write_file(const char *path, const void *bytes, size_t len);

/* Whether it is one line that a terminal would only print. */
bool fuzz_is_harmless(const char *text);

#endif
