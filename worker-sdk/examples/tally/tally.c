/* Counts the words in its inbox. The table is in the view, so the counts survive a crash. */
#include <mesh/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The type "word": lower case, padded with NULs, and cut if it is longer. */
struct word {
    char letters[32];
};

struct entry {
    struct word word;
    uint32_t count; /* 0 while the entry is free */
};

enum {
    ENTRIES = 65536,
    LONGEST_SEARCH = 256,
    WORDS_PER_TASK = 32768, /* a whole inbox; a busy producer must not keep a task going for ever */
};

/* As program.toml names them. */
enum {
    WORDS,
    DISTINCT,
    NO_ROOM
};

/* FNV-1a. */
static uint32_t hash_of(const struct word *word)
{
    uint32_t hash = 0x811c9dc5;

    for (size_t i = 0; i < sizeof word->letters && word->letters[i]; i++)
        hash = (hash ^ (uint8_t)word->letters[i]) * 0x01000193;
    return hash;
}

static struct entry *table_of(const mesh_worker_ctx *ctx)
{
    return (void *)mesh_view_ptr(mesh_ctx_view(ctx));
}

static void count(const mesh_worker_ctx *ctx, const struct word *word)
{
    for (uint32_t i = 0, hash = hash_of(word); i < LONGEST_SEARCH; i++) {
        struct entry *entry = &table_of(ctx)[(hash + i) % ENTRIES];

        if (entry->count == 0) {
            entry->word = *word;
            mesh_ctx_count(ctx, DISTINCT, 1);
        } else if (memcmp(&entry->word, word, sizeof *word) != 0) {
            continue;
        }
        /* After the word, so that a crash between the two leaves the entry free. */
        __atomic_store_n(&entry->count, entry->count + 1, __ATOMIC_RELEASE);
        return;
    }
    mesh_ctx_count(ctx, NO_ROOM, 1);
}

static void drain(const mesh_worker_ctx *ctx)
{
    uint32_t taken = 0;

    for (struct word word; taken < WORDS_PER_TASK && mesh_ctx_pop(ctx, &word, sizeof word); taken++)
        count(ctx, &word);
    mesh_ctx_count(ctx, WORDS, taken);
}

static int commonest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return memcmp(&a->word, &b->word, sizeof a->word);
}

/* The response has room for a line for every entry. */
static void report(const mesh_worker_ctx *ctx, uint32_t lines)
{
    static struct entry sorted[ENTRIES];
    mesh_view response = mesh_ctx_response(ctx);
    char *text = (char *)mesh_view_ptr(response);
    uint32_t len = 0;

    memcpy(sorted, table_of(ctx), sizeof sorted);
    qsort(sorted, ENTRIES, sizeof *sorted, commonest_first);
    for (uint32_t i = 0; i < lines && i < ENTRIES && sorted[i].count > 0; i++)
        len += (uint32_t)snprintf(text + len, mesh_view_len(response) - len, "%u %.32s\n",
                                  sorted[i].count, sorted[i].word.letters);
    mesh_ctx_respond(ctx, len);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    (void)user;
    if (op != MESH_OP_TASK && op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    drain(ctx);
    if (op == MESH_OP_REQ)
        report(ctx, arg > 0 ? arg : 10);
    return MESH_R_NONE;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){NULL, task, NULL});
}
