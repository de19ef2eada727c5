#include "daemon/catalog/loader.h"

#include "base/array.h"

#include <string.h>

static void read_catalogs(struct job *job)
{
    struct scan *scan = CONTAINER_OF(job, struct scan, job);
    const struct supervisor_places *places = &scan->supervisor->places;

    scan->ok = catalog_read(&scan->catalog, places->catalogs, places->catalog_count, &scan->error);
}

static void on_catalogs_read(struct job *job)
{
    struct scan *scan = CONTAINER_OF(job, struct scan, job);

    scan->done(scan);
}

void loader_scan(struct scan *scan, struct supervisor *supervisor, void (*done)(struct scan *))
{
    *scan = (struct scan){.supervisor = supervisor,
                          .job = {.work = read_catalogs, .done = on_catalogs_read},
                          .done = done};
    job_thread_add(&supervisor->host.disk, &scan->job);
}

static void get_image(struct job *job)
{
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);

    if (fetch->known && image_matches(fetch->known, fetch->folder))
        fetch->image = fetch->known;
    else
        fetch->image = image_create(fetch->supervisor->places.images, fetch->folder,
                                    &fetch->remains, &fetch->error);
}

static void on_got_image(struct job *job)
{
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
    struct job_thread *thread = &fetch->supervisor->host.disk;
    struct image *known = fetch->known, *copy = fetch->image != known ? fetch->image : NULL;

    image_release(fetch->remains, thread);
    fetch->done(fetch); /* which may free it, or use it again */
    image_release(known, thread);
    image_release(copy, thread);
}

void loader_fetch(struct fetch *fetch, struct supervisor *supervisor, struct folder *folder,
                  struct image *known, void (*done)(struct fetch *))
{
    *fetch = (struct fetch){.supervisor = supervisor,
                            .job = {.work = get_image, .done = on_got_image},
                            .done = done,
                            .folder = folder,
                            .known = image_hold(known)};
    job_thread_add(&supervisor->host.disk, &fetch->job);
}

bool loader_admits(const struct supervisor *supervisor, const struct folder *folder,
                   struct error *error)
{
    if (supervisor->stopping)
        return error_set(error, "the supervisor is stopping");
    if (folder->state != FOLDER_OK)
        return error_set(error, "%s", folder->problem);
    if (supervisor_find(supervisor, folder->name))
        return error_set(error, "a program of that name is loaded");
    return mailbox_has_room(&supervisor->host.mailbox, &folder->manifest, error);
}

struct program *loader_install(struct supervisor *supervisor, struct image *image,
                               struct error *error)
{
    struct program *program = loader_admits(supervisor, &image->folder, error)
                                  ? supervisor_load(supervisor, image, error)
                                  : NULL;

    if (!program)
        return NULL;
    supervisor_forget_dismissal(supervisor, program_name(program));
    if (program->pool->manifest->autostart)
        program_wish(program, lifecycle_start);
    return program;
}

struct catalog_entry *loader_find_entry(const struct catalog *catalog,
                                        const struct program *program)
{
    const char *path = upgrade_last_offer(program)->folder.path, *name = program_name(program);
    struct catalog_entry *entry;

    /* A manifest that is broken cannot say whose it is. */
    for (size_t i = 0; i < catalog->count; i++) {
        entry = &catalog->entries[i];
        if (!entry->folder.manifest.native && !entry->folder.bare &&
            strcmp(entry->folder.path, path) == 0)
            return entry;
    }
    entry = catalog_find(catalog, name);
    return entry && !entry->folder.bare && strcmp(entry->folder.name, name) == 0 ? entry : NULL;
}
