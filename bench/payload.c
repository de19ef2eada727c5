#include "bench/payload.h"

#include <string.h>
#include <sys/prctl.h>

/* Varies with every call, so that bytes left by an earlier one give a wrong answer. */
static uint8_t filler(uint64_t serial)
{
    return (uint8_t)(serial % 251 + 1);
}

void payload_write(void *request, size_t len, uint64_t serial)
{
    memset(request, filler(serial), len);
    memcpy(request, &serial, sizeof serial);
}

/* Eight sums side by side, which vectorise: the transport should be most of what is timed. */
void payload_answer(const void *request, size_t len, void *answer)
{
    const uint8_t *bytes = request;
    uint64_t sums[PAYLOAD_WORDS] = {0};

    for (size_t at = 0; at < len; at += PAYLOAD_SMALL) {
#pragma GCC unroll 8
        for (size_t i = 0; i < PAYLOAD_WORDS; i++) {
            uint64_t word;

            memcpy(&word, bytes + at + i * sizeof word, sizeof word);
            sums[i] += word;
        }
    }
    /* Inverted, so that a mere echo is wrong. */
#pragma GCC unroll 8
    for (size_t i = 0; i < PAYLOAD_WORDS; i++)
        sums[i] = ~sums[i];
    memcpy(answer, sums, sizeof sums);
}

bool payload_check(const struct answer *answer, size_t len, uint64_t serial)
{
    uint64_t word = filler(serial) * UINT64_C(0x0101010101010101);
    uint64_t sum = word * (len / PAYLOAD_SMALL);
    uint64_t wrong = ~answer->words[0] ^ (sum - word + serial);

    for (size_t i = 1; i < PAYLOAD_WORDS; i++)
        wrong |= ~answer->words[i] ^ sum;
    return wrong == 0;
}

bool payload_is_record(const struct answer *record, uint64_t serial)
{
    uint64_t word = filler(serial) * UINT64_C(0x0101010101010101);
    uint64_t wrong = record->words[0] ^ serial;

    for (size_t i = 1; i < PAYLOAD_WORDS; i++)
        wrong |= record->words[i] ^ word;
    return wrong == 0;
}

void payload_segfault(void)
{
    static int *volatile nowhere;

    prctl(PR_SET_DUMPABLE, 0);
    *nowhere = 1; /* NOLINT(clang-analyzer-core.NullDereference) */
}
