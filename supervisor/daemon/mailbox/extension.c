#include "daemon/mailbox/extension.h"

#include "abi/pages.h"
#include "base/descriptors.h"

#include <string.h>
#include <sys/eventfd.h>

struct task_limits extension_limits(const struct manifest *manifest)
{
    return (struct task_limits){manifest->request_bytes, manifest->response_bytes,
                                manifest->scratch_bytes, manifest->max_tasks};
}

bool extension_open(struct extension *extension, const struct manifest *manifest,
                    struct error *error)
{
    *extension = (struct extension){
        .limits = extension_limits(manifest),
        .tasks = SEGMENT_CLOSED,
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (extension->wake_fd < 0)
        return error_errno(error, "cannot make an eventfd");
    /* A sealed file cannot grow, so it has room for every page's area. It is sparse. */
    if (!segment_open(&extension->tasks, SEGMENT_MEMFD, "meshvisor-tasks",
                      mesh_page_area(&extension->limits, TASK_FILE_PAGES).off,
                      sizeof(struct task_file), error))
        return false;
    extension->file = (struct task_file *)(void *)extension->tasks.base;
    return true;
}

void extension_mend(const struct extension *extension, uint32_t slot, uint32_t nodes)
{
    extension->file->magic = TASK_FILE_MAGIC;
    extension->file->version = TASK_FILE_VERSION;
    extension->file->limits = extension->limits;
    STORE_RELAXED(&extension->file->slot, slot);
    STORE_RELAXED(&extension->file->nodes, nodes);
}

void extension_prepare_run(const struct extension *extension, uint32_t process)
{
    memset(&extension->file->processes[process], 0, sizeof(struct process_words));
}

void extension_halt(const struct extension *extension, uint32_t process)
{
    STORE_ORDERED(&extension->file->processes[process].halt, 1);
    mesh_doorbell_wake_all(&extension->file->bell);
}

void extension_forget_nodes(const struct extension *extension, uint32_t first, uint32_t count)
{
    for (uint32_t node = first; node < first + count; node++)
        mesh_doorbell_leave(&extension->file->bell, node);
    mesh_doorbell_wake_all(&extension->file->bell);
}

void extension_reset_bell(const struct extension *extension)
{
    for (size_t i = 0; i < DOORBELL_WORDS; i++)
        STORE_ORDERED(&extension->file->bell.nodes[i], 0);
}

void extension_close(struct extension *extension, struct lane *lane)
{
    segment_close_later(&extension->tasks, lane);
    descriptors_close(&extension->wake_fd);
}
