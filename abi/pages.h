/*
 * Task pages: all three ends of the protocol that carries a call from a caller straight to a node.
 *
 * A page's state word holds a letter, the node that owns it, a count of retries and the call's
 * number. Only the side that a letter names may write the rest of the page.
 *
 *     F free, A accepted, E error --caller--> Q queued --a node, by CAS--> R running --it--> A or E
 *     Q --the caller gives up, by CAS--> F
 *     Q --the host refuses it, by CAS--> H held --> E
 *     R --the host, once the node is dead--> E, or Q to retry
 *
 * One CAS both claims a page and names its owner, so no death can fall between the two.
 *
 * A hint is a bit that tells nodes to look at a page. It stays set from call to call, so that a
 * busy caller and a busy node share no other line. Whoever clears one looks at the page afterwards.
 *
 * The `use` word is apart from all that. It lets the host give back the memory of a page's area
 * while its caller is away: the caller takes a page, and the host borrows one, by a CAS of it.
 *
 * tests/model/calls.pml is a model of this file and doorbell.c.
 */
#ifndef ABI_PAGES_H
#define ABI_PAGES_H

#include "abi/task_file.h"

enum page_letter {
    PAGE_FREE = 0,
    PAGE_QUEUED = 'Q',
    PAGE_RUNNING = 'R',
    PAGE_HELD = 'H',
    PAGE_ACCEPTED = 'A',
    PAGE_ERROR = 'E',
};

/* page_error.status. The same numbers as mesh_status. */
enum {
    PAGE_FAILED = 1,
    PAGE_CRASHED = 2,
    PAGE_INTERRUPTED = 3,
    PAGE_TIMED_OUT = 4,
    PAGE_NOT_RUNNING = 5,
};

/* page.flags */
enum {
    PAGE_IS_REQUEST = 1,
    PAGE_REQUEST_IN_AREA = 2
};

enum gate {
    GATE_PAUSED, /* callers may queue, and nodes leave the pages alone: the view is not ready */
    GATE_OPEN,
    GATE_STOPPED, /* behind these three, nothing may be queued */
    GATE_FAILED,
    GATE_GONE, /* the program was unloaded */

    /*
     * For good, and while no node runs: the program now has another task file, or a plain worker.
     * Callers withdraw what they have queued, ask the way, and send it again.
     */
    GATE_MOVED,
};

#define GATE_STOPPED_MESSAGE "it is stopped; meshadm start starts it"
#define GATE_FAILED_MESSAGE  "it has failed; see meshadm status, and try again with meshadm start"

static inline enum page_letter page_letter(uint64_t state)
{
    return (enum page_letter)(state & 0xff);
}

static inline uint32_t page_owner(uint64_t state)
{
    return state >> 8 & 0xff;
}

/* Whether a queued call has been started before. */
static inline bool page_was_retried(uint64_t state)
{
    return (state >> 16 & 0xffff) != 0;
}

static inline uint32_t page_call(uint64_t state)
{
    return (uint32_t)(state >> 32);
}

/* Whether the call has yet to end. */
static inline bool page_in_flight(uint64_t state)
{
    enum page_letter letter = page_letter(state);

    return letter == PAGE_QUEUED || letter == PAGE_RUNNING || letter == PAGE_HELD;
}

static inline bool gate_refuses(uint32_t gate)
{
    return gate == GATE_STOPPED || gate == GATE_FAILED || gate == GATE_GONE;
}

/* What mesh_ctx_ticket and messages call the call on a page. */
static inline uint32_t page_ticket(uint32_t index, uint64_t state)
{
    return index + TASK_FILE_PAGES * (page_call(state) - 1);
}

/* Where a page's large payloads are in the task file: the request, and then the response. */
struct page_area {
    uint64_t off;
    size_t request_bytes, response_bytes; /* each is 0 if the page itself is enough */
};

struct page_area mesh_page_area(const struct task_limits *limits, uint32_t index);

/* NULL, with errno, on failure. */
uint8_t *mesh_page_map_area(int fd, struct page_area area);

static inline bool mesh_page_is_hinted(const struct task_file *file, uint32_t index)
{
    return LOAD_ORDERED(&file->hints[index / 64]) >> index % 64 & 1;
}

void mesh_page_hint(struct task_file *file, uint32_t index);

/* A caller's end. */

/* Makes a leased page ready for a new call. False if an old call or the host still has it. */
bool mesh_page_take(struct page *page);

/* Whether it is the host that has it, and so will soon give it back. */
bool mesh_page_is_borrowed(const struct page *page);

/* Hands over a page that has been filled in. Returns the call's number. Ring afterwards. */
uint32_t mesh_page_queue(struct task_file *file, uint32_t index);

/* True if the call was queued, and now will not run. Either way *state is what the page held. */
bool mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state);

/* The call has ended, and only its response is still needed. */
void mesh_page_keep_response(struct page *page);

/* Nothing in the page is needed. The call may still be running. */
void mesh_page_put(struct page *page);

/* Asks for a wake when any of the lease's calls ends. Look at them, then wait on `rings`. */
uint32_t mesh_page_ask_for_wake(struct page *bell_page);

/* A node's end. */

/* One node's place in the rotation, which keeps any page from starving. Start from zero. */
struct page_cursor {
    uint32_t next;
};

bool mesh_pages_waiting(struct task_file *file);

/* On success *state is the page's new one. */
bool mesh_pages_claim(struct task_file *file, struct page_cursor *cursor, uint32_t node,
                      uint32_t *index, uint64_t *state);

/* Clears the hints of pages that are not queued, if there are enough to slow a search. */
void mesh_pages_tidy(struct task_file *file);

/* For whoever holds a page in R or H: ends its call with A or E, and wakes the caller. */
void mesh_page_finish(struct task_file *file, struct page *page, uint64_t state,
                      enum page_letter letter);

/* The host's end. */

/* Takes a queued page, in order to refuse it. */
bool mesh_page_hold(struct page *page, uint64_t *state);

/* Queues a page again whose node is dead. False if its caller has given it up. */
bool mesh_page_retry(struct task_file *file, uint32_t index, uint64_t state);

/* Whether or not the caller asked, since a node may have died while waking it. */
void mesh_page_wake(struct page *bell_page);

/* For a page whose caller is gone. False while a node still runs its call. */
bool mesh_page_reclaim(struct page *page);

/*
 * Borrows an area, if `use` still has this value and the page has no call in flight. *keep is then
 * how many bytes of the response must stay.
 */
bool mesh_page_borrow_area(struct page *page, uint32_t use, uint32_t *keep);
void mesh_page_return_area(struct page *page);

#endif
