#include "daemon/mailbox/inbox.h"

#include "abi/clock.h"
#include "daemon/mailbox/slot.h"

#include <string.h>

#define SHORTEST_POLL_NS (20 * NS_PER_US)
#define LONGEST_POLL_NS  (50 * NS_PER_MS)

/* All waits share H_PIPE_EPOCH. One that is stuck raises it slowly, so that others can finish. */
#define TURN_NS NS_PER_MS

/* Audits in a row that must find a ring wrong in the same way, at the same place. */
enum {
    AUDITS_TO_BELIEVE = 2
};

bool inbox_find(const struct slot *slot, struct inbox *inbox)
{
    const struct manifest_inbox *layout = &slot->manifest->inbox;

    *inbox = (struct inbox){slot_view(slot).base + layout->region.off,
                            layout->capacity / INBOX_RINGS, layout->record_bytes};
    return layout->capacity > 0;
}

static uint32_t parity_now(const struct mailbox *mailbox)
{
    return mailbox->header[WORD(MESH_H_PIPE_EPOCH)] % 2;
}

static void bump(struct push_wait *wait, struct mailbox *mailbox, uint64_t now)
{
    mailbox_raise(mailbox, MESH_H_PIPE_EPOCH);
    mailbox->last_bump = now;
    wait->bumps++;
}

/* True if none is left. The words of a slot that runs no code mean nothing. */
static bool drop_finished(struct push_wait *wait, const struct mailbox *mailbox, uint32_t parity)
{
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (wait->awaited[parity] >> i & 1 &&
            (!mailbox->slots[i].runs_code || mesh_pipe_pushes_ended(mailbox->box, i, parity)))
            wait->awaited[parity] &= ~(1U << i);
    return wait->awaited[parity] == 0;
}

/* True once the pushes that had begun have all ended. */
static bool push_wait_poll(struct push_wait *wait, struct mailbox *mailbox, uint64_t now)
{
    /* New pushes count in the current parity's words, so only the others are sure to drain. */
    while (drop_finished(wait, mailbox, !parity_now(mailbox))) {
        if (wait->awaited[parity_now(mailbox)] == 0)
            return true;
        if (wait->bumps >= 2 && now < mailbox->last_bump + TURN_NS)
            break;
        bump(wait, mailbox, now);
    }
    return false;
}

static uint64_t push_wait_due(const struct push_wait *wait, uint64_t now)
{
    uint64_t gap = now > wait->began ? (now - wait->began) / 4 : 0;

    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

/* Marks as stuck each slot that has held the wait up for too long. */
static void push_wait_tick(struct push_wait *wait, struct mailbox *mailbox)
{
    uint32_t parity = !parity_now(mailbox);

    /* Another wait may have turned the epoch since this one last looked. */
    drop_finished(wait, mailbox, parity);
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++) {
        if (wait->awaited[parity] >> i & 1 && ++wait->ticks[i] > PUSH_WAIT_PATIENCE_SECONDS) {
            wait->ticks[i] = 0;
            slot_note_stuck(&mailbox->slots[i]);
            mailbox_ask_for_steps(mailbox, 1U << i);
        }
    }
}

/* It looks only at this inbox's producers, so that others cannot hold it up. */
static void begin_push_wait(struct slot *slot)
{
    uint32_t slots = slot->row.pipe[WORD(MESH_PP_FED_MASK)] | 1U << slot->index;
    struct push_wait *wait = &slot->care.push_wait;

    *wait = (struct push_wait){.awaited = {slots, slots}, .began = clock_now()};
    bump(wait, slot->mailbox, wait->began);
    slot->care.is_waiting = true;
}

static bool wait_is_over(struct slot *slot, uint64_t now)
{
    struct inbox_care *care = &slot->care;

    care->is_waiting = care->is_waiting && !push_wait_poll(&care->push_wait, slot->mailbox, now);
    return !care->is_waiting;
}

bool inbox_hold(struct slot *slot, bool wanted, uint64_t now)
{
    struct inbox_care *care = &slot->care;
    struct inbox inbox;
    bool has_inbox = inbox_find(slot, &inbox);

    if (wanted != care->held && (has_inbox || !wanted)) {
        care->held = wanted;
        care->is_waiting = care->has_holes = false;
        mailbox_set_hold(slot, wanted);
        /* Whatever the view holds afterwards, such as a checkpoint, may have holes of its own. */
        care->needs_repair = !wanted;
        if (wanted)
            begin_push_wait(slot);
    }
    return !has_inbox || (wanted && wait_is_over(slot, now));
}

void inbox_hold_next(struct slot *slot)
{
    slot->care.held = true;
}

uint64_t inbox_repair(struct slot *slot, uint64_t now)
{
    struct inbox_care *care = &slot->care;
    struct inbox inbox;

    /* A view that was filled from a copy may have holes. */
    care->needs_repair |= care->fills_seen != slot->fills;
    care->fills_seen = slot->fills;
    if (care->held || !inbox_find(slot, &inbox))
        return care->is_waiting ? push_wait_due(&care->push_wait, now) : CLOCK_NEVER;
    do {
        /* One wait at a time, or a crash loop could put off its end for ever. */
        if (care->needs_repair && !care->is_waiting) {
            care->needs_repair = false;
            care->noted_head = mesh_inbox_word(&inbox, 0, MESH_PIPE_PI_HEAD);
            begin_push_wait(slot);
        }
        if (care->is_waiting && wait_is_over(slot, now)) {
            care->holes_end = care->noted_head;
            care->has_holes = mesh_inbox_find_holes(&inbox, 0, &care->holes_end);
        }
    } while (care->needs_repair && !care->is_waiting);
    if (care->has_holes)
        care->has_holes = mesh_inbox_skip_holes(&inbox, 0, care->holes_end, &care->skipped);
    return care->is_waiting ? push_wait_due(&care->push_wait, now) : CLOCK_NEVER;
}

bool inbox_has_holes(const struct slot *slot)
{
    return slot->care.has_holes;
}

void inbox_copy(const struct slot *slot, uint8_t *view_copy)
{
    struct inbox inbox;

    if (inbox_find(slot, &inbox))
        mesh_inbox_copy(&inbox, view_copy + slot->manifest->inbox.region.off);
}

void inbox_after_run(struct slot *slot, bool died)
{
    struct mailbox *mailbox = slot->mailbox;
    uint32_t targets = slot->row.pipe[WORD(MESH_PP_FEEDS_MASK)] | 1U << slot->index;
    struct inbox inbox;

    if (slot_end_run(slot)) {
        mailbox_ask_for_steps(mailbox, targets);
        for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++)
            mailbox->slots[i].care.needs_repair |= targets >> i & 1;
    }
    for (uint32_t ring = 0; died && inbox_find(slot, &inbox) && ring < INBOX_RINGS; ring++)
        slot->care.dropped += mesh_inbox_free_taken(&inbox, ring);
}

/* What has been wrong with a ring for long enough to be no passing state. */
static enum ring_health lasting_health(struct slot *slot, const struct inbox *inbox, uint32_t ring)
{
    struct ring_finding *last = &slot->care.findings[ring], now = {.audits = 1};

    now.health = mesh_inbox_examine(inbox, ring, &now.tail);
    if (now.health == last->health && now.tail == last->tail)
        now.audits += last->audits;
    *last = now;
    return now.audits >= AUDITS_TO_BELIEVE ? now.health : RING_SOUND;
}

/* A full cell never changes, so once one is wrong for good its neighbours need no second look. */
static void drop_bad_records(struct slot *slot, const struct inbox *inbox, uint32_t ring)
{
    uint32_t tail;

    for (uint32_t i = 0;
         i < inbox->cells && mesh_inbox_examine(inbox, ring, &tail) == RING_BAD_RECORD; i++)
        slot->care.dropped += mesh_inbox_drop(inbox, ring, tail);
}

/* No producer of ours writes the second ring, so a hole there is damage too. */
static bool is_ruined(enum ring_health health, uint32_t ring)
{
    return health == RING_IMPOSSIBLE || (health == RING_HOLE && ring > 0);
}

bool inbox_audit(struct slot *slot)
{
    struct inbox inbox;

    if (slot->care.is_waiting)
        push_wait_tick(&slot->care.push_wait, slot->mailbox);
    for (uint32_t ring = 0; !slot->care.held && inbox_find(slot, &inbox) && ring < INBOX_RINGS;
         ring++) {
        enum ring_health health = lasting_health(slot, &inbox, ring);

        if (is_ruined(health, ring))
            return false;
        if (health == RING_BAD_RECORD)
            drop_bad_records(slot, &inbox, ring);
        slot->care.needs_repair |= health == RING_HOLE;
    }
    return true;
}

bool inbox_clear_if_ruined(struct slot *slot)
{
    struct inbox inbox;
    bool ruined = false;

    for (uint32_t ring = 0, tail; inbox_find(slot, &inbox) && ring < INBOX_RINGS; ring++)
        ruined |= is_ruined(mesh_inbox_examine(&inbox, ring, &tail), ring);
    if (ruined)
        memset(inbox.base, 0, slot->manifest->inbox.region.len);
    memset(slot->care.findings, 0, sizeof slot->care.findings);
    return ruined;
}
