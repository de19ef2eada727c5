#include "daemon/mailbox/push_wait.h"

#include "abi/clock.h"
#include "daemon/mailbox/slot.h"

#define SHORTEST_POLL_NS (20 * NS_PER_US)
#define LONGEST_POLL_NS  (50 * NS_PER_MS)

/* All waits share H_PIPE_EPOCH. One that is stuck raises it slowly, so that others can finish. */
#define TURN_NS NS_PER_MS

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

void push_wait_begin(struct push_wait *wait, struct mailbox *mailbox, uint32_t slots)
{
    *wait = (struct push_wait){.awaited = {slots, slots}, .began = clock_now()};
    bump(wait, mailbox, wait->began);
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

bool push_wait_poll(struct push_wait *wait, struct mailbox *mailbox, uint64_t now)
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

uint64_t push_wait_due(const struct push_wait *wait, uint64_t now)
{
    uint64_t gap = now > wait->began ? (now - wait->began) / 4 : 0;

    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

void push_wait_tick(struct push_wait *wait, struct mailbox *mailbox)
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
