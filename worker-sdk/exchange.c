/* The accessors for lockstep groups. */
#include "abi/exchange.h"
#include "abi/clock.h"
#include "worker-sdk/sdk.h"

#include <inttypes.h>

#define PATIENCE_NS ((uint64_t)MESH_PEER_POLLS * MESH_PEER_POLL_NS)

/* A plain host's relay wakes nobody. */
#define PLAIN_NAP_NS (50 * NS_PER_US)

bool mesh_ctx_group(const mesh_worker_ctx *ctx, uint32_t *rank, uint32_t *size)
{
    (void)ctx;
    uint32_t members = mesh_mailbox_get(mesh_sdk.box, MESH_H_GROUP_N);
    if (members < 2)
        return false;
    *rank = mesh_mailbox_get(mesh_sdk.box, MESH_H_GROUP_RANK);
    *size = members;
    return true;
}

bool mesh_ctx_exchange_sum(const mesh_worker_ctx *ctx, uint64_t round, const float mine[8],
                           float sum[8])
{
    const mesh_mailbox box = mesh_sdk.box;
    uint64_t until = clock_now() + PATIENCE_NS,
             nap = mesh_sdk.files.tasks ? PATIENCE_NS : PLAIN_NAP_NS;
    uint32_t rank = 0, size = 1;

    mesh_ctx_group(ctx, &rank, &size);
    if (entry_word(MESH_PT_PEER) != MESH_PEER_MODE_LOCKSTEP || rank >= size ||
        size > MESH_MAX_SYSTEMS) {
        mesh_ctx_fail(ctx, "mesh_ctx_exchange_sum needs peer = \"lockstep\"");
        return false;
    }
    uint64_t last = mesh_exchange_round(box, rank);
    /* Alone, a program may count as it likes. */
    if (round == 0 || (size > 1 && round != last && round != last + 1)) {
        mesh_ctx_fail(ctx, "round %" PRIu64 " cannot follow round %" PRIu64, round, last);
        mesh_exchange_wait(box, rank, last, until); /* or a policy would ask again at once */
        return false;
    }
    if (round != last) {
        if (size > 1 && !mesh_exchange_await(box, size, last, until, nap))
            return false;
        mesh_sdk_open(OPEN_EXCHANGE);
        mesh_exchange_publish(box, rank, round, mine);
    }
    if (!mesh_exchange_await(box, size, round, until, nap))
        return false;
    /* Until meshvisord joins an epoch, the others' words may be left from an earlier one. */
    if (size > 1 && mesh_sdk.files.tasks && mesh_mailbox_get(box, MESH_H_GROUP_EPOCH) == 0) {
        mesh_exchange_wait(box, rank, round, until);
        return false;
    }
    mesh_exchange_add(box, size, round, sum);
    return true;
}
