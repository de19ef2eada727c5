/* meshvisord's command line, with the defaults for this user filled in. */
#ifndef DAEMON_OPTIONS_H
#define DAEMON_OPTIONS_H

#include "daemon/program/supervisor.h"

enum {
    OPTIONS_MAX_CATALOGS = 16
};

/* Every path is absolute, but for a socket's that was given. The strings last for good. */
struct options {
    const char *catalogs[OPTIONS_MAX_CATALOGS];
    const char *hidden[OPTIONS_MAX_CATALOGS + 2];
    const char *socket;
    const char *cgroup;                          /* as for subtree_open */
    const char *program, *manifest, *executable; /* see proto/private.h */
    struct supervisor_places places;
};

/* Exits after --help, --version or a mistake. */
void options_parse(struct options *options, int argc, char **argv);

#endif
