/* The parts of the kill test. chaos.c says what it does. */
#ifndef TESTS_CHAOS_H
#define TESTS_CHAOS_H

#include "abi/clock.h"
#include "tests/tools/ledger.h"

#include <limits.h>

/* Only a hang should reach this. */
#define PATIENCE_NS (60 * NS_PER_S)

enum {
    PROGRAMS = 5,
    WORKERS = 9, /* processes, of all the programs */
};

struct program {
    const char *name;
    const char *keys; /* of its manifest */
    uint32_t retries;
    bool threaded;
    bool takes_poison;
    bool has_window;
};

extern const struct program programs[PROGRAMS];

/* A supervisor, with a folder of its own that holds all its files and the ledger. */
struct site {
    char folder[PATH_MAX / 2], socket[PATH_MAX];
    struct ledger *ledger;
    pid_t supervisor;
};

/* chaos_site.c. Opening exits on failure. */
void site_open(struct site *site, const char *meshvisord, const char *worker);
void site_revise(const struct site *site, const struct program *program, uint32_t edition);
uint64_t site_count_upgrades(const struct site *site);
void site_stop(struct site *site);
void site_remove(const struct site *site);

/* A child that ends when we do, however that happens. */
pid_t fork_tied(int death_signal);
void nap(uint32_t microseconds);

/* chaos_caller.c */
_Noreturn void caller_run(const struct site *site, uint32_t seat, uint64_t seed);

#endif
