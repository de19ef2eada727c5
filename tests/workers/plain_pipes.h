/* The plain worker's pipes, from the contract alone. The results are its PIPE_ values. */
#ifndef TESTS_WORKERS_PLAIN_PIPES_H
#define TESTS_WORKERS_PLAIN_PIPES_H

#include <stdint.h>

enum {
    PIPE_OK = 1,
    PIPE_NONE = 0,
    PIPE_NOT_CONNECTED = -1,
    PIPE_SIZE = -2,
    PIPE_GONE = -3
};

int32_t plain_push(uint8_t *mailbox, uint32_t from, uint32_t to, const void *record, uint32_t len);
int32_t plain_pop(uint8_t *mailbox, uint32_t slot, void *record, uint32_t len);
int32_t plain_pipe_len(uint8_t *mailbox, uint32_t from, uint32_t to, uint32_t *len);

/* The process sends itself this signal when a push or pop next comes to that STEP_ of ops.h. */
void plain_arm(uint32_t step, int signal);

#endif
