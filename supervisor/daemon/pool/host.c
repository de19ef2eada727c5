#include "daemon/pool/host.h"

#include "base/array.h"
#include "daemon/mailbox/slot.h"

#define LATE_MEND_SECONDS 0.003

struct slot *host_load(struct host *host, struct mailbox *mailbox, const struct manifest *manifest,
                       const struct slot_image *facts, const struct segment *own)
{
    host->loads++;
    host->changes++;
    return mailbox_load(mailbox, manifest, facts, own);
}

void host_unload(struct host *host, struct slot *slot)
{
    mailbox_unload(slot);
    host->unloads++;
}

void host_mend(struct host *host)
{
    if (mailbox_mend(&host->mailbox))
        log_note(&host->logs.own,
                 "a worker wrote over the supervisor's words in the mailbox; they are restored");
}

static void on_late_mend(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)events;
    host_mend(CONTAINER_OF(watcher, struct host, late_mend));
}

void host_mend_after(struct host *host, struct slot *slot)
{
    slot_mend_input(slot);
    if (mailbox_needs_mending(slot)) {
        host_mend(host);
    } else if (!ev_is_active(&host->late_mend)) {
        ev_timer_init(&host->late_mend, on_late_mend, LATE_MEND_SECONDS, 0);
        ev_timer_start(host->loop, &host->late_mend);
    }
}
