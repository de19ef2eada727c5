#include "daemon/calls/trim.h"

#include "base/array.h"

#include <fcntl.h>
#include <stdlib.h>

struct trim {
    struct job job;
    struct trimmer *trimmer; /* NULL once the program has gone */
    struct task_file *file;
    struct task_limits limits;
    int fd;
    size_t count;
    struct {
        uint32_t index, keep;
    } pages[TASK_FILE_PAGES];
};

static void punch(int fd, uint64_t start, uint64_t end)
{
    if (start < end)
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)start,
                  (off_t)(end - start));
}

static void punch_areas(struct job *job)
{
    const struct trim *trim = CONTAINER_OF(job, struct trim, job);

    for (size_t i = 0; i < trim->count; i++) {
        struct page_area area = mesh_page_area(&trim->limits, trim->pages[i].index);
        uint64_t response = area.off + area.request_bytes;

        punch(trim->fd, area.off, response);
        punch(trim->fd, response + trim->pages[i].keep, response + area.response_bytes);
    }
}

static void return_areas(struct job *job)
{
    struct trim *trim = CONTAINER_OF(job, struct trim, job);

    if (trim->trimmer) {
        for (size_t i = 0; i < trim->count; i++)
            mesh_page_return_area(&trim->file->pages[trim->pages[i].index]);
        trim->trimmer->under_way = NULL;
    }
    free(trim);
}

static struct trim *new_trim(struct trimmer *trimmer, const struct extension *extension)
{
    struct trim *trim = malloc(sizeof *trim);

    if (trim)
        *trim = (struct trim){.job = {.work = punch_areas, .done = return_areas},
                              .trimmer = trimmer,
                              .file = extension->file,
                              .limits = extension->limits,
                              .fd = extension->tasks.fd};
    return trim;
}

void trimmer_tick(struct trimmer *trimmer, struct direct *direct, const struct extension *extension,
                  struct lane *lane)
{
    struct page_area area = mesh_page_area(&extension->limits, 0);
    struct trim *trim = NULL;

    if (trimmer->under_way || area.request_bytes + area.response_bytes == 0)
        return;
    for (uint32_t i = 0, keep; i < direct->count; i++) {
        struct page_record *record = &direct->records[i];
        uint32_t use = LOAD_RELAXED(&direct->file->pages[i].use);
        bool idle = use == record->seen_use;

        record->seen_use = use;
        record->is_trimmed &= idle;
        if (!idle || record->is_trimmed || !(trim || (trim = new_trim(trimmer, extension))) ||
            !mesh_page_borrow_area(&direct->file->pages[i], use, &keep))
            continue;
        record->is_trimmed = true;
        trim->pages[trim->count].index = i;
        trim->pages[trim->count++].keep = keep;
    }
    if (trim && trim->count > 0)
        lane_add(lane, &(trimmer->under_way = trim)->job);
    else
        free(trim);
}

void trimmer_close(struct trimmer *trimmer)
{
    if (trimmer->under_way)
        trimmer->under_way->trimmer = NULL;
}
