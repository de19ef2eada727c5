/*
 * A request, from its frame to its one reply, which repeats its id and frees it. Replies may go in
 * any order. We enforce its timeout, since only we know whether its call has been handed over.
 */
#ifndef CONTROL_REQUEST_H
#define CONTROL_REQUEST_H

#include "daemon/control/peer.h"

enum {
    REQUEST_MAX_PER_PEER = 1024,
    REQUEST_NAME_SIZE = 65 /* a folder's name will do too */
};

struct request {
    struct peer *peer;
    struct supervisor *supervisor;
    LIST_ENTRY(request) of_peer, of_waiting;
    uint64_t id;
    Meshpb__Command command;
    uint32_t tries;    /* that its call used before an upgrade moved it */
    uint32_t limit_ms; /* for that call's task, or 0 */
    char name[REQUEST_NAME_SIZE];
    ev_timer deadline;
    void (*look)(struct request *request);
    bool (*abandon)(struct request *request);
    void *work;

    /* The handler sets these itself. */
    struct outcomes *outcomes; /* in which its verdict counts, or NULL */
    Meshpb__Route *route;      /* to send with the reply, or NULL */
    uint64_t mark;             /* any number that `look` needs */
};

/* NULL if there is no room for it; the peer has then been told. */
struct request *request_open(struct peer *peer, const Meshpb__Request *message);

void request_reply(struct request *request, Meshpb__Reply *reply, const void *payload, size_t len);
void request_done(struct request *request);

/* Once the state file has what was asked for; or with a warning, once writing it has failed. */
void request_done_once_stored(struct request *request);

void request_time_out(struct request *request);
void request_fail(struct request *request, Meshpb__Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Replies with a verdict. A crash's last lines of output go only to an administrator. */
void request_give_verdict(struct request *request, const struct verdict *verdict);

/* The program that it names. If that is not loaded, it replies and returns NULL. */
struct program *request_program(struct request *request);

/* `abandon` is called if it times out or its peer leaves, and returns whether the work goes on. */
void request_set_work(struct request *request, void *work, bool (*abandon)(struct request *));

/* Has `look` called whenever the loop is about to sleep, until it replies. It may do no more. */
void request_wait(struct request *request, void (*look)(struct request *));

void requests_look_again(struct peers *peers);
void requests_abandon(struct peer *peer);

#endif
