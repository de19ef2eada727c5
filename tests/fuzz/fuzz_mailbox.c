/* The mailbox, as a worker with a stray pointer could leave it. */
#include "tests/fuzz/damage.h"
#include "tests/fuzz/rig.h"

void fuzz_target(struct input input)
{
    rig_run(input, (const struct step[]){{'M', damage_mailbox}, {0}});
}
