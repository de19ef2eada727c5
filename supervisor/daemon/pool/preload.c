#include "daemon/pool/preload.h"

#include "base/text.h"

#include <string.h>

static bool is_template(const struct preload *preload, uint32_t member)
{
    return preload->lifecycle->members[member].role == ROLE_TEMPLATE;
}

void preload_init(struct preload *preload, struct lifecycle *lc, uint32_t first)
{
    *preload = (struct preload){.lifecycle = lc, .current = first, .next = first + 1};
    lifecycle_set_role(lc, preload->current, lc->manifest->preload ? ROLE_TEMPLATE : ROLE_NONE);
    lifecycle_set_role(lc, preload->next, ROLE_NONE);
}

bool preload_is_on(const struct preload *preload)
{
    return is_template(preload, preload->current) && !preload->refusal[0];
}

void preload_refuse(struct preload *preload, uint32_t member, const char *why)
{
    text_escape(preload->refusal, sizeof preload->refusal, why, strlen(why));
    lifecycle_withdraw(preload->lifecycle, member);
}

void preload_note_end(struct preload *preload, uint32_t member, bool crashed)
{
    if (member == preload->current)
        preload->crashes = 0;
    else if (member != preload->next)
        preload->crashes += crashed;

    /* Not before, since what its main holds may be a port or a lock. */
    if (preload->refusal[0] && is_template(preload, member)) {
        lifecycle_dismiss(preload->lifecycle, preload->current);
        lifecycle_dismiss(preload->lifecycle, preload->next);
    }
}

static void go_on_renewing(struct preload *preload)
{
    struct lifecycle *lc = preload->lifecycle;
    uint32_t old = preload->current;

    if (!lifecycle_active(lc) && lc->members[preload->next].phase == PHASE_DOWN) {
        lifecycle_set_role(lc, preload->next, ROLE_NONE);
    } else if (lifecycle_can_fork(lc, preload->next) && !lifecycle_is_spawning(lc)) {
        /* Killed, since its exit handlers might remove files that the new one has made its own. */
        lifecycle_dismiss(lc, old);
        preload->current = preload->next;
        preload->next = old;
        preload->crashes = 0;
    }
}

bool preload_wants_renewal(const struct preload *preload)
{
    return preload->crashes >= PRELOAD_CRASHES_TO_RENEW;
}

void preload_step(struct preload *preload, uint64_t now)
{
    struct lifecycle *lc = preload->lifecycle;

    if (!preload_is_on(preload))
        return;
    if (is_template(preload, preload->next)) {
        go_on_renewing(preload);
    } else if (preload_wants_renewal(preload) && now >= preload->renewable_at &&
               lifecycle_can_fork(lc, preload->current)) {
        preload->renewable_at = now + PRELOAD_RENEWAL_GAP_NS;
        lifecycle_set_role(lc, preload->next, ROLE_TEMPLATE);
    }
}
