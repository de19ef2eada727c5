/*
 * The element of MESH_HEADER_FIELDS and MESH_EXT_FIELDS, which list a region's fields so that a
 * check can show that none overlap or leave it.
 */
#ifndef MESH_ABI_FIELDS_H
#define MESH_ABI_FIELDS_H

#include <mesh/abi/base.h>

typedef struct mesh_field {
    size_t off, bytes;
} mesh_field;

#endif
