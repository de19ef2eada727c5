#include "abi/notes.h"

bool mesh_note_take(struct page_note *note, struct page *page)
{
    uint32_t use = LOAD_RELAXED(&note->use);

    if (note_stage(LOAD_RELAXED(&note->call)) != NOTE_SETTLED &&
        page_in_flight(LOAD_ACQUIRE(&page->state)))
        return false;
    if (use & NOTE_BORROWED || !CAS_ORDERED(&note->use, &use, (use + NOTE_ONE_TAKE) | NOTE_TAKEN))
        return false;
    mesh_page_seize(page);
    return true;
}

uint32_t mesh_note_queue(struct page_note *note, struct page *page, struct bell_file *bells,
                         uint32_t index)
{
    uint32_t number = page_call(LOAD_RELAXED(&note->call)) + 1;

    /* When the numbers wrap, an old verdict must not pass for this call's. */
    number += number == LOAD_RELAXED(&note->judged);
    STORE_RELEASE(&note->call, (uint64_t)number << 32 | NOTE_AWAITED);
    mesh_page_queue_as(page, bells, index, number);
    return number;
}

void mesh_note_put(struct page_note *note)
{
    uint64_t call = LOAD_RELAXED(&note->call);
    uint32_t use = LOAD_RELAXED(&note->use);

    if (note_stage(call) == NOTE_AWAITED)
        STORE_RELEASE(&note->call, call >> 32 << 32 | NOTE_ABANDONED);
    /* The host never borrows one that is taken, so nobody else is writing the word. */
    if (use & NOTE_TAKEN)
        STORE_RELEASE(&note->use, use & ~(uint32_t)NOTE_TAKEN);
}

struct noted_verdict *mesh_note_begin_verdict(struct note_file *file, uint32_t index,
                                              uint64_t state)
{
    const struct page_note *note = &file->notes[index];
    uint64_t call = LOAD_ACQUIRE(&note->call);
    bool is_awaited = note_stage(call) == NOTE_AWAITED && note_vouches_for(call, state);

    return is_awaited && !note_is_judged(note, page_call(call)) ? &file->verdicts[index] : NULL;
}

bool mesh_note_borrow_area(struct page_note *note, struct page *page, uint32_t use)
{
    if (use & (NOTE_TAKEN | NOTE_BORROWED) || page_in_flight(LOAD_ORDERED(&page->state)) ||
        !CAS_ORDERED(&note->use, &use, use | NOTE_BORROWED))
        return false;
    STORE_RELAXED(&page->warm, 0);
    return true;
}
