/* What runs a program's code (PX_EXEC), and what a machine has (H_BACKEND). */
#ifndef MESH_ABI_BACKEND_H
#define MESH_ABI_BACKEND_H

#include <mesh/abi/base.h>

#define MESH_BACKEND_CUDA   0
#define MESH_BACKEND_METAL  1
#define MESH_BACKEND_WASM   2 /* in H_BACKEND: a machine without a GPU */
#define MESH_BACKEND_NATIVE 3 /* never in H_BACKEND */
#define MESH_BACKENDS_LEN   4

MESH_BEGIN_DECLS
/* The name of each kind. */
MESH_PUBLIC extern const char *const MESH_BACKENDS[MESH_BACKENDS_LEN];
MESH_END_DECLS

/* The value of H_BACKEND. */
static inline uint32_t mesh_backend_word(uint32_t kind, uint32_t family)
{
    return kind | family << 8;
}

/* The MESH_BACKEND_ value in an H_BACKEND word. */
static inline uint32_t mesh_backend_kind(uint32_t word)
{
    return word & 0xff;
}

/* The hardware family in an H_BACKEND word. */
static inline uint32_t mesh_backend_family(uint32_t word)
{
    return word >> 8;
}

#endif
