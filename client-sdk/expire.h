/* What meshvisor's own programs may use of libmesh-client, beyond its public functions. */
#ifndef CLIENT_EXPIRE_H
#define CLIENT_EXPIRE_H

#include <mesh/client.h>

/* Times every submitted call out now. Unlike a cancelled one, each tells whether it had started. */
void mesh_client_expire_all(mesh_client *client);

#endif
