#include "daemon/calls/channel.h"

#include "abi/areas.h"
#include "abi/clock.h"
#include "base/array.h"
#include "base/sparse.h"

#include <errno.h>
#include <mesh/abi/native.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

struct channel {
    uint64_t number;
    unsigned holders;
    struct task_files files;
    struct direct direct;

    ev_io woken;
    void (*wake)(void *context);
};

static void on_woken(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct channel *channel = CONTAINER_OF(watcher, struct channel, woken);
    eventfd_t count;

    (void)loop, (void)events;
    /* Workers share its O_NONBLOCK, and so could clear that and then drain it. */
    if (channel->files.limits.sandbox)
        preadv2(watcher->fd, &(struct iovec){&count, sizeof count}, 1, -1, RWF_NOWAIT);
    else
        eventfd_read(watcher->fd, &count);
    channel->wake(watcher->data);
}

struct channel *channel_open(const struct manifest *manifest, struct descriptors *budget,
                             struct job_thread *thread, void (*wake)(void *), void *context,
                             struct error *error)
{
    static uint64_t opened;
    struct channel *channel = sparse_calloc(sizeof *channel);

    if (!channel) {
        error_set(error, "out of memory");
        return NULL;
    }
    channel->number = ++opened;
    channel->holders = 1;
    channel->direct.files = &channel->files;
    channel->wake = wake;
    if (!task_files_open(&channel->files, manifest, budget, thread, error)) {
        channel_release(channel);
        return NULL;
    }
    ev_io_init(&channel->woken, on_woken, channel->files.wake_fd, EV_READ);
    channel->woken.data = context;
    ev_io_start(thread->loop, &channel->woken);
    return channel;
}

/* Callers have been sent away from one that has moved, and a gate never calls them back. */
struct channel *channel_share(struct channel *channel, const struct manifest *manifest)
{
    struct task_limits limits = task_files_limits(manifest);

    if (channel->direct.gate == GATE_MOVED ||
        memcmp(&limits, &channel->files.limits, sizeof limits) != 0)
        return NULL;
    channel->holders++;
    return channel;
}

void channel_release(struct channel *channel)
{
    if (--channel->holders > 0)
        return;
    ev_io_stop(channel->files.thread->loop, &channel->woken);
    task_files_close(&channel->files);
    direct_free(&channel->direct);
    free(channel);
}

void channel_tick(struct channel *channel)
{
    /* First, since that tells whether a page has been used since it was last trimmed. */
    direct_trim(&channel->direct);
    direct_tick(&channel->direct);
}

void channel_mend(struct channel *channel, uint32_t slot, uint32_t nodes)
{
    struct task_file *file = channel->files.file;

    file->magic = TASK_FILE_MAGIC;
    file->version = TASK_FILE_VERSION;
    file->limits = channel->files.limits;
    STORE_RELAXED(&file->slot, slot);
    STORE_RELAXED(&file->nodes, nodes);
    STORE_RELAXED(&file->has_guests, channel->files.guests_ever > 0);
}

const struct segment *channel_mailbox(const struct channel *channel)
{
    return channel->files.limits.sandbox ? &channel->files.mailbox : NULL;
}

void channel_serve_ring(struct channel *channel, struct dispatch *dispatch)
{
    dispatch_use_files(dispatch, channel->files.file, channel->files.bells);
}

void channel_count_into(struct channel *channel, struct outcomes *outcomes)
{
    direct_count_into(&channel->direct, outcomes);
}

void channel_gather(struct channel *channel)
{
    direct_gather(&channel->direct);
}

struct paths channel_paths(struct channel *channel, struct dispatch *dispatch)
{
    return (struct paths){&channel->direct, dispatch};
}

void channel_watch_inbox(struct channel *channel)
{
    STORE_ORDERED(&channel->files.file->inbox_has_holes, 1);
}

void channel_give_descriptors(struct channel *channel, int *fds)
{
    task_files_restock(&channel->files);
    if (channel_mailbox(channel))
        fds[MESH_NATIVE_MAILBOX_FD] = channel->files.mailbox.fd;
    fds[TASK_FILE_FD] = channel->files.tasks.fd;
    fds[TASK_FILE_WAKE_FD] = channel->files.wake_fd;
    fds[TASK_FILE_SHELF_FD] = channel->files.shelf[1];
}

struct process_words *channel_process_words(struct channel *channel, struct node_range nodes)
{
    return &channel->files.file->processes[nodes.process];
}

void channel_begin_run(struct channel *channel, struct node_range nodes, uint64_t output_pipe)
{
    memset(channel_process_words(channel, nodes), 0, sizeof(struct process_words));
    direct_begin_run(&channel->direct, nodes.first, nodes.count);
    if (nodes.count == 1)
        channel->files.file->node_words[nodes.first].output_pipe = output_pipe;
}

void channel_halt(struct channel *channel, struct node_range nodes)
{
    STORE_ORDERED(&channel_process_words(channel, nodes)->halt, 1);
    mesh_doorbell_wake_all(&channel->files.bells->bell);
}

bool channel_nodes_are_sound(const struct channel *channel, struct node_range nodes)
{
    return direct_nodes_are_sound(&channel->direct, nodes.first, nodes.count);
}

void channel_reset_bell(struct channel *channel)
{
    for (size_t i = 0; i < DOORBELL_WORDS; i++)
        STORE_ORDERED(&channel->files.bells->bell.nodes[i], 0);
}

void channel_end_run(struct channel *channel, struct node_range nodes, bool died, bool others_run)
{
    direct_end_run(&channel->direct, nodes.first, nodes.count);
    if (died)
        direct_recover(&channel->direct);
    if (!others_run)
        return;
    /* A caller may have counted on one of these nodes, so the others look in their place. */
    for (uint32_t node = nodes.first; node < nodes.first + nodes.count; node++)
        mesh_doorbell_leave(&channel->files.bells->bell, node);
    mesh_doorbell_wake_all(&channel->files.bells->bell);
}

bool channel_lease(struct channel *channel, struct lessee lessee, size_t wanted,
                   Meshpb__Lease *lease, struct frame_files *files, struct error *error)
{
    struct user_pages *user = lessee.admin
                                  ? task_files_admins(&channel->files)
                                  : task_files_guest(&channel->files, lessee.caller.uid, error);

    if (!user)
        return false;
    errno = 0;
    lease->n_pages =
        direct_lease(&channel->direct, user, lessee.number, lessee.is_first, lease->pages, wanted);
    if (lease->n_pages == 0)
        return errno == ENOMEM
                   ? error_set(error, "out of memory")
                   : error_set(error, "all of its task pages are leased: the limit is %d",
                               TASK_FILE_PAGES);
    for (size_t i = 0; i < lease->n_pages; i++)
        direct_name_caller(&channel->direct, lease->pages[i], lessee.caller);
    if (lessee.is_first)
        *files = (struct frame_files){
            user->notes ? 3 : 2,
            {user->segment.fd, channel->files.bell_segment.fd, user->note_segment.fd}};
    return true;
}

void channel_end_lease(struct channel *channel, uint64_t lessee)
{
    direct_release(&channel->direct, lessee);
}

static void queue_page(struct channel *channel, uint32_t index, uint32_t limit_ms)
{
    struct page *page = direct_page(&channel->direct, index);
    struct page_note *note = direct_note(&channel->direct, index);

    if (note) {
        mesh_note_take(note, page);
        note->deadline = CLOCK_NEVER;
        note->limit_ms = limit_ms;
        mesh_note_queue(note, page, channel->files.bells, index);
    } else {
        mesh_page_queue(page, channel->files.bells, index);
    }
    mesh_doorbell_wake_all(&channel->files.bells->bell);
}

struct page *channel_submit(struct channel *channel, const struct call *call, struct error *error)
{
    const struct lessee ourselves = {.number = UINT64_MAX, .admin = true, .is_first = true};
    bool in_area = call->len > PAGE_SMALL_BYTES;
    struct frame_files files = {0};
    uint32_t index;

    if (!channel_lease(channel, ourselves, 1, &(Meshpb__Lease){.pages = &index}, &files, error))
        return NULL;
    struct page *page = direct_page(&channel->direct, index);
    uint64_t off = in_area
                       ? mesh_page_area(&channel->files.limits, index).off
                       : offsetof(struct page_file, pages[0].request) + PAGE_BYTES * (size_t)index;
    mesh_page_take(page);
    if (call->len > 0 &&
        pwrite(files.fds[0], call->body, call->len, (off_t)off) != (ssize_t)call->len) {
        error_errno(error, "cannot write the request");
        return NULL;
    }
    page->deadline = CLOCK_NEVER;
    page->seed = call->seed;
    page->op = call->op;
    page->arg = call->arg;
    page->request_len = (uint32_t)call->len;
    page->flags =
        (call->kind == CALL_REQUEST ? PAGE_IS_REQUEST : 0U) | (in_area ? PAGE_REQUEST_IN_AREA : 0U);
    page->bell_page = index;
    page->limit_ms = call->limit_ms;
    queue_page(channel, index, call->limit_ms);
    return page;
}

void channel_set_gate(struct channel *channel, enum gate gate)
{
    direct_set_gate(&channel->direct, gate);
}

enum gate channel_gate(const struct channel *channel)
{
    return channel->direct.gate;
}

uint64_t channel_number(const struct channel *channel)
{
    return channel->number;
}

uint64_t channel_done(struct channel *channel)
{
    direct_count(&channel->direct);
    return channel->direct.done;
}

size_t channel_waiting(const struct channel *channel)
{
    return direct_waiting(&channel->direct);
}

bool channel_has_callers(const struct channel *channel)
{
    return direct_has_callers(&channel->direct);
}

bool channel_callers_have_stirred(const struct channel *channel)
{
    return direct_callers_have_stirred(&channel->direct);
}
