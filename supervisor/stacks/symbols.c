#include "stacks/symbols.h"

#ifdef HAVE_LIBDW

#include "base/array.h"
#include "base/files.h"

#include <ctype.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct symbols {
    Dwfl *session;
    Dwfl_Module *module;
    void *places; /* a tree of those looked up, since many crashes have the same */
};

struct place {
    uint64_t offset;
    size_t count;
    struct source sources[SYMBOLS_MOST_INLINED];
};

/* A function that holds an address, and then each that was inlined into the one before. */
struct nest {
    Dwarf_Addr address;
    size_t count;
    Dwarf_Die functions[SYMBOLS_MOST_INLINED];
};

/* A worker chose the path, and opening a device may do something. */
static int open_regular_file(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

static bool spells(const char *hex, const unsigned char *bytes, size_t len)
{
    if (strlen(hex) != 2 * len)
        return false;
    for (size_t i = 0; i < 2 * len; i++)
        if (hex[i] != "0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15])
            return false;
    return true;
}

static bool is_of_same_build(int fd, Dwfl_Module *module)
{
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    const unsigned char *ours;
    const void *theirs;
    GElf_Addr unused;
    int len = dwfl_module_build_id(module, &ours, &unused);
    bool is_same = elf && len > 0 && dwelf_elf_gnu_build_id(elf, &theirs) == len &&
                   memcmp(ours, theirs, (size_t)len) == 0;

    elf_end(elf);
    return is_same;
}

/* The file that `objcopy --add-gnu-debuglink` named, beside the module or in .debug there. */
static int open_linked_file(Dwfl_Module *module, const char *file, const char *link, char **found)
{
    static const char *const folders[] = {"", ".debug/"};
    const char *slash = strrchr(file, '/');
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        snprintf(path, sizeof path, "%.*s%s%s", slash ? (int)(slash + 1 - file) : 0, file,
                 folders[i], link);
        int fd = open_regular_file(path);
        if (fd >= 0 && is_of_same_build(fd, module) && (*found = strdup(path)))
            return fd;
        if (fd >= 0)
            close(fd);
    }
    return -1;
}

/* Not dwfl_standard_find_debuginfo, which asks debuginfod. */
static int find_debug_file(Dwfl_Module *module, void **user, const char *name, Dwarf_Addr base,
                           const char *file, const char *link, GElf_Word crc, char **found)
{
    int fd = dwfl_build_id_find_debuginfo(module, user, name, base, file, link, crc, found);

    return fd >= 0 || !file || !link ? fd : open_linked_file(module, file, link, found);
}

/* At a bias of 0, so that the module's addresses are the file's. */
static Dwfl_Module *add_module(Dwfl *session, const char *path)
{
    int fd = open_regular_file(path);
    Dwfl_Module *module = fd >= 0 ? dwfl_report_elf(session, path, path, fd, 0, true) : NULL;

    if (fd >= 0 && !module) /* otherwise the session has taken it over */
        close(fd);
    return dwfl_report_end(session, NULL, NULL) == 0 ? module : NULL;
}

static bool has_build_id(Dwfl_Module *module, const char *hex)
{
    const unsigned char *id;
    GElf_Addr unused;
    int len = dwfl_module_getelf(module, &unused) ? dwfl_module_build_id(module, &id, &unused) : 0;

    return len > 0 && spells(hex, id, (size_t)len);
}

struct symbols *symbols_open(const char *path, const char *build_id)
{
    static const Dwfl_Callbacks callbacks = {.find_debuginfo = find_debug_file,
                                             .section_address = dwfl_offline_section_address};
    struct symbols *symbols = calloc(1, sizeof *symbols);

    if (symbols && (symbols->session = dwfl_begin(&callbacks)) &&
        (symbols->module = add_module(symbols->session, path)) &&
        (!build_id[0] || has_build_id(symbols->module, build_id)))
        return symbols;
    symbols_close(symbols);
    return NULL;
}

static bool is_mangled(const char *name)
{
    return name && strncmp(name, "_Z", 2) == 0;
}

/* libstdc++ is loaded only for a C++ name. A machine that runs such a worker will have it. */
static char *demangle(const char *name)
{
    static char *(*cxa_demangle)(const char *name, char *out, size_t *len, int *status);
    void *library = cxa_demangle ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    int status;

    if (library)
        *(void **)&cxa_demangle = dlsym(library, "__cxa_demangle");
    return cxa_demangle ? cxa_demangle(name, NULL, NULL, &status) : NULL;
}

/* What a compiler adds for a part or a copy of a function. Rust and Go have other dots in names. */
static bool is_suffix(const char *text)
{
    static const char *const words[] = {".cold", ".constprop",  ".isra",     ".llvm",
                                        ".part", ".localalias", ".lto_priv", ".__uniq"};

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        size_t len = strlen(words[i]);

        if (strncmp(text, words[i], len) == 0 && strchr(".@", text[len]))
            return true;
    }
    return text[0] == '.' && isdigit((unsigned char)text[1]);
}

static size_t bare_length(const char *name)
{
    size_t len = 0;

    while (name[len] && name[len] != '@' && !is_suffix(name + len))
        len += strncmp(name + len, "..", 2) == 0 ? 2 : 1;
    return len;
}

/* Without a symbol's version or suffix. */
static char *readable(const char *name)
{
    char *bare = name ? strndup(name, bare_length(name)) : NULL;
    char *demangled = is_mangled(bare) ? demangle(bare) : NULL;

    if (!demangled)
        return bare;
    free(bare);
    return demangled;
}

static const char *symbol_at(const struct symbols *symbols, uint64_t offset)
{
    GElf_Off into;
    GElf_Sym symbol;
    const char *name =
        dwfl_module_addrinfo(symbols->module, offset, &into, &symbol, NULL, NULL, NULL);

    /* Otherwise it is only the nearest label. */
    return name && into < symbol.st_size ? name : NULL;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

/* Only a mangled name has the class and the parameters. GCC gives a static function's no DWARF. */
static char *name_function(Dwarf_Die *function, const char *symbol)
{
    const char *linked = text_of(function, DW_AT_linkage_name);
    const char *plain = text_of(function, DW_AT_name);

    if (is_mangled(linked))
        return readable(linked);
    return is_mangled(symbol) || !plain ? readable(symbol) : strdup(plain);
}

/* A function that the linker dropped, as for --gc-sections, is described at address 0 or 1. */
static bool has_range(Dwarf_Die *die, Dwarf_Addr address, bool is_dropped)
{
    Dwarf_Addr base, start, end;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        if (start <= address && address < end && (start <= 1) == is_dropped)
            return true;
    return false;
}

static bool holds(Dwarf_Die *die, Dwarf_Addr address)
{
    return has_range(die, address, false);
}

/* Also gives the bias of its addresses. */
static Dwarf_Die *find_unit(const struct symbols *symbols, uint64_t offset, Dwarf_Addr *bias)
{
    Dwarf_Die *unit = dwfl_module_addrdie(symbols->module, offset, bias);

    if (unit && holds(unit, offset - *bias))
        return unit;
    /* clang leaves its units out of the index. */
    for (unit = NULL; (unit = dwfl_module_nextcu(symbols->module, unit, bias));)
        if (holds(unit, offset - *bias))
            return unit;
    return NULL;
}

static int check_function(Dwarf_Die *function, void *argument)
{
    struct nest *nest = argument;

    if (!holds(function, nest->address))
        return DWARF_CB_OK;
    nest->functions[nest->count++] = *function;
    return DWARF_CB_ABORT;
}

/* Moves `scope` to its child that holds the address. */
static bool descend(Dwarf_Die *scope, Dwarf_Addr address)
{
    int end = dwarf_child(scope, scope);

    while (end == 0 && !holds(scope, address))
        end = dwarf_siblingof(scope, scope);
    return end == 0;
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;

    return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &number) == 0 ? number : 0;
}

/* GCC may split a function and inline the part again, as if it were called where it is named. */
static bool is_part_of(Dwarf_Die *inlined, Dwarf_Die *function)
{
    return text_of(inlined, DW_AT_name) == text_of(function, DW_AT_name) &&
           number_of(inlined, DW_AT_call_line) == number_of(inlined, DW_AT_decl_line) &&
           number_of(inlined, DW_AT_call_column) == number_of(inlined, DW_AT_decl_column);
}

static void find_nest(Dwarf_Die *unit, struct nest *nest)
{
    dwarf_getfuncs(unit, check_function, nest, 0);
    if (nest->count == 0)
        return;
    for (Dwarf_Die scope = nest->functions[0];
         nest->count < SYMBOLS_MOST_INLINED && descend(&scope, nest->address);)
        if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine &&
            !is_part_of(&scope, &nest->functions[nest->count - 1]))
            nest->functions[nest->count++] = scope;
}

/* In full, if the unit says where it was compiled. */
static char *path_in(Dwarf_Die *unit, const char *file)
{
    const char *folder = text_of(unit, DW_AT_comp_dir);
    char *path;

    if (!file || file[0] == '/' || !folder || folder[0] != '/')
        return file ? strdup(file) : NULL;
    return asprintf(&path, "%s/%s", folder, file) < 0 ? NULL : path;
}

static struct source line_at(Dwarf_Die *unit, Dwarf_Addr address)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);
    int line = 0;

    /* libdw sorts a dropped function's rows in among the others, and cannot tell them apart. */
    if (!row || has_range(unit, address, true) || dwarf_lineno(row, &line) != 0)
        return (struct source){0};
    return (struct source){NULL, path_in(unit, dwarf_linesrc(row, NULL, NULL)), (unsigned)line};
}

static struct source call_site_of(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Files *files;
    Dwarf_Word file;

    if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
        dwarf_getsrcfiles(unit, &files, NULL) != 0)
        return (struct source){0};
    return (struct source){NULL, path_in(unit, dwarf_filesrc(files, file, NULL, NULL)),
                           (unsigned)number_of(inlined, DW_AT_call_line)};
}

static void fill_place(const struct symbols *symbols, struct place *place)
{
    const char *symbol = symbol_at(symbols, place->offset);
    Dwarf_Addr bias = 0;
    Dwarf_Die *unit = find_unit(symbols, place->offset, &bias);
    struct nest nest = {.address = place->offset - bias};

    if (unit) {
        find_nest(unit, &nest);
        place->sources[0] = line_at(unit, nest.address);
    }
    if (nest.count == 0)
        place->sources[place->count++].function = readable(symbol);
    for (size_t i = nest.count; i-- > 0;) {
        place->sources[place->count++].function =
            name_function(&nest.functions[i], i == 0 ? symbol : NULL);
        if (i > 0)
            place->sources[place->count] = call_site_of(unit, &nest.functions[i]);
    }
}

static int compare_places(const void *a, const void *b)
{
    uint64_t first = ((const struct place *)a)->offset, second = ((const struct place *)b)->offset;

    return (first > second) - (first < second);
}

size_t symbols_find(struct symbols *symbols, uint64_t offset, const struct source **sources)
{
    struct place *fresh = calloc(1, sizeof *fresh), **found = NULL;

    if (fresh) {
        fresh->offset = offset;
        found = tsearch(fresh, &symbols->places, compare_places);
    }
    if (found && *found == fresh)
        fill_place(symbols, fresh);
    else
        free(fresh);
    if (!found)
        return 0;
    *sources = (*found)->sources;
    return (*found)->count;
}

static void free_place(void *argument)
{
    struct place *place = argument;

    for (size_t i = 0; i < place->count; i++) {
        free(place->sources[i].function);
        free(place->sources[i].file);
    }
    free(place);
}

void symbols_close(struct symbols *symbols)
{
    if (!symbols)
        return;
    tdestroy(symbols->places, free_place);
    dwfl_end(symbols->session);
    free(symbols);
}

#else

struct symbols *symbols_open(const char *path, const char *build_id)
{
    (void)path, (void)build_id;
    return NULL;
}

size_t symbols_find(struct symbols *symbols, uint64_t offset, const struct source **sources)
{
    (void)symbols, (void)offset, (void)sources;
    return 0;
}

void symbols_close(struct symbols *symbols)
{
    (void)symbols;
}

#endif
