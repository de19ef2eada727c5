/* What meshvisor's own programs may use of libmesh-client, beyond its public functions. */
#ifndef CLIENT_UNEXPORTED_H
#define CLIENT_UNEXPORTED_H

#include "client-sdk/private.h"

#include <mesh/client.h>

/* As mesh_client_submit_task, with no timeout. The reply's data is the item's job_out record. */
uint64_t mesh_client_submit_job(mesh_client *client, uint64_t item);

/* The length of a job's payload, which follows the data of the reply that was last returned. */
size_t mesh_client_payload_len(const mesh_client *client);

/* For a batch: its later calls start only when no other caller's is waiting. */
void mesh_client_yield(mesh_client *client);

/* Times a submitted call out now. Unlike a cancelled one, it tells whether it had started. */
void mesh_client_expire(mesh_client *client, uint64_t id);

/*
 * For a caller that copies large payloads in steps, and makes other calls in between. A reservation
 * then lasts until mesh_client_unreserve, and a sandboxed program's large response is not copied:
 * its worker can still change it, so read each byte once.
 */
void mesh_client_copy_in_steps(mesh_client *client);
void mesh_client_unreserve(mesh_client *client);

/* Makes the verdict that was last returned last, as a call in flight, until it is cancelled. */
void mesh_client_keep_reply(mesh_client *client);

/* The rest is for a pool of tasks, whose calls all go direct. */

/*
 * As mesh_client_open, but it does not wait for the program to run, and explains no crash. Nodes
 * start the client's calls in the order in which they were submitted.
 */
mesh_status mesh_client_open_for_pool(mesh_client **client, struct private_supervisor *supervisor);

/* Whether no node has started a submitted call. */
bool mesh_client_is_queued(mesh_client *client, uint64_t id);

/* Cancels a call only if that is so. */
bool mesh_client_withdraw(mesh_client *client, uint64_t id);

/* A wait on a futex, during which other threads may use the client, or even close it. */
struct mesh_nap {
    uint32_t *word, value;
    uint64_t until;
};

/* False if there is nothing to wait for. Either way, call mesh_client_next afterwards. */
bool mesh_client_plan_nap(mesh_client *client, bool may_spin, struct mesh_nap *nap);

/* Ends every nap early. */
void mesh_client_end_naps(mesh_client *client);

/* How long a nap took, which decides whether the next wait spins. */
void mesh_client_note_nap(mesh_client *client, uint64_t ns);

/* When mesh_client_next must be called at the latest, while there are calls. */
uint64_t mesh_client_due_at(const mesh_client *client);

#endif
