#include "daemon/mailbox/heap.h"

#include <mesh/abi/view_heap.h>

static uint32_t end_of(struct heap_run run)
{
    return run.off + (run.bytes + MESH_VIEW_PAGE - 1) / MESH_VIEW_PAGE * MESH_VIEW_PAGE;
}

struct heap_run heap_run_of(const struct table_row *row)
{
    return (struct heap_run){row->entry[WORD(MESH_PT_VIEW_OFF)],
                             row->entry[WORD(MESH_PT_VIEW_BYTES)]};
}

bool heap_overlap(struct heap_run a, struct heap_run b)
{
    return a.off < end_of(b) && b.off < end_of(a);
}

/* Of the runs in use that end past `off`, the lowest; or an empty one at the heap's end. */
static struct heap_run next_in_use(const struct mailbox *mailbox, const struct slot *except,
                                   uint32_t off)
{
    struct heap_run next = {MESH_VIEW_HEAP_END, 0};

    for (const struct slot *slot = mailbox->slots; slot < mailbox->slots + MESH_PROG_SLOTS;
         slot++) {
        const struct heap_run runs[] = {heap_run_of(&slot->row), slot->reserved};

        for (size_t i = 0; i < 2 && slot != except; i++)
            if (end_of(runs[i]) > off && runs[i].off < next.off)
                next = runs[i];
    }
    return next;
}

bool heap_find(const struct mailbox *mailbox, const struct slot *except, uint32_t bytes,
               struct heap_run *found, struct error *error)
{
    uint32_t largest = 0;

    for (uint32_t off = MESH_VIEW_HEAP;;) {
        struct heap_run next = next_in_use(mailbox, except, off);
        uint32_t gap = next.off > off ? next.off - off : 0;

        if (gap >= bytes) {
            *found = (struct heap_run){bytes > 0 ? off : 0, bytes};
            return true;
        }
        if (gap > largest)
            largest = gap;
        if (next.bytes == 0)
            break;
        off = end_of(next);
    }
    return error_set(
        error,
        "the view heap is full: its limit is 7 MiB (%d bytes), the largest free run has "
        "%u bytes, and view_bytes is %u; unload a program first",
        MESH_VIEW_HEAP_END - MESH_VIEW_HEAP, largest, bytes);
}
