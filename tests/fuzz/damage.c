#include "tests/fuzz/damage.h"

#include "abi/areas.h"
#include "tests/fuzz/rig.h"

#include <mesh/abi/exchange.h>
#include <mesh/abi/trace.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define MEMBER(file, name) offsetof(struct file, name), sizeof((struct file *)0)->name

enum {
    PAGES_IN_USE = 8
};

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
    {PAGES, MEMBER(page_file, pages[0]), PAGES_IN_USE},
    {TASKS, MEMBER(task_file, tallies[0]), 4},
    {BELLS, MEMBER(bell_file, yielding), 1},
    {BELLS, MEMBER(bell_file, unserved), 1},
};

/* The page file that has that page, or else the administrators'. */
static const struct segment *page_file_of(struct direct *direct, uint32_t page)
{
    return direct_page(direct, page) ? &direct->records[page].user->segment
                                     : &task_files_admins(direct->files)->segment;
}

static uint8_t *base_of(struct channel *channel, enum file file, uint32_t page)
{
    struct direct *direct = channel_paths(channel, NULL).direct;

    if (file == TASKS)
        return direct->files->tasks.base;
    if (file == BELLS)
        return direct->files->bell_segment.base;
    return page_file_of(direct, page)->base;
}

void damage_task_file(struct input *input)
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

static void damage_range(int fd, uint64_t off, size_t bytes, struct input *input)
{
    uint8_t *base = bytes > 0 ? mesh_area_map(fd, off, bytes) : NULL;

    if (!base)
        return;
    rig_damage(base, bytes, input);
    munmap(base, bytes);
}

void damage_payload(struct input *input)
{
    const struct program *program = rig_choose(input);
    uint32_t page = input_choice(input, PAGES_IN_USE);
    bool is_ring = input_choice(input, 2);

    if (!program || !limits_have_payloads(&rig_files(program->pool)->limits))
        return;
    struct direct *direct = channel_paths(program->pool->channel, NULL).direct;
    const struct task_limits *limits = &direct->files->limits;
    struct page_area area = mesh_page_area(limits, page);
    damage_range(page_file_of(direct, page)->fd, is_ring ? page_ring_off(limits, page) : area.off,
                 is_ring ? STREAM_RING_BYTES : area_bytes(area), input);
}

void damage_shelf(struct input *input)
{
    const struct program *program = rig_choose(input);
    uint32_t way = input_choice(input, 3);
    int number = (int)input_number(input, 1);
    char byte;

    if (!program)
        return;
    int shelf = rig_files(program->pool)->shelf[1];
    rig.is_damaged = true;
    if (way == 0)
        recv(shelf, &byte, 1, MSG_DONTWAIT);
    else if (way == 1)
        shutdown(shelf, number % 3);
    else
        setsockopt(shelf, SOL_SOCKET, SO_PEEK_OFF, &number, sizeof number);
}

/* seeds.py has the same list. */
void damage_mailbox(struct input *input)
{
    const struct program *program = rig_choose(input);

    if (!program)
        return;
    const struct slot *slot = program->slot;
    const struct heap_run runs[] = {
        {0, MESH_H_BYTES},
        {(uint32_t)mesh_prog_entry(slot->index), MESH_PT_BYTES},
        {(uint32_t)mesh_prog_ctl(slot->index), MESH_PROG_CTL_BYTES},
        {(uint32_t)mesh_node_rec(slot->index, 0), MESH_PROG_NODES_BYTES},
        {(uint32_t)mesh_trace_rec(slot->index, 0), MESH_TRACE_BYTES * MESH_TRACE_PER_PROG},
        {MESH_EX_BASE, 0x300},
        {(uint32_t)mesh_prog_ext(slot->index), MESH_PX_BYTES},
        {(uint32_t)mesh_pipe_entry(slot->index), MESH_PP_BYTES},
        {slot->row.entry[WORD(MESH_PT_VIEW_OFF)], slot->manifest->view_bytes},
    };
    struct heap_run part = runs[input_choice(input, ARRAY_LEN(runs))];

    rig_damage(slot_box(slot).base + part.off, part.bytes, input);
}
