#include "daemon/program/host.h"

void host_mend(struct host *host)
{
    if (mailbox_mend(&host->mailbox))
        log_note(&host->logs.own,
                 "a worker wrote over the supervisor's words in the mailbox; they are restored");
}
