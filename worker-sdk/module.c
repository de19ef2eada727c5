#include "worker-sdk/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/auxv.h>

static void *pointer_to(uintptr_t address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

bool mesh_sdk_find_module(uintptr_t address, struct module *module)
{
    struct dl_find_object found;

    if (_dl_find_object(pointer_to(address), &found) != 0)
        return false;
    *module = (struct module){found.dlfo_link_map, found.dlfo_map_start};
    return true;
}

static bool is_executable(const struct module *module)
{
    return !module->map->l_name || !module->map->l_name[0];
}

const char *mesh_sdk_module_path(const struct module *module)
{
    if (!is_executable(module))
        return module->map->l_name;
    /* Under #!, AT_EXECFN is the script. After a search of PATH, argv[0] is a bare name. */
    return program_invocation_name[0] == '/' ? program_invocation_name
                                             : pointer_to(getauxval(AT_EXECFN));
}

/* Returns how many there are. */
static size_t find_segments(const struct module *module, const ElfW(Phdr) * *segments)
{
    const ElfW(Ehdr) *header = module->start;

    /* Its `start` may be that of any of its segments. */
    if (is_executable(module)) {
        *segments = pointer_to(getauxval(AT_PHDR));
        return getauxval(AT_PHNUM);
    }
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return 0;
    *segments = pointer_to((uintptr_t)header + header->e_phoff);
    return header->e_phnum;
}

static size_t round_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit * unit;
}

static size_t search_notes(uintptr_t start, const ElfW(Phdr) * segment, const uint8_t **id)
{
    size_t unit = segment->p_align == 8 ? 8 : 4;

    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment->p_memsz;) {
        const ElfW(Nhdr) *note = pointer_to(start + at);
        size_t contents = round_up(at + sizeof *note + note->n_namesz, unit);

        if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof ELF_NOTE_GNU &&
            memcmp(note + 1, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
            *id = pointer_to(start + contents);
            return note->n_descsz;
        }
        at = round_up(contents + note->n_descsz, unit);
    }
    return 0;
}

size_t mesh_sdk_module_build_id(const struct module *module, const uint8_t **id)
{
    const ElfW(Phdr) *segments = NULL;
    size_t count = find_segments(module, &segments), len = 0;

    for (size_t i = 0; i < count && len == 0; i++)
        if (segments[i].p_type == PT_NOTE)
            len = search_notes(module->map->l_addr + segments[i].p_vaddr, &segments[i], id);
    return len;
}
