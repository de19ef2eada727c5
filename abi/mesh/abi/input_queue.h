/*
 * The input queue: bytes from the host to a program, at PT_INPUT_OFF in its view.
 *
 * Both positions run freely and wrap. Byte i is at IQ_DATA + i % PT_INPUT_LEN.
 */
#ifndef MESH_ABI_INPUT_QUEUE_H
#define MESH_ABI_INPUT_QUEUE_H

#include <mesh/abi/base.h>

#define MESH_IQ_HEAD 0x0 /* the host stores it */
#define MESH_IQ_TAIL 0x4 /* nodes advance it by CAS */
#define MESH_IQ_DATA 0x10

MESH_STATIC_ASSERT(MESH_IQ_TAIL + 4 <= MESH_IQ_DATA, "the bytes follow the positions");

#endif
