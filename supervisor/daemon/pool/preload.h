/*
 * A pool's templates: whether it has any, and when one is renewed. Like the lifecycle that it
 * steers, it does no I/O.
 *
 * Two members are kept for them, so that forks can come from the old one while the new one loads.
 */
#ifndef POOL_PRELOAD_H
#define POOL_PRELOAD_H

#include "abi/clock.h"
#include "daemon/pool/lifecycle.h"

enum {
    PRELOAD_MEMBERS = 2,

    /* Forks share their address layout, which each crash may tell an attacker something about. */
    PRELOAD_CRASHES_TO_RENEW = 100,
};

#define PRELOAD_RENEWAL_GAP_NS (60 * NS_PER_S)

struct preload {
    struct lifecycle *lifecycle;
    uint32_t current, next; /* members */
    uint64_t crashes;       /* of the current template's forks */
    uint64_t renewable_at;
    char refusal[256]; /* why processes are executed despite the key, or "" */
};

/* Its members are `first` and the one after. */
void preload_init(struct preload *preload, struct lifecycle *lc, uint32_t first);

/* Whether new processes are forks, or will be once a template is ready. */
bool preload_is_on(const struct preload *preload);

/* That template cannot be forked. Once it has gone, each process is executed. */
void preload_refuse(struct preload *preload, uint32_t member, const char *why);

void preload_note_end(struct preload *preload, uint32_t member, bool crashed);

/* Then it needs a step now and then, since renewals are kept apart. */
bool preload_wants_renewal(const struct preload *preload);

/* Call it before asking the lifecycle for an action. */
void preload_step(struct preload *preload, uint64_t now);

#endif
