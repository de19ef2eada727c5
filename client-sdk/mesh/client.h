/* Calls the programs of a supervisor. mesh-client(3) is the reference. */
#ifndef MESH_CLIENT_H
#define MESH_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum mesh_status {
    MESH_CALL_OK = 0,
    MESH_CALL_FAILED,      /* the program ran it, and did not do it */
    MESH_CALL_CRASHED,     /* its worker died on this call */
    MESH_CALL_INTERRUPTED, /* its worker died on another, or was stopped */
    MESH_CALL_TIMED_OUT,
    MESH_CALL_NOT_RUNNING, /* these five are refusals */
    MESH_CALL_NO_PROGRAM,
    MESH_CALL_TOO_LARGE,
    MESH_CALL_BUSY,
    MESH_CALL_DENIED,
    MESH_CALL_DISCONNECTED /* there is no supervisor, or it went away */
} mesh_status;

/* A handle on one program, for one thread at a time. */
typedef struct mesh_client mesh_client;

/* The library's, until the client is next used. Later versions may add members at the end. */
typedef struct mesh_reply {
    const uint8_t *data; /* never NULL */
    size_t len;
    uint32_t result;
    const char *message; /* never NULL; empty after MESH_CALL_OK */
    int signal;          /* that ended the worker, or 0 */
    uint64_t crash_id;   /* or 0 */
    bool started;        /* false only if the call certainly never ran */
} mesh_reply;

#pragma GCC visibility push(default)

/* `socket` may be NULL, for the usual search. After a failure *client is NULL. */
mesh_status mesh_client_open(mesh_client **client, const char *socket, const char *program);

/* The same, waiting at most timeout_ms for a supervisor that is there but does not answer. */
mesh_status mesh_client_open_within(mesh_client **client, const char *socket, const char *program,
                                    int timeout_ms);

/* Why this thread's last open failed. */
const char *mesh_client_open_error(void);

/* A negative timeout is none. *reply is set whatever the status, unless `reply` is NULL. */
mesh_status mesh_client_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                             int timeout_ms, const mesh_reply **reply);
mesh_status mesh_client_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms,
                             const mesh_reply **reply);

/* The largest request that the program took when the client was opened. */
size_t mesh_client_request_limit(const mesh_client *client);

/* NULL is allowed. */
void mesh_client_close(mesh_client *client);

/* "ok", "timed_out" and so on. */
const char *mesh_status_name(mesh_status status);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
