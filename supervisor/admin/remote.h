/* One call over NATS. Only builds with libnats have this; in others, main refuses --nats. */
#ifndef ADMIN_REMOTE_H
#define ADMIN_REMOTE_H

#include "admin/admin.h"
#include "base/buffer.h"
#include "remote/connect.h"
#include "remote/headers.h"

struct remote_call {
    natsConnection *nats;
    mesh_reply reply; /* points into one of the next two */
    natsMsg *answer;
    struct error error;
};

/* Returns an exit code, having reported any failure. Hang up in either case. */
int admin_dial(const struct invocation *in, struct remote_call *call);

/* Whatever happens, call->reply is then the verdict. */
void admin_call_remotely(const struct invocation *in, struct remote_call *call,
                         const struct remote_params *params, const struct buffer *body);

void admin_hang_up(struct remote_call *call);

#endif
