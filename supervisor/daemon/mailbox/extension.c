#include "daemon/mailbox/extension.h"

#include "abi/areas.h"
#include "abi/shelf.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

struct task_limits extension_limits(const struct manifest *manifest)
{
    return (struct task_limits){manifest->request_bytes, manifest->response_bytes,
                                manifest->scratch_bytes, manifest->max_tasks};
}

static bool stock_shelf(const struct extension *extension)
{
    struct shelf_stock stock = {1, {SHELF_BELL_FILE}, {extension->bell_segment.fd}};

    for (const struct user_pages *user = extension->users; user < extension->users + PAGE_FILES;
         user++) {
        if (user->serial != 0) {
            stock.names[stock.count] = user->serial;
            stock.fds[stock.count++] = user->segment.fd;
        }
    }
    return mesh_shelf_put(extension->shelf, &stock);
}

static void close_pages(struct extension *extension, struct user_pages *user)
{
    if (user->serial != 0)
        segment_close_later(&user->segment, extension->lane);
    *user = (struct user_pages){0};
}

static bool open_pages(struct extension *extension, uint32_t serial, struct error *error)
{
    struct user_pages *user = &extension->users[serial % PAGE_FILES];

    /* A sealed file cannot grow, so it has room for every page's area. It is sparse. */
    if (!segment_open(&user->segment, SEGMENT_MEMFD, "meshvisor-pages",
                      mesh_page_area(&extension->limits, TASK_FILE_PAGES).off,
                      sizeof(struct page_file), error))
        return false;
    user->serial = serial;
    user->file = (struct page_file *)(void *)user->segment.base;
    if (stock_shelf(extension))
        return true;
    error_errno(error, "cannot pass the task pages to workers");
    close_pages(extension, user);
    return false;
}

bool extension_open(struct extension *extension, const struct manifest *manifest,
                    struct descriptors *budget, struct lane *lane, struct error *error)
{
    *extension = (struct extension){
        .limits = extension_limits(manifest),
        .tasks = SEGMENT_CLOSED,
        .bell_segment = SEGMENT_CLOSED,
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .shelf = {-1, -1},
        .budget = budget,
        .lane = lane,
    };
    if (extension->wake_fd < 0)
        return error_errno(error, "cannot make an eventfd");
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, extension->shelf) < 0)
        return error_errno(error, "cannot make a pair of sockets");
    if (!segment_open(&extension->tasks, SEGMENT_MEMFD, "meshvisor-tasks", sizeof(struct task_file),
                      sizeof(struct task_file), error) ||
        !segment_open(&extension->bell_segment, SEGMENT_MEMFD, "meshvisor-bell",
                      sizeof(struct bell_file), sizeof(struct bell_file), error))
        return false;
    extension->file = (struct task_file *)(void *)extension->tasks.base;
    extension->bells = (struct bell_file *)(void *)extension->bell_segment.base;
    return open_pages(extension, ADMINS_SERIAL, error);
}

static struct user_pages *admit_guest(struct extension *extension, uint32_t place, uid_t uid,
                                      struct error *error)
{
    if (!descriptors_book(extension->budget, 1, MARGIN_FOR_CALLER)) {
        error_errno(error, "cannot make task pages for another user");
        return NULL;
    }
    if (!open_pages(extension, ++extension->guests_ever * PAGE_FILES + place, error)) {
        descriptors_release(extension->budget, 1);
        return NULL;
    }
    /* Before the guest has the bell, so that no node still sleeps without a time limit. */
    STORE_ORDERED(&extension->file->has_guests, 1);
    if (extension->guests_ever == 1)
        mesh_doorbell_wake_all(&extension->bells->bell);
    extension->users[place].uid = uid;
    return &extension->users[place];
}

struct user_pages *extension_guest(struct extension *extension, uid_t uid, struct error *error)
{
    uint32_t free_place = 0;

    for (uint32_t place = PAGE_FILES - 1; place > 0; place--) {
        if (extension->users[place].serial == 0)
            free_place = place;
        else if (extension->users[place].uid == uid)
            return &extension->users[place];
    }
    if (free_place != 0)
        return admit_guest(extension, free_place, uid, error);
    error_set(error, "too many users call it at once: the limit is %d, beside administrators",
              PAGE_FILES - 1);
    return NULL;
}

static bool close_guests(struct extension *extension, bool only_unused)
{
    bool any = false;

    for (struct user_pages *user = extension->users + 1; user < extension->users + PAGE_FILES;
         user++) {
        if (user->serial != 0 && (user->pages == 0 || !only_unused)) {
            close_pages(extension, user);
            descriptors_release(extension->budget, 1);
            any = true;
        }
    }
    return any;
}

void extension_dismiss_guests(struct extension *extension)
{
    if (extension->guests_ever > 0 && close_guests(extension, true))
        stock_shelf(extension);
}

void extension_mend(const struct extension *extension, uint32_t slot, uint32_t nodes)
{
    extension->file->magic = TASK_FILE_MAGIC;
    extension->file->version = TASK_FILE_VERSION;
    extension->file->limits = extension->limits;
    STORE_RELAXED(&extension->file->slot, slot);
    STORE_RELAXED(&extension->file->nodes, nodes);
    STORE_RELAXED(&extension->file->has_guests, extension->guests_ever > 0);
}

void extension_restock(const struct extension *extension)
{
    if (mesh_shelf_is_empty(extension->shelf))
        stock_shelf(extension);
}

void extension_prepare_run(const struct extension *extension, uint32_t process)
{
    memset(&extension->file->processes[process], 0, sizeof(struct process_words));
}

void extension_halt(const struct extension *extension, uint32_t process)
{
    STORE_ORDERED(&extension->file->processes[process].halt, 1);
    mesh_doorbell_wake_all(&extension->bells->bell);
}

void extension_forget_nodes(const struct extension *extension, uint32_t first, uint32_t count)
{
    for (uint32_t node = first; node < first + count; node++)
        mesh_doorbell_leave(&extension->bells->bell, node);
    mesh_doorbell_wake_all(&extension->bells->bell);
}

void extension_reset_bell(const struct extension *extension)
{
    for (size_t i = 0; i < DOORBELL_WORDS; i++)
        STORE_ORDERED(&extension->bells->bell.nodes[i], 0);
}

void extension_close(struct extension *extension)
{
    /* The shelf first, so that the last hold on a large file is let go on the lane. */
    descriptors_close(&extension->shelf[0]);
    descriptors_close(&extension->shelf[1]);
    close_guests(extension, false);
    close_pages(extension, extension_admins(extension));
    segment_close(&extension->tasks);
    segment_close(&extension->bell_segment);
    descriptors_close(&extension->wake_fd);
}
