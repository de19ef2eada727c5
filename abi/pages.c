#include "abi/pages.h"

#include <sys/mman.h>

enum {
    /* The low bits of `use`. The rest counts takes, so that the host can tell that none happened.
     */
    USE_CALL = 1,     /* the caller is writing a request, or awaits a reply */
    USE_RESPONSE = 2, /* it holds a response */
    USE_BORROWED = 4, /* the host is giving back the area's memory */
    USE_ONE_TAKE = 8,

    AREA_ALIGN = 64 * 1024, /* the largest page size of a kernel that we run on */
    HINT_WORDS = TASK_FILE_PAGES / 64,
    FEW_HINTS = 4,
};

static uint64_t with_letter(uint64_t state, enum page_letter letter, uint32_t owner)
{
    return (state & ~UINT64_C(0xffff)) | owner << 8 | letter;
}

static size_t aligned(size_t bytes)
{
    return (bytes + AREA_ALIGN - 1) / AREA_ALIGN * AREA_ALIGN;
}

struct page_area mesh_page_area(const struct task_limits *limits, uint32_t index)
{
    size_t request = limits->request_bytes > PAGE_SMALL_BYTES ? aligned(limits->request_bytes) : 0;
    size_t response =
        limits->response_bytes > PAGE_SMALL_BYTES ? aligned(limits->response_bytes) : 0;

    return (struct page_area){aligned(sizeof(struct task_file)) +
                                  (uint64_t)index * (request + response),
                              request, response};
}

uint8_t *mesh_page_map_area(int fd, struct page_area area)
{
    size_t bytes = area.request_bytes + area.response_bytes;
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)area.off);

    if (base == MAP_FAILED)
        return NULL;
    madvise(base, bytes, MADV_DONTDUMP); /* a core dump would fill in every hole */
    return base;
}

/* ORDERED, after the store of Q: either we see the hint cleared, or its clearer sees the Q. */
void mesh_page_hint(struct task_file *file, uint32_t index)
{
    if (!mesh_page_is_hinted(file, index))
        OR_ORDERED(&file->hints[index / 64], UINT64_C(1) << index % 64);
}

bool mesh_page_take(struct page *page)
{
    uint32_t use = LOAD_RELAXED(&page->use);

    /* The state is ours to leave, so if it is not in flight now it will not be. */
    return !page_in_flight(LOAD_ACQUIRE(&page->state)) && !(use & USE_BORROWED) &&
           CAS_ORDERED(&page->use, &use,
                       ((use & ~(uint32_t)USE_RESPONSE) + USE_ONE_TAKE) | USE_CALL);
}

bool mesh_page_is_borrowed(const struct page *page)
{
    return LOAD_ACQUIRE(&page->use) & USE_BORROWED;
}

uint32_t mesh_page_queue(struct task_file *file, uint32_t index)
{
    struct page *page = &file->pages[index];
    uint32_t call = page_call(LOAD_RELAXED(&page->state)) + 1;

    /* ORDERED: a node that goes to sleep sees this, or else our ring sees that node. */
    STORE_ORDERED(&page->state, (uint64_t)call << 32 | PAGE_QUEUED);
    mesh_page_hint(file, index);
    return call;
}

bool mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state)
{
    *state = LOAD_ACQUIRE(&page->state);
    while (page_letter(*state) == PAGE_QUEUED && page_call(*state) == call)
        if (CAS_ORDERED(&page->state, state, with_letter(*state, PAGE_FREE, 0)))
            return true;
    return false;
}

void mesh_page_keep_response(struct page *page)
{
    /* The host never borrows during a call, so nobody else is writing the word. */
    STORE_RELEASE(&page->use, LOAD_RELAXED(&page->use) ^ (USE_CALL | USE_RESPONSE));
}

void mesh_page_put(struct page *page)
{
    AND_ORDERED(&page->use, ~(uint32_t)(USE_CALL | USE_RESPONSE));
}

uint32_t mesh_page_ask_for_wake(struct page *bell_page)
{
    uint32_t rings = LOAD_ORDERED(&bell_page->rings);

    STORE_ORDERED(&bell_page->waiting, 1);
    return rings;
}

/* The first hinted page from `start` on, going round once, that is queued. */
static bool find_queued(struct task_file *file, uint32_t start, uint32_t *index, uint64_t *state)
{
    const uint64_t from_start = ~UINT64_C(0) << start % 64;

    if (LOAD_ORDERED(&file->gate) != GATE_OPEN)
        return false;
    for (uint32_t step = 0; step <= HINT_WORDS; step++) {
        uint32_t word = (start / 64 + step) % HINT_WORDS;
        uint64_t bits = LOAD_ORDERED(&file->hints[word]);

        bits &= step == 0 ? from_start : step == HINT_WORDS ? ~from_start : bits;
        for (; bits != 0; bits &= bits - 1) {
            *index = word * 64 + (uint32_t)__builtin_ctzll(bits);
            *state = LOAD_ORDERED(&file->pages[*index].state);
            /* Again, since the host pauses the gate before it queues a retry that must wait. */
            if (page_letter(*state) == PAGE_QUEUED)
                return LOAD_ORDERED(&file->gate) == GATE_OPEN;
        }
    }
    return false;
}

bool mesh_pages_waiting(struct task_file *file)
{
    uint32_t index;
    uint64_t state;

    return find_queued(file, 0, &index, &state);
}

bool mesh_pages_claim(struct task_file *file, struct page_cursor *cursor, uint32_t node,
                      uint32_t *index, uint64_t *state)
{
    for (uint64_t seen; find_queued(file, cursor->next, index, &seen);) {
        struct page *page = &file->pages[*index];

        /* So that it travels while the CAS does. */
        __builtin_prefetch(page->request);
        cursor->next = (*index + 1) % TASK_FILE_PAGES;
        *state = with_letter(seen, PAGE_RUNNING, node);
        if (CAS_ORDERED(&page->state, &seen, *state))
            return true;
    }
    return false;
}

void mesh_pages_tidy(struct task_file *file)
{
    int count = 0;

    for (uint32_t word = 0; word < HINT_WORDS; word++)
        count += __builtin_popcountll(LOAD_RELAXED(&file->hints[word]));
    for (uint32_t word = 0; word < HINT_WORDS && count > FEW_HINTS; word++) {
        for (uint64_t bits = LOAD_RELAXED(&file->hints[word]); bits != 0; bits &= bits - 1) {
            uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits);
            const uint64_t *state = &file->pages[index].state;

            if (page_in_flight(LOAD_ORDERED(state)))
                continue;
            AND_ORDERED(&file->hints[word], ~(bits & -bits));
            if (page_in_flight(LOAD_ORDERED(state)))
                mesh_page_hint(file, index);
        }
    }
}

void mesh_page_wake(struct page *bell_page)
{
    ADD_ORDERED(&bell_page->rings, 1);
    futex_wake(&bell_page->rings, FUTEX_BITSET_MATCH_ANY);
}

void mesh_page_finish(struct task_file *file, struct page *page, uint64_t state,
                      enum page_letter letter)
{
    /* Read while the page is still ours. */
    struct page *bell_page = &file->pages[LOAD_RELAXED(&page->bell_page) % TASK_FILE_PAGES];

    /* ORDERED: the caller's last look sees this, or else we see that it is waiting. */
    STORE_ORDERED(&page->state, with_letter(state, letter, page_owner(state)));
    if (LOAD_ORDERED(&bell_page->waiting) && SWAP_ORDERED(&bell_page->waiting, 0))
        mesh_page_wake(bell_page);
}

bool mesh_page_hold(struct page *page, uint64_t *state)
{
    uint64_t seen = LOAD_ORDERED(&page->state);

    *state = with_letter(seen, PAGE_HELD, 0);
    return page_letter(seen) == PAGE_QUEUED && CAS_ORDERED(&page->state, &seen, *state);
}

bool mesh_page_retry(struct task_file *file, uint32_t index, uint64_t state)
{
    struct page *page = &file->pages[index];
    uint64_t retries = (state >> 16 & 0xffff) % 0xffff + 1; /* never back to 0 */

    if (!(LOAD_ORDERED(&page->use) & USE_CALL))
        return false;
    STORE_ORDERED(&page->state, (uint64_t)page_call(state) << 32 | retries << 16 | PAGE_QUEUED);
    mesh_page_hint(file, index);
    return true;
}

bool mesh_page_reclaim(struct page *page)
{
    uint64_t state = LOAD_ORDERED(&page->state);

    mesh_page_put(page);
    if (page_letter(state) == PAGE_QUEUED)
        return CAS_ORDERED(&page->state, &state, with_letter(state, PAGE_FREE, 0));
    return !page_in_flight(state);
}

bool mesh_page_borrow_area(struct page *page, uint32_t use, uint32_t *keep)
{
    /* With no call announced in `use`, only a take can queue one, and a take fails our CAS. */
    if (use & (USE_CALL | USE_BORROWED) || page_in_flight(LOAD_ORDERED(&page->state)) ||
        !CAS_ORDERED(&page->use, &use, use | USE_BORROWED))
        return false;
    *keep = use & USE_RESPONSE ? LOAD_RELAXED(&page->response_len) : 0;
    return true;
}

void mesh_page_return_area(struct page *page)
{
    AND_ORDERED(&page->use, ~(uint32_t)USE_BORROWED);
}
