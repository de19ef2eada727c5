#include "daemon/mailbox/extension.h"

#include "base/descriptors.h"

#include <string.h>
#include <sys/eventfd.h>

size_t extension_descriptors(const struct manifest *manifest)
{
    return manifest->scratch_bytes > 0 ? 3 : 2;
}

static bool open_parts(struct extension *extension, struct error *error)
{
    uint32_t scratch_bytes = extension->manifest->scratch_bytes;

    extension->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (extension->wake_fd < 0)
        return error_errno(error, "cannot make an eventfd");
    return segment_open(&extension->tasks, SEGMENT_MEMFD, "meshvisor-tasks",
                        sizeof(struct task_file), sizeof(struct task_file), error) &&
           (scratch_bytes == 0 || segment_open(&extension->scratch, SEGMENT_MEMFD,
                                               "meshvisor-scratch", scratch_bytes, 0, error));
}

bool extension_open(struct extension *extension, const struct manifest *manifest,
                    struct error *error)
{
    *extension = (struct extension){
        .manifest = manifest, .tasks = SEGMENT_CLOSED, .scratch = SEGMENT_CLOSED};
    if (!open_parts(extension, error)) {
        extension_close(extension);
        return false;
    }
    extension->file = (struct task_file *)(void *)extension->tasks.base;
    extension_mend(extension);
    return true;
}

void extension_mend(const struct extension *extension)
{
    extension->file->magic = TASK_FILE_MAGIC;
    extension->file->version = TASK_FILE_VERSION;
    extension->file->scratch_bytes = extension->manifest->scratch_bytes;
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

void extension_close(struct extension *extension)
{
    segment_close(&extension->tasks);
    segment_close(&extension->scratch);
    descriptors_close(&extension->wake_fd);
}
