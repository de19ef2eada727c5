/* Memory for a large struct, of which most is never touched. */
#ifndef BASE_SPARSE_H
#define BASE_SPARSE_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* As calloc, which may have written the zeros itself, and so made all of them resident. */
static inline void *sparse_calloc(size_t bytes)
{
    uint8_t *start = calloc(1, bytes);
    size_t page = (size_t)getpagesize(), before = -(uintptr_t)start % page;

    if (start && bytes >= before + page)
        madvise(start + before, (bytes - before) / page * page, MADV_DONTNEED);
    return start;
}

#endif
