/*
 * What a program's view may be used for. The program owns one of these, and a second during an
 * upgrade. Its pools' lifecycles read it, and everyone changes it through the functions below.
 *
 *     STALE -zeroed-> BLANK -init sent-> INITIALISING -init done-> READY
 *     any -reset-> STALE       INITIALISING -init lost-> BLANK       any -restored-> READY
 */
#ifndef POOL_VIEW_H
#define POOL_VIEW_H

#include <stdbool.h>

enum view_state {
    VIEW_BLANK,
    VIEW_INITIALISING,
    VIEW_READY,
    VIEW_STALE, /* it is to be zeroed, once nothing can touch it */
};

/* Start from zero. */
struct view {
    enum view_state state;
    bool is_fed; /* other programs may be pushing into its inbox */
};

void view_reset(struct view *view);
void view_note_zeroed(struct view *view);
void view_begin_init(struct view *view);
void view_end_init(struct view *view, bool completed);
void view_note_restored(struct view *view);

/* True if that is news. */
bool view_note_fed(struct view *view, bool is_fed);

/* A new image has taken the slot, with the old one's bytes or with zeros. */
void view_succeed(struct view *view, const struct view *old, bool keeps_bytes);

#endif
