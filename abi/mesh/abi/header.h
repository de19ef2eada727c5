/* The header, at offset 0: the machine, and counters of change. Only the host writes it. */
#ifndef MESH_ABI_HEADER_H
#define MESH_ABI_HEADER_H

#include <mesh/abi/base.h>
#include <mesh/abi/fields.h>

#define MESH_H_MAGIC           0x00
#define MESH_H_VERSION         0x04
#define MESH_H_PEER            0x18 /* this machine's number, or MESH_PEER_NONE */
#define MESH_H_BLINK           0x20
#define MESH_H_EPOCH           0x24 /* rises at each load and upgrade */
#define MESH_H_PROG_SEQ        0x28 /* rises at each change of the table */
#define MESH_H_SMS             0x2c /* CPUs */
#define MESH_H_SYSTEMS         0x30
#define MESH_H_CC              0x34
#define MESH_H_BLOCKS_PER_SM   0x38
#define MESH_H_SMS_TOTAL       0x3c
#define MESH_H_BACKEND         0x40
#define MESH_H_MAX_TG_THREADS  0x44
#define MESH_H_LOAD_WIN        0x48 /* rises about once a second */
#define MESH_H_GROUP_RANK      0x4c
#define MESH_H_GROUP_N         0x50 /* 0: no group */
#define MESH_H_GROUP_EPOCH     0x54
#define MESH_H_PIPE_EPOCH      0x58
#define MESH_H_MAX_SHARED      0x5c
#define MESH_H_BYTES           0x100
#define MESH_HEADER_FIELDS_LEN 19

MESH_BEGIN_DECLS
MESH_PUBLIC extern const mesh_field MESH_HEADER_FIELDS[MESH_HEADER_FIELDS_LEN];
MESH_END_DECLS

MESH_STATIC_ASSERT(MESH_H_MAX_SHARED + 4 <= MESH_H_BYTES, "the last word is inside the header");

#endif
