#include "admin/map/seal.h"

#include "abi/clock.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define ATTRIBUTE "user.meshadm"

struct stored_seal {
    struct map_seal seal;
    uint64_t written_ns;
};

/* The time is ours, since the kernel's stands still for milliseconds. */
void map_seal_write(int fd, struct map_seal seal)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};

    clock_gettime(CLOCK_REALTIME, &times[1]);
    const struct stored_seal stored = {seal, clock_ns(times[1])};
    if (futimens(fd, times) == 0)
        fsetxattr(fd, ATTRIBUTE, &stored, sizeof stored, 0);
}

bool map_seal_read(int fd, struct map_seal *seal)
{
    struct stored_seal stored;
    struct stat status;
    ssize_t len = fgetxattr(fd, ATTRIBUTE, &stored, sizeof stored);

    *seal = (struct map_seal){0};
    if (len < 0)
        return errno != ENOTSUP;
    if (len == sizeof stored && fstat(fd, &status) == 0 &&
        stored.written_ns == clock_ns(status.st_mtim))
        *seal = stored.seal;
    return true;
}
