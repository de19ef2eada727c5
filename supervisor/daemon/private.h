/*
 * What differs in a private supervisor (proto/private.h). It has no catalog, state, log files or
 * crash reports, and its workers' output goes to standard error.
 *
 * It takes a temporary folder, if there is one to be had, for a copy of the executable and for the
 * homes of a sandbox. Without one, the program runs where it is and a sandbox has no home.
 */
#ifndef DAEMON_PRIVATE_H
#define DAEMON_PRIVATE_H

#include "daemon/options.h"

/* Before any thread starts: reads the program, and fills in the places. */
bool private_prepare(struct options *options, struct error *error);

/* Loads and starts the program, if there is one. */
bool private_load(struct supervisor *supervisor, struct error *error);

/* Removes the temporary folder. */
void private_clean_up(void);

/* After a failure to start: gives each connection the reason, until the tie ends. */
void private_refuse(const struct error *error);

#endif
