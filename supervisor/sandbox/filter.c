#include "sandbox/filter.h"

#include "base/array.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define ALLOW  .action = SCMP_ACT_ALLOW
#define REFUSE .action = SCMP_ACT_ERRNO(EPERM)
#define LACK   .action = SCMP_ACT_ERRNO(ENOTSUP)
#define ASK    .action = SCMP_ACT_NOTIFY

#define UNKNOWN SCMP_ACT_ERRNO(ENOSYS)

#define LOW_HALF_OF_ARG(index)                                                                     \
    (offsetof(struct seccomp_data, args) + sizeof(uint64_t) * (index) +                            \
     (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof(uint32_t) : 0))

/* The argument, masked, is any one of the values. A row may say so of several arguments. */
#define BITS(index, bits, ...)                                                                     \
    .args[index] = {(bits), (const uint32_t[]){__VA_ARGS__},                                       \
                    sizeof((uint32_t[]){__VA_ARGS__}) / sizeof(uint32_t)}
#define ONE_OF(index, ...) BITS(index, UINT32_MAX, __VA_ARGS__)

#define NEW_FAMILY                                                                                 \
    (CLONE_PARENT | CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER |  \
     CLONE_NEWPID | CLONE_NEWNET)
#define SOCKET_TYPE 0xf

enum {
    JUDGED_ARGS = 3
};

struct choice {
    uint32_t mask;
    const uint32_t *values;
    size_t count; /* 0 if any value will do */
};

struct row {
    uint32_t action;
    const char *names; /* those that this architecture lacks are passed over */
    unsigned when;     /* the traits that it needs */
    struct choice args[JUDGED_ARGS];
};

/*
 * Whatever no row covers gets ENOSYS, on which libraries fall back to an older way. The first row
 * that names a call decides it.
 */
static const struct row rows[] = {
    /* They touch only the process's own memory. */
    {ALLOW,
     "brk mmap munmap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall "
     "membarrier memfd_create mbind get_mempolicy set_mempolicy pkey_alloc pkey_free "
     "pkey_mprotect"},
    /* It would grow the mapping of a view over the rest of the mailbox. realloc copies instead. */
    {ALLOW, "mremap", FILTER_MANY_CALLS},

    /* They act on descriptors that it already has. */
    {ALLOW, "read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close "
            "close_range dup dup2 dup3 fstat fstatfs getdents getdents64 fsync fdatasync ftruncate "
            "fallocate fadvise64 readahead flock sendfile splice tee copy_file_range"},
    /* Not those that name an owner for signals, or take a lease, or watch a folder. */
    {ALLOW, "fcntl",
     ONE_OF(1, F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETLK, F_SETLK,
            F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_GETPIPE_SZ, F_SETPIPE_SZ,
            F_GET_SEALS, F_ADD_SEALS)},
    /* Others type into a terminal, change a file's attributes or reach a driver. */
    {ALLOW, "ioctl",
     ONE_OF(1, TCGETS, TIOCGWINSZ, TIOCGPGRP, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX)},

    /* Landlock judges these by their paths. */
    {ALLOW,
     "creat execve execveat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link "
     "linkat symlink symlinkat mknod mknodat"},
    /* But it misses a truncation without writing, and an open for neither reading nor writing. */
    {ALLOW, "open",
     BITS(1, O_ACCMODE | O_TRUNC, O_RDONLY, O_WRONLY, O_RDWR, O_WRONLY | O_TRUNC,
          O_RDWR | O_TRUNC)},
    {ALLOW, "openat",
     BITS(2, O_ACCMODE | O_TRUNC, O_RDONLY, O_WRONLY, O_RDWR, O_WRONLY | O_TRUNC,
          O_RDWR | O_TRUNC)},
    /* No loader works without these, though they show what exists. */
    {ALLOW,
     "stat lstat newfstatat statx statfs access faccessat faccessat2 readlink readlinkat getcwd "
     "chdir fchdir umask"},
    /* Landlock has no say in these, so any file of our user's would be open to them. */
    {REFUSE, "truncate chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat "
             "utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"},
    /* Nor in these. Programs expect a file system without attributes, but no other refusal. */
    {LACK, "getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr"},

    /* Waiting, and what is waited on. */
    {ALLOW,
     "futex poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait "
     "epoll_pwait2 eventfd eventfd2 pipe pipe2 signalfd signalfd4 timerfd_create timerfd_settime "
     "timerfd_gettime pidfd_open nanosleep clock_nanosleep pause sched_yield restart_syscall"},
    /* Its own timers and handlers. */
    {ALLOW, "alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun "
            "timer_delete rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend "
            "rt_sigtimedwait sigaltstack"},
    /* Facts that harm nobody. */
    {ALLOW,
     "clock_gettime clock_getres gettimeofday time times getrandom getcpu uname sysinfo getpid "
     "gettid getppid getpgid getpgrp getsid getuid geteuid getresuid getgid getegid getresgid "
     "getgroups capget getrlimit getrusage getpriority sched_getaffinity sched_getparam "
     "sched_getscheduler sched_get_priority_max sched_get_priority_min"},

    /* Threads and children, which inherit all of this. clone3 hides its flags, so it gets ENOSYS.
     */
    {ALLOW,
     "fork vfork exit exit_group wait4 waitid set_tid_address set_robust_list rseq arch_prctl"},
    {ALLOW, "clone", BITS(0, NEW_FAMILY, 0)},
    /* With no capability they change nothing, but posix_spawn and shells call them. */
    {ALLOW, "setuid setgid setreuid setregid setresuid setresgid"},
    /* Only on itself, which is pid 0. */
    {ALLOW, "setrlimit"},
    {ALLOW, "prlimit64 sched_setaffinity sched_setparam sched_setscheduler", ONE_OF(0, 0)},
    {ALLOW, "setpriority", ONE_OF(0, PRIO_PROCESS), ONE_OF(1, 0)},
    {ALLOW, "prctl",
     ONE_OF(0, PR_SET_NAME, PR_GET_NAME, PR_SET_PDEATHSIG, PR_GET_PDEATHSIG, PR_SET_DUMPABLE,
            PR_GET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS,
            PR_GET_NO_NEW_PRIVS, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK, PR_SET_VMA, PR_GET_SECCOMP,
            PR_CAPBSET_READ, PR_SVE_GET_VL)},
    /* A template's forks make a group and confine themselves further. A listener could overrule
       ours. */
    {ALLOW, "setpgid", ONE_OF(0, 0), ONE_OF(1, 0)},
    {ALLOW, "landlock_create_ruleset landlock_add_rule landlock_restrict_self"},
    {ALLOW, "seccomp", BITS(1, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0)},

    /* Landlock, or else signals.c, sees to it that the target is its own. */
    {ALLOW, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", FILTER_SCOPED},
    {ASK, "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", FILTER_REFEREED},

    /* A connected pair reaches nobody else. One of datagrams could send to any address. */
    {ALLOW, "socketpair", ONE_OF(0, AF_UNIX), BITS(1, SOCKET_TYPE, SOCK_STREAM, SOCK_SEQPACKET)},
    {ALLOW, "sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg shutdown getsockname getpeername "
            "getsockopt setsockopt"},
    /* Never AF_UNIX, and so never the control socket. Rarer protocols would load kernel modules. */
    {ALLOW, "socket", FILTER_NETWORK, ONE_OF(0, AF_INET, AF_INET6),
     BITS(1, SOCKET_TYPE, SOCK_STREAM, SOCK_DGRAM), ONE_OF(2, 0, IPPROTO_TCP, IPPROTO_UDP)},
    {ALLOW, "connect bind listen accept accept4", FILTER_NETWORK},
    {REFUSE, "socket connect bind listen accept accept4", FILTER_NO_NETWORK},

    /* Refused in any case. EPERM says that this is no accident. */
    {REFUSE,
     "ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp setsid unshare setns mount "
     "umount2 chroot pivot_root bpf perf_event_open userfaultfd io_uring_setup keyctl add_key "
     "request_key shmget shmat semget msgget mq_open inotify_init inotify_init1 fanotify_init"},
};

struct code {
    struct sock_filter steps[BPF_MAXINSNS];
    size_t count;
    bool is_too_long;
};

/* Returns the step, so that where it jumps to can be filled in later. */
static struct sock_filter *add_step(struct code *code, uint16_t operation, uint32_t operand)
{
    if (code->count == ARRAY_LEN(code->steps))
        code->is_too_long = true;
    else
        code->count++;
    code->steps[code->count - 1] = (struct sock_filter)BPF_STMT(operation, operand);
    return &code->steps[code->count - 1];
}

static uint32_t distance_to_end(const struct code *code, const struct sock_filter *step)
{
    return (uint32_t)(code->steps + code->count - (step + 1));
}

/* Adds a step that is taken only if none of the comparisons from `first` on has matched. */
static struct sock_filter *add_otherwise(struct code *code, size_t first, uint16_t operation,
                                         uint32_t operand)
{
    struct sock_filter *last = add_step(code, operation, operand);

    for (struct sock_filter *step = &code->steps[first]; step < last; step++) {
        code->is_too_long |= distance_to_end(code, step) > UINT8_MAX;
        step->jt = (uint8_t)distance_to_end(code, step);
    }
    return last;
}

static void require_choice(struct code *code, size_t offset, const struct choice *choice)
{
    add_step(code, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset);
    add_step(code, BPF_ALU | BPF_AND | BPF_K, choice->mask);
    size_t first = code->count;
    for (size_t i = 0; i < choice->count; i++)
        add_step(code, BPF_JMP | BPF_JEQ | BPF_K, choice->values[i]);
    add_otherwise(code, first, BPF_RET | BPF_K, UNKNOWN);
}

/* Another architecture's entry points have other numbers, which the rows would mistake. */
static void require_our_architecture(struct code *code)
{
    add_step(code, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch));
    add_step(code, BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native())->jt = 1;
    add_step(code, BPF_RET | BPF_K, UNKNOWN);
}

static bool compare_with_names(struct code *code, const char *names, struct error *error)
{
    for (const char *next = names; *next; next += strspn(next, " ")) {
        char name[32];
        int len = (int)strcspn(next, " ");

        snprintf(name, sizeof name, "%.*s", len, next);
        next += len;
        int number = seccomp_syscall_resolve_name(name);
        if (number == __NR_SCMP_ERROR)
            return error_set(error, "libseccomp does not know the system call %s", name);
        if (number >= 0)
            add_step(code, BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number);
    }
    return true;
}

/* A call that it names goes no further. Any other goes on, with its number still loaded. */
static bool add_row(struct code *code, const struct row *row, struct error *error)
{
    size_t first = code->count;

    if (!compare_with_names(code, row->names, error))
        return false;
    struct sock_filter *pass_by = add_otherwise(code, first, BPF_JMP | BPF_JA, 0);
    for (size_t i = 0; i < JUDGED_ARGS; i++)
        if (row->args[i].count > 0)
            require_choice(code, LOW_HALF_OF_ARG(i), &row->args[i]);
    add_step(code, BPF_RET | BPF_K, row->action);
    pass_by->k = distance_to_end(code, pass_by);
    return true;
}

bool filter_compile(struct sock_fprog *program, unsigned traits, struct error *error)
{
    struct code code = {0};

    require_our_architecture(&code);
    add_step(&code, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr));
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if ((rows[i].when & traits) == rows[i].when && !add_row(&code, &rows[i], error))
            return false;
    add_step(&code, BPF_RET | BPF_K, UNKNOWN);
    if (code.is_too_long)
        return error_set(error, "its seccomp filter is too long");
    if (!(program->filter = calloc(code.count, sizeof *code.steps)))
        return error_set(error, "out of memory");
    memcpy(program->filter, code.steps, code.count * sizeof *code.steps);
    program->len = (unsigned short)code.count;
    return true;
}
