/* Connections that speak frames to the rig's supervisor, and check each reply. */
#ifndef FUZZ_PEERS_H
#define FUZZ_PEERS_H

#include "proto/frame.h"
#include "tests/fuzz/fuzz.h"

/* Returns our end of a new connection. Only uid 0 is an administrator. */
int peers_connect(uid_t uid);

/* Takes the replies that have come. Returns whether there were any. */
bool peers_receive(void);

/* Asks as an administrator, and lets up to a second pass. A task must give the right result. */
bool peers_ask(Meshpb__Command command, const char *name, uint32_t arg);

/* After the supervisor's stop, by when every call must have had its verdict. */
void peers_finish(void);

/* Steps. The first byte chooses one of two administrators, or another user. */
void peers_request(struct input *input); /* a message, which gets a version, an id and a frame */
void peers_send_bytes(struct input *input);
void peers_hang_up(struct input *input);

/* A step: the next request's payload. With a first byte of 1 it follows that of the last reply. */
void peers_set_payload(struct input *input);

#endif
