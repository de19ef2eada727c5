#include "daemon/calls/direct.h"

#include "abi/areas.h"
#include "abi/clock.h"
#include "base/array.h"

#include <stdio.h>
#include <stdlib.h>

MESH_STATIC_ASSERT((int)PAGE_FAILED == (int)MESHPB__STATUS__FAILED &&
                       (int)PAGE_CRASHED == (int)MESHPB__STATUS__CRASHED &&
                       (int)PAGE_INTERRUPTED == (int)MESHPB__STATUS__INTERRUPTED &&
                       (int)PAGE_TIMED_OUT == (int)MESHPB__STATUS__TIMED_OUT &&
                       (int)PAGE_NOT_RUNNING == (int)MESHPB__STATUS__NOT_RUNNING &&
                       (int)PAGE_NO_PROGRAM == (int)MESHPB__STATUS__NO_PROGRAM &&
                       (int)PAGE_DISCONNECTED == (int)MESHPB__STATUS__DISCONNECTED,
                   "a page and a reply number the verdicts alike");

enum {
    QUICKEST_CALL_NS = 20,
    MOST_UNEXPLAINED_DEATHS = 3
};

struct page *direct_page(const struct direct *direct, uint32_t index)
{
    const struct user_pages *user = index < direct->count ? direct->records[index].user : NULL;

    return user ? &user->file->pages[index] : NULL;
}

struct page_note *direct_note(const struct direct *direct, uint32_t index)
{
    const struct user_pages *user = index < direct->count ? direct->records[index].user : NULL;

    return user && user->notes ? &user->notes->notes[index] : NULL;
}

/* NULL unless the page has a note that vouches for this state, which must be read first. */
static struct noted_call *noted_call(struct direct *direct, uint32_t index, uint64_t state)
{
    const struct page_note *note = direct_note(direct, index);

    if (!note || !note_vouches_for(LOAD_ACQUIRE(&note->call), state))
        return NULL;
    struct noted_call *noted = &direct->records[index].noted;
    if (noted->number != page_call(state))
        *noted = (struct noted_call){.number = page_call(state)};
    return noted;
}

static uint64_t state_of(const struct direct *direct, uint32_t index)
{
    const struct page *page = direct_page(direct, index);

    return page ? LOAD_ORDERED(&page->state) : PAGE_FREE;
}

static struct node_words *words_of(const struct direct *direct, uint32_t node)
{
    return &direct->files->file->node_words[node];
}

static bool is_with_a_node(uint64_t state)
{
    return page_stage(state) == PAGE_RUNNING || page_stage(state) == PAGE_EXPIRED;
}

static void note_verdict(const struct user_pages *user, uint32_t index, uint64_t state,
                         const struct verdict *verdict)
{
    struct noted_verdict *noted = mesh_note_begin_verdict(user->notes, index, state);

    if (!noted)
        return;
    noted->status = verdict->status;
    noted->started = verdict->started;
    noted->signal = verdict->crash ? verdict->crash->signal : 0;
    noted->cause = verdict->crash ? verdict->crash->cause : CRASH_NONE;
    noted->crash_id = verdict->crash ? verdict->crash->id : 0;
    verdict_describe(verdict, user->serial == ADMINS_SERIAL, noted->message, sizeof noted->message);
    note_give_verdict(&user->notes->notes[index], state);
}

static void answer(struct direct *direct, uint32_t index, uint64_t state,
                   const struct verdict *verdict)
{
    const struct user_pages *user = direct->records[index].user;
    struct page *page = &user->file->pages[index];

    if (direct->outcomes)
        outcomes_count(direct->outcomes, verdict);
    page->error.status = verdict->status;
    if (user->notes) {
        note_verdict(user, index, state, verdict);
    } else {
        page->error.started = verdict->started;
        page->error.signal = verdict->crash ? verdict->crash->signal : 0;
        page->error.cause = verdict->crash ? verdict->crash->cause : CRASH_NONE;
        page->error.crash_id = verdict->crash ? verdict->crash->id : 0;
        verdict_describe(verdict, user->serial == ADMINS_SERIAL, page_message(page),
                         PAGE_MESSAGE_BYTES);
    }
    mesh_page_finish(user->file, page, state, PAGE_ERROR);
}

static bool may_hold(const struct direct *direct, uint32_t node, uint32_t index)
{
    uint64_t holding = LOAD_ORDERED(&words_of(direct, node)->holding);

    return direct->nodes[node].runs &&
           (!holding_is_sealed(holding) || holding_page(holding) == (int)index);
}

/* Frees a page from a stray store that would keep it in flight, or borrowed, for ever. */
static void mend_page(struct direct *direct, uint32_t index)
{
    static const struct verdict damaged = {
        .status = MESHPB__STATUS__INTERRUPTED, .started = true, .message = PAGE_DAMAGED};
    struct page *page = direct_page(direct, index);
    uint64_t state = state_of(direct, index);

    if (page && !direct->records[index].is_borrowed && mesh_page_is_borrowed(page))
        mesh_page_return_area(page);
    if ((page_stage(state) == PAGE_HELD ||
         (is_with_a_node(state) && !may_hold(direct, page_owner(state), index))) &&
        mesh_page_hold(page, &state))
        answer(direct, index, state, &damaged);
    /* A worker may have queued a call of its own making, for its successor. */
    else if (page_stage(state) == PAGE_QUEUED && direct_note(direct, index) &&
             !noted_call(direct, index, state))
        mesh_page_withdraw(page, page_call(state), &state);
}

static void take_credits(struct direct *direct, uint32_t index)
{
    struct page_note *note = direct_note(direct, index);

    for (size_t word = 0; note && word < NODE_SET_WORDS; word++)
        direct->answerers[word] |= SWAP_ORDERED(&note->answerers[word], 0);
}

static void place(struct direct *direct, uint32_t index, struct user_pages *user)
{
    struct page_record *record = &direct->records[index];

    take_credits(direct, index); /* a caller that has been and gone still vouches for its node */
    if (record->user)
        record->user->pages--;
    if (user)
        user->pages++;
    *record = (struct page_record){.user = user};
    STORE_ORDERED(&direct->files->file->serials[index], user ? user->serial : 0);
}

static bool is_free(struct direct *direct, uint32_t index)
{
    struct page *page = direct_page(direct, index);

    return direct->records[index].holder == 0 && (!page || mesh_page_reclaim(page));
}

/* It leaves its file only once its area's memory has been given back. */
static bool can_leave(struct direct *direct, uint32_t index)
{
    const struct page_record *record = &direct->records[index];

    return is_free(direct, index) && !record->is_borrowed &&
           (!record->user || record->is_trimmed || !limits_have_payloads(&direct->files->limits));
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

static void show_gate(const struct direct *direct, const struct user_pages *user)
{
    STORE_ORDERED(user->notes ? &user->notes->gate : &user->file->gate, direct->gate);
}

size_t direct_lease(struct direct *direct, struct user_pages *user, uint64_t holder, bool first,
                    uint32_t *pages, size_t wanted)
{
    size_t found = 0;

    show_gate(direct, user);
    for (uint32_t i = 0; found < wanted && (i < direct->count || add_record(direct)); i++) {
        if (direct->records[i].user != user && can_leave(direct, i))
            place(direct, i, user);
        if (direct->records[i].user != user || direct->records[i].holder != 0)
            continue;
        mend_page(direct, i);
        if (!is_free(direct, i))
            continue;
        direct->records[i].holder = holder;
        direct->records[i].is_trimmed = false;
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
        record->is_bell = record->is_trimmed = false;
        bool was_queued = page_stage(state_of(direct, i)) == PAGE_QUEUED;
        if (mesh_page_reclaim(direct_page(direct, i)) && was_queued && direct->outcomes)
            outcomes_count_cancelled(direct->outcomes);
        if (direct_note(direct, i))
            mesh_note_put(direct_note(direct, i));
    }
}

static void refuse_queued(struct direct *direct)
{
    struct verdict verdict = verdict_at_gate(direct->gate);

    for (uint32_t i = 0; i < direct->count; i++) {
        uint64_t state = state_of(direct, i);

        if (page_stage(state) == PAGE_QUEUED && mesh_page_hold(direct_page(direct, i), &state)) {
            verdict.started = page_was_retried(state);
            answer(direct, i, state, &verdict);
        }
    }
}

/* Sets their hints again too, in case one was lost with the node that cleared it. */
static void wake_nodes_for_queued(struct direct *direct)
{
    bool any = false;

    for (uint32_t i = 0; i < direct->count; i++) {
        if (page_stage(state_of(direct, i)) == PAGE_QUEUED) {
            mesh_page_hint(direct->files->bells, i);
            any = true;
        }
    }
    if (any)
        mesh_doorbell_wake_all(&direct->files->bells->bell);
}

static void wake_callers(struct direct *direct)
{
    for (uint32_t i = 0; i < direct->count; i++)
        if (direct->records[i].is_bell)
            mesh_page_wake(direct_page(direct, i));
}

static void enforce_gate(struct direct *direct)
{
    struct task_files *files = direct->files;

    STORE_ORDERED(&files->file->gate, direct->gate);
    for (size_t i = 0; i < PAGE_FILES; i++)
        if (files->users[i].pages > 0)
            show_gate(direct, &files->users[i]);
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

void direct_begin_run(struct direct *direct, uint32_t first_node, uint32_t node_count)
{
    for (uint32_t node = first_node; node < first_node + node_count; node++) {
        *words_of(direct, node) = (struct node_words){.holding = HOLDING_NOTHING};
        direct->nodes[node] = (struct node_record){.runs = true, .began = clock_now()};
    }
    if (first_node + node_count > direct->most_nodes)
        direct->most_nodes = first_node + node_count;
}

void direct_end_run(struct direct *direct, uint32_t first_node, uint32_t node_count)
{
    direct_count(direct);
    for (uint32_t node = first_node; node < first_node + node_count; node++)
        direct->nodes[node].runs = false;
}

bool direct_nodes_are_sound(const struct direct *direct, uint32_t first_node, uint32_t node_count)
{
    for (uint32_t node = first_node; node < first_node + node_count; node++)
        if (!holding_is_sealed(LOAD_RELAXED(&words_of(direct, node)->holding)))
            return false;
    return true;
}

/* A node stores its whole count each time, so a word that we pass over costs nothing for good. */
void direct_count(struct direct *direct)
{
    for (uint32_t node = 0; node < direct->most_nodes; node++) {
        struct node_record *record = &direct->nodes[node];
        uint64_t done = record->runs ? LOAD_RELAXED(&words_of(direct, node)->done) : 0;

        if (done > record->done && done <= (clock_now() - record->began) / QUICKEST_CALL_NS &&
            direct_nodes_are_sound(direct, node, 1)) {
            direct->done += done - record->done;
            record->done = done;
        }
    }
}

void direct_gather(struct direct *direct)
{
    if (direct->outcomes)
        outcomes_gather(direct->outcomes, &direct->seen, direct->files->file, direct->files->bells,
                        direct->most_nodes);
}

/* For a node whose own word is no help. -1 for none. */
static int page_that_names(const struct direct *direct, uint32_t node)
{
    for (uint32_t i = 0; i < direct->count; i++) {
        uint64_t state = state_of(direct, i);

        if (is_with_a_node(state) && page_owner(state) == node)
            return (int)i;
    }
    return -1;
}

/* Puts the note's words in place of the worker's. False if it knows no such call. */
static bool read_note(struct direct *direct, struct running_call *call)
{
    const struct page_note *note = direct_note(direct, call->index);
    struct noted_call *noted = noted_call(direct, call->index, call->state);

    if (!noted)
        return false;
    call->timer = &noted->timer;
    call->limit_ms = LOAD_RELAXED(&note->limit_ms);
    call->is_wanted = note_stage(LOAD_RELAXED(&note->call)) == NOTE_AWAITED &&
                      !note_is_judged(note, noted->number) &&
                      clock_now() <= LOAD_RELAXED(&note->deadline);
    return true;
}

static bool is_held_up(const struct page *page, const struct page_note *note)
{
    if (note)
        return LOAD_RELAXED(&note->is_stream) &&
               stream_is_full(&page->stream_head, LOAD_RELAXED(&note->consumed));
    return LOAD_RELAXED(&page->flags) & PAGE_IS_STREAM &&
           stream_is_full(&page->stream_head, LOAD_RELAXED(&page->stream_tail.consumed));
}

static void read_page(struct direct *direct, struct running_call *call)
{
    struct page *page = direct_page(direct, call->index);

    call->state = state_of(direct, call->index);
    if (!is_with_a_node(call->state) || (int)page_owner(call->state) != call->node)
        return;
    if (!direct->files->limits.sandbox)
        call->is_wanted = mesh_page_is_wanted(page, call->state, clock_now());
    else if (!read_note(direct, call))
        return;
    call->is_wanted &= direct->records[call->index].holder != 0;
    call->is_held_up = call->is_wanted && is_held_up(page, direct_note(direct, call->index));
    call->page = page;
    call->kind = LOAD_RELAXED(&page->flags) & PAGE_IS_REQUEST ? CALL_REQUEST : CALL_TASK;
    call->ticket = page_ticket(call->index, call->state);
    call->op = LOAD_RELAXED(&page->op);
    call->arg = LOAD_RELAXED(&page->arg);
}

static void list_node(struct direct *direct, uint32_t node, struct running_calls *running)
{
    struct node_record *record = &direct->nodes[node];
    const struct node_words *words = words_of(direct, node);
    uint64_t holding = LOAD_ORDERED(&words->holding);
    bool is_sound = holding_is_sealed(holding);
    int index = is_sound ? holding_page(holding) : page_that_names(direct, node);

    if (index < 0)
        return;
    if (holding != record->holding)
        record->timer = (struct task_timer){0};
    record->holding = holding;

    struct running_call *call = &running->list[running->count++];
    *call = (struct running_call){.node = (int)node,
                                  .kind = CALL_TASK,
                                  .limit_ms = is_sound ? LOAD_ORDERED(&words->limit_ms) : 0,
                                  .started = LOAD_ACQUIRE(&words->started),
                                  .timer = &record->timer,
                                  .on_page = true,
                                  .index = (uint32_t)index};
    /* A node that stalls before its claim has no task to abandon, and may be about to start one. */
    call->is_wanted = is_sound && call->started == 0;
    /* The page may be another user's by now, who must not be taken for this call's. */
    if (direct_page(direct, call->index) &&
        (!is_sound || LOAD_RELAXED(&words->serial) == direct->records[index].user->serial))
        read_page(direct, call);
}

void direct_list_running(struct direct *direct, struct running_calls *running)
{
    for (uint32_t node = 0; node < direct->most_nodes; node++)
        if (direct->nodes[node].runs)
            list_node(direct, node, running);
}

bool direct_has_emitted(const struct direct *direct, int node)
{
    return node < TASK_FILE_NODES && LOAD_ORDERED(&words_of(direct, (uint32_t)node)->has_emitted);
}

static bool retry(struct direct *direct, const struct running_call *call, const struct fate *fate)
{
    struct page_record *record = &direct->records[call->index];
    struct page_note *note = direct_note(direct, call->index);
    uint32_t *tries = note ? &note->tries : &call->page->tries;

    if (record->call != page_call(call->state)) {
        record->call = page_call(call->state);
        record->tries = LOAD_RELAXED(tries);
    }
    if (!call->is_wanted || !fate_allows_retry(fate, &record->tries))
        return false;
    STORE_RELAXED(tries, record->tries);
    record->noted.timer = (struct task_timer){0};
    return mesh_page_retry(call->page, direct->files->bells, call->index, call->state);
}

void direct_settle(struct direct *direct, const struct running_call *call, const struct fate *fate)
{
    if (call->page && !retry(direct, call, fate))
        answer(direct, call->index, call->state, &fate->verdict);
}

void direct_expire(struct direct *direct, const struct running_call *call)
{
    char message[TASK_MESSAGE_BYTES];

    if (!call->page)
        return;
    const struct user_pages *user = direct->records[call->index].user;
    if (user->notes) {
        snprintf(message, sizeof message, TASK_PAST_LIMIT, call->limit_ms);
        note_verdict(user, call->index, call->state,
                     &(struct verdict){
                         .status = MESHPB__STATUS__TIMED_OUT, .started = true, .message = message});
    }
    mesh_page_expire(user->file, call->page, call->state);
}

void direct_suspect_queued(struct direct *direct, const struct death *death)
{
    const struct verdict verdict = {
        .status = MESHPB__STATUS__INTERRUPTED, .started = true, .crash = death->crash};
    const struct task_limits *limits = &direct->files->limits;

    /* With max_tasks = 1 no task has the pages. */
    for (uint32_t i = 0; limits->sandbox && limits->max_tasks != 1 && i < direct->count; i++) {
        uint64_t state = state_of(direct, i);
        struct noted_call *noted = noted_call(direct, i, state);

        if (noted && page_stage(state) == PAGE_QUEUED &&
            ++noted->deaths >= MOST_UNEXPLAINED_DEATHS &&
            mesh_page_hold(direct_page(direct, i), &state))
            answer(direct, i, state, &verdict);
    }
}

static void audit_call(struct direct *direct, uint32_t index, struct audit *audit)
{
    uint64_t state = state_of(direct, index);
    struct noted_call *noted = noted_call(direct, index, state);
    enum page_stage stage = page_stage(state);

    if (!noted)
        return;
    audit->calls_wait |= stage == PAGE_QUEUED && noted->was_queued;
    noted->was_queued = stage == PAGE_QUEUED && direct->gate == GATE_OPEN;
    /* Its caller may be slow to collect it. */
    if ((stage == PAGE_ACCEPTED || stage == PAGE_ERROR) && !noted->was_answered) {
        note_credit(direct_note(direct, index), page_owner(state));
        noted->was_answered = true;
    }
}

void direct_audit(struct direct *direct, struct audit *audit)
{
    for (uint32_t i = 0; i < direct->count; i++) {
        audit_call(direct, i, audit);
        take_credits(direct, i);
    }
    for (size_t word = 0; word < NODE_SET_WORDS; word++) {
        audit->answerers[word] |= direct->answerers[word];
        direct->answerers[word] = 0;
    }
}

struct trim {
    struct job job;
    struct direct *direct; /* NULL once the program has gone */
    struct task_limits limits;
    size_t count;
    struct borrowed {
        uint32_t index, keep;
        int fd;
    } pages[TASK_FILE_PAGES];
};

static void punch_areas(struct job *job)
{
    const struct trim *trim = CONTAINER_OF(job, struct trim, job);

    for (const struct borrowed *page = trim->pages; page < trim->pages + trim->count; page++) {
        struct page_area area = mesh_page_area(&trim->limits, page->index);
        uint64_t response = area.off + area.request_bytes;
        uint64_t ring = page_ring_off(&trim->limits, page->index);

        mesh_area_punch(page->fd, ring, ring + STREAM_RING_BYTES);
        mesh_area_punch(page->fd, area.off, response);
        mesh_area_punch(page->fd, response + page->keep, response + area.response_bytes);
    }
}

static uint32_t use_of(const struct direct *direct, uint32_t index)
{
    const struct page_note *note = direct_note(direct, index);

    return LOAD_RELAXED(note ? &note->use : &direct_page(direct, index)->use);
}

static bool borrow_area(struct direct *direct, uint32_t index, uint32_t use, uint32_t *keep)
{
    struct page *page = direct_page(direct, index);
    struct page_note *note = direct_note(direct, index);

    *keep = 0;
    return note ? mesh_note_borrow_area(note, page, use) : mesh_page_borrow_area(page, use, keep);
}

static void return_area(struct direct *direct, uint32_t index)
{
    direct->records[index].is_borrowed = false;
    if (direct_note(direct, index))
        note_return_area(direct_note(direct, index));
    else
        mesh_page_return_area(direct_page(direct, index));
}

static void return_areas(struct job *job)
{
    struct trim *trim = CONTAINER_OF(job, struct trim, job);

    for (size_t i = 0; trim->direct && i < trim->count; i++)
        return_area(trim->direct, trim->pages[i].index);
    if (trim->direct)
        trim->direct->trim = NULL;
    free(trim);
}

static struct trim *new_trim(struct direct *direct)
{
    struct trim *trim = malloc(sizeof *trim);

    if (trim)
        *trim = (struct trim){.job = {.work = punch_areas, .done = return_areas},
                              .direct = direct,
                              .limits = direct->files->limits};
    return trim;
}

/* It uses the background thread that closes the files, which so outlast it. */
void direct_trim(struct direct *direct)
{
    struct trim *trim = NULL;

    if (!limits_have_payloads(&direct->files->limits))
        return;
    for (uint32_t i = 0, keep; i < direct->count; i++) {
        struct page_record *record = &direct->records[i];
        struct page *page = direct_page(direct, i);
        uint32_t use = page && !record->is_borrowed ? use_of(direct, i) : record->seen_use;
        bool idle = use == record->seen_use;

        record->seen_use = use;
        record->is_trimmed &= idle;
        if (!page || !idle || record->is_trimmed || direct->trim ||
            !(trim || (trim = new_trim(direct))) || !borrow_area(direct, i, use, &keep))
            continue;
        record->is_trimmed = record->is_borrowed = true;
        trim->pages[trim->count++] = (struct borrowed){i, keep, record->user->segment.fd};
    }
    if (trim && trim->count > 0)
        job_thread_add(direct->files->thread, &(direct->trim = trim)->job);
    else
        free(trim);
}

static void mend(struct direct *direct)
{
    uint32_t *serials = direct->files->file->serials;

    for (uint32_t i = 0; i < TASK_FILE_PAGES; i++) {
        uint32_t serial = direct_page(direct, i) ? direct->records[i].user->serial : 0;

        if (LOAD_RELAXED(&serials[i]) != serial)
            STORE_ORDERED(&serials[i], serial);
    }
    for (uint32_t i = 0; i < direct->count; i++)
        mend_page(direct, i);
    enforce_gate(direct);
}

void direct_recover(struct direct *direct)
{
    mend(direct);
    wake_callers(direct); /* it may have died between answering a call and waking the caller */
}

void direct_tick(struct direct *direct)
{
    for (uint32_t i = 0; i < direct->count; i++)
        if (direct->records[i].user && can_leave(direct, i))
            place(direct, i, NULL);
    task_files_dismiss_guests(direct->files);
    mend(direct);
}

size_t direct_waiting(const struct direct *direct)
{
    size_t count = 0;

    for (uint32_t i = 0; i < direct->count; i++)
        count += page_stage(state_of(direct, i)) == PAGE_QUEUED;
    return count;
}

bool direct_has_callers(const struct direct *direct)
{
    for (uint32_t i = 0; i < direct->count; i++)
        if (direct->records[i].holder != 0)
            return true;
    return false;
}

bool direct_callers_have_stirred(const struct direct *direct)
{
    for (uint32_t i = 0; i < direct->count; i++) {
        const struct page_note *note = direct_note(direct, i);

        if (direct->records[i].holder == 0)
            continue;
        if (note ? note_stage(LOAD_RELAXED(&note->call)) == NOTE_AWAITED
                 : page_in_flight(state_of(direct, i)))
            return true;
        if (limits_have_payloads(&direct->files->limits) &&
            use_of(direct, i) != direct->records[i].seen_use)
            return true;
    }
    return outcomes_callers_have_counted(&direct->seen, direct->files->bells);
}

void direct_free(struct direct *direct)
{
    if (direct->trim)
        direct->trim->direct = NULL;
    free(direct->records);
}
