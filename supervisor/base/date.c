#include "base/date.h"

#include <stdio.h>
#include <time.h>

uint64_t date_now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

const char *date_format(char out[DATE_SIZE], uint64_t ms)
{
    time_t seconds = (time_t)(ms / 1000);
    struct tm parts = {0};

    gmtime_r(&seconds, &parts);
    size_t len = strftime(out, DATE_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out + len, DATE_SIZE - len, ".%03uZ", (unsigned)(ms % 1000));
    return out;
}
