#include "daemon/program/loader.h"

#include "base/array.h"

#include <stdio.h>

static void read_catalogs(struct job *job)
{
    struct scan *scan = CONTAINER_OF(job, struct scan, job);
    const struct supervisor_places *places = &scan->supervisor->places;

    scan->ok = catalog_read(&scan->catalog, places->catalogs, places->catalog_count, &scan->error);
    if (!scan->ok)
        scan->catalog = (struct catalog){0};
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
    lane_add(&supervisor->host.disk, &scan->job);
}

/* Asked before the copy, so that a refusal is quick, and after it, since time has passed. */
static bool should_go_on(struct load *load, const struct folder *folder)
{
    struct supervisor *supervisor = load->supervisor;

    if (supervisor->stopping)
        return error_set(&load->error, "the supervisor is stopping");
    if ((load->program = supervisor_find(supervisor, folder->name)))
        return false;
    if (folder->state != FOLDER_OK)
        return error_set(&load->error, "%s", folder->problem);
    return mailbox_has_room(&supervisor->host.mailbox, &folder->manifest, &load->error);
}

static void copy_image(struct job *job)
{
    struct load *load = CONTAINER_OF(job, struct load, job);

    load->image = image_create(load->supervisor->places.images, load->folder, &load->error);
}

static bool install(struct load *load)
{
    struct program *program = program_load(&load->supervisor->host, load->image, &load->error);

    if (!program)
        return false;
    load->program = load->supervisor->programs[program->slot->index] = program;
    if (program->crew->manifest->autostart)
        program_wish(program, lifecycle_start);
    return true;
}

static void on_image_copied(struct job *job)
{
    struct load *load = CONTAINER_OF(job, struct load, job);

    if (load->image && should_go_on(load, &load->image->folder))
        install(load);
    image_release(load->image, &load->supervisor->host.disk);
    load->done(load);
}

void loader_load(struct load *load, struct supervisor *supervisor, struct folder *folder,
                 void (*done)(struct load *))
{
    *load = (struct load){.supervisor = supervisor,
                          .job = {.work = copy_image, .done = on_image_copied},
                          .done = done,
                          .folder = folder};
    if (should_go_on(load, folder))
        lane_add(&supervisor->host.disk, &load->job);
    else
        done(load);
}

static void load_next(struct autostart *autostart);

static void on_autoloaded(struct load *load)
{
    struct autostart *autostart = CONTAINER_OF(load, struct autostart, load);

    if (!load->program)
        log_note(&load->supervisor->host.logs.own, "cannot load %s: %s", autostart->name,
                 load->error.text);
    load_next(autostart);
}

static void load_next(struct autostart *autostart)
{
    struct supervisor *supervisor = autostart->scan.supervisor;
    struct catalog *catalog = &autostart->scan.catalog;

    while (autostart->next < catalog->count && !supervisor->stopping) {
        struct catalog_entry *entry = &catalog->entries[autostart->next++];
        struct folder *folder = &entry->folder;
        bool ours = folder->parsed && folder->manifest.native;

        /* We cannot tell whether a manifest that does not parse was meant to start, so we say so.
         */
        if (entry->shadowed ||
            !(ours ? folder->manifest.autostart : folder->state == FOLDER_INVALID))
            continue;
        snprintf(autostart->name, sizeof autostart->name, "%s", folder->name);
        loader_load(&autostart->load, supervisor, folder, on_autoloaded);
        return;
    }
    catalog_free(catalog);
    autostart->done(autostart);
}

static void on_scanned(struct scan *scan)
{
    if (!scan->ok)
        log_note(&scan->supervisor->host.logs.own, "%s", scan->error.text);
    load_next(CONTAINER_OF(scan, struct autostart, scan));
}

void loader_autostart(struct autostart *autostart, struct supervisor *supervisor,
                      void (*done)(struct autostart *))
{
    *autostart = (struct autostart){.done = done};
    loader_scan(&autostart->scan, supervisor, on_scanned);
}
