/* Splits text into words, and pushes each to the program `tally`. The result is how many. */
#include <mesh/abi/pipe.h>
#include <mesh/worker.h>
#include <time.h>

/* The type "word": lower case, padded with NULs, and cut if it is longer. */
struct word {
    char letters[32];
};

enum {
    WORDS = 0, /* as program.toml names it */
    NAP_NS = 1000 * 1000,
    MOST_NAPS = 10 * 1000,
};

/* Bytes past ASCII count as letters, which keeps the words of other languages whole. */
static bool is_letter(uint8_t byte)
{
    return byte >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

/* A push never waits. What to do about a full inbox is up to the producer, and we try again. */
static bool send(const mesh_worker_ctx *ctx, uint32_t tally, const struct word *word)
{
    int32_t code = MESH_PIPE_NONE;

    for (int naps = 0; naps < MOST_NAPS && code == MESH_PIPE_NONE; naps++)
        if ((code = mesh_ctx_push_code(ctx, tally, word, sizeof *word)) == MESH_PIPE_NONE)
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    if (code != MESH_PIPE_OK)
        mesh_ctx_fail(ctx, code == MESH_PIPE_GONE ? "tally has gone" : "tally takes no more words");
    return code == MESH_PIPE_OK;
}

static uint32_t split(const mesh_worker_ctx *ctx, uint32_t tally, const uint8_t *text, uint32_t len)
{
    uint32_t sent = 0;

    for (uint32_t at = 0; at < len; at++) {
        struct word word = {{0}};
        size_t n = 0;

        for (; at < len && is_letter(text[at]); at++)
            if (n < sizeof word.letters)
                word.letters[n++] = (char)(text[at] < 0x80 ? text[at] | 0x20 : text[at]);
        if (n > 0 && !send(ctx, tally, &word))
            break;
        sent += n > 0;
    }
    return sent;
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    mesh_view text = mesh_ctx_request(ctx);
    uint32_t tally;

    (void)arg, (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;
    /* For each task, since a program may come back in another slot. */
    if (!mesh_ctx_find(ctx, "tally", &tally)) {
        mesh_ctx_fail(ctx, "tally is not loaded");
        return MESH_R_NONE;
    }
    uint32_t sent = split(ctx, tally, mesh_view_ptr(text), mesh_view_len(text));
    mesh_ctx_count(ctx, WORDS, sent);
    mesh_ctx_respond(ctx, 0);
    return sent;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){NULL, task, NULL});
}
