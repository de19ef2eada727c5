#include "daemon/catalog/rescan.h"

#include "base/array.h"
#include "base/files.h"

#include <string.h>

enum {
    SUSPECTS_BYTES = 64 * 1024 /* past this, all are */
};

static struct log *own_log(const struct rescan *rescan)
{
    return &rescan->supervisor->host.logs.own;
}

static bool is_among(const struct buffer *paths, const char *path)
{
    for (size_t at = 0; at < paths->len; at += strlen(paths->data + at) + 1)
        if (files_contain(paths->data + at, path))
            return true;
    return false;
}

static bool is_suspect(const struct rescan *rescan, const char *path)
{
    return rescan->suspects.all || is_among(&rescan->suspects.paths, path);
}

/* Or has changed and settled since this rescan began, so that only the next knows its manifest. */
static bool is_changing(const struct rescan *rescan, const char *path)
{
    return watch_is_unsettled(&rescan->watch, path) || is_among(&rescan->waiting.paths, path);
}

static void check_program(struct rescan *rescan, struct program *program)
{
    const char *path = upgrade_last_offer(program)->folder.path;
    const struct catalog_entry *entry = loader_find_entry(&rescan->scan.catalog, program);
    const struct folder *folder = entry ? &entry->folder : NULL;
    bool changing = is_changing(rescan, path);

    if (program->unloading)
        return;
    if (!changing && !folder) {
        log_note(program->log, "%s has left the catalog", path);
        supervisor_unload(program);
    } else if (!changing && folder->state != FOLDER_OK && is_suspect(rescan, folder->path)) {
        upgrade_refuse(program, folder->problem);
    }
    if (changing || !folder || folder->state != FOLDER_OK ||
        (!is_suspect(rescan, folder->path) && strcmp(folder->path, path) == 0))
        rescan->settled_slots |= 1U << program->slot->index;
}

/* A dismissal holds against one version of an autostart program, and not after it has gone. */
static void forget_outdated_dismissals(struct rescan *rescan)
{
    struct supervisor *supervisor = rescan->supervisor;

    for (size_t i = supervisor->dismissed_count; i-- > 0;) {
        const struct folder *folder = &supervisor->dismissed[i]->folder;
        const struct catalog_entry *now = catalog_find(&rescan->scan.catalog, folder->name);

        if ((!now || (now->folder.parsed && !now->folder.manifest.autostart)) &&
            !is_changing(rescan, folder->path))
            supervisor_forget_dismissal(supervisor, folder->name);
    }
}

static void look_at_next(struct rescan *rescan);

static void use_image(struct rescan *rescan, struct fetch *fetch)
{
    struct program *program = supervisor_find(rescan->supervisor, rescan->name);
    struct image *image = fetch->image;

    if (image && image == fetch->known) {
        if (program)
            upgrade_forget_refusal(program);
    } else if (program) {
        if (image && trial_has_rejected(&program->trial, image))
            upgrade_refuse(
                program,
                "this very build was rolled back for crashing; meshadm upgrade tries it again");
        else if (image)
            upgrade_to(program, image);
        else
            upgrade_refuse(program, fetch->error.text);
    } else if (!image || (image->folder.manifest.autostart &&
                          !loader_install(rescan->supervisor, image, &fetch->error))) {
        log_note(own_log(rescan), "cannot load %s: %s", rescan->name, fetch->error.text);
    }
}

static void on_fetched(struct fetch *fetch)
{
    struct rescan *rescan = CONTAINER_OF(fetch, struct rescan, fetch);
    bool copied = fetch->image && fetch->image != fetch->known;
    const char *path = copied ? fetch->image->folder.path : fetch->folder->path;

    /* If it began to change again meanwhile, the copy may be of neither version. */
    watch_catch_up(&rescan->watch);
    if (!is_changing(rescan, path))
        use_image(rescan, fetch);
    look_at_next(rescan);
}

static bool is_some_programs(const struct rescan *rescan, const struct folder *folder)
{
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        const struct program *program = rescan->supervisor->programs[i];

        if (program && strcmp(upgrade_last_offer(program)->folder.path, folder->path) == 0)
            return true;
    }
    return false;
}

static bool should_load(struct rescan *rescan, const struct folder *folder)
{
    bool ours = folder->parsed && folder->manifest.native;
    bool suspect = is_suspect(rescan, folder->path);
    struct error error;

    /* We cannot tell whether a manifest that does not parse was meant to start, so we say so. */
    if (ours ? !folder->manifest.autostart
             : folder->state != FOLDER_INVALID || is_some_programs(rescan, folder))
        return false;
    if (!suspect && supervisor_find_dismissed(rescan->supervisor, folder->name))
        return false;
    if (loader_admits(rescan->supervisor, folder, &error))
        return true;
    if (suspect)
        log_note(own_log(rescan), "cannot load %s: %s", folder->name, error.text);
    return false;
}

/* False if there is nothing to fetch. */
static bool look_at(struct rescan *rescan, struct folder *folder)
{
    struct supervisor *supervisor = rescan->supervisor;
    const struct program *program = supervisor_find(supervisor, folder->name);

    if (is_changing(rescan, folder->path))
        return false;
    if (program && program->unloading) {
        if (folder->state == FOLDER_OK && is_suspect(rescan, folder->path))
            watch_stir(&rescan->watch, folder->path); /* it is back before it has gone */
        return false;
    }
    if (program ? rescan->settled_slots >> program->slot->index & 1 || folder->state != FOLDER_OK
                : !should_load(rescan, folder))
        return false;
    snprintf(rescan->name, sizeof rescan->name, "%s", folder->name);
    loader_fetch(&rescan->fetch, supervisor, folder,
                 program ? upgrade_last_offer(program)
                         : supervisor_find_dismissed(supervisor, folder->name),
                 on_fetched);
    return true;
}

static void begin_if_needed(struct rescan *rescan);

static void finish(struct rescan *rescan)
{
    void (*on_first_done)(struct rescan *) = rescan->on_first_done;

    catalog_free(&rescan->scan.catalog);
    buffer_free(&rescan->suspects.paths);
    rescan->busy = false;
    rescan->on_first_done = NULL;
    for (size_t i = 0; on_first_done && i < MESH_PROG_SLOTS; i++)
        if (rescan->supervisor->programs[i])
            program_await_catalog(rescan->supervisor->programs[i], false);
    if (on_first_done)
        on_first_done(rescan);
    begin_if_needed(rescan);
}

static void look_at_next(struct rescan *rescan)
{
    const struct catalog *catalog = &rescan->scan.catalog;

    while (rescan->next < catalog->count && !rescan->supervisor->stopping) {
        struct catalog_entry *entry = &catalog->entries[rescan->next++];

        if (!entry->shadowed && look_at(rescan, &entry->folder))
            return;
    }
    finish(rescan);
}

static void on_scanned(struct scan *scan)
{
    struct rescan *rescan = CONTAINER_OF(scan, struct rescan, scan);

    watch_catch_up(&rescan->watch);
    rescan->last_failed = !scan->ok;
    if (!scan->ok) {
        log_note(own_log(rescan), "%s", scan->error.text);
    } else {
        for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
            /* One that was loaded after the catalogs were read may not be in them. */
            if (scan->supervisor->programs[i] &&
                scan->supervisor->programs[i]->number <= rescan->loads)
                check_program(rescan, scan->supervisor->programs[i]);
        forget_outdated_dismissals(rescan);
    }
    look_at_next(rescan);
}

static void begin_if_needed(struct rescan *rescan)
{
    if (rescan->busy || (!rescan->waiting.all && rescan->waiting.paths.len == 0))
        return;
    rescan->busy = true;
    rescan->suspects = rescan->waiting;
    rescan->suspects.all |= rescan->last_failed;
    rescan->waiting = (struct suspects){.paths.limit = SUSPECTS_BYTES};
    rescan->next = rescan->settled_slots = 0;
    rescan->loads = rescan->supervisor->host.loads;
    loader_scan(&rescan->scan, rescan->supervisor, on_scanned);
}

static void on_settled(struct watch *watch, const char *path)
{
    struct rescan *rescan = CONTAINER_OF(watch, struct rescan, watch);

    if (!buffer_append(&rescan->waiting.paths, path, strlen(path) + 1))
        rescan->waiting.all = true;
    begin_if_needed(rescan);
}

void rescan_start(struct rescan *rescan, struct supervisor *supervisor,
                  void (*on_first_done)(struct rescan *))
{
    *rescan = (struct rescan){.supervisor = supervisor, .on_first_done = on_first_done};
    watch_start(&rescan->watch, supervisor, on_settled);
    rescan_everything(rescan);
}

void rescan_everything(struct rescan *rescan)
{
    watch_settle_all(&rescan->watch);
    rescan->waiting.all = true;
    begin_if_needed(rescan);
}
