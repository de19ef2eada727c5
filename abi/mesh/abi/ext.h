/*
 * A slot's extension: the parts of its manifest that the table entry has no room for.
 *
 * Only the host writes it, under the entry's PT_GEN.
 */
#ifndef MESH_ABI_EXT_H
#define MESH_ABI_EXT_H

#include <mesh/abi/base.h>
#include <mesh/abi/control_block.h>
#include <mesh/abi/fields.h>
#include <mesh/abi/placement.h>

#define MESH_PROG_EXT          0x30000
#define MESH_PX_BYTES          0x400
#define MESH_PX_COUNTER_NAMES  0x00 /* MESH_COUNTERS names */
#define MESH_PX_FIELD_COUNT    0x40
#define MESH_PX_PLACE_CAP      0x44
#define MESH_PX_PLACE          0x48
#define MESH_PX_PLACE_SYS      0x4c
#define MESH_PX_PLACE_ASSIGN   0x50 /* MESH_PLACE_PARTS_MAX bytes */
#define MESH_PX_PER_SM         0x70
#define MESH_PX_LOCAL          0x74
#define MESH_PX_PARAM          0x78
#define MESH_PX_EXEC           0x7c /* a MESH_BACKEND_ value */
#define MESH_PX_FIELDS         0x80 /* PX_FIELD_COUNT records */
#define MESH_FIELD_BYTES       32
#define MESH_MAX_FIELDS        27
#define MESH_PX_SHARED         0x3e0
#define MESH_PX_REG_CAP        0x3e4
#define MESH_PX_SCRATCH_BYTES  0x3e8
#define MESH_PX_SCRATCH        0x3f0 /* u64 */
#define MESH_MAX_SCRATCH_BYTES 0x40000000

/* A record of PX_FIELDS. */
#define MESH_FD_NAME     0x00
#define MESH_FD_NAME_MAX 19
#define MESH_FD_TYPE     0x14
#define MESH_FD_OFF      0x18 /* from the view */

/* FD_TYPE. */
#define MESH_FT_U32          0
#define MESH_FT_I32          1
#define MESH_FT_F32          2
#define MESH_FT_U64          3
#define MESH_FT_U8           4
#define MESH_FIELD_TYPES_LEN 5

/* The length of MESH_EXT_FIELDS. */
#define MESH_EXT_FIELDS_LEN 15

MESH_BEGIN_DECLS
/* The name of each FD_TYPE. */
MESH_PUBLIC extern const char *const MESH_FIELD_TYPES[MESH_FIELD_TYPES_LEN];
MESH_PUBLIC extern const mesh_field MESH_EXT_FIELDS[MESH_EXT_FIELDS_LEN];
MESH_END_DECLS

/* The offset of a slot's extension. */
static inline size_t mesh_prog_ext(uint32_t slot)
{
    return MESH_PROG_EXT + (size_t)MESH_PX_BYTES * slot;
}

MESH_STATIC_ASSERT(MESH_PX_COUNTER_NAMES + MESH_NAME_BYTES * MESH_COUNTERS <= MESH_PX_FIELD_COUNT,
                   "every counter has a name");
MESH_STATIC_ASSERT(MESH_PX_PLACE_ASSIGN + MESH_PLACE_PARTS_MAX <= MESH_PX_PER_SM,
                   "every part has a byte");
MESH_STATIC_ASSERT(MESH_PX_FIELDS + MESH_FIELD_BYTES * MESH_MAX_FIELDS <= MESH_PX_SHARED,
                   "every field has a record");
MESH_STATIC_ASSERT(MESH_FD_NAME + MESH_FD_NAME_MAX < MESH_FD_TYPE, "a field's name ends in NUL");
MESH_STATIC_ASSERT(MESH_PX_SCRATCH % 8 == 0 && MESH_PX_SCRATCH + 8 <= MESH_PX_BYTES,
                   "the u64 is aligned and inside the extension");

#endif
