#include "daemon/program/survey.h"

#include "base/array.h"
#include "base/files.h"

#include <stdio.h>
#include <string.h>

enum {
    SUSPECTS_BYTES = 64 * 1024 /* past this, all are */
};

static struct log *own_log(const struct survey *survey)
{
    return &survey->supervisor->host.logs.own;
}

static bool is_among(const struct buffer *paths, const char *path)
{
    for (size_t at = 0; at < paths->len; at += strlen(paths->data + at) + 1)
        if (files_contain(paths->data + at, path))
            return true;
    return false;
}

static bool is_suspect(const struct survey *survey, const char *path)
{
    return survey->suspects.all || is_among(&survey->suspects.paths, path);
}

/* Or has changed and settled since this survey began, so that only the next knows its manifest. */
static bool is_changing(const struct survey *survey, const char *path)
{
    return watch_is_unsettled(&survey->watch, path) || is_among(&survey->waiting.paths, path);
}

static void check_program(struct survey *survey, struct program *program)
{
    const char *path = upgrade_last_offer(program)->folder.path;
    const struct catalog_entry *entry = loader_find_entry(&survey->scan.catalog, program);
    const struct folder *folder = entry ? &entry->folder : NULL;
    bool changing = is_changing(survey, path);

    if (program->unloading)
        return;
    if (!changing && !folder) {
        log_note(program->log, "%s has left the catalog", path);
        supervisor_unload(program);
    } else if (!changing && folder->state != FOLDER_OK && is_suspect(survey, folder->path)) {
        upgrade_refuse(program, folder->problem);
    }
    if (changing || !folder || folder->state != FOLDER_OK ||
        (!is_suspect(survey, folder->path) && strcmp(folder->path, path) == 0))
        survey->settled_slots |= 1U << program->slot->index;
}

/* A dismissal holds against one version of an autostart program, and not after it has gone. */
static void forget_outdated_dismissals(struct survey *survey)
{
    struct supervisor *supervisor = survey->supervisor;

    for (size_t i = supervisor->dismissed_count; i-- > 0;) {
        const struct folder *folder = &supervisor->dismissed[i]->folder;
        const struct catalog_entry *now = catalog_find(&survey->scan.catalog, folder->name);

        if ((!now || (now->folder.parsed && !now->folder.manifest.autostart)) &&
            !is_changing(survey, folder->path))
            supervisor_forget_dismissal(supervisor, folder->name);
    }
}

static void look_at_next(struct survey *survey);

static void use_image(struct survey *survey, struct fetch *fetch)
{
    struct program *program = supervisor_find(survey->supervisor, survey->name);
    struct image *image = fetch->image;

    if (image && image == fetch->known) {
        if (program)
            upgrade_forget_refusal(program);
    } else if (program) {
        if (image)
            upgrade_to(program, image);
        else
            upgrade_refuse(program, fetch->error.text);
    } else if (!image || (image->folder.manifest.autostart &&
                          !loader_install(survey->supervisor, image, &fetch->error))) {
        log_note(own_log(survey), "cannot load %s: %s", survey->name, fetch->error.text);
    }
}

static void on_fetched(struct fetch *fetch)
{
    struct survey *survey = CONTAINER_OF(fetch, struct survey, fetch);
    bool copied = fetch->image && fetch->image != fetch->known;
    const char *path = copied ? fetch->image->folder.path : fetch->folder->path;

    /* If it began to change again meanwhile, the copy may be of neither version. */
    watch_catch_up(&survey->watch);
    if (!is_changing(survey, path))
        use_image(survey, fetch);
    look_at_next(survey);
}

static bool is_some_programs(const struct survey *survey, const struct folder *folder)
{
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        const struct program *program = survey->supervisor->programs[i];

        if (program && strcmp(upgrade_last_offer(program)->folder.path, folder->path) == 0)
            return true;
    }
    return false;
}

static bool should_load(struct survey *survey, const struct folder *folder)
{
    bool ours = folder->parsed && folder->manifest.native;
    bool suspect = is_suspect(survey, folder->path);
    struct error error;

    /* We cannot tell whether a manifest that does not parse was meant to start, so we say so. */
    if (ours ? !folder->manifest.autostart
             : folder->state != FOLDER_INVALID || is_some_programs(survey, folder))
        return false;
    if (!suspect && supervisor_find_dismissed(survey->supervisor, folder->name))
        return false;
    if (loader_admits(survey->supervisor, folder, &error))
        return true;
    if (suspect)
        log_note(own_log(survey), "cannot load %s: %s", folder->name, error.text);
    return false;
}

/* False if there is nothing to fetch. */
static bool look_at(struct survey *survey, struct folder *folder)
{
    struct supervisor *supervisor = survey->supervisor;
    const struct program *program = supervisor_find(supervisor, folder->name);

    if (is_changing(survey, folder->path))
        return false;
    if (program && program->unloading) {
        if (folder->state == FOLDER_OK && is_suspect(survey, folder->path))
            watch_stir(&survey->watch, folder->path); /* it is back before it has gone */
        return false;
    }
    if (program ? survey->settled_slots >> program->slot->index & 1 || folder->state != FOLDER_OK
                : !should_load(survey, folder))
        return false;
    snprintf(survey->name, sizeof survey->name, "%s", folder->name);
    loader_fetch(&survey->fetch, supervisor, folder,
                 program ? upgrade_last_offer(program)
                         : supervisor_find_dismissed(supervisor, folder->name),
                 on_fetched);
    return true;
}

static void begin_if_needed(struct survey *survey);

static void finish(struct survey *survey)
{
    void (*on_first_done)(struct survey *) = survey->on_first_done;

    catalog_free(&survey->scan.catalog);
    buffer_free(&survey->suspects.paths);
    survey->busy = false;
    survey->on_first_done = NULL;
    for (size_t i = 0; on_first_done && i < MESH_PROG_SLOTS; i++) {
        struct program *program = survey->supervisor->programs[i];

        if (program) {
            program->awaits_catalog = false;
            program->touched = true;
        }
    }
    if (on_first_done)
        on_first_done(survey);
    begin_if_needed(survey);
}

static void look_at_next(struct survey *survey)
{
    const struct catalog *catalog = &survey->scan.catalog;

    while (survey->next < catalog->count && !survey->supervisor->stopping) {
        struct catalog_entry *entry = &catalog->entries[survey->next++];

        if (!entry->shadowed && look_at(survey, &entry->folder))
            return;
    }
    finish(survey);
}

static void on_scanned(struct scan *scan)
{
    struct survey *survey = CONTAINER_OF(scan, struct survey, scan);

    watch_catch_up(&survey->watch);
    survey->last_failed = !scan->ok;
    if (!scan->ok) {
        log_note(own_log(survey), "%s", scan->error.text);
    } else {
        for (size_t i = 0; i < MESH_PROG_SLOTS; i++)
            /* One that was loaded after the catalogs were read may not be in them. */
            if (scan->supervisor->programs[i] &&
                scan->supervisor->programs[i]->number <= survey->loads)
                check_program(survey, scan->supervisor->programs[i]);
        forget_outdated_dismissals(survey);
    }
    look_at_next(survey);
}

static void begin_if_needed(struct survey *survey)
{
    if (survey->busy || (!survey->waiting.all && survey->waiting.paths.len == 0))
        return;
    survey->busy = true;
    survey->suspects = survey->waiting;
    survey->suspects.all |= survey->last_failed;
    survey->waiting = (struct suspects){.paths.limit = SUSPECTS_BYTES};
    survey->next = survey->settled_slots = 0;
    survey->loads = survey->supervisor->host.loads;
    loader_scan(&survey->scan, survey->supervisor, on_scanned);
}

static void on_settled(struct watch *watch, const char *path)
{
    struct survey *survey = CONTAINER_OF(watch, struct survey, watch);

    if (!buffer_append(&survey->waiting.paths, path, strlen(path) + 1))
        survey->waiting.all = true;
    begin_if_needed(survey);
}

void survey_start(struct survey *survey, struct supervisor *supervisor,
                  void (*on_first_done)(struct survey *))
{
    *survey = (struct survey){.supervisor = supervisor, .on_first_done = on_first_done};
    watch_start(&survey->watch, supervisor, on_settled);
    survey_everything(survey);
}

void survey_everything(struct survey *survey)
{
    watch_settle_all(&survey->watch);
    survey->waiting.all = true;
    begin_if_needed(survey);
}
