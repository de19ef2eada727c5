/* The task file, the bell file and a page file, as a stray pointer or a hostile worker could leave
 * them. */
#include "tests/fuzz/rig.h"

#define MEMBER(file, name) offsetof(struct file, name), sizeof((struct file *)0)->name

enum file {
    TASKS,
    BELLS,
    PAGES
};

/* seeds.py has the same list. Of an array, only the first few are ever in use. */
static const struct part {
    enum file file;
    size_t off, size, count;
} parts[] = {
    {TASKS, 0, offsetof(struct task_file, has_guests) + 4, 1},
    {TASKS, offsetof(struct task_file, host_waiting), 3 * CACHE_LINE, 1},
    {TASKS, MEMBER(task_file, serials[0]), 8},
    {TASKS, MEMBER(task_file, tickets[0]), 16},
    {TASKS, MEMBER(task_file, processes[0]), 4},
    {TASKS, MEMBER(task_file, processes[TASK_FILE_NODES]), 4},
    {TASKS, MEMBER(task_file, node_words[0]), 4},
    {TASKS, MEMBER(task_file, ticket_messages[0]), 16},
    {BELLS, MEMBER(bell_file, bell), 1},
    {BELLS, MEMBER(bell_file, hints), 1},
    {PAGES, MEMBER(page_file, gate), 1},
    {PAGES, MEMBER(page_file, pages[0]), 8},
};

/* Of the page files, the one that has that page, or else the administrators'. */
static uint8_t *base_of(struct channel *channel, enum file file, uint32_t page)
{
    struct direct *direct = channel_paths(channel, NULL).direct;

    if (file == TASKS)
        return direct->files->tasks.base;
    if (file == BELLS)
        return direct->files->bell_segment.base;
    if (direct_page(direct, page))
        return direct->records[page].user->segment.base;
    return task_files_admins(direct->files)->segment.base;
}

/* A program, a part, which of them, and the damage. */
static void damage(struct input *input)
{
    const struct program *program = rig_choose(input);
    const struct part *part = &parts[input_choice(input, ARRAY_LEN(parts))];
    uint32_t which = input_choice(input, part->count);
    size_t size = part->size == PAGE_BYTES
                      ? offsetof(struct page, error.message) + TASK_MESSAGE_BYTES
                      : part->size;

    if (program)
        rig_damage(base_of(program->pool->channel, part->file, which) + part->off +
                       part->size * which,
                   size, input);
}

void fuzz_target(struct input input)
{
    rig_run(input, (const struct step[]){{'T', damage}, {0}});
}
