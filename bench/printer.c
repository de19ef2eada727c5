#include "bench/printer.h"

#include <mesh/worker.h>
#include <unistd.h>

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t count, void *user)
{
    (void)ctx, (void)op, (void)user;
    while (count > 0 && write(STDOUT_FILENO, PRINTER_LINE, sizeof PRINTER_LINE - 1) > 0)
        count--;
    return count == 0 ? MESH_R_NONE : MESH_R_BAD_OP;
}

int main(void)
{
    const mesh_worker_program program = {.task = task};

    mesh_worker_run(&program);
}
