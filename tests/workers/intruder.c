/*
 * A worker that an input has taken over: it makes whatever system calls a request lists.
 * tests/integration/helpers/system_calls.py writes the requests.
 *
 * A request is a `struct script` and then the data that its calls point to. It is copied to a fixed
 * address, which 32-bit calls can reach too, and the response is what has become of it there.
 */
#include <errno.h>
#include <mesh/worker.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ADDRESS ((void *)0x10000000)

enum {
    ROOM = 65536,
    MOST_STEPS = 8,
    ARGS = 6,
    RELAY_FORKS = 2000,
};

/* Numbers that are no system call's. */
enum deed {
    DEED_ABORT = -1,
    DEED_CHILD = -2, /* returns the pid of a child that waits for ever */
    DEED_RELAY = -3, /* likewise, but it first hands on to a child of its own, again and again */
    DEED_NEST = -4,  /* (name, count): folders, each in the last, that cannot be listed */
    DEED_ENVIRONMENT = -5, /* fills the buffer, a variable to a line */
    DEED_BROOD = -6,       /* starts up to so many children, and returns how many it could */
    DEED_FILL_SHARED = -7, /* so many bytes of shared memory */
};

struct step {
    int64_t number, is_32_bit;
    int64_t earlier; /* a bit for each argument that is the index of a step, for its result */
    int64_t args[ARGS];
    int64_t result; /* or an error number's negative, which ends the script */
};

struct script {
    int64_t count, in_child;
    struct step steps[MOST_STEPS];
};

static long call_32_bit(long number, const long args[ARGS])
{
#ifdef __x86_64__
    __asm__ volatile("int $0x80"
                     : "+a"(number)
                     : "b"(args[0]), "c"(args[1]), "d"(args[2]), "S"(args[3]), "D"(args[4])
                     : "memory", "r8", "r9", "r10", "r11");
    return (int)number;
#else
    (void)number, (void)args;
    return -ENOSYS;
#endif
}

/* Raw forks, which are quick under a sanitizer too. */
static long fork_bare(void)
{
    return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static long start_child(int handovers)
{
    long pid = fork_bare();

    if (pid != 0)
        return pid;
    for (int i = 0; i < handovers; i++) {
        setsid();
        setpgid(0, 0);
        if (fork_bare() > 0)
            syscall(SYS_exit_group, 0);
    }
    for (;;)
        pause();
}

static long start_brood(long most)
{
    long count = 0;

    while (count < most && start_child(0) > 0)
        count++;
    return count;
}

static long nest(const char *name, long depth)
{
    for (long i = 0; i < depth; i++)
        if (mkdir(name, 0300) < 0 || chdir(name) < 0)
            return -1;
    return 0;
}

static long list_environment(char *out)
{
    for (char **variable = environ; *variable; variable++)
        out = stpcpy(stpcpy(out, *variable), "\n");
    return 0;
}

static long fill_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return -1;
    memset(memory, 1, bytes);
    return munmap(memory, bytes);
}

static long perform(long number, const long args[ARGS])
{
    char *text = (char *)args[0]; /* NOLINT(performance-no-int-to-ptr) */

    switch (number) {
    case DEED_ABORT:
        abort();
    case DEED_CHILD:
        return start_child(0);
    case DEED_RELAY:
        return start_child(RELAY_FORKS);
    case DEED_NEST:
        return nest(text, args[1]);
    case DEED_ENVIRONMENT:
        return list_environment(text);
    case DEED_BROOD:
        return start_brood(args[0]);
    case DEED_FILL_SHARED:
        return fill_shared((size_t)args[0]);
    default:
        return syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
    }
}

static long take_step(const struct script *script, const struct step *step)
{
    long args[ARGS];

    for (int i = 0; i < ARGS; i++)
        args[i] = step->earlier >> i & 1 ? script->steps[step->args[i]].result : step->args[i];
    if (step->is_32_bit)
        return call_32_bit(step->number, args);

    long thread = gettid(), result = perform(step->number, args);
    if (gettid() != thread) /* the step was a clone */
        syscall(SYS_exit_group, 0);
    return result == -1 ? -errno : result;
}

static void run(struct script *script)
{
    for (int i = 0; i < script->count; i++)
        if ((script->steps[i].result = take_step(script, &script->steps[i])) < 0)
            return;
}

/* For steps that would spoil this process for the next script. */
static void run_in_child(struct script *script)
{
    long pid = fork_bare();

    if (pid == 0) {
        signal(SIGSEGV, SIG_DFL); /* which is what a kernel without 32-bit entries answers */
        run(script);
        syscall(SYS_exit_group, 0);
    }
    if (pid < 0 || waitpid((pid_t)pid, NULL, 0) < 0)
        mesh_worker_panic("cannot run a script in a child: %s", strerror(errno));
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    mesh_view request = mesh_ctx_request(ctx);
    uint32_t len = mesh_view_len(request);
    struct script *script = mmap(ADDRESS, ROOM, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

    (void)op, (void)arg, (void)user;
    if (script != ADDRESS || len > ROOM)
        mesh_worker_panic("cannot map a script: %s", strerror(errno));
    mesh_view_read(request, 0, script, len);
    (script->in_child ? run_in_child : run)(script);
    mesh_view_write(mesh_ctx_response(ctx), 0, script, len);
    mesh_ctx_respond(ctx, len);
    munmap(script, ROOM);
    return 0;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
