/* A job item and its verdict on the control socket. libmesh-client has no call for them. */
#ifndef REMOTE_JOB_H
#define REMOTE_JOB_H

#include "proto/link.h"

#include <mesh/client.h>

/*
 * The item has no timeout, and a limit as for mesh_client_limit_tasks. Its id is then
 * link->last_id. It is too small to fill the socket by itself. False if it did not leave whole.
 */
bool remote_job_send(struct link *link, const char *program, uint64_t item, int limit_ms);

/* Of the link's last reply. Its data is the job_out record, and the link has the payload. */
mesh_reply remote_job_verdict(const struct link *link);

#endif
