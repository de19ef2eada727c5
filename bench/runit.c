#include "bench/runit.h"

#include "bench/child.h"
#include "bench/family.h"
#include "bench/run.h"
#include "bench/unix.h"

#include <unistd.h>

struct tree {
    pid_t root;
    size_t size;
};

static void make_service(const char *folder)
{
    char server[PATH_MAX], run[PATH_MAX];

    run_make_folder(folder);
    run_path(server, "%s/bench/socket-server", run_folders.build);
    run_check(symlink(server, run_path(run, "%s/run", folder)) == 0, "link to the server");
}

static pid_t start(const char *program, const char *folder, const char *socket)
{
    const char *argv[] = {program, folder, NULL};

    child_need(program, "runit");
    int listener = unix_listen(socket);
    pid_t pid = child_exec(argv, listener, -1);
    close(listener);
    return pid;
}

pid_t runit_start_one(const char *name)
{
    char folder[PATH_MAX];

    make_service(run_path(folder, "%s/%s", run_folders.memory, name));
    return start("runsv", folder, name);
}

static bool grown(void *arg)
{
    const struct tree *tree = arg;
    struct family family = {0};

    family_add_tree(&family, tree->root);
    return family.count == tree->size;
}

pid_t runit_start_many(unsigned services)
{
    char folder[PATH_MAX];

    for (unsigned i = 0; i < services; i++)
        make_service(run_path(folder, "%s/service-%u", run_folders.memory, i));

    struct tree tree = {start("runsvdir", run_folders.memory, "services"), 1 + 2 * services};
    run_await(grown, &tree, "runsvdir to start its services");
    return tree.root;
}
