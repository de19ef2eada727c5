/* The parts of the kill test, which the soak uses too. chaos.c says what it does. */
#ifndef TESTS_CHAOS_H
#define TESTS_CHAOS_H

#include "abi/clock.h"
#include "tests/tools/ledger.h"

#include <limits.h>

/* Only a hang should reach this. */
#define PATIENCE_NS (60 * NS_PER_S)

#define POOL    "isolation = \"process\"\n"
#define PRELOAD "preload = true\n"
#define STANDBY "standby = true\n"

enum {
    MOST_TARGETS = LEDGER_CALLERS + 128,
    CANCEL_MS = 3, /* of a program that hangs */
    GUESTS = 3,
};

struct program {
    const char *name;
    const char *keys; /* of its manifest, beyond those that the members below stand for */
    uint32_t nodes, retries;
    const char *feeds; /* a consumer's name, or NULL */
    bool threaded;
    bool takes_poison;
    bool has_window;
    bool has_inbox;
    bool is_plain;
    bool hangs, is_huge, is_steady, emits, is_kept, is_sandboxed; /* see the TRAIT_ values */
};

/* A caller's. */
struct habit {
    uint32_t program; /* its index */
    uint32_t depth;   /* 1 uses mesh_client_call */
    bool polls;       /* on mesh_client_fd */
    bool is_guest;    /* it becomes one of the GUESTS, who are other users than the supervisor's */
};

/* Who takes part in a run, and at what pace. */
struct cast {
    const struct program *programs;
    uint32_t count;
    const struct habit *habits;
    uint32_t callers;
    uint32_t workers;            /* processes, of all the programs */
    uint32_t kills_per_upgrade;  /* or 0, if the killer makes none */
    uint32_t longest_gap_us;     /* between the killer's strikes */
    uint32_t most_extra_strikes; /* that follow one without a gap */
    const char *log_size;        /* for --log-size, or NULL */
    uint32_t longest_rest_us;    /* between a caller's bursts; 0 for no rest */
};

/* A supervisor, with a folder of its own that holds all its files and the ledger. */
struct site {
    char folder[PATH_MAX / 2], socket[PATH_MAX];
    const struct cast *cast;
    struct ledger *ledger;
    pid_t supervisor;
    bool has_guests, has_sandboxes; /* without them, those in the cast are like the rest */
};

struct target {
    int pidfd; /* so that a pid which has passed to another process is never hit; or -1 */
    pid_t pid;
    bool is_template;
    uint64_t resume_at; /* or 0 if it is not paused */
};

struct killer {
    struct site site;
    uint64_t random;
    struct target targets[MOST_TARGETS]; /* the callers by seat, and then workers */
    uint64_t worker_kills, caller_kills, pauses, revisions;
    uint64_t template_kills, template_pauses; /* among those */
};

/* chaos_site.c. These exit on failure. */
void site_open(struct site *site, const struct cast *cast, const char *meshvisord,
               const char *worker, uint64_t seed);
void site_revise(const struct site *site, const struct program *program, uint32_t edition);
uint64_t site_count_log_lines(const struct site *site, const char *words);
void site_stop(struct site *site);

/* Removes the folder. After any complaint it keeps it, and exits with status 1. */
void site_close(const struct site *site);

uint32_t traits_of(const struct site *site, const struct program *program);

/* A child that ends when we do, however that happens. */
pid_t fork_tied(int death_signal);
void nap(uint32_t microseconds);
uint64_t number_from(const char *text);

/* Prints it too. Without a text it comes from the clock. */
uint64_t seed_from(const char *text);

/* chaos_killer.c. Callers run from the start to the stop, and both may be repeated. */
void killer_start(struct killer *killer);
void killer_stop(struct killer *killer);

/* Some more kills, and then a calm in which every call must end. False after any complaint. */
bool killer_round(struct killer *killer);

/* A round with no kills, so that only the supervisor can end the tasks that hang in it. */
void killer_truce(struct killer *killer);

uint64_t killer_kills(const struct killer *killer);
void killer_report(const struct killer *killer);

/* chaos_caller.c */
_Noreturn void caller_run(const struct site *site, uint32_t seat, uint64_t seed);

/* chaos_guest.c. The first is false if we may not change our user. */
bool guests_are_possible(void);
void guest_become(uint8_t guest);

/* Looks through the shared memory that this process has descriptors of, for other users' bytes. */
void guest_search(struct ledger *ledger, uint8_t guest);

/* chaos_audit.c. It prints the totals too. */
void audit_calls(const struct site *site);

#endif
