#include "manifest/spelling.h"

#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

enum {
    LONGEST = 24 /* nothing longer is near a word of ours */
};

static int folded(char c)
{
    return c == '-' ? '_' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool same(char a, char b)
{
    return folded(a) == folded(b);
}

/* An edit adds, drops or changes a letter, or swaps two neighbours. */
static size_t count_edits(const char *a, size_t a_len, const char *b, size_t b_len)
{
    size_t edits[LONGEST + 1][LONGEST + 1] = {{0}};

    for (size_t i = 0; i <= a_len; i++)
        edits[i][0] = i;
    for (size_t j = 0; j <= b_len; j++)
        edits[0][j] = j;
    for (size_t i = 1; i <= a_len; i++) {
        for (size_t j = 1; j <= b_len; j++) {
            size_t n = edits[i - 1][j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1);

            n = MIN(n, MIN(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                n = MIN(n, edits[i - 2][j - 2] + 1);
            edits[i][j] = n;
        }
    }
    return edits[a_len][b_len];
}

void spelling_offer(struct spelling *spelling, const char *word)
{
    size_t typed_len = strnlen(spelling->typed, LONGEST + 1), len = strlen(word);

    if (typed_len > LONGEST || len > LONGEST)
        return;
    size_t edits = count_edits(spelling->typed, typed_len, word, len);
    if (edits <= (len <= 4 ? 1 : 2) && (!spelling->best || edits < spelling->edits)) {
        spelling->best = word;
        spelling->edits = edits;
    }
}
