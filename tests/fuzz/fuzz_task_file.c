/* A task file, as a worker or caller with a stray pointer could leave it. */
#include "tests/fuzz/rig.h"

#define MEMBER(name) offsetof(struct task_file, name), sizeof((struct task_file *)0)->name

/* seeds.py has the same list. Of an array, only the first few are ever in use. */
static const struct part {
    size_t off, size, count;
} parts[] = {
    {0, offsetof(struct task_file, gate) + 4, 1},
    {offsetof(struct task_file, host_waiting), 3 * CACHE_LINE, 1},
    {MEMBER(bell), 1},
    {MEMBER(hints), 1},
    {MEMBER(tickets[0]), 16},
    {MEMBER(processes[0]), 4},
    {MEMBER(processes[TASK_FILE_NODES]), 4},
    {MEMBER(node_words[0]), 4},
    {MEMBER(ticket_messages[0]), 16},
    {MEMBER(pages[0]), 8},
};

/* A program, a part, which of them, and the damage. */
static void damage(struct input *input)
{
    const struct program *program = rig_choose(input);
    const struct part *part = &parts[input_choice(input, ARRAY_LEN(parts))];
    size_t off = part->off + part->size * input_choice(input, part->count);
    size_t size = part->size == PAGE_BYTES
                      ? offsetof(struct page, error.message) + TASK_MESSAGE_BYTES
                      : part->size;

    if (program)
        rig_damage(program->crew->channel->extension.tasks.base + off, size, input);
}

void fuzz_target(struct input input)
{
    rig_run(input, (const struct step[]){{'T', damage}, {0}});
}
