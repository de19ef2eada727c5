/* What a worker process is given. Commands arrive on descriptor 0; 1 and 2 are its log. */
#ifndef MESH_ABI_NATIVE_H
#define MESH_ABI_NATIVE_H

#include <mesh/abi/base.h>

#define MESH_NATIVE_ABI        1 /* also an environment variable */
#define MESH_NATIVE_STATUS_FD  3 /* status lines, to the host */
#define MESH_NATIVE_MAILBOX_FD 4

#endif
