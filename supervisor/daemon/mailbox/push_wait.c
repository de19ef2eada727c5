#include "daemon/mailbox/push_wait.h"

#include "abi/clock.h"
#include "abi/pipes.h"

#define SHORTEST_POLL_NS (20 * NS_PER_US)
#define LONGEST_POLL_NS  (50 * NS_PER_MS)

/* The epoch is everybody's. A wait that is stuck must let the others have their turn with it. */
#define TURN_NS NS_PER_MS

static uint32_t parity_now(const struct mailbox *mailbox)
{
    return mailbox->header[WORD(MESH_H_PIPE_EPOCH)] % 2;
}

static void bump(struct push_wait *push_wait, struct mailbox *mailbox, uint64_t now)
{
    mailbox_raise(mailbox, MESH_H_PIPE_EPOCH);
    mailbox->last_bump = now;
    push_wait->bumps++;
}

void push_wait_begin(struct push_wait *push_wait, struct mailbox *mailbox, uint32_t slots)
{
    *push_wait = (struct push_wait){.awaited = {slots, slots}, .began = clock_now()};
    bump(push_wait, mailbox, push_wait->began);
}

/* True if none is left. The words of a slot that runs no code mean nothing. */
static bool strike_off(struct push_wait *push_wait, const struct mailbox *mailbox, uint32_t parity)
{
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (push_wait->awaited[parity] >> i & 1 &&
            (!mailbox->slots[i].runs_code || mesh_pipe_has_landed(mailbox->box, i, parity)))
            push_wait->awaited[parity] &= ~(1U << i);
    return push_wait->awaited[parity] == 0;
}

bool push_wait_poll(struct push_wait *push_wait, struct mailbox *mailbox, uint64_t now)
{
    /* New pushes count in the current parity's words, so only the others can be expected to drain.
     */
    while (strike_off(push_wait, mailbox, !parity_now(mailbox))) {
        if (push_wait->awaited[parity_now(mailbox)] == 0)
            return true;
        if (push_wait->bumps >= 2 && now < mailbox->last_bump + TURN_NS)
            break;
        bump(push_wait, mailbox, now);
    }
    return false;
}

uint64_t push_wait_due(const struct push_wait *push_wait, uint64_t now)
{
    uint64_t gap = now > push_wait->began ? (now - push_wait->began) / 4 : 0;

    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

void push_wait_tick(struct push_wait *push_wait, struct mailbox *mailbox)
{
    uint32_t parity = !parity_now(mailbox);

    /* Another wait may have turned the epoch since this one last looked. */
    strike_off(push_wait, mailbox, parity);
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++) {
        if (push_wait->awaited[parity] >> i & 1 &&
            ++push_wait->ticks[i] > PUSH_WAIT_PATIENCE_SECONDS) {
            push_wait->ticks[i] = 0;
            mailbox->slots[i].stuck_in_push = true;
            mailbox->stirred |= 1U << i;
        }
    }
}

bool push_wait_ground(struct slot *slot)
{
    bool in_flight = false;

    slot->runs_code = slot->stuck_in_push = false;
    for (uint32_t parity = 0; parity < 2; parity++) {
        size_t off = mesh_pipe_flight(slot->index, parity);

        if (mesh_mailbox_get(slot->mailbox->box, off) != 0) {
            mesh_mailbox_publish(slot->mailbox->box, off, 0);
            in_flight = true;
        }
    }
    return in_flight;
}
