/* Passes one descriptor over a packet socket. */
#ifndef ABI_PASSING_H
#define ABI_PASSING_H

#include <stdbool.h>

/* It never waits, and fails with errno. */
bool mesh_pass_descriptor(int socket, int fd);

/* As recv. *fd is -1 unless a packet came with one. */
long mesh_take_descriptor(int socket, int *fd);

#endif
