/*
 * Atomic access to a mapped mailbox, by offset. Nothing here checks bounds or alignment: offsets
 * come from the <mesh/abi/...> headers. Programs normally use the views of <mesh/worker_ctx.h>.
 */
#ifndef MESH_MAILBOX_H
#define MESH_MAILBOX_H

#include <mesh/abi/base.h>

typedef struct mesh_mailbox {
    uint8_t *base;
} mesh_mailbox;

static inline uint32_t *mesh_mailbox_word(mesh_mailbox m, size_t off)
{
    return (uint32_t *)(void *)(m.base + off);
}

static inline uint64_t *mesh_mailbox_word64(mesh_mailbox m, size_t off)
{
    return (uint64_t *)(void *)(m.base + off);
}

/* Acquires: what was stored before the value was published is visible afterwards. */
static inline uint32_t mesh_mailbox_get(mesh_mailbox m, size_t off)
{
    return __atomic_load_n(mesh_mailbox_word(m, off), __ATOMIC_ACQUIRE);
}

static inline uint64_t mesh_mailbox_get64(mesh_mailbox m, size_t off)
{
    return __atomic_load_n(mesh_mailbox_word64(m, off), __ATOMIC_ACQUIRE);
}

static inline uint8_t mesh_mailbox_get8(mesh_mailbox m, size_t off)
{
    return __atomic_load_n(m.base + off, __ATOMIC_ACQUIRE);
}

/* Relaxed: a later publish makes it visible. */
static inline void mesh_mailbox_set(mesh_mailbox m, size_t off, uint32_t x)
{
    __atomic_store_n(mesh_mailbox_word(m, off), x, __ATOMIC_RELAXED);
}

static inline void mesh_mailbox_set64(mesh_mailbox m, size_t off, uint64_t x)
{
    __atomic_store_n(mesh_mailbox_word64(m, off), x, __ATOMIC_RELAXED);
}

static inline void mesh_mailbox_set8(mesh_mailbox m, size_t off, uint8_t x)
{
    __atomic_store_n(m.base + off, x, __ATOMIC_RELAXED);
}

/* Releases: whoever gets this value also sees every earlier store. */
static inline void mesh_mailbox_publish(mesh_mailbox m, size_t off, uint32_t x)
{
    __atomic_store_n(mesh_mailbox_word(m, off), x, __ATOMIC_RELEASE);
}

static inline void mesh_mailbox_publish64(mesh_mailbox m, size_t off, uint64_t x)
{
    __atomic_store_n(mesh_mailbox_word64(m, off), x, __ATOMIC_RELEASE);
}

/* Returns the old value. */
static inline uint32_t mesh_mailbox_fetch_add(mesh_mailbox m, size_t off, uint32_t x)
{
    return __atomic_fetch_add(mesh_mailbox_word(m, off), x, __ATOMIC_ACQ_REL);
}

static inline uint64_t mesh_mailbox_fetch_add64(mesh_mailbox m, size_t off, uint64_t x)
{
    return __atomic_fetch_add(mesh_mailbox_word64(m, off), x, __ATOMIC_ACQ_REL);
}

/* Returns the value that it saw, which is `expected` if it stored. */
static inline uint32_t mesh_mailbox_cas(mesh_mailbox m, size_t off, uint32_t expected,
                                        uint32_t desired)
{
    __atomic_compare_exchange_n(mesh_mailbox_word(m, off), &expected, desired, false,
                                __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return expected;
}

/* A plain copy, which a concurrent writer may tear. */
static inline void mesh_mailbox_read(mesh_mailbox m, size_t off, void *out, size_t n)
{
    __builtin_memcpy(out, m.base + off, n);
}

#endif
