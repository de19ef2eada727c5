/*
 * For LD_PRELOAD: holds libnats 3.4's reader at the point where it has found a message's
 * subscription, and has no reference to it. The first body "hold" keeps it there until a
 * subscription has been closed. The folders `held` and `released` say how far it has got.
 */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The library calls its own functions through the dynamic linker. */
int natsMsg_create(void **message, const char *subject, int subject_len, const char *reply,
                   int reply_len, const char *body, int len, int headers_len);
void natsSub_close(void *subscription, bool is_connection_closed);

static atomic_uint closes;

static void hold(void)
{
    unsigned before = closes;

    if (mkdir("held", 0700) < 0)
        return;
    while (closes == before)
        usleep(1000);
    usleep(100000); /* in which to free it too early */
    mkdir("released", 0700);
}

int natsMsg_create(void **message, const char *subject, int subject_len, const char *reply,
                   int reply_len, const char *body, int len, int headers_len)
{
    __typeof__(natsMsg_create) *real;

    *(void **)&real = dlsym(RTLD_NEXT, "natsMsg_create");
    if (len == 4 && memcmp(body, "hold", 4) == 0)
        hold();
    return real(message, subject, subject_len, reply, reply_len, body, len, headers_len);
}

void natsSub_close(void *subscription, bool is_connection_closed)
{
    __typeof__(natsSub_close) *real;

    *(void **)&real = dlsym(RTLD_NEXT, "natsSub_close");
    real(subscription, is_connection_closed);
    closes++;
}
