#include "daemon/catalog/wanted.h"

#include "base/files.h"
#include "daemon/catalog/loader.h"

#include <string.h>

static void describe(Meshpb__StoredProgram *out, struct program *program, uint64_t number)
{
    struct state_file *state = &program->host->state;
    const struct pool *pool = program->pool;

    meshpb__stored_program__init(out);
    out->image = state_name(state, pool->image, number);
    out->previous = state_name(state, program->upgrade.previous, number);
    out->offered = state_name(state, program->upgrade.offered, number);
    out->folder = pool->image->folder.path;
    out->wanted = pool->lifecycle.wanted;
    out->nodes = pool->nodes != pool->image->nodes ? pool->nodes : 0;
    out->view_id = program->view_id;
    out->image_repute = pool->image->repute;
    out->previous_repute = program->upgrade.previous ? program->upgrade.previous->repute : 0;
    out->rejects = program->trial.rejects;
    out->n_rejects = program->trial.reject_count;
}

void wanted_save(struct supervisor *supervisor)
{
    Meshpb__StoredProgram programs[MESH_PROG_SLOTS], *program_list[MESH_PROG_SLOTS];
    Meshpb__StoredState stored = MESHPB__STORED_STATE__INIT;
    struct host *host = &supervisor->host;
    char *dismissed[CATALOG_MAX_FOLDERS];

    /* The unloads of a shutdown are nobody's wish. */
    if (supervisor->stopping || supervisor->places.is_private ||
        host->changes == host->state.latest.number)
        return;
    stored.programs = program_list;
    for (size_t i = 0; i < MESH_PROG_SLOTS; i++) {
        if (!supervisor->programs[i] || supervisor->programs[i]->unloading)
            continue;
        describe(&programs[i], supervisor->programs[i], host->changes);
        program_list[stored.n_programs++] = &programs[i];
    }
    stored.dismissed = dismissed;
    for (; stored.n_dismissed < supervisor->dismissed_count; stored.n_dismissed++)
        dismissed[stored.n_dismissed] =
            state_name(&host->state, supervisor->dismissed[stored.n_dismissed], host->changes);
    state_save(&host->state, &stored, host->changes);
}

/* Each is opened once, and held by the state file from then on. NULL if there is none to be had. */
static struct image *find_image(struct supervisor *supervisor, const char *name)
{
    struct host *host = &supervisor->host;
    char path[PATH_MAX];
    struct error error;
    struct image *image;

    if (!name[0] || strchr(name, '/'))
        return NULL;
    LIST_FOREACH (image, &host->state.named, among_named)
        if (strcmp(image_name(image), name) == 0)
            return image;
    if (!files_join(path, supervisor->places.images, name, &error) ||
        !(image = image_open(path, &error))) {
        log_note(&host->logs.own, "cannot use a stored image: %s", error.text);
        return NULL;
    }
    state_name(&host->state, image, host->changes);
    image_release(image, &host->disk);
    return image;
}

static struct program *load_from_catalog(struct supervisor *supervisor, const char *path,
                                         struct error *error)
{
    struct program *program = NULL;
    struct image *remains = NULL;
    struct folder folder;

    if (!folder_read(&folder, path)) {
        error_set(error, "out of memory");
        return NULL;
    }
    struct image *image = loader_admits(supervisor, &folder, error)
                              ? image_create(supervisor->places.images, &folder, &remains, error)
                              : NULL;
    if (image)
        program = loader_install(supervisor, image, error);
    image_release(image, &supervisor->host.disk);
    image_release(remains, &supervisor->host.disk);
    folder_free(&folder);
    return program;
}

static void restore_repute(struct image *image, uint32_t repute)
{
    if (image && repute <= IMAGE_HAS_ANSWERED)
        image_raise_repute(image, (enum image_repute)repute);
}

static void restore(struct supervisor *supervisor, const Meshpb__StoredProgram *stored)
{
    struct host *host = &supervisor->host;
    struct image *image = find_image(supervisor, stored->image);
    struct error error;
    struct program *program = image ? loader_install(supervisor, image, &error)
                                    : load_from_catalog(supervisor, stored->folder, &error);

    if (!program) {
        log_note(&host->logs.own, "cannot load %s again: %s", stored->folder, error.text);
        return;
    }
    program_await_catalog(program, true);
    struct image *previous = find_image(supervisor, stored->previous);
    struct image *offered = image ? find_image(supervisor, stored->offered) : NULL;
    upgrade_set_images(program, previous, offered ? offered : program->pool->image);
    restore_repute(image, stored->image_repute);
    restore_repute(previous, stored->previous_repute);
    for (size_t i = 0; i < stored->n_rejects; i++)
        trial_reject(&program->trial, stored->rejects[i]);
    if (stored->nodes != 0 && !program_scale(program, stored->nodes, &error))
        log_note(program->log, "cannot scale it to %u nodes again: %s", stored->nodes, error.text);
    /* Any other view starts afresh here, and must never pass for one that was saved earlier. */
    if (program->pool->manifest->persist)
        program_restore_view_id(program, stored->view_id);
    persist_resume(program);
    program_wish(program, stored->wanted ? lifecycle_start : lifecycle_stop);
}

static bool is_stored(const char *name, void *context)
{
    const Meshpb__StoredState *stored = context;

    for (size_t i = 0; stored && i < stored->n_programs; i++) {
        const Meshpb__StoredProgram *program = stored->programs[i];

        if (strcmp(program->image, name) == 0 || strcmp(program->previous, name) == 0 ||
            strcmp(program->offered, name) == 0)
            return true;
    }
    for (size_t i = 0; stored && i < stored->n_dismissed; i++)
        if (strcmp(stored->dismissed[i], name) == 0)
            return true;
    return false;
}

bool wanted_restore(struct supervisor *supervisor, struct error *error)
{
    Meshpb__StoredState *stored;

    if (!state_read(&supervisor->host.state, &stored, error))
        return false;
    image_sweep(supervisor->places.images, is_stored, stored);
    if (!stored)
        return true;

    /* The file that is there counts as the first version, and keeps its images until the next. */
    host_note_change(&supervisor->host);
    for (size_t i = 0; i < stored->n_dismissed; i++)
        supervisor_dismiss(supervisor, find_image(supervisor, stored->dismissed[i]));
    for (size_t i = 0; i < stored->n_programs; i++)
        restore(supervisor, stored->programs[i]);
    host_note_change(&supervisor->host);
    record_free(stored);
    return true;
}
