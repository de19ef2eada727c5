/*
 * The worker of every program whose manifest has `command`. It is meshvisord itself, run as
 *
 *     meshvisord --command COMMAND...
 *
 * so that there is nothing more to install or find. Each process has one node, and runs the command
 * once for each call. If that leaves a process or a temporary file behind, the worker retires, and
 * the supervisor clears them away as it does after any process.
 */
#ifndef COMMAND_WORKER_H
#define COMMAND_WORKER_H

#define COMMAND_WORKER_OPTION "--command"

/* `words` end in NULL. */
__attribute__((noreturn)) void command_serve(char **words);

#endif
