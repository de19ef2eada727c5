#include "daemon/mailbox/segment.h"

#include "base/array.h"
#include "base/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct closing {
    struct job job;
    int fd;
};

static bool open_memfd(struct segment *segment, const char *name, off_t bytes)
{
    segment->fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return segment->fd >= 0 && ftruncate(segment->fd, bytes) == 0 &&
           fcntl(segment->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
}

static bool map(struct segment *segment, size_t bytes)
{
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, segment->fd, 0);

    if (base == MAP_FAILED)
        return false;
    segment->base = base;
    segment->mapped = bytes;
    return true;
}

bool segment_open(struct segment *segment, enum segment_kind kind, const char *name, uint64_t bytes,
                  size_t mapped, struct error *error)
{
    *segment = (struct segment){.kind = kind, .fd = -1, .closing = malloc(sizeof(struct closing))};
    if (segment->closing && open_memfd(segment, name, (off_t)bytes) &&
        (kind != SEGMENT_RESERVED ||
         (errno = posix_fallocate(segment->fd, 0, (off_t)bytes)) == 0) &&
        (mapped == 0 || map(segment, mapped)))
        return true;
    error_errno(error, "cannot make %" PRIu64 " bytes of shared memory for %s with memfd_create%s",
                bytes, name, errno == EFBIG ? " (see ulimit -f)" : "");
    segment_close(segment);
    return false;
}

void segment_zero(const struct segment *segment, size_t off, size_t bytes)
{
    const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

    if (bytes == 0)
        return;
    if (segment->kind == SEGMENT_RESERVED ||
        fallocate(segment->fd, punch, (off_t)off, (off_t)bytes) < 0)
        memset(segment->base + off, 0, bytes);
}

void segment_close(struct segment *segment)
{
    if (segment->base)
        munmap(segment->base, segment->mapped);
    descriptors_close(&segment->fd);
    free(segment->closing);
    *segment = SEGMENT_CLOSED;
}

static void close_file(struct job *job)
{
    close(CONTAINER_OF(job, struct closing, job)->fd);
}

static void on_closed(struct job *job)
{
    free(CONTAINER_OF(job, struct closing, job));
}

void segment_close_later(struct segment *segment, struct job_thread *thread)
{
    if (segment->fd >= 0) {
        *segment->closing = (struct closing){{.work = close_file, .done = on_closed}, segment->fd};
        job_thread_add(thread, &segment->closing->job);
        segment->closing = NULL;
        segment->fd = -1;
    }
    segment_close(segment);
}
