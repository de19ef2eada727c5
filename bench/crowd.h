/* Callers of the first program, each a thread with a client of its own. */
#ifndef BENCH_CROWD_H
#define BENCH_CROWD_H

#include <mesh/client.h>
#include <stdint.h>

struct crowd;

/* Each has connected and made a call when this returns. Between turns they sleep. */
struct crowd *crowd_gather(unsigned callers, size_t request_len);

/* All call back to back for this long. Returns how many calls they made. */
uint64_t crowd_call(struct crowd *crowd, unsigned ms);

/* One call, whose answer is checked. `request` is room for its bytes. */
void crowd_call_once(mesh_client *client, void *request, size_t len, uint64_t serial);

#endif
