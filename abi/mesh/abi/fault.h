/* Fault codes. P_FAULT holds the first fault of a run, as code | detail << 8. */
#ifndef MESH_ABI_FAULT_H
#define MESH_ABI_FAULT_H

#include <mesh/abi/base.h>

#define MESH_FAULT_VIEW_BOUNDS   1 /* detail: the offset */
#define MESH_FAULT_PEER_VIEW     2 /* detail: the slot */
#define MESH_FAULT_RESP_BOUNDS   3 /* detail: the length */
#define MESH_FAULT_GPU           4
#define MESH_FAULT_TRAP          5
#define MESH_FAULT_TIME          6
#define MESH_FAULT_PIPE          7 /* detail: the slot */
#define MESH_FAULT_SHARED_BOUNDS 8 /* detail: the offset */

#endif
