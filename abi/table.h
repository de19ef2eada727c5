/* Both ends of PT_GEN, the seqlock over a slot's table entry, extension and pipe block. */
#ifndef ABI_TABLE_H
#define ABI_TABLE_H

#include <mesh/abi/pipe.h>
#include <mesh/mailbox.h>

/* A private copy of a slot's words. Index it with WORD(MESH_PT_...) or WORD(MESH_PX_...). */
struct table_row {
    uint32_t entry[MESH_PT_BYTES / 4];
    uint32_t ext[MESH_PX_BYTES / 4];
    uint32_t
        pipe[MESH_PP_BYTES / 4]; /* its two flight words are the workers', and mean nothing here */
};

#define WORD(offset) ((offset) / 4)

/* Copies the entry, and the extension if that is not NULL. False if the lock never settled. */
bool mesh_table_read(mesh_mailbox box, uint32_t slot, uint32_t entry[MESH_PT_BYTES / 4],
                     uint32_t *ext);

/* Publishes the host's copy. It adds 2 to the copy's PT_GEN, and stores PT_STATE last. */
void mesh_table_write(mesh_mailbox box, uint32_t slot, struct table_row *row);

/* Whether the mailbox still has what was published. */
bool mesh_table_matches(mesh_mailbox box, uint32_t slot, const struct table_row *row);

#endif
