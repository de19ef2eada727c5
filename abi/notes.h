/*
 * Notes: what a sandboxed program's callers and its host tell each other about the task pages.
 *
 * Such a worker may write anything on a page. So beside each page file there is a *note file*,
 * which workers never get. It has the gate, and for each page:
 *
 * - the number of its latest call, and whether anyone awaits that. A page that has another number
 *   is damaged, and one that is queued with nobody awaiting it was forged;
 * - the call's deadline, limit and tries, and how far a stream has been read;
 * - the host's verdict, if it has given one. That comes before the page's state changes, and counts
 *   whatever the state says;
 * - which nodes have answered, by which the host tells a worker that serves from one that pretends;
 * - the `use` word of pages.h, by which the host borrows the page's area.
 *
 *     settled or abandoned --the caller queues a call--> awaited
 *     awaited --it has a verdict, and no node has the page--> settled
 *     awaited --otherwise--> abandoned
 *
 * Only an abandoned page's state can keep its caller from using it again.
 */
#ifndef ABI_NOTES_H
#define ABI_NOTES_H

#include "abi/pages.h"

enum note_stage {
    NOTE_SETTLED,
    NOTE_AWAITED,
    NOTE_ABANDONED
};

enum {
    NODE_SET_WORDS = TASK_FILE_NODES / 64,

    /* The low bits of `use`. The rest counts takes. */
    NOTE_TAKEN = 1,
    NOTE_BORROWED = 2,
    NOTE_ONE_TAKE = 4,
};

struct page_note {
    _Alignas(2 * CACHE_LINE) uint64_t call; /* its number << 32 | a NOTE_ stage */
    uint64_t deadline;
    uint32_t limit_ms, tries;
    uint32_t use;
    uint32_t judged;                    /* the host's: the number of the call that has a verdict */
    uint64_t answerers[NODE_SET_WORDS]; /* a bit for each node, which the host clears */
    uint32_t is_stream, consumed;       /* the second as in stream.h */
};

struct noted_verdict {
    uint32_t status; /* a PAGE_ value */
    uint32_t started;
    int32_t signal;
    uint32_t cause;
    uint64_t crash_id;
    char message[PAGE_BYTES - 24];
};

struct note_file {
    uint32_t gate;
    struct page_note notes[TASK_FILE_PAGES];
    struct noted_verdict verdicts[TASK_FILE_PAGES];
};

/* Its number is read as a page's is, by page_call. */
static inline enum note_stage note_stage(uint64_t call)
{
    return (enum note_stage)(call & 0xff);
}

/* Whether the note is of the call that a page's state names, and that may still be in flight. */
static inline bool note_vouches_for(uint64_t call, uint64_t state)
{
    return note_stage(call) != NOTE_SETTLED && page_call(call) == page_call(state);
}

static inline bool note_is_judged(const struct page_note *note, uint32_t number)
{
    return LOAD_ORDERED(&note->judged) == number;
}

/* A caller's end. The first two stand for mesh_page_take and mesh_page_queue. */

bool mesh_note_take(struct page_note *note, struct page *page);
uint32_t mesh_note_queue(struct page_note *note, struct page *page, struct bell_file *bells,
                         uint32_t index);

static inline bool note_is_borrowed(const struct page_note *note)
{
    return LOAD_ACQUIRE(&note->use) & NOTE_BORROWED;
}

/* The call has ended, and no node has the page. */
static inline void note_settle(struct page_note *note)
{
    STORE_RELEASE(&note->call, LOAD_RELAXED(&note->call) >> 32 << 32 | NOTE_SETTLED);
}

/* That node has answered the call, or was running it when it was given up. */
static inline void note_credit(struct page_note *note, uint32_t node)
{
    if (!(LOAD_RELAXED(&note->answerers[node / 64]) >> node % 64 & 1))
        OR_ORDERED(&note->answerers[node / 64], UINT64_C(1) << node % 64);
}

/* Nothing in the page is needed. The host does this for a caller that has gone. */
void mesh_note_put(struct page_note *note);

/* The host's end. */

/* Where to write the verdict of the call in this state. NULL if it has one, or nobody awaits it. */
struct noted_verdict *mesh_note_begin_verdict(struct note_file *file, uint32_t index,
                                              uint64_t state);

static inline void note_give_verdict(struct page_note *note, uint64_t state)
{
    STORE_ORDERED(&note->judged, page_call(state));
}

/* As mesh_page_borrow_area. Responses are copied, so nothing need be kept. */
bool mesh_note_borrow_area(struct page_note *note, struct page *page, uint32_t use);

static inline void note_return_area(struct page_note *note)
{
    AND_ORDERED(&note->use, ~(uint32_t)NOTE_BORROWED);
}

#endif
