#include "daemon/notify.h"

#include "base/job_thread.h"

#include <stdint.h>

#ifdef HAVE_LIBSYSTEMD
#include <dlfcn.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

static __typeof__(sd_notify) *notify;
static __typeof__(sd_watchdog_enabled) *watchdog_enabled;

/* Only under systemd: elsewhere, it and the five that it needs would be a fifth of our memory. */
static bool load_libsystemd(struct error *error)
{
    if (!getenv("NOTIFY_SOCKET"))
        return true;

    void *library = dlopen("libsystemd.so.0", RTLD_NOW);
    if (library && (*(void **)&notify = dlsym(library, "sd_notify")) &&
        (*(void **)&watchdog_enabled = dlsym(library, "sd_watchdog_enabled")))
        return true;
    return error_set(error, "NOTIFY_SOCKET is set, but libsystemd cannot be used: %s", dlerror());
}
#else
static int (*notify)(int, const char *);
static int (*watchdog_enabled)(int, uint64_t *);

static bool load_libsystemd(struct error *error)
{
    (void)error;
    return true;
}
#endif

static void tell(const char *state)
{
    if (notify)
        notify(0, state);
}

static double watchdog_seconds(void)
{
    uint64_t period_us;

    return watchdog_enabled && watchdog_enabled(0, &period_us) > 0 ? (double)period_us / 1e6 : 0;
}

/* sd_notify blocks once a manager that has stopped reading has a full queue. Hence the background
 * thread. */
static struct job_thread thread;
static ev_timer feeding_time;
static bool manager_is_stuck, stopping;

static void feed(struct job *job)
{
    (void)job;
    tell("WATCHDOG=1");
}

static void on_fed(struct job *job)
{
    (void)job;
    manager_is_stuck = false;
}

static void on_feeding_time(struct ev_loop *loop, ev_timer *watcher, int events)
{
    static struct job job = {.work = feed, .done = on_fed};

    (void)loop, (void)watcher, (void)events;
    manager_is_stuck = thread.unfinished > 0;
    if (!manager_is_stuck)
        job_thread_add(&thread, &job);
}

bool notify_start(struct ev_loop *loop, struct error *error)
{
    if (!load_libsystemd(error))
        return false;

    /* Half of the time allowed, as sd_watchdog_enabled(3) recommends. */
    double period = watchdog_seconds() / 2;

    if (period <= 0)
        return true;
    if (!job_thread_start(&thread, loop, error))
        return false;
    ev_timer_init(&feeding_time, on_feeding_time, period, period);
    ev_timer_start(loop, &feeding_time);
    return true;
}

void notify_ready(void)
{
    if (!stopping)
        tell("READY=1");
}

void notify_stopping(void)
{
    stopping = true;
    if (!manager_is_stuck)
        tell("STOPPING=1");
}
