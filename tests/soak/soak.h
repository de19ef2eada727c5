/* The parts of the soak. soak.c says what it does. */
#ifndef TESTS_SOAK_H
#define TESTS_SOAK_H

#include "proto/link.h"
#include "tests/tools/chaos.h"

#include <mesh/abi/base.h>

/* cast.c */
const struct cast *cast_of_soak(void);

/* Some programs keep their first image and task file, so that no upgrade tidies up after them. */
bool cast_is_upgraded(uint32_t program);

/* administrator.c */

/* The reply lasts until the next question. It exits if none comes. */
const Meshpb__Reply *administrator_ask(const struct site *site, Meshpb__Command command,
                                       const char *name, uint32_t arg);

/* Upgrades, rolls back, scales and reads at random, except in a calm. */
_Noreturn void administrator_run(const struct site *site, uint64_t seed);

/* With no caller or killer about, puts every program in the same state each time. */
void administrator_settle(const struct site *site);

/* census.c */

enum {
    CENSUS_ITEMS = 13
};

/* What a supervisor at rest holds. */
struct census {
    uint64_t amounts[CENSUS_ITEMS];
    uint64_t crash_bytes; /* of its programs' latest crashes, which a short warm-up cannot fill */
};

/* Takes one, and prints it. It complains of what stays above `first`, which may be NULL. */
struct census census_take(const struct site *site, const struct census *first);

/* audit.c. These two need the supervisor, settled. */
void audit_counters(const struct site *site);
void audit_pipes(const struct site *site);

/* This needs it stopped. */
void audit_records(struct ledger *ledger);

/* Whether every counter and inbox has crossed its wrap. */
bool audit_has_wrapped(const struct site *site);

#endif
