/* The supervisor's reads and writes of one slot's control block and view. */
#ifndef MAILBOX_SLOT_H
#define MAILBOX_SLOT_H

#include "daemon/mailbox/mailbox.h"

/* Based at the control block, and at the view. */
mesh_mailbox slot_control(const struct slot *slot);
mesh_mailbox slot_view(const struct slot *slot);

/* PT_STATE. */
uint32_t slot_state(const struct slot *slot);

/* One of the host's own P_ words. */
uint32_t slot_get(const struct slot *slot, size_t off);
void slot_set(struct slot *slot, size_t off, uint32_t value);

bool slot_intact(const struct slot *slot);
void slot_mend_input(struct slot *slot);

/* Takes the input queue as the view has it, after that was filled or laid out anew. */
void slot_adopt_input(struct slot *slot);
void slot_set_input_head(struct slot *slot, uint32_t head);

/* Rewrites the host's P_ words, and the input queue's head. True if a P_ word differed. */
bool slot_mend(struct slot *slot);

/* For a load: zeroes the control block, node records, trace and view. */
void slot_clear(struct slot *slot);

/* These three only while no node runs. */
void slot_zero_view(struct slot *slot);
void slot_fill_view(struct slot *slot, const uint8_t *bytes);
void slot_prepare_run(struct slot *slot);

/* When its last node has ended. Returns whether any of them was in the middle of a push. */
bool slot_end_run(struct slot *slot);

/* One of its nodes has been in a push for too long, so its process is to be killed. */
void slot_note_stuck(struct slot *slot);

/* Zeroes a part of the view that is soon to be used. */
void slot_zero(const struct slot *slot, size_t off, size_t bytes);

/* True, once, if a program has asked for this slot to be started or stopped. */
bool slot_take_run_request(struct slot *slot, bool *on);
void slot_forget_run_request(struct slot *slot);

/* Free bytes in the input queue, and a write of no more than that. */
uint32_t slot_input_room(const struct slot *slot);
void slot_write_input(struct slot *slot, const uint8_t *bytes, uint32_t len);

#endif
