#include "proto/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define FALLBACK_FOLDER "/tmp/meshvisor-%u"

const char *mesh_address_chosen(const char *flag)
{
    const char *path = flag ? flag : secure_getenv("MESHVISOR_SOCKET");

    return path && path[0] ? path : NULL;
}

const char *mesh_address_xdg(const char *variable)
{
    const char *path = secure_getenv(variable);

    return path && path[0] == '/' ? path : NULL;
}

void mesh_address_fallback_folder(char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, FALLBACK_FOLDER, geteuid());
}

bool mesh_address_is_private(const char *folder)
{
    struct stat status;

    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & 022) == 0;
}

bool mesh_address_default(char path[PATH_MAX])
{
    const char *runtime = mesh_address_xdg("XDG_RUNTIME_DIR");

    if (geteuid() == 0)
        snprintf(path, PATH_MAX, ADDRESS_SYSTEM_SOCKET);
    else if (runtime)
        snprintf(path, PATH_MAX, "%s/meshvisor/control", runtime);
    else
        snprintf(path, PATH_MAX, FALLBACK_FOLDER "/control", geteuid());
    return geteuid() != 0 && !runtime;
}

bool mesh_address_fill(struct sockaddr_un *address, const char *path)
{
    size_t len = strlen(path);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (len >= sizeof address->sun_path)
        return false;
    memcpy(address->sun_path, path, len + 1);
    return true;
}
