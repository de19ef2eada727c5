#include "daemon/calls/trim.h"

#include "abi/areas.h"
#include "base/array.h"

#include <stdlib.h>

struct trim {
    struct job job;
    struct trimmer *trimmer; /* NULL once the program has gone */
    struct direct *direct;
    struct task_limits limits;
    size_t count;
    struct borrowed {
        uint32_t index, keep;
        int fd;
    } pages[TASK_FILE_PAGES];
};

static void punch_areas(struct job *job)
{
    const struct trim *trim = CONTAINER_OF(job, struct trim, job);

    for (const struct borrowed *page = trim->pages; page < trim->pages + trim->count; page++) {
        struct page_area area = mesh_page_area(&trim->limits, page->index);
        uint64_t response = area.off + area.request_bytes;

        mesh_area_punch(page->fd, area.off, response);
        mesh_area_punch(page->fd, response + page->keep, response + area.response_bytes);
    }
}

static void return_areas(struct job *job)
{
    struct trim *trim = CONTAINER_OF(job, struct trim, job);

    for (size_t i = 0; trim->trimmer && i < trim->count; i++) {
        trim->direct->records[trim->pages[i].index].is_borrowed = false;
        mesh_page_return_area(direct_page(trim->direct, trim->pages[i].index));
    }
    if (trim->trimmer)
        trim->trimmer->under_way = NULL;
    free(trim);
}

static struct trim *new_trim(struct trimmer *trimmer, struct direct *direct)
{
    struct trim *trim = malloc(sizeof *trim);

    if (trim)
        *trim = (struct trim){.job = {.work = punch_areas, .done = return_areas},
                              .trimmer = trimmer,
                              .direct = direct,
                              .limits = direct->files->limits};
    return trim;
}

void trimmer_tick(struct trimmer *trimmer, struct direct *direct)
{
    struct trim *trim = NULL;

    if (area_bytes(mesh_page_area(&direct->files->limits, 0)) == 0)
        return;
    for (uint32_t i = 0, keep; i < direct->count; i++) {
        struct page_record *record = &direct->records[i];
        struct page *page = direct_page(direct, i);
        uint32_t use = page && !record->is_borrowed ? LOAD_RELAXED(&page->use) : record->seen_use;
        bool idle = use == record->seen_use;

        record->seen_use = use;
        record->is_trimmed &= idle;
        if (!page || !idle || record->is_trimmed || trimmer->under_way ||
            !(trim || (trim = new_trim(trimmer, direct))) ||
            !mesh_page_borrow_area(page, use, &keep))
            continue;
        record->is_trimmed = record->is_borrowed = true;
        trim->pages[trim->count++] = (struct borrowed){i, keep, record->user->segment.fd};
    }
    if (trim && trim->count > 0)
        job_thread_add(direct->files->thread, &(trimmer->under_way = trim)->job);
    else
        free(trim);
}

void trimmer_close(struct trimmer *trimmer)
{
    if (trimmer->under_way)
        trimmer->under_way->trimmer = NULL;
}
