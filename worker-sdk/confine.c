/*
 * What a fork of a sandboxed template adds to the confinement that it has inherited. All of it
 * happens before the fork has seen a call.
 */
#include "abi/confine.h"

#include "worker-sdk/template.h"

#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/native.h>
#include <string.h>
#include <sys/mman.h>

static int rules = -1;

void mesh_sdk_take_rules(int fd)
{
    rules = fd;
}

bool mesh_sdk_confine(bool is_last)
{
    /* Whoever holds the rules can add to them. */
    return rules < 0 || (mesh_confine_to(rules) && (!is_last || close(rules) == 0));
}

static void blank(void *start, size_t bytes)
{
    if (bytes > 0 && mmap(start, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        mesh_worker_panic("cannot let go of the host's memory: %s", strerror(errno));
}

/* The view stays, and a copy of the header and the table. */
static void let_go_of_mailbox(void)
{
    size_t page = (size_t)getpagesize(), off = entry_word(MESH_PT_VIEW_OFF);
    size_t start = off & ~(page - 1),
           end = (off + entry_word(MESH_PT_VIEW_BYTES) + page - 1) & ~(page - 1);
    uint8_t front[MESH_PROG_CTL];

    memcpy(front, mesh_sdk.box.base, sizeof front);
    blank(mesh_sdk.box.base, start);
    blank(mesh_sdk.box.base + end, MESH_MAILBOX_BYTES - end);
    memcpy(mesh_sdk.box.base, front, sizeof front);
}

/* They stay taken, or the library might one day write to a file of the task's. */
static void let_go_of_descriptors(void)
{
    const int fds[] = {MESH_NATIVE_MAILBOX_FD,
                       TASK_FILE_FD,
                       TASK_FILE_WAKE_FD,
                       TASK_FILE_SHELF_FD,
                       mesh_sdk.commands,
                       mesh_sdk.files.admins_fd,
                       mesh_sdk.scratch ? TASK_FILE_SCRATCH_FD : TASK_FILE_FD};
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (dup3(nothing, fds[i], O_CLOEXEC) < 0)
            mesh_worker_panic("cannot let go of the host's descriptors: %s", strerror(errno));
    close(nothing);
}

void mesh_sdk_cut_off(uint8_t *control, struct process_words *words)
{
    let_go_of_mailbox();
    let_go_of_descriptors();
    blank(mesh_sdk.files.tasks, sizeof *mesh_sdk.files.tasks);
    munmap(mesh_sdk.files.bells, sizeof *mesh_sdk.files.bells);
    munmap(mesh_sdk.files.admins, sizeof *mesh_sdk.files.admins);
    mesh_sdk.ring.control.base = control;
    mesh_sdk.words = words;
}
