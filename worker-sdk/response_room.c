#include "worker-sdk/response_room.h"

#include "abi/out_of_line.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define MOST_QUICK_BYTES (UINT64_C(4) << 30) /* of address space */

enum {
    SMALL_RUN = 256,
    MOST_QUICK_ROOMS = 128,
    SLOW_TASK_NS = 20 * 1000, /* it may have touched a lot, and a system call is little beside it */
    LEAST_START_BYTES = 2 * CACHE_LINE,
    SLICE_BYTES = 1024 * 1024,
    STAT_BLOCK_BYTES = 512,
};

/* Its start is the end of one of the kernel's pages, so any more than that takes another. */
static void clear_quick_room(struct response_room *room)
{
    room->touched += room->touched == room->turn;
    room->next = room->quick + room->stride * room->turn + room->page_bytes - room->start_bytes;
    memset(room->next, 0, room->start_bytes);
}

/* Past that limit the kernel sends a signal, and not only an error. */
static bool may_make_file(size_t bytes)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

/* Nothing is lost if this fails, but speed. */
static void open_quick_rooms(struct response_room *room, size_t response_bytes)
{
    size_t stride = (size_t)getpagesize() + response_bytes;
    size_t count = MOST_QUICK_BYTES / stride;

    count = count < MOST_QUICK_ROOMS ? count : MOST_QUICK_ROOMS;
    *room = (struct response_room){.page_bytes = (size_t)getpagesize(),
                                   .start_bytes = (room->longest | (LEAST_START_BYTES - 1)) + 1,
                                   .stride = stride,
                                   .count = (uint32_t)count};
    if (!may_make_file(count * stride) ||
        (room->fd = memfd_create("meshvisor-responses", MFD_CLOEXEC)) < 0)
        return;
    if (ftruncate(room->fd, (off_t)(count * stride)) < 0 ||
        !(room->quick = mesh_area_map_guarded(room->fd, 0, count * stride))) {
        close(room->fd);
        return;
    }
    madvise(room->quick, count * stride, MADV_NOHUGEPAGE);
    clear_quick_room(room);
}

void mesh_response_room_close(struct response_room *room)
{
    if (room->quick) {
        mesh_area_unmap_guarded(room->quick, room->count * room->stride);
        close(room->fd);
    }
    *room = (struct response_room){0};
}

static uint8_t *clear_area(struct maps *maps, const struct page_claim *claim, struct page_area area)
{
    uint8_t *base = mesh_maps_area(maps, claim);
    int fd = mesh_maps_fd(maps, claim->serial);
    size_t warm = (LOAD_RELAXED(&claim->page->warm) | ((size_t)getpagesize() - 1)) + 1;

    warm = warm < area.response_bytes ? warm : area.response_bytes;
    if (!base || fd < 0 ||
        !mesh_area_punch(fd, area.off + area.request_bytes + warm, area.off + area_bytes(area)))
        return NULL;
    return memset(base + area.request_bytes, 0, warm);
}

uint8_t *mesh_response_room_make(struct response_room *room, struct maps *maps,
                                 const struct page_claim *claim)
{
    struct page_area area = mesh_page_area(&maps->files->limits, claim->index);
    if (area.response_bytes == 0)
        return memset(claim->page->response, 0, maps->files->limits.response_bytes);
    if (room->small_run >= SMALL_RUN)
        open_quick_rooms(room, area.response_bytes);
    return room->quick ? room->next : clear_area(maps, claim, area);
}

/* In slices, so that a large response is never in memory twice. */
static void move_out(const struct response_room *room, uint8_t *to, const uint8_t *from, size_t len)
{
    for (size_t done = 0; done < len; done += SLICE_BYTES) {
        size_t slice = len - done < SLICE_BYTES ? len - done : SLICE_BYTES;
        uint64_t off = (uint64_t)(from - room->quick) + done;

        memcpy(to + done, from + done, slice);
        mesh_area_punch(room->fd, off, off + slice);
    }
}

bool mesh_response_room_move(struct response_room *room, struct maps *maps,
                             const struct page_claim *claim, uint8_t *response, uint32_t len)
{
    struct page *page = claim->page;

    if (response == page->response)
        return true;

    uint32_t half = LOAD_RELAXED(&page->warm) / 2;
    STORE_RELAXED(&page->warm, len > half ? len : half);
    if (len <= PAGE_SMALL_BYTES) {
        memmove(page->response, response, len);
        room->longest = len > room->longest ? len : room->longest;
        room->small_run += room->small_run < SMALL_RUN;
        return true;
    }

    bool delivered = !room->quick;
    uint8_t *area = room->quick ? mesh_maps_area(maps, claim) : NULL;
    if (area)
        move_out(room, area + mesh_page_area(&maps->files->limits, 0).request_bytes, response, len);
    mesh_response_room_close(room);
    return delivered || area;
}

OUT_OF_LINE static bool only_starts_were_touched(const struct response_room *room)
{
    struct stat status;

    return fstat(room->fd, &status) == 0 &&
           status.st_blocks * STAT_BLOCK_BYTES == (off_t)room->touched * (off_t)room->page_bytes;
}

void mesh_response_room_tidy(struct response_room *room, uint64_t task_ns)
{
    if (!room->quick)
        return;
    room->turn = room->turn + 1 < room->count ? room->turn + 1 : 0;
    if ((room->turn == 0 || task_ns > SLOW_TASK_NS) && !only_starts_were_touched(room))
        mesh_response_room_close(room);
    else
        clear_quick_room(room);
}
