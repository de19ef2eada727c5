/*
 * The layout of top's screen, which is worked out for each frame from the terminal's size.
 *
 * A column of the list is a value of `enum column`, a row of `table` and a case of cell_text, all
 * in draw.c. It shows a field of the METRICS reply, or what model.h works out from several replies.
 * meshadm(1) describes each.
 */
#ifndef ADMIN_TOP_DRAW_H
#define ADMIN_TOP_DRAW_H

#include "admin/top/model.h"

void top_draw(struct top_model *model);

#endif
