/* Finds the word that a misspelt one was meant to be. */
#ifndef MANIFEST_SPELLING_H
#define MANIFEST_SPELLING_H

#include <stddef.h>

/* Start from `{.typed = word}`, and offer each word that would have been right. */
struct spelling {
    const char *typed;
    const char *best; /* NULL until one is close enough */
    size_t edits;
};

void spelling_offer(struct spelling *spelling, const char *word);

#endif
