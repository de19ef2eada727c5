#include "worker-sdk/request_room.h"

#include "abi/out_of_line.h"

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
static size_t room_for(size_t len)
{
    return rounded_up(len + 1, CACHE_LINE);
}

static uint8_t *copy_over(const struct request_room *room, const uint8_t *bytes, size_t len)
{
    memset(room->end - CACHE_LINE, 0, CACHE_LINE);
    return memcpy(room->end - room->used, bytes, len);
}

static uint8_t *copy(struct request_room *room, const struct maps *maps, const uint8_t *bytes,
                     size_t len)
{
    size_t used = room_for(len);

    if (used > room->writable && !make_writable(room, maps, used))
        return NULL;
    if (room->used > used)
        memset(room->end - room->used, 0, room->used - used);
    room->used = used;
    return copy_over(room, bytes, len);
}

static long faults_so_far(void)
{
    struct rusage usage = {0};

    getrusage(RUSAGE_SELF, &usage); /* the task's other threads may edit the request too */
    return usage.ru_minflt + usage.ru_majflt;
}

static bool map(struct request_room *room, struct maps *maps)
{
    struct request_origin *origin = &room->origins[room->latest];
    struct reservation *mapping = &origin->mapping;
    size_t whole = origin->whole, page = (size_t)getpagesize();
    int fd = mesh_maps_fd(maps, origin->serial);

    if (fd < 0 || !reserve(mapping, whole + page, maps))
        return false;
    /* Filled in for reading, so that from here on only an edit is a page fault. */
    if (mmap(mapping->base, whole, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, fd,
             (off_t)mesh_page_area(&maps->files->limits, origin->index).off) == MAP_FAILED ||
        mprotect(mapping->base + whole, page, PROT_READ | PROT_WRITE) < 0) {
        release(mapping);
        return false;
    }
    /* If it is more than RLIMIT_DATA allows, a task can still read it. */
    mprotect(mapping->base, whole, PROT_READ | PROT_WRITE);
    mapping->base[whole] = 0;
    room->faults = faults_so_far();
    return true;
}

/* The request's last page is a copy, since the file may have an earlier request's bytes there. */
static uint8_t *complete_mapping(const struct request_origin *origin, const uint8_t *bytes,
                                 size_t len)
{
    uint8_t *base = origin->mapping.base;

    memcpy(base + origin->whole, bytes + origin->whole, len - origin->whole);
    memset(base + len, 0, origin->whole + (size_t)getpagesize() - len);
    return base;
}

static void forget(struct request_origin *origin)
{
    release(&origin->mapping);
    *origin = (struct request_origin){0};
}

static bool is_same(const struct request_origin *a, const struct request_origin *b)
{
    return a->whole == b->whole && a->serial == b->serial && a->index == b->index;
}

/* A mapping that is not in use only takes from what the task may allocate. */
static struct request_origin *note_origin(struct request_room *room, const struct page_claim *claim,
                                          size_t len)
{
    struct request_origin this = {.serial = claim->serial,
                                  .index = claim->index,
                                  .whole = len & ~((size_t)getpagesize() - 1)};

    if (!is_same(&room->origins[room->latest], &this))
        room->latest ^= 1;
    struct request_origin *origin = &room->origins[room->latest];
    if (is_same(origin, &this)) {
        origin->repeats += origin->repeats < REPEATS_TO_MAP;
    } else {
        forget(origin);
        *origin = this;
    }
    if (room->origins[room->latest ^ 1].whole > LONGEST_COPY)
        forget(&room->origins[room->latest ^ 1]);
    return origin;
}

static void forget_origins(struct request_room *room)
{
    forget(&room->origins[0]);
    forget(&room->origins[1]);
}

static bool has_origins(const struct request_room *room)
{
    return room->origins[0].whole > 0 || room->origins[1].whole > 0;
}

OUT_OF_LINE static uint8_t *arrange(struct request_room *room, struct maps *maps,
                                    const struct page_claim *claim, uint32_t len, bool in_area)
{
    const uint8_t *bytes = in_area && len > 0 ? mesh_maps_area(maps, claim) : claim->page->request;

    if (!bytes)
        return NULL;
    if (len < SHORTEST_MAPPING || len < (size_t)getpagesize()) {
        if (has_origins(room))
            forget_origins(room);
        return copy(room, maps, bytes, len);
    }

    struct request_origin *origin = note_origin(room, claim, len);
    if (origin->mapping.base ||
        ((len > LONGEST_COPY || origin->repeats == REPEATS_TO_MAP) && map(room, maps)))
        return complete_mapping(origin, bytes, len);
    return len <= LONGEST_COPY ? copy(room, maps, bytes, len) : NULL;
}

uint8_t *mesh_request_room_fill(struct request_room *room, struct maps *maps,
                                const struct page_claim *claim, uint32_t len, bool in_area)
{
    if (in_area || room_for(len) != room->used || has_origins(room))
        return arrange(room, maps, claim, len, in_area);
    return copy_over(room, claim->page->request, len);
}

void mesh_request_room_tidy(struct request_room *room)
{
    struct request_origin *origin = &room->origins[room->latest];
    long before = room->faults;

    if (!origin->mapping.base)
        return;
    room->faults = faults_so_far();
    /* A kernel that counts no faults cannot tell us that nothing was edited. */
    if (room->faults != before || before == 0)
        forget(origin);
}

void mesh_request_room_close(struct request_room *room)
{
    release(&room->copies);
    forget_origins(room);
}
