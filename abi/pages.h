/*
 * Task pages: all three ends of the protocol that carries a call from a caller straight to a node.
 *
 * A page's state word holds a stage, the node that owns it, a count of retries and the call's
 * number. Only the side that a stage names may write the rest of the page, but for PAGE_WAS_LEFT.
 *
 *     F free, A accepted, E error, L late --the caller--> Q queued
 *     Q --a node, by CAS--> R running --it, by CAS--> A or E
 *     Q --the caller gives up, by CAS--> F
 *     Q --the host refuses it, by CAS--> H held --> E
 *     R --the host, once the node is dead--> E, or Q to retry
 *     R --the host, at the call's limit, by CAS--> X expired --the node, or once it is dead--> L
 *
 * One CAS both claims a page and names its owner, so no death can fall between the two. But a
 * caller can write anything there. So the node first names the page in its own `holding` word, and
 * that is what the host goes by when it times a task or kills a process.
 *
 * A hint is a bit that tells nodes to look at a page. It stays set from call to call, so that a
 * busy caller and a busy node share no other line. Whoever clears one looks at the page afterwards.
 *
 * A batch's pages are marked as yielding, and a node claims one only if it finds no other queued.
 *
 * The `use` word is apart from all that. It lets the host give back the memory of a page's area
 * while its caller is away: the caller takes a page, and the host borrows one, by a CAS of it. It
 * also tells a running task that its caller has given up.
 *
 * If a node dies, the host answers or retries its page, and wakes every lease in case an answer's
 * wake was lost. If a caller dies, the host withdraws its pages. At each tick it answers pages that
 * are running in no node's `holding` word, and replaces a process whose word is broken.
 *
 * A sandboxed worker may break all of these rules, so notes.h adds words that it cannot reach.
 *
 * tests/model/calls.pml is a model of this file and doorbell.c.
 */
#ifndef ABI_PAGES_H
#define ABI_PAGES_H

#include "abi/task_file.h"

#include <stddef.h>

enum page_stage {
    PAGE_FREE = 0,
    PAGE_QUEUED = 'Q',
    PAGE_RUNNING = 'R',
    PAGE_HELD = 'H',
    PAGE_EXPIRED = 'X',
    PAGE_LATE = 'L',
    PAGE_ACCEPTED = 'A',
    PAGE_ERROR = 'E',
};

/* page_error.status. The same numbers as mesh_status. */
enum {
    PAGE_OK = 0,
    PAGE_FAILED = 1,
    PAGE_CRASHED = 2,
    PAGE_INTERRUPTED = 3,
    PAGE_TIMED_OUT = 4,
    PAGE_NOT_RUNNING = 5,
    PAGE_NO_PROGRAM = 6,
    PAGE_DISCONNECTED = 10,
};

#define PAGE_DAMAGED "something wrote over the call's task page"

/* page.flags */
enum {
    PAGE_IS_REQUEST = 1,
    PAGE_REQUEST_IN_AREA = 2,
    PAGE_IS_STREAM = 8, /* its caller reads the page's ring: see stream.h */

    /* Its caller has given up. `use` says so too, on a line that a quick task need not fetch. */
    PAGE_WAS_LEFT = 16,

    /*
     * Its caller wants its calls started oldest first, and counts them in the flags' upper bits.
     * That only steers which page a node tries to claim, so a wrong count does no more than delay.
     */
    PAGE_IS_ORDERED = 4,
    PAGE_TURN_SHIFT = 8,
};

static inline uint32_t page_turn_flags(uint32_t turn)
{
    return PAGE_IS_ORDERED | turn << PAGE_TURN_SHIFT;
}

enum gate {
    GATE_PAUSED, /* callers may queue, and nodes leave the pages alone: the view is not ready */
    GATE_OPEN,
    GATE_STOPPED, /* behind these four, nothing may be queued */
    GATE_FAILED,
    GATE_UNLOADED, /* and these two are final */
    GATE_SHUT_DOWN,

    /*
     * For good, and while no node runs: the program now has another task file, or a plain worker.
     * Callers withdraw what they have queued, ask the way, and send it again.
     */
    GATE_MOVED,
};

/* What a call gets at a gate that refuses, whichever way it travels. */
struct refusal {
    uint32_t status; /* a PAGE_ value */
    const char *message;
};

struct refusal mesh_gate_refusal(uint32_t gate);

static inline enum page_stage page_stage(uint64_t state)
{
    return (enum page_stage)(state & 0xff);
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

/* Whether the page is not yet its caller's again. */
static inline bool page_in_flight(uint64_t state)
{
    enum page_stage stage = page_stage(state);

    return stage == PAGE_QUEUED || stage == PAGE_RUNNING || stage == PAGE_HELD ||
           stage == PAGE_EXPIRED;
}

static inline bool gate_refuses(uint32_t gate)
{
    return gate >= GATE_STOPPED && gate <= GATE_SHUT_DOWN;
}

static inline bool gate_is_gone(uint32_t gate)
{
    return gate == GATE_UNLOADED || gate == GATE_SHUT_DOWN;
}

/* The host's message may run on over the payloads, to the end of the page. */
#define PAGE_MESSAGE_BYTES (PAGE_BYTES - offsetof(struct page, error.message))

static inline char *page_message(struct page *page)
{
    return (char *)page + offsetof(struct page, error.message);
}

/* The page on which this one's caller sleeps. */
static inline struct page *page_bell(struct page_file *file, const struct page *page)
{
    return &file->pages[LOAD_RELAXED(&page->bell_page) % TASK_FILE_PAGES];
}

static inline struct stream_ring page_ring(struct page *page, uint8_t *bytes)
{
    return (struct stream_ring){&page->stream_head, &page->stream_tail, bytes};
}

/* What mesh_ctx_ticket and messages call the call on a page. */
static inline uint32_t page_ticket(uint32_t index, uint64_t state)
{
    return index + TASK_FILE_PAGES * (page_call(state) - 1);
}

/*
 * A node's `holding` word has a count of its claims, a seal that a stray store would break, and
 * the page that it holds or is about to claim, plus 1.
 */
#define HOLDING_NOTHING UINT64_C(0x5ea10000)

static inline bool holding_is_sealed(uint64_t holding)
{
    return (holding & 0xffff0000) == HOLDING_NOTHING && (holding & 0xffff) <= TASK_FILE_PAGES;
}

/* -1 for none. */
static inline int holding_page(uint64_t holding)
{
    return (int)(holding & 0xffff) - 1;
}

static inline bool mesh_page_is_hinted(const struct bell_file *bells, uint32_t index)
{
    return LOAD_ORDERED(&bells->hints[index / 64]) >> index % 64 & 1;
}

void mesh_page_hint(struct bell_file *bells, uint32_t index);

/* Whether anyone still awaits the call that a page had when its state was this. */
bool mesh_page_is_wanted(const struct page *page, uint64_t state, uint64_t now);

/* A caller's end. */

/* Makes a leased page ready for a new call. False if an old call or the host still has it. */
bool mesh_page_take(struct page *page);

/* Whether it is the host that has it, and so will soon give it back. */
bool mesh_page_is_borrowed(const struct page *page);

/* Before it is queued. */
static inline void mesh_page_set_yielding(struct bell_file *bells, uint32_t index, bool yields)
{
    uint64_t *word = &bells->yielding[index / 64], bit = UINT64_C(1) << index % 64;

    if (yields && !(LOAD_RELAXED(word) & bit))
        OR_ORDERED(word, bit);
    else if (!yields && LOAD_RELAXED(word) & bit)
        AND_ORDERED(word, ~bit);
}

/* Hands over a page that has been filled in. Returns the call's number. Ring afterwards. */
uint32_t mesh_page_queue(struct page *page, struct bell_file *bells, uint32_t index);

/* The same two for notes.h, which believe nothing that the page holds. */
void mesh_page_seize(struct page *page);
void mesh_page_queue_as(struct page *page, struct bell_file *bells, uint32_t index, uint32_t call);

/* True if the call was queued, and now will not run. Either way *state is what the page held. */
bool mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state);

/* The call has ended, and only its response is still needed. */
void mesh_page_keep_response(struct page *page);

/* Nothing in the page is needed. The call may still be running. */
void mesh_page_put(struct page *page);

/* Asks for a wake when any of the lease's calls ends. Look at them, then wait on `rings`. */
uint32_t mesh_page_ask_for_wake(struct page *bell_page);

/* A node's end. */

struct page_finder {
    struct task_file *file;
    struct bell_file *bells;
    uint32_t node;

    /* Brings `known` up to date for a serial, unless the host has dropped that file. */
    void (*learn)(struct page_finder *finder, uint32_t serial);
    struct known_file {
        uint32_t serial;
        struct page_file *file;
    } known[PAGE_FILES];

    /* Its place in the rotation, which keeps any page from starving, and in that of the yielding.
     */
    uint32_t next, next_yielding;
    bool took_yielding; /* at its last claim */
    uint32_t claims;
    uint32_t last, before_last; /* the pages that it tried to claim */
    uint32_t vain_looks;        /* at hinted pages, since it last tidied */
};

struct page_claim {
    struct page_file *file;
    struct page *page;
    uint32_t index, serial;
    uint64_t state;
};

bool mesh_pages_waiting(struct page_finder *finder);

/* The same for an idle node, whose next claim then starts with the page that it has found. */
bool mesh_pages_spot(struct page_finder *finder);

/*
 * As that, but it watches one page for a moment, and so sees a call there sooner than a search. It
 * is the page of a lone caller's next call, whether that uses one or takes turns between two.
 */
bool mesh_pages_watch(struct page_finder *finder);

/* All three lines travel at once. */
static inline void prefetch_call(const struct page *page)
{
    prefetch_to_write(page);
    __builtin_prefetch(page->request);
    prefetch_to_write(page->response);
}

bool mesh_pages_claim(struct page_finder *finder, struct page_claim *claim);

/* Says that the task starts now, with the call's limit or 0. True if the host must be woken. */
bool mesh_pages_announce(const struct page_finder *finder, uint64_t now, uint32_t limit_ms);

/* After the call has been finished. */
void mesh_pages_let_go(const struct page_finder *finder);

/* Clears the hints of pages that are not queued, if there are enough to slow a search. */
void mesh_pages_tidy(struct page_finder *finder);

/*
 * For whoever holds a page in R or H: ends its call with A or E. One that has expired becomes L. A
 * caller that spins then has its verdict. One that sleeps must be told, by the page returned.
 */
struct page *mesh_page_end(struct page_file *file, struct page *page, uint64_t state,
                           enum page_stage stage);
void mesh_page_tell(struct page *bell_page);

/* Both of those. */
void mesh_page_finish(struct page_file *file, struct page *page, uint64_t state,
                      enum page_stage stage);

/* The host's end. */

/* Takes a page, in order to answer it, if it still has this state. */
bool mesh_page_hold(struct page *page, uint64_t *state);

/* Queues a page again whose node is dead. False if its caller has given it up. */
bool mesh_page_retry(struct page *page, struct bell_file *bells, uint32_t index, uint64_t state);

/* Tells the caller that a running call has passed its limit. */
void mesh_page_expire(struct page_file *file, struct page *page, uint64_t state);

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
