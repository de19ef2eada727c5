/*
 * The atomic operations of our own protocols, and futexes. The mailbox's are in <mesh/mailbox.h>.
 *
 * ORDERED operations fall in one order that every thread agrees on. They are for the pattern "I set
 * my word and read yours; you set yours and read mine", where at least one side must see the other.
 * We use them in place of fences, which ThreadSanitizer does not understand.
 */
#ifndef ABI_ATOMICS_H
#define ABI_ATOMICS_H

#include <limits.h>
#include <linux/futex.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define LOAD_RELAXED(word)     __atomic_load_n(word, __ATOMIC_RELAXED)
#define LOAD_ACQUIRE(word)     __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define LOAD_ORDERED(word)     __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define STORE_RELAXED(word, x) __atomic_store_n(word, x, __ATOMIC_RELAXED)
#define STORE_RELEASE(word, x) __atomic_store_n(word, x, __ATOMIC_RELEASE)
#define STORE_ORDERED(word, x) __atomic_store_n(word, x, __ATOMIC_SEQ_CST)

/* These return the old value. */
#define SWAP_ORDERED(word, x) __atomic_exchange_n(word, x, __ATOMIC_SEQ_CST)
#define ADD_ORDERED(word, x)  __atomic_fetch_add(word, x, __ATOMIC_SEQ_CST)
#define OR_ORDERED(word, x)   __atomic_fetch_or(word, x, __ATOMIC_SEQ_CST)
#define AND_ORDERED(word, x)  __atomic_fetch_and(word, x, __ATOMIC_SEQ_CST)

/* True if it stored. Otherwise *expected becomes what it saw. */
#define CAS_ORDERED(word, expected, x)                                                             \
    __atomic_compare_exchange_n(word, expected, x, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

#define CACHE_LINE 64

static inline void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Lets earlier instructions finish, which takes a few ns where a cpu_relax may take 30. */
static inline void cpu_settle(void)
{
#if defined(__x86_64__)
    __builtin_ia32_lfence();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Fetches a line so that a store need not wait. On x86 the builtin does that only with -mprfchw. */
static inline void prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/*
 * Sleeps while *word is `seen`, until a wake names one of `bits`, or until the monotonic time
 * `until` if that is not NULL. Neither call is FUTEX_PRIVATE: the words are shared by processes.
 */
static inline long futex_wait(uint32_t *word, uint32_t seen, uint32_t bits,
                              const struct timespec *until)
{
    return syscall(SYS_futex, word, FUTEX_WAIT_BITSET, seen, until, NULL, bits);
}

static inline void futex_wake(uint32_t *word, uint32_t bits)
{
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, bits);
}

#endif
