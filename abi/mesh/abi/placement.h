/* Placement across machines. meshvisor records what a manifest allows, and places nothing. */
#ifndef MESH_ABI_PLACEMENT_H
#define MESH_ABI_PLACEMENT_H

#include <mesh/abi/base.h>

/* PX_PLACE_CAP. */
#define MESH_PLACE_CAP_NONE  0
#define MESH_PLACE_CAP_PIN   1
#define MESH_PLACE_CAP_SPLIT 2

/* PX_PLACE. */
#define MESH_PLACE_LOCAL 0
#define MESH_PLACE_PIN   1
#define MESH_PLACE_SPLIT 2

/* PX_PLACE_ASSIGN. */
#define MESH_PLACE_PARTS_MAX 32
#define MESH_PART_NONE       0xff

#endif
