#include "tests/tools/ledger.h"

#include "abi/atomics.h"
#include "abi/seed.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_COMPLAINTS_SHOWN = 20,
    LONGEST_FUSE_NS = 20000,
};

struct ledger *ledger_map(const char *path)
{
    const size_t bytes = sizeof(struct ledger) + sizeof(struct entry) * (size_t)LEDGER_CALLS;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0 || (lseek(fd, 0, SEEK_END) == 0 && ftruncate(fd, (off_t)bytes) < 0))
        err(1, "%s", path);
    void *ledger = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ledger == MAP_FAILED)
        err(1, "cannot map %s", path);
    /* Or each new worker would read megabytes of holes ahead. */
    madvise(ledger, bytes, MADV_RANDOM);
    close(fd);
    return ledger;
}

void ledger_complain(struct ledger *ledger, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (ADD_ORDERED(&ledger->complaints, 1) < MOST_COMPLAINTS_SHOWN)
        vwarnx(format, args);
    va_end(args);
}

uint32_t random_below(uint64_t *state, uint32_t bound)
{
    return (uint32_t)(seed_next(state) % bound);
}

void fuse_consider(struct fuses *fuses, uint32_t call)
{
    static uint32_t burning;
    uint64_t state = call;
    uint32_t lit = LOAD_RELAXED(&fuses->lit);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;

    if (lit == LOAD_RELAXED(&fuses->offered) || random_below(&state, 8) != 0 ||
        SWAP_ORDERED(&burning, 1))
        return;
    if (!CAS_ORDERED(&fuses->lit, &lit, lit + 1)) {
        STORE_ORDERED(&burning, 0);
        return;
    }
    struct itimerspec when = {.it_value.tv_nsec = 1 + random_below(&state, LONGEST_FUSE_NS)};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) < 0 ||
        timer_settime(timer, 0, &when, NULL) < 0)
        err(1, "cannot set a timer");
}

/* Mostly small, since time spent copying is time in which a kill meets no step of the protocol. */
static uint32_t draw_length(uint64_t *state)
{
    uint32_t kind = random_below(state, 256);

    return random_below(state, 1 + (kind == 0 ? LARGEST_PAYLOAD : kind < 32 ? 4096 : 64));
}

struct plan ledger_plan(const struct ledger *ledger, uint32_t call)
{
    uint64_t state = ledger->seed << 32 ^ call;
    struct plan plan;

    plan.request_len = draw_length(&state);
    plan.response_len = draw_length(&state);
    plan.work_ns = random_below(&state, 8) == 0 ? random_below(&state, 20000) : 0;
    plan.nap_ns = random_below(&state, 32) == 0 ? random_below(&state, 300000) : 0;
    plan.poison = random_below(&state, 2000) == 0;
    return plan;
}

static uint64_t payload_word(uint32_t call, bool is_response, size_t off)
{
    return ((uint64_t)call << 32 | off | is_response) * 0x9e3779b97f4a7c15U + call;
}

void payload_fill(uint8_t *bytes, size_t len, uint32_t call, bool is_response)
{
    uint64_t word;
    size_t off = 0;

    for (; word = payload_word(call, is_response, off), off + sizeof word < len; off += sizeof word)
        memcpy(bytes + off, &word, sizeof word);
    if (off < len)
        memcpy(bytes + off, &word, len - off);
}

bool payload_matches(const uint8_t *bytes, size_t len, uint32_t call, bool is_response)
{
    uint64_t word;
    size_t off = 0;

    for (; word = payload_word(call, is_response, off), off + sizeof word < len; off += sizeof word)
        if (memcmp(bytes + off, &word, sizeof word) != 0)
            return false;
    return off == len || memcmp(bytes + off, &word, len - off) == 0;
}
