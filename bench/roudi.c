#include "bench/roudi.h"

#include "bench/child.h"
#include "bench/report.h"
#include "bench/run.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* Every iox-roudi holds a flock on this for as long as it runs. */
#define LOCK "/tmp/iox-unique-roudi.lock"

/* Few chunks, so that those in use stay in the cache. */
static const char config[] = "[general]\nversion = 1\n[[segment]]\n"
                             "[[segment.mempool]]\nsize = 128\ncount = 256\n"
                             "[[segment.mempool]]\nsize = 65536\ncount = 4\n";

static pid_t roudi, keeper;
static bool foreign;

/* A lock that we may not even open is another user's. */
static bool another_runs(void)
{
    int fd = open(LOCK, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return errno != ENOENT;
    bool held = flock(fd, LOCK_SH | LOCK_NB) != 0;
    close(fd);
    return held;
}

void roudi_start(void)
{
    char path[PATH_MAX];

    keeper = getpid();
    foreign = another_runs();
    if (foreign || !child_installed("iox-roudi"))
        return;
    run_write_file(run_path(path, "%s/roudi.toml", run_folders.temp), config);
    /* With monitoring it would take the server for dead, which is paused between its turns. */
    const char *argv[] = {"iox-roudi", "-c", path, "-m", "off", "-l", "warning", NULL};
    roudi = child_exec(argv, -1, -1);
}

/* On SIGTERM it would signal its users by id, and they may have been reaped by then. */
void roudi_kill(void)
{
    if (roudi == 0)
        return;
    kill(roudi, SIGKILL);
    waitpid(roudi, NULL, 0);
}

char *roudi_user_name(char out[PATH_MAX], enum roudi_user user)
{
    return run_path(out, "meshvisor-bench-%d-%s", keeper,
                    user == ROUDI_CALLER ? "caller" : "server");
}

static void remove_socket(const char *name)
{
    char path[PATH_MAX];

    unlink(run_path(path, "/tmp/%s", name));
    unlink(run_path(path, "/tmp/%s.lock", name));
}

/* Under the lock: if another iox-roudi has started meanwhile, these names are now its. */
static void remove_shared_files(void)
{
    const struct group *group = getgrgid(getegid());
    int lock = open(LOCK, O_RDONLY | O_CLOEXEC);
    char path[PATH_MAX];

    if (lock < 0)
        return;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
        unlink("/dev/shm/iceoryx_mgmt");
        /* A segment is named after the group that may write it. */
        if (group != NULL)
            unlink(run_path(path, "/dev/shm/%s", group->gr_name));
        remove_socket("roudi");
        unlink(LOCK);
    }
    close(lock);
}

void roudi_remove_files(void)
{
    char name[PATH_MAX];

    if (roudi == 0)
        return;
    remove_socket(roudi_user_name(name, ROUDI_CALLER));
    remove_socket(roudi_user_name(name, ROUDI_SERVER));
    remove_shared_files();
    roudi = 0;
}

/* Going by its output, since a socket at the fixed name could be somebody else's. */
static bool ready(void *arg)
{
    char path[PATH_MAX], text[4096];

    (void)arg;
    run_read_text(run_path(path, "%s/" CHILD_LOG, run_folders.temp), text, sizeof text);
    return strstr(text, "RouDi is ready for clients") != NULL;
}

bool roudi_await(void)
{
    if (foreign) {
        report_skipped("iceoryx, and any target that needs it",
                       "an iox-roudi that we did not start is running, and was left alone");
        return false;
    }
    child_need("iox-roudi", "iceoryx");
    run_await(ready, NULL, "iox-roudi to start");
    return true;
}
