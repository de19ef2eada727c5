/*
 * Signals where Landlock cannot keep them in, below its ABI 6. The filter then holds each up, and
 * asks the process that started the sandbox, through a *listener*.
 */
#ifndef SANDBOX_SIGNALS_H
#define SANDBOX_SIGNALS_H

#include <stdbool.h>

/*
 * Answers one question, if there is one, and never waits. A process may signal itself and its
 * descendants. False once no process is left that could ask.
 */
bool signals_referee(int listener);

#endif
