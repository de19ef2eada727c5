/*
 * Linked with meshvisord's own objects, this makes a supervisor that looks as if it had served four
 * billion calls: every 32-bit number that runs freely is about to wrap. It only sets numbers, at
 * moments when nobody else can be using them, and all the code that follows them is the product's.
 */
#include "abi/pages.h"
#include "daemon/calls/direct.h"
#include "daemon/calls/dispatch.h"
#include "daemon/mailbox/inbox.h"
#include "daemon/mailbox/slot.h"

#include <mesh/abi/input_queue.h>
#include <mesh/abi/node.h>

/* Steps to the wrap. test_wraps.py knows these. An inbox should see some deaths first. */
#define OLD       (UINT32_MAX - 39)
#define OLD_INBOX (UINT32_MAX - 999)

#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters, __wrap_##name parameters;                                       \
    type __wrap_##name parameters

static void age_inbox(const struct inbox *inbox)
{
    const mesh_mailbox ring = {inbox->base};

    mesh_mailbox_set(ring, MESH_PIPE_PI_HEAD, OLD_INBOX);
    mesh_mailbox_set(ring, MESH_PIPE_PI_TAIL, OLD_INBOX);
    mesh_mailbox_set(ring, MESH_PIPE_PI_FULL, OLD);
    mesh_mailbox_set(ring, MESH_PIPE_PI_EMPTY, OLD);
    for (uint32_t position = OLD_INBOX; position != OLD_INBOX + inbox->cells; position++)
        mesh_mailbox_set(ring, MESH_PIPE_PI_LAPS + 4 * (position % inbox->cells),
                         2 * (position / inbox->cells));
}

static void age_input(struct slot *slot)
{
    mesh_mailbox_set(slot_view(slot), slot->manifest->input.off + MESH_IQ_HEAD, OLD);
    mesh_mailbox_set(slot_view(slot), slot->manifest->input.off + MESH_IQ_TAIL, OLD);
    slot_adopt_input(slot);
}

/* At a load, before others can see the slot. */
WRAP(void, slot_clear, (struct slot * slot))
{
    struct inbox inbox;

    __real_slot_clear(slot);
    mesh_mailbox_set(slot_control(slot), MESH_P_DONE, OLD);
    mesh_mailbox_set(slot_control(slot), MESH_P_TRACE_N, OLD);
    for (size_t i = 0; i < MESH_COUNTERS; i++)
        mesh_mailbox_set(slot_control(slot), MESH_P_COUNTERS + 4 * i, OLD);
    for (uint32_t node = 0; node < MESH_PROG_MAX_NODES; node++)
        mesh_mailbox_set(slot_box(slot), mesh_node_rec(slot->index, node) + MESH_N_TASKS, OLD);
    if (inbox_find(slot, &inbox))
        age_inbox(&inbox);
    if (slot->manifest->input.len > 0)
        age_input(slot);
}

/* Whenever no node runs, so that a long run crosses the wrap again and again, among its kills. */
WRAP(void, mesh_tickets_rebuild, (struct ticket_host * host))
{
    if (host->tail <= INT32_MAX)
        host->tail = OLD;
    __real_mesh_tickets_rebuild(host);
}

WRAP(void, dispatch_use_files,
     (struct dispatch * dispatch, struct task_file *file, struct bell_file *bells))
{
    bool is_load = !dispatch->tickets.ring.file;

    __real_dispatch_use_files(dispatch, file, bells);
    if (is_load) {
        __wrap_mesh_tickets_rebuild(&dispatch->tickets);
        bells->bell.rings = OLD;
    }
}

/* At a page's first lease in its file, which is sparse. `use` counts takes above three flags. */
WRAP(size_t, direct_lease,
     (struct direct * direct, struct user_pages *user, uint64_t holder, bool first, uint32_t *pages,
      size_t wanted))
{
    size_t count = __real_direct_lease(direct, user, holder, first, pages, wanted);

    for (size_t i = 0; i < count; i++) {
        struct page *page = direct_page(direct, pages[i]);

        if (LOAD_ORDERED(&page->state) != 0 || LOAD_ORDERED(&page->use) != 0)
            continue;
        STORE_ORDERED(&page->state, (uint64_t)OLD << 32 | PAGE_FREE);
        STORE_ORDERED(&page->use, OLD << 3);
        STORE_ORDERED(&page->rings, OLD);
    }
    return count;
}
