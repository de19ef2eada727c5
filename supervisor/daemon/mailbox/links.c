#include "daemon/mailbox/links.h"

#include <string.h>

static const struct manifest_feed *feed_for(const struct manifest *producer,
                                            const struct manifest *consumer)
{
    for (size_t i = 0; consumer->inbox.capacity > 0 && i < producer->feed_count; i++)
        if (strcmp(producer->feeds[i].consumer, consumer->name) == 0)
            return &producer->feeds[i];
    return NULL;
}

static bool feeds_inbox(const struct manifest *producer, const struct manifest *consumer)
{
    const struct manifest_feed *feed = feed_for(producer, consumer);

    return feed && strcmp(feed->type, consumer->inbox.type) == 0;
}

static bool check_pair(const struct manifest *producer, const struct manifest *consumer,
                       struct error *error)
{
    const struct manifest_feed *feed = feed_for(producer, consumer);

    return !feed || feeds_inbox(producer, consumer) ||
           error_set(error,
                     "%s feeds %s records of type \"%s\", and its inbox_type is \"%s\"; make them "
                     "agree, or unload the other program",
                     producer->name, consumer->name, feed->type, consumer->inbox.type);
}

static bool check_against(const struct manifest *ours, const struct manifest *theirs,
                          struct error *error)
{
    /* One of the same name is the image that ours replaces. */
    return !theirs || strcmp(ours->name, theirs->name) == 0 ||
           (check_pair(ours, theirs, error) && check_pair(theirs, ours, error));
}

const struct manifest *links_lockstep(const struct mailbox *mailbox, const char *but)
{
    for (size_t i = 0; i < 2 * MESH_PROG_SLOTS; i++) {
        const struct slot *slot = &mailbox->slots[i / 2];
        const struct manifest *manifest = i % 2 ? slot->other_manifest : slot->manifest;

        if (manifest && manifest->peer == MESH_PEER_MODE_LOCKSTEP &&
            !(but && strcmp(manifest->name, but) == 0))
            return manifest;
    }
    return NULL;
}

bool links_check(const struct mailbox *mailbox, const struct manifest *manifest,
                 struct error *error)
{
    const struct manifest *lockstep = links_lockstep(mailbox, manifest->name);

    if (lockstep && manifest->peer == MESH_PEER_MODE_LOCKSTEP)
        return error_set(error, "%s is the lockstep program here, and there can be only one",
                         lockstep->name);
    for (const struct slot *slot = mailbox->slots; slot < mailbox->slots + MESH_PROG_SLOTS; slot++)
        if (!check_against(manifest, slot->manifest, error) ||
            !check_against(manifest, slot->other_manifest, error))
            return false;
    return check_pair(manifest, manifest, error);
}

static bool is_reader_of(const struct slot *reader, const struct slot *other)
{
    for (size_t i = 0; i < reader->manifest->reads.count; i++)
        if (strcmp(reader->manifest->reads.items[i], other->manifest->name) == 0)
            return true;
    return false;
}

static bool is_feeder_of(const struct slot *producer, const struct slot *consumer)
{
    return feeds_inbox(producer->manifest,
                       consumer->inbox_is_leaving ? consumer->other_manifest : consumer->manifest);
}

static bool is_fed_by(const struct slot *consumer, const struct slot *producer)
{
    return is_feeder_of(producer, consumer);
}

static uint32_t mask_of(const struct slot *slot,
                        bool (*relation)(const struct slot *, const struct slot *))
{
    uint32_t mask = 0;

    for (uint32_t index = 0; index < MESH_PROG_SLOTS; index++) {
        const struct slot *other = &slot->mailbox->slots[index];

        if (other->manifest && relation(slot, other))
            mask |= 1U << index;
    }
    return mask;
}

struct link_masks links_masks(const struct slot *slot)
{
    return (struct link_masks){.reads = slot->manifest->reads_all ? MESH_READS_ALL
                                                                  : mask_of(slot, is_reader_of),
                               .feeds = mask_of(slot, is_feeder_of),
                               .fed = mask_of(slot, is_fed_by)};
}
