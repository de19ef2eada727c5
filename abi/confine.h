/* The two steps into a sandbox that both the host's children and a template's forks take. */
#ifndef ABI_CONFINE_H
#define ABI_CONFINE_H

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Enters a new Landlock domain, inside any that we are in. Nothing in it can trace a process that
 * is not, or reach that one's memory and descriptors through /proc. Both fail with errno.
 */
static inline bool mesh_confine_to(int rules)
{
    return syscall(SYS_landlock_restrict_self, rules, 0) == 0;
}

/*
 * Keeps all our descendants in our process group, so that one signal ends them however fast they
 * fork. The main filter cannot, since each fork of a template has to make its group first.
 */
static inline bool mesh_confine_to_group(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setpgid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
                   &(struct sock_fprog){sizeof code / sizeof *code, code}) == 0;
}

#endif
