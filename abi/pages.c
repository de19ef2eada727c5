#include "abi/pages.h"

#include "abi/out_of_line.h"

enum {
    /* The low bits of `use`. The rest counts takes, so the host can tell that none happened. */
    USE_CALL = 1,     /* the caller is writing a request, or awaits a reply */
    USE_RESPONSE = 2, /* it holds a response */
    USE_BORROWED = 4, /* the host is giving back the area's memory */
    USE_ONE_TAKE = 8,

    HINT_WORDS = TASK_FILE_PAGES / 64,
    FEW_HINTS = 4,
    WATCHING_LOOKS = 32,
};

static uint64_t with_stage(uint64_t state, enum page_stage stage, uint32_t owner)
{
    return (state & ~UINT64_C(0xffff)) | owner << 8 | stage;
}

struct refusal mesh_gate_refusal(uint32_t gate)
{
    switch (gate) {
    case GATE_FAILED:
        return (struct refusal){
            PAGE_NOT_RUNNING,
            "it has failed; see meshadm status, and try again with meshadm start"};
    case GATE_UNLOADED:
        return (struct refusal){PAGE_NO_PROGRAM, "it was unloaded"};
    case GATE_SHUT_DOWN:
        return (struct refusal){PAGE_DISCONNECTED, "the supervisor is shutting down"};
    default:
        return (struct refusal){PAGE_NOT_RUNNING, "it is stopped; meshadm start starts it"};
    }
}

/* ORDERED, after the store of Q: either we see the hint cleared, or its clearer sees the Q. */
void mesh_page_hint(struct bell_file *bells, uint32_t index)
{
    if (!mesh_page_is_hinted(bells, index))
        OR_ORDERED(&bells->hints[index / 64], UINT64_C(1) << index % 64);
}

bool mesh_page_is_wanted(const struct page *page, uint64_t state, uint64_t now)
{
    return page_stage(state) == PAGE_RUNNING && LOAD_ORDERED(&page->state) == state &&
           LOAD_ORDERED(&page->use) & USE_CALL && now <= LOAD_RELAXED(&page->deadline);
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

void mesh_page_seize(struct page *page)
{
    STORE_RELAXED(&page->use, USE_CALL);
}

void mesh_page_queue_as(struct page *page, struct bell_file *bells, uint32_t index, uint32_t call)
{
    /* ORDERED: a node that goes to sleep sees this, or else our ring sees that node. */
    STORE_ORDERED(&page->state, (uint64_t)call << 32 | PAGE_QUEUED);
    mesh_page_hint(bells, index);
}

uint32_t mesh_page_queue(struct page *page, struct bell_file *bells, uint32_t index)
{
    uint32_t call = page_call(LOAD_RELAXED(&page->state)) + 1;

    mesh_page_queue_as(page, bells, index, call);
    return call;
}

bool mesh_page_withdraw(struct page *page, uint32_t call, uint64_t *state)
{
    *state = LOAD_ACQUIRE(&page->state);
    /* Bounded, so that a worker that keeps changing the word cannot hold the caller here. */
    for (int tries = 0;
         tries < 16 && page_stage(*state) == PAGE_QUEUED && page_call(*state) == call; tries++)
        if (CAS_ORDERED(&page->state, state, with_stage(*state, PAGE_FREE, 0)))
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
    if (page_in_flight(LOAD_RELAXED(&page->state)))
        OR_ORDERED(&page->flags, PAGE_WAS_LEFT);
    AND_ORDERED(&page->use, ~(uint32_t)(USE_CALL | USE_RESPONSE));
}

uint32_t mesh_page_ask_for_wake(struct page *bell_page)
{
    uint32_t rings = LOAD_ORDERED(&bell_page->rings);

    STORE_ORDERED(&bell_page->waiting, 1);
    return rings;
}

/* Fills in all of a claim but its state. False if the page is in no file. */
static inline bool locate(struct page_finder *finder, uint32_t index, struct page_claim *claim)
{
    uint32_t serial = LOAD_ORDERED(&finder->file->serials[index]);
    const struct known_file *known = &finder->known[serial % PAGE_FILES];

    if (serial != 0 && known->serial != serial)
        finder->learn(finder, serial);
    if (serial == 0 || known->serial != serial)
        return false;
    *claim = (struct page_claim){known->file, &known->file->pages[index], index, serial, 0};
    return true;
}

/* A bit for each word that has a hint, from the one after `last` round to that. */
static uint32_t hinted_words_after(const struct page_finder *finder, uint32_t last)
{
    uint32_t words = 0;

#pragma GCC unroll 16
    for (uint32_t word = HINT_WORDS; word-- > 0;)
        words = 2 * words + (LOAD_ORDERED(&finder->bells->hints[word]) != 0);
    return (words << HINT_WORDS | words) >> (last + 1) & ((1U << HINT_WORDS) - 1);
}

/* The first page that is queued, of those that are hinted in this part of a word. */
static inline bool find_in_word(struct page_finder *finder, uint32_t word, uint64_t part,
                                bool may_yield, struct page_claim *claim)
{
    uint64_t bits = LOAD_ORDERED(&finder->bells->hints[word]) & part;

    if (bits != 0 && !may_yield)
        bits &= ~LOAD_RELAXED(&finder->bells->yielding[word]);
    for (; bits != 0; bits &= bits - 1) {
        if (locate(finder, word * 64 + (uint32_t)__builtin_ctzll(bits), claim) &&
            page_stage(claim->state = LOAD_ORDERED(&claim->page->state)) == PAGE_QUEUED)
            return true;
        finder->vain_looks++;
    }
    return false;
}

/* From the word after `start`'s, round to the pages of its own word that come before it. */
OUT_OF_LINE static bool find_further_round(struct page_finder *finder, uint32_t start,
                                           bool may_yield, struct page_claim *claim)
{
    const uint64_t all = ~UINT64_C(0), before_start = ~(all << start % 64);
    const uint32_t first = start / 64;

    for (uint32_t ahead = hinted_words_after(finder, first); ahead != 0; ahead &= ahead - 1) {
        uint32_t word = (first + 1 + (uint32_t)__builtin_ctz(ahead)) % HINT_WORDS;

        if (find_in_word(finder, word, word == first ? before_start : all, may_yield, claim))
            return true;
    }
    return false;
}

/* The first hinted page from `start` on, going round once, that is queued. */
static inline bool find_queued(struct page_finder *finder, uint32_t start, bool may_yield,
                               struct page_claim *claim)
{
    if (LOAD_ORDERED(&finder->file->gate) != GATE_OPEN)
        return false;
    bool found = find_in_word(finder, start / 64, ~UINT64_C(0) << start % 64, may_yield, claim) ||
                 find_further_round(finder, start, may_yield, claim);
    /* Again, since the host pauses the gate before it queues a retry that must wait. */
    return found && LOAD_ORDERED(&finder->file->gate) == GATE_OPEN;
}

bool mesh_pages_waiting(struct page_finder *finder)
{
    struct page_claim claim;

    return find_queued(finder, 0, true, &claim);
}

static bool aim_at(struct page_finder *finder, const struct page_claim *claim)
{
    prefetch_call(claim->page);
    finder->next = claim->index;
    return true;
}

bool mesh_pages_spot(struct page_finder *finder)
{
    struct page_claim claim;

    return find_queued(finder, 0, true, &claim) && aim_at(finder, &claim);
}

bool mesh_pages_watch(struct page_finder *finder)
{
    struct page_claim claim;

    if (LOAD_ORDERED(&finder->file->gate) != GATE_OPEN ||
        !mesh_page_is_hinted(finder->bells, finder->before_last) ||
        !locate(finder, finder->before_last, &claim))
        return false;
    for (int look = 0; look < WATCHING_LOOKS; look++) {
        if (page_stage(LOAD_ORDERED(&claim.page->state)) == PAGE_QUEUED)
            return aim_at(finder, &claim);
        cpu_settle();
    }
    return false;
}

static struct node_words *words_of(const struct page_finder *finder)
{
    return &finder->file->node_words[finder->node];
}

static bool try_claim(struct page_finder *finder, struct page_claim *claim)
{
    uint64_t seen = claim->state;

    prefetch_call(claim->page);
    *(finder->took_yielding ? &finder->next_yielding : &finder->next) =
        (claim->index + 1) % TASK_FILE_PAGES;
    finder->before_last = finder->last;
    finder->last = claim->index;
    claim->state = with_stage(seen, PAGE_RUNNING, finder->node);
    STORE_RELAXED(&words_of(finder)->serial, claim->serial);
    STORE_RELEASE(&words_of(finder)->holding,
                  (uint64_t)++finder->claims << 32 | HOLDING_NOTHING | (claim->index + 1));
    if (CAS_ORDERED(&claim->page->state, &seen, claim->state))
        return true;
    mesh_pages_let_go(finder);
    return false;
}

static bool comes_before(const struct page *a, const struct page *b)
{
    const uint32_t turn = ~UINT32_C(0) << PAGE_TURN_SHIFT;

    return (int32_t)((LOAD_RELAXED(&a->flags) & turn) - (LOAD_RELAXED(&b->flags) & turn)) < 0 &&
           LOAD_RELAXED(&a->bell_page) == LOAD_RELAXED(&b->bell_page);
}

/* Any that is older was queued and hinted before the one that we have seen, so none is missed. */
OUT_OF_LINE static void prefer_oldest(struct page_finder *finder, struct page_claim *claim)
{
    for (uint32_t word = 0; word < HINT_WORDS; word++) {
        for (uint64_t bits = LOAD_ORDERED(&finder->bells->hints[word]); bits != 0;
             bits &= bits - 1) {
            uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits);
            struct page_claim other = {claim->file, &claim->file->pages[index], index,
                                       claim->serial, 0};

            if (LOAD_ORDERED(&finder->file->serials[index]) != claim->serial)
                continue;
            other.state = LOAD_ORDERED(&other.page->state);
            if (page_stage(other.state) == PAGE_QUEUED && comes_before(other.page, claim->page))
                *claim = other;
        }
    }
}

static bool find_next(struct page_finder *finder, struct page_claim *claim)
{
    finder->took_yielding = !find_queued(finder, finder->next, false, claim);
    return !finder->took_yielding || find_queued(finder, finder->next_yielding, true, claim);
}

bool mesh_pages_claim(struct page_finder *finder, struct page_claim *claim)
{
    /* Bounded, so that a caller who keeps changing its page cannot keep a node from halting. */
    for (int tries = 0; tries < 16 && find_next(finder, claim); tries++) {
        /* Only from administrators, since it lets a caller bend the rotation. */
        if (LOAD_RELAXED(&claim->page->flags) & PAGE_IS_ORDERED && claim->serial == ADMINS_SERIAL) {
            prefer_oldest(finder, claim);
            if (LOAD_ORDERED(&finder->file->gate) != GATE_OPEN)
                return false;
        }
        if (try_claim(finder, claim))
            return true;
    }
    return false;
}

bool mesh_pages_announce(const struct page_finder *finder, uint64_t now, uint32_t limit_ms)
{
    uint32_t needed = limit_ms > 0 && limit_ms < WATCHED_NO_LIMIT ? limit_ms : WATCHED_NO_LIMIT;

    STORE_RELAXED(&words_of(finder)->started, now);
    /* ORDERED, as the claim was: a host that raises its word then sees these, or we see that. */
    if (limit_ms > 0)
        STORE_ORDERED(&words_of(finder)->limit_ms, limit_ms);
    for (uint32_t watched = LOAD_ORDERED(&finder->file->watched_ms); needed < watched;)
        if (CAS_ORDERED(&finder->file->watched_ms, &watched, needed))
            return true;
    return false;
}

void mesh_pages_let_go(const struct page_finder *finder)
{
    STORE_RELAXED(&words_of(finder)->started, 0);
    STORE_RELAXED(&words_of(finder)->limit_ms, 0);
    STORE_RELEASE(&words_of(finder)->holding, HOLDING_NOTHING);
}

static bool is_in_flight(struct page_finder *finder, uint32_t index)
{
    struct page_claim claim;

    return locate(finder, index, &claim) && page_in_flight(LOAD_ORDERED(&claim.page->state));
}

void mesh_pages_tidy(struct page_finder *finder)
{
    uint64_t *hints = finder->bells->hints;
    int count = 0;

    finder->vain_looks = 0;
    for (uint32_t word = 0; word < HINT_WORDS; word++)
        count += __builtin_popcountll(LOAD_RELAXED(&hints[word]));
    for (uint32_t word = 0; word < HINT_WORDS && count > FEW_HINTS; word++) {
        for (uint64_t bits = LOAD_RELAXED(&hints[word]); bits != 0; bits &= bits - 1) {
            uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits);

            if (is_in_flight(finder, index))
                continue;
            AND_ORDERED(&hints[word], ~(bits & -bits));
            if (is_in_flight(finder, index))
                mesh_page_hint(finder->bells, index);
        }
    }
}

void mesh_page_wake(struct page *bell_page)
{
    ADD_ORDERED(&bell_page->rings, 1);
    futex_wake(&bell_page->rings, FUTEX_BITSET_MATCH_ANY);
}

/*
 * False if the page has left that state meanwhile. ORDERED: the caller's last look sees this, or
 * else mesh_page_tell sees that it is waiting.
 */
static bool move_on(struct page *page, uint64_t state, enum page_stage stage)
{
    return CAS_ORDERED(&page->state, &state, with_stage(state, stage, page_owner(state)));
}

struct page *mesh_page_end(struct page_file *file, struct page *page, uint64_t state,
                           enum page_stage stage)
{
    /* Read while the page is still ours. */
    struct page *bell_page = page_bell(file, page);

    if (page_stage(state) == PAGE_EXPIRED || !move_on(page, state, stage))
        move_on(page, with_stage(state, PAGE_EXPIRED, page_owner(state)), PAGE_LATE);
    return bell_page;
}

void mesh_page_tell(struct page *bell_page)
{
    if (LOAD_ORDERED(&bell_page->waiting) && SWAP_ORDERED(&bell_page->waiting, 0))
        mesh_page_wake(bell_page);
}

void mesh_page_finish(struct page_file *file, struct page *page, uint64_t state,
                      enum page_stage stage)
{
    mesh_page_tell(mesh_page_end(file, page, state, stage));
}

void mesh_page_expire(struct page_file *file, struct page *page, uint64_t state)
{
    struct page *bell_page = page_bell(file, page);

    if (page_stage(state) == PAGE_RUNNING && move_on(page, state, PAGE_EXPIRED))
        mesh_page_tell(bell_page);
}

bool mesh_page_hold(struct page *page, uint64_t *state)
{
    uint64_t seen = *state;

    *state = with_stage(seen, PAGE_HELD, 0);
    return CAS_ORDERED(&page->state, &seen, *state);
}

bool mesh_page_retry(struct page *page, struct bell_file *bells, uint32_t index, uint64_t state)
{
    uint64_t retries = (state >> 16 & 0xffff) % 0xffff + 1; /* never back to 0 */

    if (!(LOAD_ORDERED(&page->use) & USE_CALL))
        return false;
    STORE_ORDERED(&page->state, (uint64_t)page_call(state) << 32 | retries << 16 | PAGE_QUEUED);
    mesh_page_hint(bells, index);
    return true;
}

bool mesh_page_reclaim(struct page *page)
{
    uint64_t state = LOAD_ORDERED(&page->state);

    mesh_page_put(page);
    if (page_stage(state) == PAGE_QUEUED)
        return CAS_ORDERED(&page->state, &state, with_stage(state, PAGE_FREE, 0));
    return !page_in_flight(state);
}

bool mesh_page_borrow_area(struct page *page, uint32_t use, uint32_t *keep)
{
    /* With no call announced in `use`, only a take can queue one, and a take fails our CAS. */
    if (use & (USE_CALL | USE_BORROWED) || page_in_flight(LOAD_ORDERED(&page->state)) ||
        !CAS_ORDERED(&page->use, &use, use | USE_BORROWED))
        return false;
    *keep = use & USE_RESPONSE ? LOAD_RELAXED(&page->response_len) : 0;
    STORE_RELAXED(&page->warm, 0);
    return true;
}

void mesh_page_return_area(struct page *page)
{
    AND_ORDERED(&page->use, ~(uint32_t)USE_BORROWED);
}
