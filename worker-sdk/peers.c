/* The accessors for other programs. Those come and go, so each reads the table afresh. */
#include "worker-sdk/sdk.h"

#include <mesh/abi/fault.h>
#include <string.h>

typedef uint32_t table_entry[MESH_PT_BYTES / 4];

static bool read_loaded(uint32_t slot, table_entry entry)
{
    return slot < MESH_PROG_SLOTS && mesh_table_read(mesh_sdk.box, slot, entry, NULL) &&
           entry[WORD(MESH_PT_STATE)] != MESH_ST_EMPTY;
}

static uint32_t reads_mask(void)
{
    return mesh_mailbox_get(mesh_sdk.box, mesh_prog_entry(mesh_sdk.run.slot) + MESH_PT_READS_MASK);
}

uint32_t mesh_ctx_prog_state(const mesh_worker_ctx *ctx, uint32_t slot)
{
    (void)ctx;
    if (slot >= MESH_PROG_SLOTS)
        return MESH_ST_EMPTY;
    return mesh_mailbox_get(mesh_sdk.box, mesh_prog_entry(slot) + MESH_PT_STATE);
}

void mesh_ctx_prog_name(const mesh_worker_ctx *ctx, uint32_t slot, char name[MESH_NAME_BYTES + 1])
{
    table_entry entry;

    memset(name, 0, MESH_NAME_BYTES + 1);
    if (mesh_ctx_prog_state(ctx, slot) != MESH_ST_EMPTY && read_loaded(slot, entry))
        memcpy(name, &entry[WORD(MESH_PT_NAME)], MESH_NAME_BYTES);
}

bool mesh_ctx_find(const mesh_worker_ctx *ctx, const char *name, uint32_t *slot)
{
    for (uint32_t s = 0; s < MESH_PROG_SLOTS && name[0] != '\0'; s++) {
        char theirs[MESH_NAME_BYTES + 1];

        mesh_ctx_prog_name(ctx, s, theirs);
        if (strcmp(theirs, name) == 0) {
            *slot = s;
            return true;
        }
    }
    return false;
}

bool mesh_ctx_peer_view(const mesh_worker_ctx *ctx, uint32_t slot, mesh_view *out)
{
    table_entry entry;

    *out = view_of(ctx, NULL, 0, VIEW_OWN);
    if (!read_loaded(slot, entry) || entry[WORD(MESH_PT_STATE)] == MESH_ST_FAILED)
        return false;

    /* After the state, because the host sets our bit before it lets the slot be seen. */
    if (!(reads_mask() >> slot & 1)) {
        mesh_sdk_fault(ctx->node, MESH_FAULT_PEER_VIEW, slot);
        return false;
    }
    uint32_t off = entry[WORD(MESH_PT_VIEW_OFF)], len = entry[WORD(MESH_PT_VIEW_BYTES)];
    if ((uint64_t)off + len > MESH_MAILBOX_BYTES)
        return false;
    *out = view_of(ctx, mesh_sdk.box.base + off, len,
                   slot == mesh_sdk.run.slot ? VIEW_OWN : VIEW_PEER + slot);
    return true;
}

bool mesh_ctx_mailbox(const mesh_worker_ctx *ctx, mesh_mailbox *out)
{
    (void)ctx;
    if (entry_word(MESH_PT_READS_MASK) != MESH_READS_ALL)
        return false;
    mesh_sdk_open(OPEN_EVERYTHING); /* the handle has stores, for any offset */
    *out = mesh_sdk.box;
    return true;
}

bool mesh_ctx_request_run(const mesh_worker_ctx *ctx, uint32_t slot, bool on)
{
    (void)ctx;
    if (entry_word(MESH_PT_READS_MASK) != MESH_READS_ALL || slot >= MESH_PROG_SLOTS)
        return false;

    uint32_t *word = mesh_mailbox_word(mesh_sdk.box, mesh_prog_ctl(slot) + MESH_P_RUN_REQ);
    uint32_t old = LOAD_ORDERED(word);
    while (!CAS_ORDERED(word, &old, ((old & ~1U) + 2) | on))
        continue;
    mesh_sdk_wake_host();
    return true;
}
