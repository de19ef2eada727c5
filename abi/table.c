#include "abi/table.h"

#include "abi/clock.h"

#include <string.h>

/* A write takes microseconds, so after this many naps the host is paused or dead. */
enum {
    READ_TRIES = 1000,
    NAP_NS = 50000
};

/*
 * Every word is stored with release and loaded with acquire. So a reader that sees any word of a
 * write also sees the odd PT_GEN that went before it, with no need for a fence.
 */

static void load_words(mesh_mailbox box, size_t from, uint32_t *words, size_t bytes)
{
    for (size_t off = 0; off < bytes; off += 4)
        words[WORD(off)] = mesh_mailbox_get(box, from + off);
}

static void store_words(mesh_mailbox box, size_t to, const uint32_t *words, size_t bytes)
{
    for (size_t off = 0; off < bytes; off += 4)
        mesh_mailbox_publish(box, to + off, words[WORD(off)]);
}

bool mesh_table_read(mesh_mailbox box, uint32_t slot, uint32_t entry[MESH_PT_BYTES / 4],
                     uint32_t *ext)
{
    size_t lock = mesh_prog_entry(slot) + MESH_PT_GEN;

    for (int tries = 0; tries < READ_TRIES; tries++) {
        uint32_t gen = mesh_mailbox_get(box, lock);

        if (gen % 2 == 0) {
            load_words(box, mesh_prog_entry(slot), entry, MESH_PT_BYTES);
            if (ext)
                load_words(box, mesh_prog_ext(slot), ext, MESH_PX_BYTES);
            if (mesh_mailbox_get(box, lock) == gen)
                return true;
        }
        clock_sleep(NAP_NS);
    }
    return false;
}

static bool is_flight_word(size_t off)
{
    return off == MESH_PP_FLIGHT || off == MESH_PP_FLIGHT1;
}

void mesh_table_write(mesh_mailbox box, uint32_t slot, struct table_row *row)
{
    size_t entry = mesh_prog_entry(slot);
    uint32_t *gen = &row->entry[WORD(MESH_PT_GEN)];

    mesh_mailbox_publish(box, entry + MESH_PT_GEN, ++*gen);
    store_words(box, entry + MESH_PT_NAME, &row->entry[WORD(MESH_PT_NAME)],
                MESH_PT_BYTES - MESH_PT_NAME);
    store_words(box, mesh_prog_ext(slot), row->ext, MESH_PX_BYTES);
    for (size_t off = 0; off < MESH_PP_BYTES; off += 4)
        if (!is_flight_word(off))
            mesh_mailbox_publish(box, mesh_pipe_entry(slot) + off, row->pipe[WORD(off)]);
    mesh_mailbox_publish(box, entry + MESH_PT_STATE, row->entry[WORD(MESH_PT_STATE)]);
    mesh_mailbox_publish(box, entry + MESH_PT_GEN, ++*gen);
}

bool mesh_table_matches(mesh_mailbox box, uint32_t slot, const struct table_row *row)
{
    for (size_t off = 0; off < MESH_PP_BYTES; off += 4)
        if (!is_flight_word(off) &&
            mesh_mailbox_get(box, mesh_pipe_entry(slot) + off) != row->pipe[WORD(off)])
            return false;
    return memcmp(box.base + mesh_prog_entry(slot), row->entry, MESH_PT_BYTES) == 0 &&
           memcmp(box.base + mesh_prog_ext(slot), row->ext, MESH_PX_BYTES) == 0;
}
