/*
 * iceoryx's daemon, iox-roudi. Its files have fixed names in /tmp and /dev/shm, so a machine can
 * run only one, and they cannot go in our folders. The keeper starts and stops it.
 */
#ifndef BENCH_ROUDI_H
#define BENCH_ROUDI_H

#include <limits.h>
#include <stdbool.h>

/* Starts ours, unless there is another or none is installed. */
void roudi_start(void);

/* Ends ours, if there is one. */
void roudi_kill(void);

/* Removes what it and its users left. Call it once they have all ended. */
void roudi_remove_files(void);

/* For a row: waits for ours. False, having said so, if somebody else's is in the way. */
bool roudi_await(void);

enum roudi_user {
    ROUDI_CALLER,
    ROUDI_SERVER
};

/* The name for a process to register by. iceoryx makes files of it in /tmp. */
char *roudi_user_name(char out[PATH_MAX], enum roudi_user user);

#endif
