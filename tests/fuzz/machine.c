#include "tests/fuzz/machine.h"

#include "abi/quick_clock.h"
#include "base/files.h"
#include "base/job_thread.h"
#include "tests/fuzz/fuzz.h"

#include <linux/futex.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* So far ahead of the real clock that the supervisor's timerfd never fires. */
#define START_NS (100000000 * NS_PER_S)

enum {
    MOST_JOBS = 4096,
    MOST_DESCRIPTORS = 512
};

static uint64_t now = START_NS;

static struct {
    struct job_thread *thread;
    struct job *job;
} jobs[MOST_JOBS];
static size_t jobs_added, jobs_run;

long __real_syscall(long number, ...);

void machine_reset_clock(void)
{
    now = START_NS;
}

void machine_pass_time(uint64_t ns)
{
    now += ns;
}

/* Not wrapped, since libev must see it too. Each reading moves it, so that a timed loop ends. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (clock_id != CLOCK_MONOTONIC)
        return (int)__real_syscall(SYS_clock_gettime, clock_id, tp);
    *tp = clock_timespec(now += NS_PER_US);
    return 0;
}

/* The CPU's counter would make two runs of one input differ. */
uint64_t __wrap_mesh_quick_clock_read(struct quick_clock *clock, uint64_t before);
uint64_t __wrap_mesh_quick_clock_read(struct quick_clock *clock, uint64_t before)
{
    (void)clock, (void)before;
    return clock_now();
}

int __wrap_nanosleep(const struct timespec *length, struct timespec *left);
int __wrap_nanosleep(const struct timespec *length, struct timespec *left)
{
    (void)left;
    now += (uint64_t)length->tv_nsec;
    return 0;
}

/* Nobody could wake a futex, so a wait for one lasts until its deadline. */
long __wrap_syscall(long number, ...);
long __wrap_syscall(long number, ...)
{
    va_list args;

    CHECK(number == SYS_futex);
    va_start(args, number);
    (void)va_arg(args, uint32_t *);
    int op = va_arg(args, int);
    (void)va_arg(args, uint32_t);
    const struct timespec *until = va_arg(args, const struct timespec *);
    va_end(args);
    if (op == FUTEX_WAIT_BITSET) {
        CHECK(until);
        uint64_t then = clock_ns(*until);
        now = then > now ? then : now;
    }
    return 0;
}

uint64_t __wrap_date_now_ms(void);
uint64_t __wrap_date_now_ms(void)
{
    return now / NS_PER_MS;
}

ssize_t __wrap_getrandom(void *bytes, size_t len, unsigned flags);
ssize_t __wrap_getrandom(void *bytes, size_t len, unsigned flags)
{
    (void)flags;
    memset(bytes, 1, len);
    return (ssize_t)len;
}

/* The supervisor's own lines appear only with FUZZ_LOG set. */
size_t __real_files_write_all(int fd, const void *bytes, size_t len);
size_t __wrap_files_write_all(int fd, const void *bytes, size_t len);
size_t __wrap_files_write_all(int fd, const void *bytes, size_t len)
{
    return fd == STDERR_FILENO && !getenv("FUZZ_LOG") ? len
                                                      : __real_files_write_all(fd, bytes, len);
}

bool job_thread_start(struct job_thread *thread, struct ev_loop *loop, struct error *error)
{
    (void)error;
    *thread = (struct job_thread){.loop = loop};
    return true;
}

void job_thread_add(struct job_thread *thread, struct job *job)
{
    CHECK(jobs_added - jobs_run < MOST_JOBS);
    thread->unfinished++;
    jobs[jobs_added % MOST_JOBS].thread = thread;
    jobs[jobs_added++ % MOST_JOBS].job = job;
}

void job_thread_add_unhurried(struct job_thread *thread, struct job *job)
{
    job_thread_add(thread, job);
}

bool machine_run_jobs(void)
{
    size_t first = jobs_run;

    for (size_t end = jobs_added; jobs_run < end; jobs_run++) {
        struct job *job = jobs[jobs_run % MOST_JOBS].job;

        job->work(job);
        jobs[jobs_run % MOST_JOBS].thread->unfinished--;
        jobs[jobs_run % MOST_JOBS].job = NULL; /* or it would hide a leak */
        job->done(job);
    }
    return jobs_run > first;
}

int machine_descriptors(void)
{
    struct pollfd all[MOST_DESCRIPTORS];
    int count = 0;

    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        all[fd] = (struct pollfd){.fd = fd};
    CHECK(poll(all, MOST_DESCRIPTORS, 0) >= 0);
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        count += !(all[fd].revents & POLLNVAL);
    return count;
}
