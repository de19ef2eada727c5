/*
 * Opening a granted path without being led astray. A worker that may write a folder can leave a
 * link in it, and a path that passes there would then grant its successor whatever it chose.
 */
#ifndef SANDBOX_LINKS_H
#define SANDBOX_LINKS_H

#include "sandbox/grants.h"

/*
 * As open() with O_PATH, but a link that lies in a folder which `grants` lets workers write fails
 * with EXDEV. It neither locks nor allocates.
 */
int links_open(const char *path, const struct grants *grants);

#endif
