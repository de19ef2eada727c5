/* For LD_PRELOAD: the wall clock is off by as many days as the link `days` says. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Workers are to run as usual. */
__attribute__((constructor)) static void spare_children(void)
{
    unsetenv("LD_PRELOAD");
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    char days[8] = "";

    if (clock_id == CLOCK_REALTIME && readlink("days", days, sizeof days - 1) > 0)
        tp->tv_sec += strtol(days, NULL, 10) * 24 * 3600;
    return result;
}
