#include "daemon/mailbox/landing.h"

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

static void bump(struct landing *landing, struct mailbox *mailbox, uint64_t now)
{
    mailbox_raise(mailbox, MESH_H_PIPE_EPOCH);
    mailbox->last_bump = now;
    landing->bumps++;
}

void landing_begin(struct landing *landing, struct mailbox *mailbox, uint32_t slots)
{
    *landing = (struct landing){.awaited = {slots, slots}, .began = clock_now()};
    bump(landing, mailbox, landing->began);
}

/* True if none is left. The words of a slot that runs no code mean nothing. */
static bool strike_off(struct landing *landing, const struct mailbox *mailbox, uint32_t parity)
{
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (landing->awaited[parity] >> i & 1 &&
            (!mailbox->slots[i].runs_code || mesh_pipe_has_landed(mailbox->box, i, parity)))
            landing->awaited[parity] &= ~(1U << i);
    return landing->awaited[parity] == 0;
}

bool landing_poll(struct landing *landing, struct mailbox *mailbox, uint64_t now)
{
    /* New pushes count in the current parity's words, so only the others can be expected to drain.
     */
    while (strike_off(landing, mailbox, !parity_now(mailbox))) {
        if (landing->awaited[parity_now(mailbox)] == 0)
            return true;
        if (landing->bumps >= 2 && now < mailbox->last_bump + TURN_NS)
            break;
        bump(landing, mailbox, now);
    }
    return false;
}

uint64_t landing_due(const struct landing *landing, uint64_t now)
{
    uint64_t gap = now > landing->began ? (now - landing->began) / 4 : 0;

    return now + (gap < SHORTEST_POLL_NS ? SHORTEST_POLL_NS : clock_earlier(gap, LONGEST_POLL_NS));
}

void landing_tick(struct landing *landing, struct mailbox *mailbox)
{
    uint32_t parity = !parity_now(mailbox);

    /* Another wait may have turned the epoch since this one last looked. */
    strike_off(landing, mailbox, parity);
    for (uint32_t i = 0; i < MESH_PROG_SLOTS; i++) {
        if (landing->awaited[parity] >> i & 1 && ++landing->ticks[i] > LANDING_PATIENCE_SECONDS) {
            landing->ticks[i] = 0;
            mailbox->slots[i].stuck_in_push = true;
            mailbox->stirred |= 1U << i;
        }
    }
}

bool landing_ground(struct slot *slot)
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
