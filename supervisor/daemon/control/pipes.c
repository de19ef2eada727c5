/* The pipes command. */
#include "daemon/control/commands.h"
#include "daemon/mailbox/inbox.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_PIPES = 1024 /* a manifest may name any number of consumers that are not there */
};

struct listing {
    struct listed_pipe {
        Meshpb__Pipe message;
        char *producers[MESH_PROG_SLOTS];
    } pipes[MOST_PIPES];
    Meshpb__Pipe *list[MOST_PIPES];
    size_t count;
};

/* Finds or adds one. NULL if there is no room. */
static Meshpb__Pipe *pipe_for(struct listing *listing, const char *consumer, const char *type)
{
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->list[i]->consumer, consumer) == 0 &&
            strcmp(listing->list[i]->type, type) == 0)
            return listing->list[i];
    if (listing->count == MOST_PIPES)
        return NULL;

    struct listed_pipe *listed = &listing->pipes[listing->count];
    meshpb__pipe__init(&listed->message);
    listed->message.consumer = (char *)consumer;
    listed->message.type = (char *)type;
    listed->message.producers = listed->producers;
    return listing->list[listing->count++] = &listed->message;
}

static void add_inbox(struct listing *listing, struct program *program)
{
    const struct slot *slot = program->slot;
    const struct manifest *manifest = slot->manifest;
    struct inbox inbox;
    Meshpb__Pipe *pipe =
        inbox_find(slot, &inbox) ? pipe_for(listing, manifest->name, manifest->inbox.type) : NULL;

    if (!pipe)
        return;
    pipe->record_bytes = inbox.record_bytes;
    pipe->room = inbox.cells;
    pipe->waiting = mesh_inbox_used(&inbox, 0) + mesh_inbox_used(&inbox, 1);
    pipe->pushed = mesh_inbox_word(&inbox, 0, MESH_PIPE_PI_HEAD);
    pipe->full = mesh_inbox_word(&inbox, 0, MESH_PIPE_PI_FULL);
    pipe->empty = mesh_inbox_word(&inbox, 0, MESH_PIPE_PI_EMPTY);
    totals_follow(program);
    pipe->pushed_total = program->totals.inbox[INBOX_PUSHED].sum;
    pipe->full_total = program->totals.inbox[INBOX_FULL].sum;
    pipe->empty_total = program->totals.inbox[INBOX_EMPTY].sum;
    pipe->skipped = slot->care.skipped;
    pipe->dropped = slot->care.dropped;
    pipe->held = slot->care.held;
}

static void add_feeds(struct listing *listing, const struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->feed_count; i++) {
        Meshpb__Pipe *pipe =
            pipe_for(listing, manifest->feeds[i].consumer, manifest->feeds[i].type);

        if (pipe)
            pipe->producers[pipe->n_producers++] = (char *)manifest->name;
    }
}

void command_pipes(struct request *request, const struct arguments *arguments)
{
    struct program **programs = request->supervisor->programs;
    Meshpb__Reply reply = MESHPB__REPLY__INIT;
    struct listing *listing = malloc(sizeof *listing);

    (void)arguments;
    if (!listing) {
        request_fail(request, MESHPB__STATUS__FAILED, "out of memory");
        return;
    }
    listing->count = 0;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (programs[i])
            add_inbox(listing, programs[i]);
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
        if (programs[i])
            add_feeds(listing, programs[i]->slot->manifest);
    reply.pipes = listing->list;
    reply.n_pipes = listing->count;
    request_reply(request, &reply, NULL, 0);
    free(listing);
}
