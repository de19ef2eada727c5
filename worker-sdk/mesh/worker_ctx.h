/*
 * What a task can reach. mesh-worker(3) is the reference.
 *
 * Every access through a view is checked for bounds and alignment. One that fails is a fault: a
 * load gives 0, a store does nothing, and the host treats the task as crashed.
 */
#ifndef MESH_WORKER_CTX_H
#define MESH_WORKER_CTX_H

#include <mesh/mailbox.h>

MESH_BEGIN_DECLS

/* One node's handle. It, and the views that it gives, last until the task returns. */
typedef struct mesh_worker_ctx mesh_worker_ctx;

/* A range of memory, passed by value. Its members are the library's. */
typedef struct mesh_view {
    uint8_t *base;
    uint32_t len;
    uint16_t node, kind;
} mesh_view;

#pragma GCC visibility push(default)

uint32_t mesh_view_len(mesh_view v);
uint8_t *mesh_view_ptr(mesh_view v);
bool mesh_view_sub(mesh_view v, uint32_t off, uint32_t len, mesh_view *out);

/* Loads acquire and stores release. */
uint8_t mesh_view_u8(mesh_view v, uint32_t off);
uint32_t mesh_view_u32(mesh_view v, uint32_t off);
uint64_t mesh_view_u64(mesh_view v, uint32_t off);
float mesh_view_f32(mesh_view v, uint32_t off);
void mesh_view_set_u8(mesh_view v, uint32_t off, uint8_t x);
void mesh_view_set_u32(mesh_view v, uint32_t off, uint32_t x);
void mesh_view_set_u64(mesh_view v, uint32_t off, uint64_t x);
void mesh_view_set_f32(mesh_view v, uint32_t off, float x);
uint32_t mesh_view_add_u32(mesh_view v, uint32_t off, uint32_t x); /* returns the old value */

/* Copies of n bytes, or of n floats. */
bool mesh_view_read(mesh_view v, uint32_t off, void *out, size_t n);
bool mesh_view_write(mesh_view v, uint32_t off, const void *in, size_t n);
bool mesh_view_read_f32s(mesh_view v, uint32_t off, float *out, size_t n);
bool mesh_view_write_f32s(mesh_view v, uint32_t off, const float *in, size_t n);

/* Who and where the task is. */
uint32_t mesh_ctx_slot(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_node(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_nodes(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_ticket(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_param(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_sms(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_system(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_systems(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_peer_mode(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_lane(const mesh_worker_ctx *ctx);
bool mesh_ctx_leader(const mesh_worker_ctx *ctx);
bool mesh_ctx_group(const mesh_worker_ctx *ctx, uint32_t *rank, uint32_t *size);
uint64_t mesh_ctx_host_ns(const mesh_worker_ctx *ctx);
uint64_t mesh_ctx_rand(const mesh_worker_ctx *ctx);

/* The program's own view. */
mesh_view mesh_ctx_view(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_view_len(const mesh_worker_ctx *ctx);
uint8_t mesh_ctx_view_u8(const mesh_worker_ctx *ctx, uint32_t off);
uint32_t mesh_ctx_view_u32(const mesh_worker_ctx *ctx, uint32_t off);
uint64_t mesh_ctx_view_u64(const mesh_worker_ctx *ctx, uint32_t off);
float mesh_ctx_view_f32(const mesh_worker_ctx *ctx, uint32_t off);
void mesh_ctx_set_u8(const mesh_worker_ctx *ctx, uint32_t off, uint8_t x);
void mesh_ctx_set_u32(const mesh_worker_ctx *ctx, uint32_t off, uint32_t x);
void mesh_ctx_set_u64(const mesh_worker_ctx *ctx, uint32_t off, uint64_t x);
void mesh_ctx_set_f32(const mesh_worker_ctx *ctx, uint32_t off, float x);

/* Memory outside the mailbox: scratch is the whole program's, and shared is this node's. */
mesh_view mesh_ctx_scratch_view(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_scratch_bytes(const mesh_worker_ctx *ctx);
uint8_t *mesh_ctx_scratch_ptr(const mesh_worker_ctx *ctx, uint32_t *len);
mesh_view mesh_ctx_shared_view(const mesh_worker_ctx *ctx);
uint32_t mesh_ctx_shared_len(const mesh_worker_ctx *ctx);

/* Counters 0 to 3. */
void mesh_ctx_count(const mesh_worker_ctx *ctx, uint32_t i, uint32_t n);
uint32_t mesh_ctx_counter(const mesh_worker_ctx *ctx, uint32_t i);

/* MESH_OP_REQ: read the request, fill the response, and say how much of it to send. */
mesh_view mesh_ctx_request(const mesh_worker_ctx *ctx);
mesh_view mesh_ctx_response(const mesh_worker_ctx *ctx);
void mesh_ctx_respond(const mesh_worker_ctx *ctx, uint32_t len);

/* Fails the call with a message once the task returns, and keeps the worker. */
__attribute__((__format__(__printf__, 2, 3))) void mesh_ctx_fail(const mesh_worker_ctx *ctx,
                                                                 const char *format, ...);

/* Whether nobody wants this call's answer any more. The task then has cancel_ms to return. */
bool mesh_ctx_cancelled(const mesh_worker_ctx *ctx);

/*
 * Sends a piece of the answer now, and waits if its reader is behind. After false, return: the call
 * was cancelled, or has failed because the piece did not fit.
 */
bool mesh_ctx_emit(const mesh_worker_ctx *ctx, const void *bytes, size_t len);

/* The input queue. */
uint32_t mesh_ctx_input_pending(const mesh_worker_ctx *ctx);
bool mesh_ctx_input_pop(const mesh_worker_ctx *ctx, uint8_t *byte);

/* Other programs. A peer's view is for reading, and the manifest's `reads` must name it. */
bool mesh_ctx_find(const mesh_worker_ctx *ctx, const char *name, uint32_t *slot);
uint32_t mesh_ctx_prog_state(const mesh_worker_ctx *ctx, uint32_t slot);
void mesh_ctx_prog_name(const mesh_worker_ctx *ctx, uint32_t slot, char name[MESH_NAME_BYTES + 1]);
bool mesh_ctx_peer_view(const mesh_worker_ctx *ctx, uint32_t slot, mesh_view *out);

/* Pipes. None of these waits. push_code returns a MESH_PIPE_ value of <mesh/abi/pipe.h>. */
bool mesh_ctx_push(const mesh_worker_ctx *ctx, uint32_t slot, const void *record, size_t n);
int32_t mesh_ctx_push_code(const mesh_worker_ctx *ctx, uint32_t slot, const void *record, size_t n);
bool mesh_ctx_pop(const mesh_worker_ctx *ctx, void *record, size_t n);
bool mesh_ctx_pipe_len(const mesh_worker_ctx *ctx, uint32_t slot, uint32_t *len);
bool mesh_ctx_pipe_free(const mesh_worker_ctx *ctx, uint32_t slot, uint32_t *room);

/* One round of a lockstep group. False while it is pending; asking again is safe. */
bool mesh_ctx_exchange_sum(const mesh_worker_ctx *ctx, uint64_t round, const float mine[8],
                           float sum[8]);

/* Only with reads = ["*"]. */
bool mesh_ctx_mailbox(const mesh_worker_ctx *ctx, mesh_mailbox *out);
bool mesh_ctx_request_run(const mesh_worker_ctx *ctx, uint32_t slot, bool on);

#pragma GCC visibility pop

MESH_END_DECLS

#endif
