/*
 * Signals where Landlock cannot keep them in, below its ABI 6. The filter then holds each up, and
 * asks the process that started the sandbox, through a *listener*.
 */
#ifndef SANDBOX_SIGNALS_H
#define SANDBOX_SIGNALS_H

#include <stdbool.h>

/* Over a packet socket. The second returns -1 if the sender has gone without sending one. */
bool signals_send_listener(int socket, int listener);
int signals_take_listener(int socket);

/*
 * Answers one question, if there is one, and never waits. A process may signal itself and its
 * descendants. False once no process is left that could ask.
 */
bool signals_referee(int listener);

#endif
