/* A node's thread: it serves meshvisord through serve.c, or polls a plain host's ring here. */
#include "abi/clock.h"
#include "worker-sdk/sdk.h"

#include <stdio.h>

enum {
    SHORTEST_NAP_NS = 20 * 1000,
    LONGEST_NAP_NS = 2 * 1000 * 1000,
};

/* A plain host has no place for a failure's message, so that goes to the log. */
static void serve_ticket(const mesh_worker_ctx *ctx, const struct ticket *ticket)
{
    char message[TASK_MESSAGE_BYTES];
    uint64_t now = clock_now();

    mesh_sdk_begin_task(ctx->task, ticket->number, now ^ (uint64_t)ticket->number << 32, now);
    ctx->task->message = message;
    uint32_t result = mesh_sdk_run_task(ctx, ticket->op, ticket->arg);
    mesh_sdk_record_task(ctx);
    ctx->task->message = NULL;
    if (ctx->task->failed) {
        fprintf(stderr, "task %u failed: %s\n", ticket->number, message);
        result = MESH_R_BAD_OP;
    }
    mesh_tickets_finish(&mesh_sdk.ring, ticket->number, result);
}

static bool ticket_waits(void *unused)
{
    (void)unused;
    return mesh_tickets_waiting(&mesh_sdk.ring);
}

/* Under a plain host nothing wakes a node, so it polls: quickly at first, then every 2 ms. */
static void serve_plain_host(mesh_worker_ctx *ctx)
{
    uint64_t nap = 0;

    for (;;) {
        /* Read first, so that tickets which were published before the shutdown are still run. */
        bool ending = mesh_mailbox_get(mesh_sdk.ring.control, MESH_P_SHUTDOWN) != 0 ||
                      LOAD_ACQUIRE(&mesh_sdk.leaving);
        struct ticket ticket;

        if (mesh_tickets_claim(&mesh_sdk.ring, ctx->node, &ticket)) {
            serve_ticket(ctx, &ticket);
            nap = 0;
        } else if (ending) {
            return;
        } else if (nap > 0 || mesh_spin_until(&ctx->spin, ticket_waits, NULL) != SPIN_DONE) {
            nap = nap > 0 ? clock_earlier(2 * nap, LONGEST_NAP_NS) : SHORTEST_NAP_NS;
            clock_sleep(nap);
            mesh_sdk_heartbeat(ctx);
        }
    }
}

void mesh_sdk_node_main(mesh_worker_ctx *ctx)
{
    mesh_sdk_heartbeat(ctx);
    mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_ONLINE, 1);
    if (mesh_sdk.files.tasks)
        mesh_sdk_serve_meshvisor(ctx);
    else
        serve_plain_host(ctx);
    mesh_mailbox_fetch_add(mesh_sdk.ring.control, MESH_P_HALTED, 1);
}
