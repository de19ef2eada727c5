/* Where the control socket is, for the supervisor and its clients alike. */
#ifndef PROTO_ADDRESS_H
#define PROTO_ADDRESS_H

#include <limits.h>
#include <stdbool.h>
#include <sys/un.h>

#define ADDRESS_SYSTEM_SOCKET "/run/meshvisor/control"
#define ADDRESS_SYSTEM_GROUP  "meshvisor"

/* The flag's value, or else MESHVISOR_SOCKET, or else NULL. */
const char *mesh_address_chosen(const char *flag);

/* An XDG variable, unless it is unset or not absolute. */
const char *mesh_address_xdg(const char *variable);

/* The folder under /tmp for a user who has no XDG folders. */
void mesh_address_fallback_folder(char folder[PATH_MAX]);

/* Anyone can make a name in /tmp, so this must hold before that folder is used. */
bool mesh_address_is_private(const char *folder);

/* This user's default socket. Returns whether it is in the fallback folder. */
bool mesh_address_default(char path[PATH_MAX]);

/* False if the path is longer than a socket's may be. */
bool mesh_address_fill(struct sockaddr_un *address, const char *path);

#endif
