#include "tests/tools/ledger.h"

#include "abi/atomics.h"
#include "abi/seed.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_COMPLAINTS_SHOWN = 20,
    LONGEST_FUSE_NS = 20000,
    LONGEST_NAP_NS = 10 * 1000 * 1000,
    STEADY_REQUEST = 16 * 1024,
    LARGEST_JOINED_PIECE = 4096,
    PART_SHIFT = 24, /* above any offset */
};

/* Their product is 1, modulo 2 to the 64th. */
#define SCRAMBLER   UINT64_C(0x9e3779b97f4a7c15)
#define UNSCRAMBLER UINT64_C(0xf1de83e19937733d)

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

void ledger_note(struct ledger *ledger, enum case_kind kind)
{
    ADD_ORDERED(&ledger->cases[kind], 1);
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

    if (lit >= LOAD_RELAXED(&fuses->offered) || random_below(&state, 8) != 0 ||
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

static int open_again(void)
{
    const char *path = getenv(LEDGER_VARIABLE);
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        err(1, "cannot open the ledger");
    return fd;
}

void ledger_hang(struct ledger *ledger, enum remedy remedy)
{
    if (flock(open_again(), LOCK_SH) < 0)
        err(1, "cannot lock the ledger");
    ADD_ORDERED(&ledger->hangs[remedy], 1);
    for (;;)
        pause();
}

bool ledger_has_hanging_task(void)
{
    int fd = open_again();
    bool is_locked = flock(fd, LOCK_EX | LOCK_NB) < 0;

    close(fd);
    return is_locked;
}

uint32_t payload_limit(uint32_t traits)
{
    return traits & TRAIT_HUGE ? HUGE_PAYLOAD : LARGEST_PAYLOAD;
}

static bool one_in(uint64_t *state, uint32_t count)
{
    return random_below(state, count) == 0;
}

/* Mostly small, since time spent copying is time in which a kill meets no step of the protocol. */
static uint32_t draw_length(uint64_t *state, uint32_t traits)
{
    uint32_t kind = random_below(state, 256);

    if (traits & TRAIT_HUGE && kind >= 240)
        return HUGE_PAYLOAD - random_below(state, LARGEST_PAYLOAD);
    return random_below(state, 1 + (kind == 0 ? LARGEST_PAYLOAD : kind < 32 ? 4096 : 64));
}

static void plan_rooms(struct plan *plan, uint64_t *state, uint32_t traits)
{
    bool is_steady = traits & TRAIT_STEADY;

    plan->request_len =
        is_steady ? STEADY_REQUEST + random_below(state, 4096) : draw_length(state, traits);
    plan->response_len = is_steady ? random_below(state, 1024) : draw_length(state, traits);
    plan->written_len = plan->response_len;
    if (one_in(state, 64))
        plan->written_len += random_below(state, payload_limit(traits) - plan->response_len + 1);
    plan->edits = one_in(state, is_steady ? 128 : 2);
    plan->searches = one_in(state, 64);
}

/* A stream's piece may be larger than its ring. Joined ones must fit beside the response. */
static void plan_pieces(struct plan *plan, uint64_t *state, uint32_t traits)
{
    const uint32_t room = payload_limit(traits) - MOST_PIECES * LARGEST_JOINED_PIECE;

    plan->is_stream = !(traits & TRAIT_HAS_WINDOW) && !one_in(state, 4);
    plan->pieces = random_below(state, MOST_PIECES + 1);
    for (uint32_t i = 0; i < plan->pieces; i++) {
        plan->piece_lens[i] = draw_length(state, traits);
        if (!plan->is_stream)
            plan->piece_lens[i] %= LARGEST_JOINED_PIECE;
    }
    if (plan->response_len > room)
        plan->response_len = room;
}

struct plan ledger_plan(const struct ledger *ledger, uint32_t call, uint32_t traits)
{
    uint64_t state = ledger->seed << 32 ^ call;
    struct plan plan = {0};

    plan_rooms(&plan, &state, traits);
    if (traits & TRAIT_EMITS)
        plan_pieces(&plan, &state, traits);
    plan.work_ns = one_in(&state, 8) ? random_below(&state, 20000) : 0;
    plan.nap_ns = one_in(&state, 32) ? random_below(&state, 300000) : 0;
    /* Huge requests are few, and some of them must be retried after an edit. */
    plan.poison = traits & TRAIT_TAKES_POISON &&
                  one_in(&state, plan.request_len > LARGEST_PAYLOAD ? 4 : 2000);
    if (!(traits & TRAIT_HANGS))
        return plan;
    if (one_in(&state, 16)) {
        plan.conduct = one_in(&state, 2) ? TASK_HANGS : TASK_HEEDS;
        plan.remedy = (enum remedy)(1 + random_below(&state, REMEDIES - 1));
    } else if (one_in(&state, 16)) {
        /* So that an innocent task is often still running when one beside it is overdue. */
        plan.nap_ns = random_below(&state, LONGEST_NAP_NS);
    }
    return plan;
}

/* The fold makes even the first byte depend on the call. */
static uint64_t payload_word(uint32_t call, uint32_t part, size_t off)
{
    uint64_t word = ((uint64_t)call << 32 | part << PART_SHIFT | off) * SCRAMBLER;

    return word ^ word >> 32;
}

static uint64_t unscramble(uint64_t word)
{
    return (word ^ word >> 32) * UNSCRAMBLER;
}

uint32_t payload_owner(uint64_t first, uint64_t second)
{
    uint64_t origin = unscramble(first);

    return unscramble(second) == origin + sizeof first ? (uint32_t)(origin >> 32) : 0;
}

void payload_fill(uint8_t *bytes, size_t len, uint32_t call, uint32_t part)
{
    uint64_t word;
    size_t off = 0;

    for (; word = payload_word(call, part, off), off + sizeof word < len; off += sizeof word)
        memcpy(bytes + off, &word, sizeof word);
    if (off < len)
        memcpy(bytes + off, &word, len - off);
}

bool payload_matches(const uint8_t *bytes, size_t len, uint32_t call, uint32_t part)
{
    uint64_t word;
    size_t off = 0;

    for (; word = payload_word(call, part, off), off + sizeof word < len; off += sizeof word)
        if (memcmp(bytes + off, &word, sizeof word) != 0)
            return false;
    return off == len || memcmp(bytes + off, &word, len - off) == 0;
}
