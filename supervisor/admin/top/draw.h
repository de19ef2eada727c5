/* The layout of top's screen, which is worked out for each frame from the terminal's size. */
#ifndef ADMIN_TOP_DRAW_H
#define ADMIN_TOP_DRAW_H

#include "admin/top/model.h"

void top_draw(struct top_model *model);

#endif
