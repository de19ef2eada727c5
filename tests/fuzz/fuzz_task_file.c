/* All that a hostile worker can write to, with the status lines that may back up its story. */
#include "tests/fuzz/damage.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/workers.h"

void fuzz_target(struct input input)
{
    static const struct step steps[] = {{'T', damage_task_file}, {'P', damage_payload},
                                        {'E', damage_shelf},     {'M', damage_mailbox},
                                        {'S', workers_say},      {0}};

    rig_run(input, steps);
}
