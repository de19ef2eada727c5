#include "daemon/pool/view.h"

void view_reset(struct view *view)
{
    view->state = VIEW_STALE;
}

void view_note_zeroed(struct view *view)
{
    view->state = VIEW_BLANK;
}

void view_begin_init(struct view *view)
{
    view->state = VIEW_INITIALISING;
}

void view_end_init(struct view *view, bool completed)
{
    if (view->state == VIEW_INITIALISING)
        view->state = completed ? VIEW_READY : VIEW_BLANK;
}

void view_note_restored(struct view *view)
{
    view->state = VIEW_READY;
}

bool view_note_fed(struct view *view, bool is_fed)
{
    bool is_news = view->is_fed != is_fed;

    view->is_fed = is_fed;
    return is_news;
}

void view_succeed(struct view *view, const struct view *old, bool keeps_bytes)
{
    view->state = keeps_bytes && old->state == VIEW_READY ? VIEW_READY : VIEW_BLANK;
    view->is_fed = old->is_fed;
}
