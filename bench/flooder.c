/* The flood row's noisy worker. It pauses itself once it runs, and then prints without end. */
#include <mesh/worker.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

enum {
    LONGEST_LINE = 4096
};

/* `arg` is a line's length. Random digits, since lines that repeat would compress for nothing. */
static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t arg, void *user)
{
    char line[LONGEST_LINE];

    (void)op, (void)user;
    if (arg == 0 || arg > sizeof line)
        return (uint32_t)getpid();
    raise(SIGSTOP);
    do {
        for (uint64_t i = 0, bits = 0; i < arg; i++, bits >>= 4) {
            if (i % 16 == 0)
                bits = mesh_ctx_rand(ctx);
            line[i] = "0123456789abcdef"[bits & 15];
        }
        line[arg - 1] = '\n';
    } while (write(STDOUT_FILENO, line, arg) > 0);
    return MESH_R_NONE;
}

int main(void)
{
    const mesh_worker_program program = {.task = task};

    mesh_worker_run(&program);
}
