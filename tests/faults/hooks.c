/*
 * The allocator, for the daemon and all of its libraries.
 *
 * An allocation asks leave through a system call that nothing else makes, so that the test can fail
 * it like any other.
 */
#include "tests/faults/hooks.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* AddressSanitizer's allocator if it is there, and otherwise glibc's. */
#define WEAK       __attribute__((weak))
#define NEXT(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)
WEAK void *__interceptor_malloc(size_t size), *__libc_malloc(size_t size);
WEAK void *__interceptor_calloc(size_t count, size_t size), *__libc_calloc(size_t, size_t);
WEAK void *__interceptor_realloc(void *old, size_t size), *__libc_realloc(void *, size_t);
WEAK void __interceptor_free(void *block), __libc_free(void *block);

/* The sanitizer allocates while it starts, when it cannot yet check us. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

/* The linker sends the daemon's own calls of these here. */
typedef void *allocator(void *old, long size);
void __real_ev_set_allocator(allocator *chosen), __wrap_ev_set_allocator(allocator *chosen);
void *__real_mmap(void *at, size_t len, int access, int flags, int fd, off_t off);
void *__wrap_mmap(void *at, size_t len, int access, int flags, int fd, off_t off);
int __real_munmap(void *at, size_t len), __wrap_munmap(void *at, size_t len);

_Atomic bool hooks_asks;
_Atomic int64_t hooks_blocks, hooks_mapped_bytes;

static allocator *libev_allocator;
static _Thread_local bool is_for_libev;

UNCHECKED static bool is_refused(void)
{
    return hooks_asks && syscall(SYS_getsid, 0, (long)is_for_libev) < 0;
}

UNCHECKED static void *counted(void *block)
{
    hooks_blocks += block && !is_for_libev;
    return block;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED UNCHECKED void *malloc(size_t size)
{
    return is_refused() ? NULL : counted(NEXT(malloc)(size));
}

EXPORTED UNCHECKED void *calloc(size_t count, size_t size)
{
    return is_refused() ? NULL : counted(NEXT(calloc)(count, size));
}

EXPORTED UNCHECKED void *realloc(void *old, size_t size)
{
    if (!old)
        return malloc(size);
    return is_refused() ? NULL : NEXT(realloc)(old, size);
}

EXPORTED UNCHECKED void free(void *block)
{
    hooks_blocks -= block && !is_for_libev;
    NEXT(free)(block);
}

/* glibc builds these two on the others, but the sanitizer has its own. */
EXPORTED UNCHECKED void *reallocarray(void *old, size_t count, size_t size)
{
    size_t bytes;

    if (!__builtin_mul_overflow(count, size, &bytes))
        return realloc(old, bytes);
    errno = ENOMEM;
    return NULL;
}

EXPORTED UNCHECKED char *strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = malloc(size);

    return copy ? memcpy(copy, text, size) : NULL;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void *allocate_for_libev(void *old, long size)
{
    is_for_libev = true;
    void *block = libev_allocator(old, size);
    is_for_libev = false;
    return block;
}

void __wrap_ev_set_allocator(allocator *chosen)
{
    libev_allocator = chosen;
    __real_ev_set_allocator(allocate_for_libev);
}

void *__wrap_mmap(void *at, size_t len, int access, int flags, int fd, off_t off)
{
    void *base = __real_mmap(at, len, access, flags, fd, off);

    hooks_mapped_bytes += base == MAP_FAILED ? 0 : (int64_t)len;
    return base;
}

int __wrap_munmap(void *at, size_t len)
{
    hooks_mapped_bytes -= (int64_t)len;
    return __real_munmap(at, len);
}
