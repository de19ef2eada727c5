/* A template's memory: whether forks can have it, and making it quick to fork. */
#include "worker-sdk/template.h"

#include <errno.h>
#include <linux/mman.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE_BYTES = 2 * 1024 * 1024,
    SMALLEST_PAGE_BYTES = 4096,
    MOST_SPARSE = 64, /* a mapping that is emptier than one part in this is not worth searching */
};

struct mapping {
    uintptr_t start, end;
    bool is_private;
};

/* A huge page that is mostly holes would only take memory. */
static bool is_nearly_full(void *start)
{
    unsigned char present[HUGE_PAGE_BYTES / SMALLEST_PAGE_BYTES];
    size_t pages = HUGE_PAGE_BYTES / (size_t)getpagesize(), missing = 0;

    if (mincore(start, HUGE_PAGE_BYTES, present) < 0)
        return false;
    for (size_t i = 0; i < pages; i++)
        missing += !(present[i] & 1);
    return missing <= pages / 8;
}

/* A fork copies one entry for a huge page, in place of 512. Where the kernel refuses, it is slower.
 */
static void use_huge_pages(const struct mapping *mapping, uint64_t used_bytes)
{
    uintptr_t first = (mapping->start + HUGE_PAGE_BYTES - 1) & ~(uintptr_t)(HUGE_PAGE_BYTES - 1);

    if (used_bytes < HUGE_PAGE_BYTES || used_bytes < (mapping->end - mapping->start) / MOST_SPARSE)
        return;
    for (uintptr_t at = first; at + HUGE_PAGE_BYTES <= mapping->end; at += HUGE_PAGE_BYTES) {
        void *start = (void *)at; /* NOLINT(performance-no-int-to-ptr) */

        if (is_nearly_full(start))
            madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE);
    }
}

/* From "START-END rw-s OFFSET DEVICE INODE NAME". A file with a name is shared in any case. */
static void begin_mapping(struct mapping *mapping, char *line)
{
    mapping->start = strtoull(line, &line, 16);
    mapping->end = strtoull(line + 1, &line, 16);
    mapping->is_private = line[4] == 'p';
    if (!mapping->is_private && line[2] == 'w' && !strstr(line, " /memfd:meshvisor-") &&
        (strstr(line, " (deleted)\n") || strstr(line, " [anon_shmem:")))
        mesh_sdk_refuse("main left writable shared memory, which would no longer be one process's");
}

void mesh_sdk_prepare_memory(void)
{
    FILE *smaps = fopen("/proc/self/smaps", "re");
    struct mapping mapping = {0};
    char *line = NULL;

    if (!smaps)
        mesh_sdk_refuse("it cannot read /proc/self/smaps (%s)", strerror(errno));
    for (size_t room = 0; getline(&line, &room, smaps) > 0;) {
        if (line[0] < 'A' || line[0] > 'Z')
            begin_mapping(&mapping, line);
        else if (strncmp(line, "Anonymous:", strlen("Anonymous:")) == 0 && mapping.is_private)
            use_huge_pages(&mapping, strtoull(line + strlen("Anonymous:"), NULL, 10) * 1024);
        else if (strncmp(line, "VmFlags:", strlen("VmFlags:")) == 0 && strstr(line, " dc "))
            mesh_sdk_refuse("main left memory with MADV_DONTFORK, which a fork would lack");
    }
    free(line);
    fclose(smaps);
}
