#include "daemon/private.h"

#include "abi/passing.h"
#include "base/array.h"
#include "base/files.h"
#include "daemon/control/peer.h"
#include "manifest/tree.h"
#include "proto/private.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

enum {
    LONGEST_STOP_MS = 1000, /* when it stops, nobody is left who wants an answer */
    LONGEST_PARENT = PATH_MAX / 4,
};

static struct folder folder;
static const char *executable; /* if it is not the folder's own */
static char temporary[PATH_MAX], homes[PATH_MAX];

static bool make_temporary_in(const char *parent)
{
    return parent && parent[0] == '/' && strlen(parent) < LONGEST_PARENT &&
           files_join(temporary, parent, "meshvisor-private-XXXXXX", NULL) && mkdtemp(temporary);
}

static void take_temporary_folder(struct options *options)
{
    const char *const parents[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    struct supervisor_places *places = &options->places;

    for (size_t i = 0; i < ARRAY_LEN(parents); i++) {
        if (!make_temporary_in(parents[i]) || !files_join(homes, temporary, GRANTS_HOMES, NULL))
            continue;
        places->images = options->hidden[places->hidden_count++] = temporary;
        places->hidden = options->hidden;
        places->homes = homes;
        return;
    }
    temporary[0] = '\0';
}

static bool read_program(const struct options *options, struct error *error)
{
    if (options->manifest)
        return folder_describe(&folder, options->program, options->manifest, error) &&
               (executable || manifest_has_command(&folder.manifest) ||
                error_set(error, "its manifest has no command"));
    if (!folder_read_alone(&folder, options->program))
        return error_set(error, "out of memory");
    return folder.state == FOLDER_OK || error_set(error, "%s", folder.problem);
}

/* Or it would stop at its first line of output, on a terminal that has `stty tostop`. */
static void keep_writing_in_the_background(void)
{
    sigset_t stop;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTTOU);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

bool private_prepare(struct options *options, struct error *error)
{
    descriptors_close_from(PRIVATE_TIE_FD + 1);
    keep_writing_in_the_background();
    files_forgo_syncs();
    executable = options->executable;
    options->cgroup = "none";
    options->places.crash_budget = 0;
    options->places.log_limits.is_bare = true;
    if (options->program && !read_program(options, error))
        return false;
    /* Its folder is only where its host happens to be. */
    folder.manifest.hides_folder = options->manifest && !executable;
    if (!executable || folder.manifest.sandbox)
        take_temporary_folder(options);
    return options->program || options->places.images ||
           error_set(error, "there is no folder that it can write in; name one with TMPDIR");
}

/* So that a `make` in the folder cannot change the program half-way through a batch. */
static bool copy_program(const char *store, char copy[PATH_MAX])
{
    char from[PATH_MAX], to[PATH_MAX];
    struct statvfs mount;

    return store && statvfs(store, &mount) == 0 && !(mount.f_flag & ST_NOEXEC) &&
           files_join(copy, store, "program.image", NULL) && mkdir(copy, 0700) == 0 &&
           files_join(from, folder.path, folder.target, NULL) &&
           files_join(to, copy, folder.target, NULL) && tree_copy(from, TREE_TARGET, to, NULL);
}

static struct image *make_image(const char *store, struct error *error)
{
    char copy[PATH_MAX], file[PATH_MAX];

    if (executable)
        return image_borrow(&folder, folder.path, executable, error);
    bool is_copied = !manifest_has_command(&folder.manifest) && copy_program(store, copy);
    const char *path = is_copied ? copy : folder.path;
    return image_find_executable(&folder, path, file, error)
               ? image_borrow(&folder, path, file, error)
               : NULL;
}

bool private_load(struct supervisor *supervisor, struct error *error)
{
    struct manifest *manifest = &folder.manifest;

    if (supervisor->places.replay)
        return true;
    manifest->persist = false;
    manifest->stop_ms = (uint32_t)clock_earlier(manifest->stop_ms, LONGEST_STOP_MS);
    /* Nobody would start a pool again, so nothing that its tasks do may make us give it up. */
    manifest->counts_only_starts = executable != NULL;
    supervisor->host.enclosure = executable ? PRIVATE_FIRST_FILE_FD : 0;

    struct image *image = make_image(supervisor->places.images, error);
    struct program *program =
        image && mailbox_has_room(&supervisor->host.mailbox, &image->folder.manifest, error)
            ? supervisor_load(supervisor, image, error)
            : NULL;
    image_release(image, &supervisor->host.disk);
    if (program)
        program_wish(program, lifecycle_start);
    return program != NULL;
}

void private_clean_up(void)
{
    if (temporary[0])
        files_remove_tree(temporary);
}

void private_refuse(const struct error *error)
{
    for (int fd; mesh_take_descriptor(PRIVATE_TIE_FD, &fd) > 0; descriptors_close(&fd))
        peer_refuse(fd, MESHPB__STATUS__FAILED, error->text);
}
