/* Asks Python what a program that it runs needs in its manifest. */
#ifndef ADMIN_PYTHON_H
#define ADMIN_PYTHON_H

#include "base/buffer.h"
#include "base/error.h"

struct python {
    struct buffer said; /* the caller frees it, even after a failure */
    const char *path, *keys;
};

/* The interpreter is MESHVISOR_PYTHON, or else the python3 on the PATH. */
bool python_describe(struct python *python, struct error *error);

#endif
