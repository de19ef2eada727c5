/*
 * Operations and results that mean the same to every program. Other numbers are the program's own.
 */
#ifndef MESH_ABI_OPS_H
#define MESH_ABI_OPS_H

#include <mesh/abi/base.h>

#define MESH_OP_TASK   0 /* what a policy publishes */
#define MESH_OP_INIT   1 /* a view's first ticket */
#define MESH_OP_REQ    2 /* a request is in the window */
#define MESH_OP_JOB    0xfe
#define MESH_OP_FOLLOW 0xff

/* Results. */
#define MESH_R_NONE     0
#define MESH_R_BAD_OP   0xffffffff /* the program has no such operation */
#define MESH_R_JOB_FAIL 0xffffffff

#endif
