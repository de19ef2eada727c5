/* The rig's programs, which between them use every path that a call can take. */
#ifndef FUZZ_CATALOG_H
#define FUZZ_CATALOG_H

#include "daemon/store/image.h"
#include "tests/fuzz/fuzz.h"

#define CATALOG "catalog"

enum {
    CATALOG_VIEW_BYTES = 0xc00 /* of each */
};

/* Writes the catalog, or undoes any edits. */
void catalog_restore(void);

/* It is made once, outside the state folder, since that takes longer than most scripts. */
struct image *catalog_image(size_t index);

/* A step: a program, and which of a few changes its manifest gets. */
void catalog_edit(struct input *input);

#endif
