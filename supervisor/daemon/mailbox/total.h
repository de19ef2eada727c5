/*
 * A 64-bit total of a word that workers raise. The word may wrap, start again or be written over;
 * the total only ever rises, and only by what a count could have done.
 */
#ifndef MAILBOX_TOTAL_H
#define MAILBOX_TOTAL_H

#include <stdint.h>

/* Start from zero. */
struct total {
    uint64_t sum;
    uint64_t seen; /* the word, at the last look */
    uint32_t pace; /* the most that a 32-bit word has risen between two looks */
};

/* For a 32-bit word, which must rise by less than 2^31 between looks. */
void total_follow(struct total *total, uint32_t word);

/* For a 64-bit word, which never wraps. A rise that would take the sum past `most` is damage. */
void total_follow64(struct total *total, uint64_t word, uint64_t most);

/* Goes on from this value, which is known not to have come about by counting. */
void total_skip(struct total *total, uint64_t word);

#endif
