// A worker whose main leaves a line in the buffer of std::cout. Each task prints another.
#include <iostream>
#include <mesh/worker.h>

namespace
{

uint32_t task(const mesh_worker_ctx * /*ctx*/, uint32_t /*op*/, uint32_t arg, void * /*user*/)
{
    std::cout << "line " << arg << std::endl;
    return 0;
}

} // namespace

int main()
{
    const mesh_worker_program program = {nullptr, task, nullptr};

    std::ios::sync_with_stdio(false);
    std::cout << "buffered in main\n";
    mesh_worker_run(&program);
}
