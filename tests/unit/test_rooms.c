/*
 * A node's request and response rooms, under seeded calls from two users and tasks that write
 * wherever they may. Calls come in runs, since each room changes its ways after one.
 *
 * Check logs every assertion that passes, so loops use REQUIRE, which calls it only to fail.
 */
#include "abi/clock.h"
#include "abi/shelf.h"
#include "base/array.h"
#include "tests/unit/unit.h"
#include "worker-sdk/request_room.h"
#include "worker-sdk/response_room.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : ck_abort_msg("not so at call %u: %s", calls, #condition))

enum {
    USERS = 2,
    PAGES = 2,
    LARGE = 80 * 1024,
    LARGEST = 1100 * 1024, /* more than a node copies, or moves at once */
    RUNS = 60,
    LONG_RUN = 400,
    FAR = 16 * 1024, /* from a request, as far as we look each time */
};

/* So that no load passes without the ways that it is there for. */
enum event {
    COPIED = 1 << 0,
    MAPPED = 1 << 1,
    MAPPING_KEPT = 1 << 2,
    MAPPING_EDITED = 1 << 3,
    QUICK = 1 << 4,
    QUICK_OVERRUN = 1 << 5,
    QUICK_OUTGROWN = 1 << 6,

    MAPPINGS = MAPPED | MAPPING_KEPT | MAPPING_EDITED,
    QUICK_ROOMS = QUICK | QUICK_OVERRUN | QUICK_OUTGROWN,
};

static const struct load {
    struct task_limits limits;
    uint32_t longest_run;
    unsigned events;
} loads[] = {
    {{PAGE_SMALL_BYTES, PAGE_SMALL_BYTES, 0, 0, 0}, LONG_RUN, COPIED},
    {{0, PAGE_SMALL_BYTES + 1, 0, 0, 0}, LONG_RUN, QUICK | QUICK_OVERRUN},
    {{LARGE, 100, 0, 0, 0}, LONG_RUN, COPIED | MAPPINGS},
    {{LARGE + 1, LARGE - 1, 0, 0, 0}, LONG_RUN, COPIED | MAPPINGS | QUICK_ROOMS},
    {{LARGEST, LARGEST, 0, 0, 0}, 4, COPIED | MAPPINGS},
};

/* What the calls of one run have in common. */
struct run {
    uint32_t user, index, request_len, longest_response;
    uint32_t calls_per_misdeed;
};

/* Check runs each test in a process of its own. */
static struct user {
    int fd;
    struct page_file *file;
    uint8_t *areas;
} users[USERS];
static struct host_files files;
static struct maps maps;
static struct request_room requests;
static struct response_room responses;
static uint8_t noise[LARGEST + 256], zeros[LARGEST];
static uint64_t seed;
static uint32_t calls;
static unsigned events;

static uint32_t up_to(size_t most)
{
    return unit_random(&seed, (uint32_t)most + 1);
}

static bool one_in(uint32_t n)
{
    return unit_random(&seed, n) == 0;
}

static uint32_t smaller(size_t a, size_t b)
{
    return (uint32_t)(a < b ? a : b);
}

/* Often one at which something changes, or next to it. */
static uint32_t some_length(uint32_t most)
{
    const uint32_t edges[] = {1, CACHE_LINE, PAGE_SMALL_BYTES, 4096, 16384, 65536, 1 << 20, most};

    if (one_in(2))
        return up_to(most);
    return smaller(edges[unit_random(&seed, ARRAY_LEN(edges))] - 1 + up_to(2), most);
}

static void open_user(struct user *user)
{
    uint64_t first = mesh_page_area(&files.limits, 0).off;
    uint64_t end = mesh_page_area(&files.limits, PAGES).off;

    user->fd = memfd_create("pages", 0);
    ck_assert(ftruncate(user->fd, (off_t)end) == 0);
    ck_assert_ptr_nonnull(user->file = mesh_area_map(user->fd, 0, end));
    user->areas = (uint8_t *)user->file + first;
}

static void set_up(struct task_limits limits)
{
    int ends[2];

    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)(1 + up_to(254));
    files.limits = limits;
    open_user(&users[0]);
    open_user(&users[1]);
    files.admins = users[0].file;
    files.admins_fd = users[0].fd;
    ck_assert(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    ck_assert(mesh_shelf_put(ends, &(struct shelf_stock){1, {ADMINS_SERIAL + 1}, {users[1].fd}}));
    ck_assert(dup2(ends[1], TASK_FILE_SHELF_FD) == TASK_FILE_SHELF_FD);
    mesh_maps_open(&maps, &files, 0, 1);
}

/* Where the caller has a payload of this length. */
static uint8_t *callers_request(const struct run *run, size_t len)
{
    if (len <= PAGE_SMALL_BYTES)
        return users[run->user].file->pages[run->index].request;
    return users[run->user].areas + run->index * area_bytes(mesh_page_area(&files.limits, 0));
}

static const uint8_t *callers_response(const struct run *run, size_t len)
{
    if (len <= PAGE_SMALL_BYTES)
        return users[run->user].file->pages[run->index].response;
    return callers_request(run, len) + mesh_page_area(&files.limits, 0).request_bytes;
}

static struct page_claim claim_of(const struct run *run)
{
    struct page_file *file = users[run->user].file;

    return (struct page_claim){file, &file->pages[run->index], run->index,
                               ADMINS_SERIAL + run->user, 0};
}

static const struct request_origin *latest(void)
{
    return &requests.origins[requests.latest];
}

/* A task may edit any of its request, and what is left of the line in which that ends. */
static void edit(uint8_t *request, uint32_t len)
{
    if (one_in(2))
        request[up_to(len)] ^= 0xff;
    else
        memset(request, 0xee, (len | (CACHE_LINE - 1)) + 1);
    events |= latest()->mapping.base ? MAPPING_EDITED : 0;
}

static uint8_t *take_request(const struct run *run, uint32_t len)
{
    const struct page_claim claim = claim_of(run);
    const uint8_t *sent = noise + up_to(255), *old_mapping = latest()->mapping.base;
    size_t behind = smaller(files.limits.request_bytes - len + 1, one_in(16) ? LARGEST : FAR);

    memcpy(callers_request(run, len), sent, len);
    uint8_t *request =
        mesh_request_room_fill(&requests, &maps, &claim, len, len > PAGE_SMALL_BYTES);
    REQUIRE(request && memcmp(request, sent, len) == 0);
    REQUIRE(memcmp(request + len, zeros, behind) == 0);
    if (!latest()->mapping.base && len < FAR) /* a longer one began earlier */
        REQUIRE(memcmp(request - FAR, zeros, FAR) == 0);
    events |= !latest()->mapping.base                ? COPIED
              : old_mapping && latest()->repeats > 0 ? MAPPING_KEPT
                                                     : MAPPED;
    return request;
}

/* Reading the room would touch it, and a node keeps no quick room that has been touched. */
static bool is_all_zeros(const uint8_t *room)
{
    static uint8_t copy[LARGEST];
    size_t bytes = files.limits.response_bytes;

    if (responses.quick)
        REQUIRE(pread(responses.fd, copy, bytes, room - responses.quick) == (ssize_t)bytes);
    return memcmp(responses.quick ? copy : room, zeros, bytes) == 0;
}

static void overrun(uint8_t *room)
{
    uint32_t end = some_length(files.limits.response_bytes);
    uint32_t start = one_in(2) ? 0 : end - (end > 0);

    memset(room + start, 0xee, end - start);
    events |= responses.quick && end > PAGE_SMALL_BYTES ? QUICK_OVERRUN : 0;
}

static void respond(const struct run *run, uint32_t len)
{
    const struct page_claim claim = claim_of(run);
    const uint8_t *answer = noise + up_to(255);
    uint8_t *room = mesh_response_room_open(&responses, &maps, &claim);

    REQUIRE(room && is_all_zeros(room));
    events |= !responses.quick ? 0 : len > PAGE_SMALL_BYTES ? QUICK_OUTGROWN : QUICK;
    if (one_in(run->calls_per_misdeed))
        overrun(room);
    memcpy(room, answer, len);
    if (one_in(20)) /* the task fails */
        return;
    REQUIRE(mesh_response_room_deliver(&responses, &maps, &claim, room, len));
    REQUIRE(memcmp(callers_response(run, len), answer, len) == 0);
}

/* As the host does to an idle page, except that a caller may put any number in `warm`. */
static void trim(const struct run *run)
{
    struct page_area area = mesh_page_area(&files.limits, run->index);

    if (one_in(2))
        REQUIRE(mesh_area_punch(users[run->user].fd, area.off, area.off + area_bytes(area)));
    claim_of(run).page->warm = one_in(2) ? 0 : UINT32_MAX >> up_to(31);
}

static void run_task(const struct run *run, uint8_t *request, uint32_t len)
{
    static uint8_t sent[LARGEST];

    memcpy(sent, request, len);
    if (one_in(run->calls_per_misdeed))
        edit(request, len);
    else
        request[len] = '!';
    REQUIRE(memcmp(callers_request(run, len), sent, len) == 0);
    respond(run, some_length(run->longest_response));
}

static void make_call(const struct run *run)
{
    uint32_t len = smaller(run->request_len + up_to(100), files.limits.request_bytes);

    calls++;
    uint8_t *request = take_request(run, len);
    if (one_in(20)) /* there is no room for its response, so no task runs */
        return;
    run_task(run, request, len);
    mesh_request_room_tidy(&requests);
    mesh_response_room_tidy(&responses, one_in(100) ? NS_PER_S : 0);
    if (one_in(200))
        trim(run);
}

static void make_run(const struct load *load)
{
    static const uint32_t calls_per_misdeed[] = {1, 10, 100};
    struct run run = {.user = up_to(USERS - 1)};
    bool answers_are_small = !one_in(3);
    bool takes_turns = one_in(3);

    run.index = up_to(PAGES - 1);
    run.request_len = some_length(load->limits.request_bytes);
    run.longest_response =
        smaller(load->limits.response_bytes, answers_are_small ? PAGE_SMALL_BYTES : LARGEST);
    run.calls_per_misdeed = calls_per_misdeed[unit_random(&seed, ARRAY_LEN(calls_per_misdeed))];
    for (uint32_t left = 1 + up_to(one_in(2) ? load->longest_run : 2); left > 0; left--) {
        make_call(&run);
        run.index ^= takes_turns;
    }
}

START_TEST(a_task_finds_its_request_as_sent_and_zeros_everywhere_else)
{
    const struct load *load = &loads[_i];

    seed = (uint64_t)_i;
    set_up(load->limits);
    for (int runs = 0; runs < RUNS || (events & load->events) != load->events; runs++) {
        ck_assert_msg(runs < 50 * RUNS, "it met only the events %#x", events);
        make_run(load);
    }
}
END_TEST

START_TEST(a_mapping_serves_neither_another_user_nor_another_page)
{
    static const struct run runs[] = {{.user = 0}, {.user = 1}, {.user = 1, .index = 1}};

    set_up((struct task_limits){.request_bytes = LARGEST});
    for (size_t i = 0; i < ARRAY_LEN(runs); i++) {
        take_request(&runs[i], LARGEST);
        ck_assert_ptr_nonnull(latest()->mapping.base);
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_mapping_serves_neither_another_user_nor_another_page);
    tcase_add_loop_test(tests, a_task_finds_its_request_as_sent_and_zeros_everywhere_else, 0,
                        ARRAY_LEN(loads));
}
