#include "bridge/news.h"

#include "abi/clock.h"
#include "abi/exchange.h"
#include "base/array.h"
#include "proto/group.pb-c.h"

#include <mesh/abi/program_table.h>
#include <string.h>

enum {
    NEWS_VERSION = 1
};

void news_read_image(struct roster *roster, mesh_mailbox box, uint32_t slot)
{
    roster->members[roster->rank].image =
        mesh_mailbox_get64(box, mesh_prog_entry(slot) + MESH_PT_PTX_HASH);
}

static void take(struct roster *roster, mesh_mailbox box, uint32_t slot,
                 const Meshpb__MemberNews *news)
{
    struct member *them = &roster->members[news->rank];
    struct exchange_rank copy = {.round = news->round};

    if (news->rank == roster->rank) {
        roster->twin_heard_at = clock_now();
        return;
    }
    *them =
        (struct member){.heard_at = clock_now(),
                        .size = news->size,
                        .image = news->image,
                        .life = news->life,
                        .epoch = news->epoch,
                        .proposal = news->proposal,
                        .fresh = news->fresh,
                        .stopped = news->stopped,
                        .has_of_ours = roster->rank < news->n_seen ? news->seen[roster->rank] : 0};
    for (size_t i = 0; i < news->n_doomed && i < ARRAY_LEN(them->doomed); i++)
        them->doomed[i] = news->doomed[i];

    news_read_image(roster, box, slot);
    if (news->rank >= roster->size || !roster_is_in_step(roster, news->rank) ||
        news->slots.len != sizeof copy.slots ||
        news->round > mesh_exchange_round(box, roster->rank) + 1)
        return;
    memcpy(copy.slots, news->slots.data, sizeof copy.slots);
    mesh_exchange_apply(box, (uint32_t)news->epoch, news->rank, &copy);
}

void news_take(struct roster *roster, mesh_mailbox box, uint32_t slot, const uint8_t *bytes,
               size_t len)
{
    Meshpb__MemberNews *news =
        len <= NEWS_BYTES ? meshpb__member_news__unpack(NULL, len, bytes) : NULL;

    if (news && news->version == NEWS_VERSION && news->rank < MESH_MAX_SYSTEMS)
        take(roster, box, slot, news);
    meshpb__member_news__free_unpacked(news, NULL);
}

size_t news_pack(struct roster *roster, mesh_mailbox box, uint32_t slot, uint8_t bytes[NEWS_BYTES],
                 uint64_t *round)
{
    Meshpb__MemberNews news = MESHPB__MEMBER_NEWS__INIT;
    struct member *us = &roster->members[roster->rank];
    struct exchange_rank copy;
    uint64_t seen[MESH_MAX_SYSTEMS];

    /* If the page has been cleared, we say nothing until the supervisor tells us our new life. */
    bool is_current = mesh_exchange_read(box, (uint32_t)us->epoch, roster->rank, &copy);
    news_read_image(roster, box, slot);
    news.version = NEWS_VERSION;
    news.rank = roster->rank;
    news.size = roster->size;
    news.image = us->image;
    news.life = us->life;
    news.epoch = us->epoch;
    news.proposal = us->proposal;
    news.fresh = us->fresh;
    news.stopped = us->stopped;
    news.doomed = us->doomed;
    news.n_doomed = us->doomed[0] != 0 ? news.size : 0;
    if (us->epoch != 0) {
        news.round = copy.round;
        news.slots = (ProtobufCBinaryData){sizeof copy.slots, (uint8_t *)copy.slots};
        for (news.seen = seen; news.n_seen < news.size; news.n_seen++)
            seen[news.n_seen] = mesh_exchange_round(box, (uint32_t)news.n_seen);
    }
    *round = copy.round;
    return is_current ? meshpb__member_news__pack(&news, bytes) : 0;
}
