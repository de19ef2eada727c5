/* The command that reads crash reports. */
#include "base/array.h"
#include "daemon/control/commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_LOOKUPS = 32 /* each may hold a reply's worth of memory */
};

MESH_STATIC_ASSERT((int)ARCHIVE_PIECE_BYTES <= (int)FRAME_MAX_PAYLOAD, "a piece fits in a reply");

/* A search of the archive. It cannot be stopped, so it may outlive its request. */
struct lookup {
    struct reports_entry entry;
    struct request *request; /* NULL once that is gone */
    char name[REQUEST_NAME_SIZE];
    uint64_t id; /* or 0 for all */
    Meshpb__CrashPart part;
    uint64_t piece; /* of the request, from 1; or 0 for all of it */

    bool ok;
    struct error error;
    Meshpb__CrashList list;
    Meshpb__CrashReport *found[ARCHIVE_MAX_REPORTS];
    Meshpb__CrashData *data;
};

/* A report that cannot be read is left out here, and explained to whoever asks for it by id. */
static void find_all(struct lookup *lookup, const struct archive *archive)
{
    for (size_t i = 0; i < archive->count && i < ARRAY_LEN(lookup->found); i++) {
        Meshpb__CrashReport *report =
            archive_read_report(archive->folder, archive->entries[i].id, &lookup->error);

        if (report && (!lookup->name[0] || strcmp(report->name, lookup->name) == 0))
            lookup->found[lookup->list.n_reports++] = report;
        else
            record_free(report);
    }
}

static bool find_bytes(struct lookup *lookup, const struct archive *archive)
{
    const Meshpb__CrashInput *input = lookup->found[0]->input;
    bool is_input = lookup->part != MESHPB__CRASH_PART__VIEW_BYTES;
    uint64_t index = is_input && lookup->piece > 0 ? lookup->piece - 1 : 0;

    if (is_input && lookup->piece == 0 && input && input->request_bytes > ARCHIVE_PIECE_BYTES)
        return error_set(&lookup->error,
                         "its input is too large for one reply; ask for its pieces");
    lookup->data = archive_read_piece(archive->folder, lookup->id, index, &lookup->error);
    return lookup->data != NULL;
}

static bool find_one(struct lookup *lookup, const struct archive *archive)
{
    struct error *error = &lookup->error;

    if (!archive_has(archive, lookup->id))
        return error_set(error,
                         "there is no report of crash %" PRIu64
                         "; meshadm crashes lists those that were stored and not yet pruned",
                         lookup->id);
    if (!(lookup->found[0] = archive_read_report(archive->folder, lookup->id, error)))
        return false;
    lookup->list.n_reports = 1;
    if (lookup->name[0] && strcmp(lookup->found[0]->name, lookup->name) != 0)
        return error_set(error, "crash %" PRIu64 " is of another program, %s", lookup->id,
                         lookup->found[0]->name);
    return lookup->part == MESHPB__CRASH_PART__REPORTS || find_bytes(lookup, archive);
}

static void look_up(struct job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, entry.job);
    const struct archive *archive = &lookup->entry.reports->archive;

    lookup->ok = lookup->id == 0 || find_one(lookup, archive);
    if (lookup->id == 0)
        find_all(lookup, archive);
    lookup->list.reports = lookup->found;
    lookup->list.folder = (char *)archive->folder;
    lookup->list.bytes = archive->bytes;
    lookup->list.budget = archive->budget;
}

static void send_findings(struct lookup *lookup, struct request *request)
{
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct buffer packed = {.limit = FRAME_MAX_PAYLOAD};

    lookup->list.dropped = lookup->entry.reports->dropped;
    if (!lookup->ok) {
        request_fail(request, MESHPB__STATUS__FAILED, "%s", lookup->error.text);
    } else if (lookup->data) {
        ProtobufCBinaryData bytes = lookup->part == MESHPB__CRASH_PART__VIEW_BYTES
                                        ? lookup->data->view
                                        : lookup->data->request;

        request_reply(request, &reply, bytes.data, bytes.len);
    } else if (record_pack(&lookup->list.base, &packed)) {
        request_reply(request, &reply, packed.data, packed.len);
    } else {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
    }
    buffer_free(&packed);
}

static void on_looked_up(struct job *job)
{
    struct lookup *lookup = CONTAINER_OF(job, struct lookup, entry.job);

    if (lookup->request)
        send_findings(lookup, lookup->request);
    lookup->entry.reports->lookups--;
    for (size_t i = 0; i < lookup->list.n_reports; i++)
        record_free(lookup->found[i]);
    record_free(lookup->data);
    free(lookup);
}

static bool abandon_lookup(struct request *request)
{
    ((struct lookup *)request->work)->request = NULL;
    return true;
}

void command_crashes(struct request *request, const struct arguments *arguments)
{
    struct reports *reports = &request->supervisor->host.reports;

    if (reports->lookups >= MOST_LOOKUPS) {
        request_fail(request, MESHPB__STATUS__BUSY,
                     "%zu others are waiting to read crash reports; try again", reports->lookups);
        return;
    }
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup) {
        request_fail(request, MESHPB__STATUS__BUSY, "out of memory");
        return;
    }
    *lookup = (struct lookup){.entry.job = {.work = look_up, .done = on_looked_up},
                              .request = request,
                              .id = arguments->message->cursor,
                              .part = arguments->message->crash_part,
                              .piece = arguments->message->crash_piece,
                              .list = MESHPB__CRASH_LIST__INIT};
    memcpy(lookup->name, request->name, sizeof lookup->name);
    request_set_work(request, lookup, abandon_lookup);
    reports->lookups++;
    reports_look(reports, &lookup->entry);
}
