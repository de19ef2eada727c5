/*
 * The floor: one cache line each way between two polling processes, and nothing else. Small
 * requests only. A line's first word differs with every call, so it is also the flag.
 */
#include "abi/atomics.h"
#include "bench/child.h"
#include "bench/peer.h"
#include "bench/run.h"

#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>

/* Two lines apart, since CPUs prefetch them in pairs. */
static struct lines {
    alignas(128) struct answer request;
    alignas(128) struct answer answer;
} * lines;

static void put(struct answer *line, const struct answer *words)
{
    memcpy(&line->words[1], &words->words[1], sizeof *line - sizeof line->words[0]);
    __atomic_store_n(&line->words[0], words->words[0], __ATOMIC_RELEASE);
}

/* Waits for the line to change from what `words` holds, and copies it there. */
static void get(const struct answer *line, struct answer *words)
{
    for (uint64_t i = 0; i < PEER_MAX_LOOKS; i++) {
        if (__atomic_load_n(&line->words[0], __ATOMIC_ACQUIRE) != words->words[0]) {
            *words = *line;
            return;
        }
        cpu_relax();
    }
    run_fail("nothing came through shared memory");
}

static pid_t start(const struct work *work)
{
    struct answer request = {0}, answer;

    (void)work;
    lines = mmap(NULL, sizeof *lines, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    run_check(lines != MAP_FAILED, "map shared memory");
    pid_t pid = child_fork();
    if (pid > 0)
        return pid;
    for (;;) {
        get(&lines->request, &request);
        payload_answer(&request, sizeof request, &answer);
        put(&lines->answer, &answer);
    }
}

static void call(uint64_t serial, size_t len, struct answer *answer)
{
    static struct answer last;
    struct answer request;

    (void)len;
    payload_write(&request, sizeof request, serial);
    put(&lines->request, &request);
    get(&lines->answer, &last);
    *answer = last;
}

const struct peer peer_floor = {.name = "floor", .polls = true, .start = start, .call = call};
