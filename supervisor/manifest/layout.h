/* How the regions that a manifest names must lie in its view: inside it, and apart. */
#ifndef MANIFEST_LAYOUT_H
#define MANIFEST_LAYOUT_H

#include "manifest/value.h"

/* Once every key is read: places an input queue that has no offset, and checks all regions. */
bool layout_check(struct reading *reading);

#endif
