/* The tables that the ABI headers declare. */
#include <mesh/abi/backend.h>
#include <mesh/abi/ext.h>
#include <mesh/abi/header.h>

const char *const MESH_BACKENDS[] = {
    [MESH_BACKEND_CUDA] = "cuda",
    [MESH_BACKEND_METAL] = "metal",
    [MESH_BACKEND_WASM] = "wasm",
    [MESH_BACKEND_NATIVE] = "native",
};

const char *const MESH_FIELD_TYPES[] = {
    [MESH_FT_U32] = "u32", [MESH_FT_I32] = "i32", [MESH_FT_F32] = "f32",
    [MESH_FT_U64] = "u64", [MESH_FT_U8] = "u8",
};

const mesh_field MESH_HEADER_FIELDS[] = {
    {MESH_H_MAGIC, 4},
    {MESH_H_VERSION, 4},
    {MESH_H_PEER, 4},
    {MESH_H_BLINK, 4},
    {MESH_H_EPOCH, 4},
    {MESH_H_PROG_SEQ, 4},
    {MESH_H_SMS, 4},
    {MESH_H_SYSTEMS, 4},
    {MESH_H_CC, 4},
    {MESH_H_BLOCKS_PER_SM, 4},
    {MESH_H_SMS_TOTAL, 4},
    {MESH_H_BACKEND, 4},
    {MESH_H_MAX_TG_THREADS, 4},
    {MESH_H_LOAD_WIN, 4},
    {MESH_H_GROUP_RANK, 4},
    {MESH_H_GROUP_N, 4},
    {MESH_H_GROUP_EPOCH, 4},
    {MESH_H_PIPE_EPOCH, 4},
    {MESH_H_MAX_SHARED, 4},
};

const mesh_field MESH_EXT_FIELDS[] = {
    {MESH_PX_COUNTER_NAMES, (size_t)MESH_NAME_BYTES *MESH_COUNTERS},
    {MESH_PX_FIELD_COUNT, 4},
    {MESH_PX_PLACE_CAP, 4},
    {MESH_PX_PLACE, 4},
    {MESH_PX_PLACE_SYS, 4},
    {MESH_PX_PLACE_ASSIGN, MESH_PLACE_PARTS_MAX},
    {MESH_PX_PER_SM, 4},
    {MESH_PX_LOCAL, 4},
    {MESH_PX_PARAM, 4},
    {MESH_PX_EXEC, 4},
    {MESH_PX_FIELDS, (size_t)MESH_FIELD_BYTES *MESH_MAX_FIELDS},
    {MESH_PX_SHARED, 4},
    {MESH_PX_REG_CAP, 4},
    {MESH_PX_SCRATCH_BYTES, 4},
    {MESH_PX_SCRATCH, 8},
};
