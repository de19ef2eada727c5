#include "abi/tickets.h"

#include <mesh/abi/ops.h>
#include <string.h>

static size_t entry_of(uint32_t number)
{
    return MESH_P_RING + (size_t)MESH_ENTRY_BYTES * (number % MESH_PROG_RING);
}

static size_t result_of(uint32_t number)
{
    return MESH_P_RESULTS + (size_t)4 * (number % MESH_PROG_RING);
}

static size_t mark_of(uint32_t number)
{
    return MESH_P_MARKS + (size_t)4 * (number % MESH_PROG_RING);
}

static struct ticket_words *words_of(const struct ticket_ring *ring, uint32_t number)
{
    return &ring->file->tickets[number % MESH_PROG_RING];
}

static uint64_t unclaimed(uint32_t number)
{
    return (uint64_t)(number + 1) << 32;
}

static bool move_head_past(const struct ticket_ring *ring, uint32_t number)
{
    return CAS_ORDERED(mesh_mailbox_word(ring->control, MESH_P_RING_HEAD), &number, number + 1);
}

/* ORDERED, to pair with the publisher's store and its look at the doorbell. */
static inline bool find_waiting(const struct ticket_ring *ring, uint32_t *number)
{
    uint32_t *head = mesh_mailbox_word(ring->control, MESH_P_RING_HEAD);

    /* If the head moved meanwhile, we may have looked at a cell that has since been reused. */
    do {
        *number = LOAD_ORDERED(head);
        uint32_t *seq = mesh_mailbox_word(ring->control, entry_of(*number) + MESH_E_SEQ);
        if (LOAD_ORDERED(seq) == *number + 1)
            return true;
    } while (LOAD_ORDERED(head) != *number);
    return false;
}

bool mesh_tickets_waiting(const struct ticket_ring *ring)
{
    uint32_t number;

    return find_waiting(ring, &number);
}

bool mesh_tickets_next_is_job(const struct ticket_ring *ring)
{
    uint32_t number;

    return find_waiting(ring, &number) &&
           mesh_mailbox_get(ring->control, entry_of(number) + MESH_E_OP) == MESH_OP_JOB;
}

static bool try_claim(const struct ticket_ring *ring, uint32_t node, uint32_t number)
{
    if (!ring->file)
        return move_head_past(ring, number);

    uint64_t expected = unclaimed(number);
    bool won = CAS_ORDERED(&words_of(ring, number)->claim, &expected, expected | (node + 1));

    /* Losers do this too, since the winner may be paused or dead. */
    move_head_past(ring, number);
    return won;
}

bool mesh_tickets_claim(const struct ticket_ring *ring, uint32_t node, struct ticket *ticket)
{
    uint32_t number;

    do {
        if (!find_waiting(ring, &number))
            return false;
    } while (!try_claim(ring, node, number));

    /* The cell is ours until we mark it, so it can be read after the claim. */
    *ticket = (struct ticket){
        .number = number,
        .op = mesh_mailbox_get(ring->control, entry_of(number) + MESH_E_OP),
        .arg = mesh_mailbox_get(ring->control, entry_of(number) + MESH_E_ARG),
        .seed = ring->file ? LOAD_RELAXED(&words_of(ring, number)->seed) : 0,
    };
    return true;
}

bool mesh_tickets_is_cancelled(const struct ticket_ring *ring, uint32_t number)
{
    return ring->file && LOAD_RELAXED(&words_of(ring, number)->cancelled);
}

bool mesh_tickets_finish(const struct ticket_ring *ring, uint32_t number, uint32_t result)
{
    mesh_mailbox_set(ring->control, result_of(number), result);
    /* ORDERED: either the host's poll sees this mark, or we see that it is waiting. */
    STORE_ORDERED(mesh_mailbox_word(ring->control, mark_of(number)), number + 1);
    mesh_mailbox_fetch_add(ring->control, MESH_P_DONE, 1);
    return ring->file && LOAD_ORDERED(&ring->file->host_waiting) &&
           SWAP_ORDERED(&ring->file->host_waiting, 0);
}

uint32_t mesh_tickets_room(const struct ticket_host *host)
{
    return MESH_PROG_RING - (host->tail - host->oldest);
}

uint32_t mesh_tickets_publish(struct ticket_host *host, uint32_t op, uint32_t arg, uint64_t seed)
{
    mesh_mailbox control = host->ring.control;
    uint32_t number = host->tail++;
    uint32_t old_mark = mesh_mailbox_get(control, mark_of(number));

    /* A mark that is zero at the wrap, or was scribbled on, must not pass for this ticket's. */
    if (old_mark == number + 1) {
        old_mark -= MESH_PROG_RING;
        mesh_mailbox_set(control, mark_of(number), old_mark);
    }
    host->cells[number % MESH_PROG_RING] =
        (struct ticket_cell){.op = op, .arg = arg, .old_mark = old_mark, .out = true};

    STORE_RELAXED(&words_of(&host->ring, number)->seed, seed);
    STORE_RELAXED(&words_of(&host->ring, number)->cancelled, 0);
    STORE_RELAXED(&words_of(&host->ring, number)->claim, unclaimed(number));
    mesh_mailbox_set(control, entry_of(number) + MESH_E_OP, op);
    mesh_mailbox_set(control, entry_of(number) + MESH_E_ARG, arg);
    mesh_mailbox_set(control, entry_of(number) + MESH_E_SLOT, number % MESH_PROG_RING);
    STORE_ORDERED(mesh_mailbox_word(control, entry_of(number) + MESH_E_SEQ), number + 1);
    mesh_mailbox_publish64(control, MESH_P_RING_TAIL, host->tail);
    return number;
}

void mesh_tickets_cancel(const struct ticket_host *host, uint32_t number)
{
    STORE_RELAXED(&words_of(&host->ring, number)->cancelled, 1);
}

void mesh_tickets_ask_for_wake(const struct ticket_host *host)
{
    STORE_ORDERED(&host->ring.file->host_waiting, 1);
}

/* Whether a ticket is behind the head. Differences are taken so that numbers may wrap. */
static bool head_has_passed(const struct ticket_host *host, uint32_t number)
{
    return host->tail - number > host->tail - host->head;
}

static bool poll_head(struct ticket_host *host)
{
    uint32_t head = mesh_mailbox_get(host->ring.control, MESH_P_RING_HEAD);

    if (head - host->head > host->tail - host->head)
        return false;
    host->head = head;
    return true;
}

static bool poll_ticket(struct ticket_host *host, uint32_t number, bool extended)
{
    mesh_mailbox control = host->ring.control;
    struct ticket_cell *cell = &host->cells[number % MESH_PROG_RING];

    /* In the reverse of the order in which a node writes them, so that each implies the next. */
    uint32_t mark = LOAD_ORDERED(mesh_mailbox_word(control, mark_of(number)));
    cell->finished = mark == number + 1;
    if (cell->finished && !head_has_passed(host, number) &&
        !(poll_head(host) && head_has_passed(host, number)))
        return false;
    uint64_t claim = LOAD_ACQUIRE(&words_of(&host->ring, number)->claim);
    uint32_t owner = (uint32_t)claim;

    /* Only the ticket at the head can be claimed. */
    if (owner > 0 && !head_has_passed(host, number - 1) &&
        !(poll_head(host) && head_has_passed(host, number - 1)))
        return false;
    return (cell->finished || mark == cell->old_mark) && claim - owner == unclaimed(number) &&
           owner <= TASK_FILE_NODES && (owner > 0 || !extended || !head_has_passed(host, number)) &&
           mesh_mailbox_get(control, entry_of(number) + MESH_E_OP) == cell->op &&
           mesh_mailbox_get(control, entry_of(number) + MESH_E_ARG) == cell->arg &&
           mesh_mailbox_get(control, entry_of(number) + MESH_E_SLOT) == number % MESH_PROG_RING &&
           mesh_mailbox_get(control, entry_of(number) + MESH_E_SEQ) == number + 1;
}

bool mesh_tickets_poll(struct ticket_host *host, bool extended)
{
    if (!poll_head(host) || mesh_mailbox_get64(host->ring.control, MESH_P_RING_TAIL) != host->tail)
        return false;
    for (uint32_t number = host->oldest; number != host->tail; number++)
        if (host->cells[number % MESH_PROG_RING].out && !poll_ticket(host, number, extended))
            return false;
    return true;
}

int mesh_tickets_owner(const struct ticket_host *host, uint32_t number)
{
    uint32_t owner = (uint32_t)LOAD_ACQUIRE(&words_of(&host->ring, number)->claim);

    if (owner > 0)
        return owner <= TASK_FILE_NODES ? (int)owner - 1 : TICKET_SOME_NODE;
    return head_has_passed(host, number) ? TICKET_SOME_NODE : TICKET_UNCLAIMED;
}

uint32_t mesh_tickets_result(const struct ticket_host *host, uint32_t number)
{
    return mesh_mailbox_get(host->ring.control, result_of(number));
}

void mesh_tickets_release(struct ticket_host *host, uint32_t number)
{
    /* Its node may have died between the claim and this. */
    if (!head_has_passed(host, number))
        move_head_past(&host->ring, number);
    host->cells[number % MESH_PROG_RING].out = false;
    while (host->oldest != host->tail && !host->cells[host->oldest % MESH_PROG_RING].out)
        host->oldest++;
}

void mesh_tickets_rebuild(struct ticket_host *host)
{
    mesh_mailbox control = host->ring.control;

    /* A cell whose sequence word would pass for its next ticket gets that of its last. */
    for (uint32_t number = host->tail - MESH_PROG_RING; number != host->tail; number++)
        if (mesh_mailbox_get(control, entry_of(number) + MESH_E_SEQ) == number + 1 + MESH_PROG_RING)
            mesh_mailbox_set(control, entry_of(number) + MESH_E_SEQ, number + 1);
    memset(host->cells, 0, sizeof host->cells);
    host->oldest = host->head = host->tail;
    mesh_mailbox_publish(control, MESH_P_RING_HEAD, host->tail);
    mesh_mailbox_publish64(control, MESH_P_RING_TAIL, host->tail);
}
