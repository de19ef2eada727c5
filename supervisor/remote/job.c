#include "remote/job.h"

bool remote_job_send(struct link *link, const char *program, uint64_t item, int limit_ms)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;

    request.command = MESHPB__COMMAND__JOB;
    request.name = (char *)program;
    request.item = item;
    request.limit_ms = link_limit(limit_ms);
    /* A deadline here would be the item's too, since the supervisor keeps it. */
    return mesh_link_send(link, &request, NULL, 0, CLOCK_NEVER);
}

mesh_reply remote_job_verdict(const struct link *link)
{
    const Meshpb__Reply *reply = link->reply;

    return (mesh_reply){.id = reply->id,
                        .status = (mesh_status)reply->status,
                        .started = reply->started,
                        .result = reply->result,
                        .message = reply->message,
                        .signal = reply->signal,
                        .crash_id = reply->crash_id,
                        .data = reply->job_out.data,
                        .len = reply->job_out.len};
}
