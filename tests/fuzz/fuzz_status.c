/* What a worker writes to its pipes: status lines and output, at any point of its life. */
#include "tests/fuzz/rig.h"
#include "tests/fuzz/workers.h"

void fuzz_target(struct input input)
{
    static const struct step steps[] = {
        {'S', workers_say}, {'O', workers_print}, {'X', workers_close_pipe}, {0}};

    rig_run(input, steps);
}
