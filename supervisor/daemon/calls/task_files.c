#include "daemon/calls/task_files.h"

#include "abi/areas.h"
#include "abi/shelf.h"

#include <errno.h>
#include <sys/eventfd.h>

struct task_limits task_files_limits(const struct manifest *manifest)
{
    return (struct task_limits){manifest->request_bytes, manifest->response_bytes,
                                manifest->scratch_bytes, manifest->max_tasks, manifest->sandbox};
}

static struct shelf_stock stock_of(const struct task_files *files)
{
    struct shelf_stock stock = {1, {SHELF_BELL_FILE}, {files->bell_segment.fd}};

    for (const struct user_pages *user = files->users; user < files->users + PAGE_FILES; user++) {
        if (user->serial != 0) {
            stock.names[stock.count] = user->serial;
            stock.fds[stock.count++] = user->segment.fd;
        }
    }
    return stock;
}

/* A process that has the old one ends when it next needs a file, and its successor gets this. */
static bool renew_shelf(struct task_files *files, const struct shelf_stock *stock)
{
    int ends[2];

    if (!mesh_shelf_open(ends))
        return false;
    if (!mesh_shelf_put(ends, stock)) {
        int code = errno;

        mesh_shelf_close(ends);
        errno = code;
        return false;
    }
    mesh_shelf_close(files->shelf);
    files->shelf[0] = ends[0];
    files->shelf[1] = ends[1];
    return true;
}

static bool is_shortage(int code)
{
    return code == ENOMEM || code == ENOBUFS || code == ETOOMANYREFS;
}

/* A new shelf may cost running workers their lives, so it is only for one that they have broken. */
static bool stock_shelf(struct task_files *files)
{
    struct shelf_stock stock = stock_of(files);

    errno = 0;
    bool is_stocked = mesh_shelf_put(files->shelf, &stock);
    if (is_stocked && mesh_shelf_shows(files->shelf, &stock))
        return true;
    return is_shortage(errno) ? is_stocked : renew_shelf(files, &stock);
}

static void close_pages(struct task_files *files, struct user_pages *user)
{
    if (user->serial != 0)
        segment_close_later(&user->segment, files->thread);
    if (user->notes)
        segment_close(&user->note_segment);
    *user = (struct user_pages){0};
}

static bool open_notes(struct user_pages *user, struct error *error)
{
    if (!segment_open(&user->note_segment, SEGMENT_MEMFD, "meshvisor-notes",
                      sizeof(struct note_file), sizeof(struct note_file), error))
        return false;
    user->notes = (struct note_file *)(void *)user->note_segment.base;
    return true;
}

static bool open_pages(struct task_files *files, uint32_t serial, struct error *error)
{
    struct user_pages *user = &files->users[serial % PAGE_FILES];

    /* A sealed file cannot grow, so it has room for every page's area. It is sparse. */
    if (!segment_open(&user->segment, SEGMENT_MEMFD, "meshvisor-pages",
                      page_file_bytes(&files->limits), sizeof(struct page_file), error))
        return false;
    user->serial = serial;
    user->file = (struct page_file *)(void *)user->segment.base;
    if ((!files->limits.sandbox || open_notes(user, error)) &&
        (stock_shelf(files) || error_errno(error, "cannot pass the task pages to workers")))
        return true;
    close_pages(files, user);
    return false;
}

bool task_files_open(struct task_files *files, const struct manifest *manifest,
                     struct descriptors *budget, struct job_thread *thread, struct error *error)
{
    *files = (struct task_files){
        .limits = task_files_limits(manifest),
        .tasks = SEGMENT_CLOSED,
        .bell_segment = SEGMENT_CLOSED,
        .mailbox = SEGMENT_CLOSED,
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .shelf = {-1, -1},
        .budget = budget,
        .thread = thread,
    };
    if (files->wake_fd < 0)
        return error_errno(error, "cannot make an eventfd");
    if (!mesh_shelf_open(files->shelf))
        return error_errno(error, "cannot make a pair of sockets");
    if (manifest->sandbox && !segment_open(&files->mailbox, SEGMENT_MEMFD, "meshvisor-own-mailbox",
                                           MESH_MAILBOX_BYTES, MESH_MAILBOX_BYTES, error))
        return false;
    if (!segment_open(&files->tasks, SEGMENT_MEMFD, "meshvisor-tasks", sizeof(struct task_file),
                      sizeof(struct task_file), error) ||
        !segment_open(&files->bell_segment, SEGMENT_MEMFD, "meshvisor-bell",
                      sizeof(struct bell_file), sizeof(struct bell_file), error))
        return false;
    files->file = (struct task_file *)(void *)files->tasks.base;
    files->bells = (struct bell_file *)(void *)files->bell_segment.base;
    return open_pages(files, ADMINS_SERIAL, error);
}

static size_t guest_descriptors(const struct task_files *files)
{
    return files->limits.sandbox ? 2 : 1;
}

static struct user_pages *admit_guest(struct task_files *files, uint32_t place, uid_t uid,
                                      struct error *error)
{
    if (!descriptors_book(files->budget, guest_descriptors(files), MARGIN_FOR_CALLER)) {
        error_errno(error, "cannot make task pages for another user");
        return NULL;
    }
    if (!open_pages(files, ++files->guests_ever * PAGE_FILES + place, error)) {
        descriptors_release(files->budget, guest_descriptors(files));
        return NULL;
    }
    /* Before the guest has the bell, so that no node still sleeps without a time limit. */
    STORE_ORDERED(&files->file->has_guests, 1);
    if (files->guests_ever == 1)
        mesh_doorbell_wake_all(&files->bells->bell);
    files->users[place].uid = uid;
    return &files->users[place];
}

struct user_pages *task_files_guest(struct task_files *files, uid_t uid, struct error *error)
{
    uint32_t free_place = 0;

    for (uint32_t place = PAGE_FILES - 1; place > 0; place--) {
        if (files->users[place].serial == 0)
            free_place = place;
        else if (files->users[place].uid == uid)
            return &files->users[place];
    }
    if (free_place != 0)
        return admit_guest(files, free_place, uid, error);
    error_set(error, "too many users call it at once: the limit is %d, beside administrators",
              PAGE_FILES - 1);
    return NULL;
}

static bool close_guests(struct task_files *files, bool only_unused)
{
    bool any = false;

    for (struct user_pages *user = files->users + 1; user < files->users + PAGE_FILES; user++) {
        if (user->serial != 0 && (user->pages == 0 || !only_unused)) {
            close_pages(files, user);
            descriptors_release(files->budget, guest_descriptors(files));
            any = true;
        }
    }
    return any;
}

void task_files_dismiss_guests(struct task_files *files)
{
    if (files->guests_ever > 0 && close_guests(files, true))
        stock_shelf(files);
}

void task_files_restock(struct task_files *files)
{
    struct shelf_stock stock = stock_of(files);

    if (!mesh_shelf_shows(files->shelf, &stock))
        stock_shelf(files);
}

void task_files_close(struct task_files *files)
{
    /* The shelf first, so that the last hold on a large file is let go on the background thread. */
    mesh_shelf_close(files->shelf);
    close_guests(files, false);
    close_pages(files, task_files_admins(files));
    segment_close(&files->tasks);
    segment_close(&files->bell_segment);
    segment_close(&files->mailbox);
    descriptors_close(&files->wake_fd);
}
