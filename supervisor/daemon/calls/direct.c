#include "daemon/calls/direct.h"

#include <stdio.h>
#include <stdlib.h>

MESH_STATIC_ASSERT((int)PAGE_FAILED == (int)MESHPB__STATUS__FAILED &&
                       (int)PAGE_CRASHED == (int)MESHPB__STATUS__CRASHED &&
                       (int)PAGE_INTERRUPTED == (int)MESHPB__STATUS__INTERRUPTED &&
                       (int)PAGE_TIMED_OUT == (int)MESHPB__STATUS__TIMED_OUT &&
                       (int)PAGE_NOT_RUNNING == (int)MESHPB__STATUS__NOT_RUNNING,
                   "a page and a reply number the verdicts alike");

static struct page *page_at(const struct direct *direct, uint32_t index)
{
    return &direct->file->pages[index];
}

static bool is_free(struct direct *direct, uint32_t index)
{
    struct page_record *record = &direct->records[index];

    if (record->draining)
        record->draining = !mesh_page_reclaim(page_at(direct, index));
    return record->holder == 0 && !record->draining;
}

static bool add_record(struct direct *direct)
{
    if (direct->count == TASK_FILE_PAGES)
        return false;
    struct page_record *records = reallocarray(direct->records, direct->count + 1, sizeof *records);
    if (!records)
        return false;
    records[direct->count++] = (struct page_record){0};
    direct->records = records;
    return true;
}

size_t direct_lease(struct direct *direct, uint64_t holder, bool first, uint32_t *pages,
                    size_t wanted)
{
    size_t found = 0;

    for (uint32_t i = 0; found < wanted && (i < direct->count || add_record(direct)); i++) {
        if (!is_free(direct, i))
            continue;
        direct->records[i].holder = holder;
        direct->records[i].is_bell = first && found == 0;
        pages[found++] = i;
    }
    return found;
}

void direct_release(struct direct *direct, uint64_t holder)
{
    for (uint32_t i = 0; i < direct->count; i++) {
        struct page_record *record = &direct->records[i];

        if (record->holder != holder)
            continue;
        record->holder = 0;
        record->is_bell = false;
        record->draining = !mesh_page_reclaim(page_at(direct, i));
    }
}

static void answer(struct direct *direct, struct page *page, uint64_t state,
                   const struct verdict *verdict)
{
    page->error.status = verdict->status;
    page->error.started = verdict->started;
    page->error.signal = verdict->crash ? verdict->crash->signal : 0;
    page->error.crash_id = verdict->crash ? verdict->crash->id : 0;
    verdict_describe(verdict, false, page->error.message, sizeof page->error.message);
    mesh_page_finish(direct->file, page, state, PAGE_ERROR);
}

static void refuse_queued(struct direct *direct)
{
    struct verdict verdict = {.status = MESHPB__STATUS__NOT_RUNNING,
                              .message = direct->gate == GATE_FAILED ? GATE_FAILED_MESSAGE
                                                                     : GATE_STOPPED_MESSAGE};
    uint64_t state;

    for (uint32_t i = 0; i < direct->count; i++) {
        if (mesh_page_hold(page_at(direct, i), &state)) {
            verdict.started = page_was_retried(state);
            answer(direct, page_at(direct, i), state, &verdict);
        }
    }
}

/* Sets their hints again too, in case one was lost with the node that cleared it. */
static void wake_nodes_for_queued(struct direct *direct)
{
    bool any = false;

    for (uint32_t i = 0; i < direct->count; i++) {
        if (page_letter(LOAD_ORDERED(&page_at(direct, i)->state)) == PAGE_QUEUED) {
            mesh_page_hint(direct->file, i);
            any = true;
        }
    }
    if (any)
        mesh_doorbell_wake_all(&direct->file->bell);
}

static void wake_callers(struct direct *direct)
{
    for (uint32_t i = 0; i < direct->count; i++)
        if (direct->records[i].is_bell)
            mesh_page_wake(page_at(direct, i));
}

static void enforce_gate(struct direct *direct)
{
    STORE_ORDERED(&direct->file->gate, direct->gate);
    if (gate_refuses(direct->gate))
        refuse_queued(direct);
    else if (direct->gate == GATE_OPEN)
        wake_nodes_for_queued(direct);
    else if (direct->gate == GATE_MOVED)
        wake_callers(direct);
}

void direct_set_gate(struct direct *direct, enum gate gate)
{
    if (gate == direct->gate || direct->gate == GATE_MOVED)
        return;
    direct->gate = gate;
    enforce_gate(direct);
}

static bool died_holding(const struct direct *direct, const struct death *death, uint32_t index,
                         uint64_t *state, bool *blamed)
{
    const struct page_record *record = &direct->records[index];

    *state = LOAD_ACQUIRE(&page_at(direct, index)->state);
    /* With no process left, any page that claims to be running is one that was scribbled on. */
    if (page_letter(*state) != PAGE_RUNNING ||
        !(death->is_last || death_took(death, (int)page_owner(*state))))
        return false;
    *blamed = death_blames(death, (int)page_owner(*state),
                           record->timed_state == *state && record->timer.overdue);
    return true;
}

bool direct_find_culprit(const struct direct *direct, const struct death *death,
                         struct culprit *culprit)
{
    uint64_t state;
    bool blamed;

    for (uint32_t i = 0; i < direct->count; i++) {
        if (died_holding(direct, death, i, &state, &blamed) && blamed) {
            const struct page *page = page_at(direct, i);
            bool is_request = LOAD_RELAXED(&page->flags) & PAGE_IS_REQUEST;

            *culprit = (struct culprit){.kind = is_request ? CALL_REQUEST : CALL_TASK,
                                        .ticket = page_ticket(i, state),
                                        .op = LOAD_RELAXED(&page->op),
                                        .arg = LOAD_RELAXED(&page->arg),
                                        .page = page};
            return true;
        }
    }
    return false;
}

static bool retry(struct direct *direct, const struct death *death, uint32_t index, uint64_t state,
                  bool blamed)
{
    struct page_record *record = &direct->records[index];
    struct page *page = page_at(direct, index);

    if (record->call != page_call(state)) {
        record->call = page_call(state);
        record->tries = LOAD_RELAXED(&page->tries);
    }
    if (record->holder == 0 || !death_allows_retry(death, blamed, &record->tries))
        return false;
    STORE_RELAXED(&page->tries, record->tries);
    return mesh_page_retry(direct->file, index, state);
}

void direct_bury(struct direct *direct, const struct death *death)
{
    uint64_t state;
    bool blamed;

    for (uint32_t i = 0; i < direct->count; i++) {
        if (died_holding(direct, death, i, &state, &blamed) &&
            !retry(direct, death, i, state, blamed)) {
            struct verdict verdict = death_verdict(death, blamed);

            answer(direct, page_at(direct, i), state, &verdict);
        }
    }
    /* It may have died between answering a call and waking the caller. */
    wake_callers(direct);
    enforce_gate(direct);
}

/* The page's own times could be a previous call's, so we go by how long we have seen one word. */
bool direct_time_tasks(struct direct *direct, const struct watchdog_round *round)
{
    bool busy = false;

    for (uint32_t i = 0; i < direct->count; i++) {
        struct page_record *record = &direct->records[i];
        uint64_t state = LOAD_ORDERED(&page_at(direct, i)->state);

        if (page_letter(state) != PAGE_RUNNING)
            continue;
        if (state != record->timed_state)
            record->timer = (struct task_timer){0};
        record->timed_state = state;
        watchdog_time(round, &record->timer, (int)page_owner(state));
        busy = true;
    }
    return busy;
}

void direct_tick(struct direct *direct)
{
    for (uint32_t i = 0; i < direct->count; i++)
        is_free(direct, i);
    enforce_gate(direct);
}

size_t direct_waiting(const struct direct *direct)
{
    size_t count = 0;

    for (uint32_t i = 0; i < direct->count; i++)
        count += page_letter(LOAD_RELAXED(&page_at(direct, i)->state)) == PAGE_QUEUED;
    return count;
}

uint64_t direct_done(const struct direct *direct)
{
    uint64_t done = 0;

    for (uint32_t node = 0; direct->count > 0 && node < direct->most_nodes; node++)
        done += LOAD_RELAXED(&direct->file->node_words[node].done);
    return done;
}

void direct_free(struct direct *direct)
{
    free(direct->records);
}
