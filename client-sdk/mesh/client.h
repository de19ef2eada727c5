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

/* How many calls one client may have in flight. */
#define MESH_CLIENT_MAX_CALLS 256

/*
 * The library's, until the client's next call, task, submit, next or close. Later versions may add
 * members at the end.
 */
typedef struct mesh_reply {
    const uint8_t *data; /* never NULL */
    size_t len;
    uint32_t result;
    const char *message; /* never NULL; empty after MESH_CALL_OK */
    int signal;          /* that ended the worker, or 0 */
    uint64_t crash_id;   /* or 0 */
    bool started;        /* false only if the call certainly never ran */
    mesh_status status;
    uint64_t id;       /* as submit returned it */
    bool more;         /* this is a piece of a stream, whose verdict is yet to come */
    const char *cause; /* of crash_id, such as "signal"; never NULL, and empty if there is none */
} mesh_reply;

#pragma GCC visibility push(default)

/* `socket` may be NULL, for the usual search. After a failure *client is NULL. */
mesh_status mesh_client_open(mesh_client **client, const char *socket, const char *program);

/* The same, waiting timeout_ms, and 500 more, for a supervisor that does not answer. */
mesh_status mesh_client_open_within(mesh_client **client, const char *socket, const char *program,
                                    int timeout_ms);

/* Why this thread's last open failed. */
const char *mesh_client_open_error(void);

/* The path that it reached, and connects to again. It lasts as long as the client. */
const char *mesh_client_socket(const mesh_client *client);

/* A negative timeout is none. *reply is set whatever the status, unless `reply` is NULL. */
mesh_status mesh_client_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                             int timeout_ms, const mesh_reply **reply);
mesh_status mesh_client_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms,
                             const mesh_reply **reply);

/*
 * These start a call and return its id, or 0 if MESH_CLIENT_MAX_CALLS are in flight. Each id gets
 * exactly one reply from mesh_client_next, even if the call is refused.
 */
uint64_t mesh_client_submit_call(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                                 int timeout_ms);
uint64_t mesh_client_submit_task(mesh_client *client, uint32_t op, uint32_t arg, int timeout_ms);

/* As mesh_client_submit_call, but each piece that the task emits gets a reply too, as it comes. */
uint64_t mesh_client_submit_stream(mesh_client *client, uint32_t arg, const void *bytes, size_t len,
                                   int timeout_ms);

/* The reply to any submitted call. NULL if none is in flight, or none ends within wait_ms. */
const mesh_reply *mesh_client_next(mesh_client *client, int wait_ms);

/*
 * For the client's later calls: how long a task may run, from its start. Past that its process is
 * killed, and the verdict is MESH_CALL_TIMED_OUT. A negative limit is none, as at first.
 */
void mesh_client_limit_tasks(mesh_client *client, int limit_ms);

/* Gives up a submitted call, which then gets no reply. */
void mesh_client_cancel(mesh_client *client, uint64_t id);

/* Submitted calls whose replies have not been taken. */
size_t mesh_client_in_flight(const mesh_client *client);

/*
 * Room to write a request of up to len bytes in place. Pass it as `bytes` to the next call or
 * submit, which then copies nothing. NULL if memory ran out.
 */
void *mesh_client_reserve(mesh_client *client, size_t len);

/*
 * A descriptor to poll for reading, or -1 with errno. When it is readable, call
 * mesh_client_next(client, 0) until that returns NULL. It stays the client's, and stays the same.
 */
int mesh_client_fd(mesh_client *client);

/* The largest request that the program took when the client last connected. */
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
