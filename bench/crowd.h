/* Callers, each a thread with a connection of its own. */
#ifndef BENCH_CROWD_H
#define BENCH_CROWD_H

#include "bench/payload.h"

struct crowd;

struct crowd_way {
    void *(*connect)(void);
    void (*call)(void *connection, const void *request, size_t len, struct answer *answer);
};

/* To the first program. Its connections are mesh_clients. */
extern const struct crowd_way crowd_mesh_way;

/* Each has connected and made a call when this returns. Between turns they sleep. */
struct crowd *crowd_gather(const struct crowd_way *way, unsigned callers, size_t request_len);

/* All call back to back for this long. Returns how many calls they made. */
uint64_t crowd_call(struct crowd *crowd, unsigned ms);

/* One call, whose answer is checked. `request` is room for its bytes. */
void crowd_call_once(const struct crowd_way *way, void *connection, void *request, size_t len,
                     uint64_t serial);

#endif
