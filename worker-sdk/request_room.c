#include "worker-sdk/request_room.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    LONGEST_COPY = 1024 * 1024,
    SHORTEST_MAPPING = 16 * 1024,
    REPEATS_TO_MAP = 64, /* a mapping costs about as much as a few dozen copies */
};

static size_t rounded_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) & ~(unit - 1);
}

static void release(struct reservation *reservation)
{
    if (reservation->base)
        munmap(reservation->base, reservation->bytes);
    reservation->base = NULL;
}

/* Zeros for `front` bytes and then for the longest request. Read-only, they cost no memory. */
static bool reserve(struct reservation *reservation, size_t front, const struct maps *maps)
{
    size_t page = (size_t)getpagesize();
    size_t readable = front + rounded_up(maps->files->limits.request_bytes, page);
    void *base = mmap(NULL, readable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (base == MAP_FAILED)
        return false;
    *reservation = (struct reservation){base, readable + page};
    if (mprotect(base, readable, PROT_READ) < 0)
        release(reservation);
    return reservation->base != NULL;
}

/* No more than is needed, since it counts toward RLIMIT_DATA. */
static bool make_writable(struct request_room *room, const struct maps *maps, size_t bytes)
{
    size_t page = (size_t)getpagesize(), front = LONGEST_COPY + page;

    if (!room->copies.base && !reserve(&room->copies, front, maps))
        return false;
    room->end = room->copies.base + front;
    bytes = rounded_up(bytes, page);
    if (mprotect(room->end - bytes, bytes, PROT_READ | PROT_WRITE) < 0)
        return false;
    room->writable = bytes;
    return true;
}

/* A task has at least one byte behind its request to write a terminator in. */
static uint8_t *copy(struct request_room *room, const struct maps *maps, const uint8_t *bytes,
                     size_t len)
{
    size_t used = rounded_up(len + 1, CACHE_LINE);

    if (used > room->writable && !make_writable(room, maps, used))
        return NULL;
    if (room->used > used)
        memset(room->end - room->used, 0, room->used - used);
    room->used = used;
    memset(room->end - CACHE_LINE, 0, CACHE_LINE);
    return memcpy(room->end - used, bytes, len);
}

static long faults_so_far(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage); /* the task's other threads may edit the request too */
    return usage.ru_minflt + usage.ru_majflt;
}

static bool map(struct request_room *room, struct maps *maps, const struct page_claim *claim)
{
    size_t whole = room->source.whole, page = (size_t)getpagesize();
    int fd = mesh_maps_fd(maps, claim->serial);

    if (fd < 0 || !reserve(&room->mapping, whole + page, maps))
        return false;
    /* Filled in for reading, so that from here on only an edit is a page fault. */
    if (mmap(room->mapping.base, whole, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, fd,
             (off_t)mesh_page_area(&maps->files->limits, claim->index).off) == MAP_FAILED ||
        mprotect(room->mapping.base + whole, page, PROT_READ | PROT_WRITE) < 0) {
        release(&room->mapping);
        return false;
    }
    /* If it is more than RLIMIT_DATA allows, a task can still read it. */
    mprotect(room->mapping.base, whole, PROT_READ | PROT_WRITE);
    room->mapping.base[whole] = 0;
    room->faults = faults_so_far();
    return true;
}

/* The request's last page is a copy, since the file may have an earlier request's bytes there. */
static uint8_t *complete_mapping(const struct request_room *room, const uint8_t *bytes, size_t len)
{
    size_t whole = room->source.whole;

    memcpy(room->mapping.base + whole, bytes + whole, len - whole);
    memset(room->mapping.base + len, 0, whole + (size_t)getpagesize() - len);
    return room->mapping.base;
}

static void note_source(struct request_room *room, const struct page_claim *claim, size_t len)
{
    struct request_origin source = {claim->serial, claim->index, 0};

    if (len >= SHORTEST_MAPPING)
        source.whole = len & ~((size_t)getpagesize() - 1);
    if (source.whole > 0 && source.whole == room->source.whole &&
        source.serial == room->source.serial && source.index == room->source.index) {
        room->repeats += room->repeats < REPEATS_TO_MAP;
        return;
    }
    release(&room->mapping);
    room->source = source;
    room->repeats = 0;
}

uint8_t *mesh_request_room_fill(struct request_room *room, struct maps *maps,
                                const struct page_claim *claim, uint32_t len, bool in_area)
{
    const uint8_t *bytes = in_area && len > 0 ? mesh_maps_area(maps, claim) : claim->page->request;

    if (!bytes)
        return NULL;
    note_source(room, claim, len);
    if (room->mapping.base ||
        ((len > LONGEST_COPY || room->repeats == REPEATS_TO_MAP) && map(room, maps, claim)))
        return complete_mapping(room, bytes, len);
    return len <= LONGEST_COPY ? copy(room, maps, bytes, len) : NULL;
}

void mesh_request_room_tidy(struct request_room *room)
{
    if (!room->mapping.base)
        return;
    /* A kernel that counts no faults cannot tell us that nothing was edited. */
    if (room->faults != 0 && faults_so_far() == room->faults)
        return;
    release(&room->mapping);
    room->repeats = 0;
}

void mesh_request_room_close(struct request_room *room)
{
    release(&room->copies);
    release(&room->mapping);
}
