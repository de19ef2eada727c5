/* What meshvisor's own programs may use of libmesh-client, beyond its public functions. */
#ifndef CLIENT_UNEXPORTED_H
#define CLIENT_UNEXPORTED_H

#include <mesh/client.h>

/* As mesh_client_submit_task, with no timeout. The reply's data is the item's job_out record. */
uint64_t mesh_client_submit_job(mesh_client *client, uint64_t item);

/* The length of a job's payload, which follows the data of the reply that was last returned. */
size_t mesh_client_payload_len(const mesh_client *client);

/* Times a submitted call out now. Unlike a cancelled one, it tells whether it had started. */
void mesh_client_expire(mesh_client *client, uint64_t id);

#endif
