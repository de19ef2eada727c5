#include "daemon/calls/task_files.h"

#include "abi/areas.h"
#include "abi/shelf.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

struct task_limits task_files_limits(const struct manifest *manifest)
{
    return (struct task_limits){manifest->request_bytes, manifest->response_bytes,
                                manifest->scratch_bytes, manifest->max_tasks, manifest->sandbox};
}

static bool stock_shelf(const struct task_files *files)
{
    struct shelf_stock stock = {1, {SHELF_BELL_FILE}, {files->bell_segment.fd}};

    for (const struct user_pages *user = files->users; user < files->users + PAGE_FILES; user++) {
        if (user->serial != 0) {
            stock.names[stock.count] = user->serial;
            stock.fds[stock.count++] = user->segment.fd;
        }
    }
    return mesh_shelf_put(files->shelf, &stock);
}

static void close_pages(struct task_files *files, struct user_pages *user)
{
    if (user->serial != 0)
        segment_close_later(&user->segment, files->thread);
    *user = (struct user_pages){0};
}

static bool open_pages(struct task_files *files, uint32_t serial, struct error *error)
{
    struct user_pages *user = &files->users[serial % PAGE_FILES];

    /* A sealed file cannot grow, so it has room for every page's area. It is sparse. */
    if (!segment_open(&user->segment, SEGMENT_MEMFD, "meshvisor-pages",
                      mesh_page_area(&files->limits, TASK_FILE_PAGES).off, sizeof(struct page_file),
                      error))
        return false;
    user->serial = serial;
    user->file = (struct page_file *)(void *)user->segment.base;
    if (stock_shelf(files))
        return true;
    error_errno(error, "cannot pass the task pages to workers");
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
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .shelf = {-1, -1},
        .budget = budget,
        .thread = thread,
    };
    if (files->wake_fd < 0)
        return error_errno(error, "cannot make an eventfd");
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, files->shelf) < 0)
        return error_errno(error, "cannot make a pair of sockets");
    if (!segment_open(&files->tasks, SEGMENT_MEMFD, "meshvisor-tasks", sizeof(struct task_file),
                      sizeof(struct task_file), error) ||
        !segment_open(&files->bell_segment, SEGMENT_MEMFD, "meshvisor-bell",
                      sizeof(struct bell_file), sizeof(struct bell_file), error))
        return false;
    files->file = (struct task_file *)(void *)files->tasks.base;
    files->bells = (struct bell_file *)(void *)files->bell_segment.base;
    return open_pages(files, ADMINS_SERIAL, error);
}

static struct user_pages *admit_guest(struct task_files *files, uint32_t place, uid_t uid,
                                      struct error *error)
{
    if (!descriptors_book(files->budget, 1, MARGIN_FOR_CALLER)) {
        error_errno(error, "cannot make task pages for another user");
        return NULL;
    }
    if (!open_pages(files, ++files->guests_ever * PAGE_FILES + place, error)) {
        descriptors_release(files->budget, 1);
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
            descriptors_release(files->budget, 1);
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

void task_files_restock(const struct task_files *files)
{
    if (mesh_shelf_is_empty(files->shelf))
        stock_shelf(files);
}

void task_files_close(struct task_files *files)
{
    /* The shelf first, so that the last hold on a large file is let go on the background thread. */
    descriptors_close(&files->shelf[0]);
    descriptors_close(&files->shelf[1]);
    close_guests(files, false);
    close_pages(files, task_files_admins(files));
    segment_close(&files->tasks);
    segment_close(&files->bell_segment);
    descriptors_close(&files->wake_fd);
}
