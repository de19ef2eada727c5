/* The one clock that every process measures durations by. Setting the date does not move it. */
#ifndef ABI_CLOCK_H
#define ABI_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S  UINT64_C(1000000000)

/* A deadline that never comes. */
#define CLOCK_NEVER UINT64_MAX

static inline uint64_t clock_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return clock_ns(now);
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / NS_PER_S), .tv_nsec = (long)(ns % NS_PER_S)};
}

/* A signal's handler cuts these two short. */
static inline void clock_sleep(uint64_t ns)
{
    struct timespec length = clock_timespec(ns);

    nanosleep(&length, NULL);
}

static inline void clock_sleep_until(uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);

    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static inline uint64_t clock_earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* The deadline for a timeout, where a negative one is none. */
static inline uint64_t clock_after_ms(int32_t ms)
{
    return ms < 0 ? CLOCK_NEVER : clock_now() + (uint64_t)ms * NS_PER_MS;
}

/* The timeout for a deadline, rounded up, as poll() takes it. */
static inline int32_t clock_ms_until(uint64_t deadline)
{
    if (deadline == CLOCK_NEVER)
        return -1;
    uint64_t now = clock_now();
    uint64_t ms = deadline > now ? (deadline - now + NS_PER_MS - 1) / NS_PER_MS : 0;
    return ms < INT32_MAX ? (int32_t)ms : INT32_MAX;
}

#endif
