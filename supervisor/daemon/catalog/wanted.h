/* What is loaded and wanted, to the state file and back. */
#ifndef CATALOG_WANTED_H
#define CATALOG_WANTED_H

#include "daemon/program/supervisor.h"

/*
 * At start-up, where it may block. It loads the stored programs, which then await the catalog, and
 * removes the images that nothing needs. What cannot be restored is logged.
 */
bool wanted_restore(struct supervisor *supervisor, struct error *error);

/* Starts to store it, if it may have changed. */
void wanted_save(struct supervisor *supervisor);

#endif
