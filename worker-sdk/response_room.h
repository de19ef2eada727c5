/*
 * Where a task writes its response: room for response_bytes, all of it zeros.
 *
 * A task may write far more than it answers, and only the kernel knows how far. As a rule the room
 * is the page's area. Before the task we clear what recent responses took, and punch out the rest.
 *
 * That takes a system call, which is as long as a whole small call. So after a run of small
 * responses a node takes turns among *quick* rooms of its own, of which it clears only the start.
 * Before it comes back to the first, one system call tells it that no task has touched any more.
 */
#ifndef WORKER_RESPONSE_ROOM_H
#define WORKER_RESPONSE_ROOM_H

#include "worker-sdk/maps.h"

/* Start from zero. */
struct response_room {
    uint32_t small_run, longest; /* of the responses in that run */

    uint8_t *quick; /* the mapping of those rooms, while they are in use */
    uint8_t *next;  /* the one whose turn it is, which is clear */
    int fd;
    size_t page_bytes, start_bytes, stride;
    uint32_t count, turn, touched;
};

/* The next two, for any room but a quick one that holds a small response. */
uint8_t *mesh_response_room_make(struct response_room *room, struct maps *maps,
                                 const struct page_claim *claim);
bool mesh_response_room_move(struct response_room *room, struct maps *maps,
                             const struct page_claim *claim, uint8_t *response, uint32_t len);

/* NULL if there is no room. */
static inline uint8_t *mesh_response_room_open(struct response_room *room, struct maps *maps,
                                               const struct page_claim *claim)
{
    return room->quick ? room->next : mesh_response_room_make(room, maps, claim);
}

/* Puts a response where its caller will look for it. False if there is no room. */
static inline bool mesh_response_room_deliver(struct response_room *room, struct maps *maps,
                                              const struct page_claim *claim, uint8_t *response,
                                              uint32_t len)
{
    if (!room->quick || len > PAGE_SMALL_BYTES)
        return mesh_response_room_move(room, maps, claim, response, len);
    memmove(claim->page->response, response, len); /* gcc would inline a slower memcpy */
    return true;
}

/* After each task, and best after its answer. */
void mesh_response_room_tidy(struct response_room *room, uint64_t task_ns);

void mesh_response_room_close(struct response_room *room);

#endif
