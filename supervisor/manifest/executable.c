#include "manifest/executable.h"

#include "base/array.h"
#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY_PATH "LD_LIBRARY_PATH"

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Phdr) elf_segment;

/* The linker's name for our own header. What we can run is what we are. */
extern const elf_header __ehdr_start;

/* Named as target folders name them. */
static const struct {
    uint16_t machine;
    uint8_t class, order;
    const char *name;
} cpus[] = {
    {EM_X86_64, ELFCLASS64, ELFDATA2LSB, "x86_64"},
    {EM_AARCH64, ELFCLASS64, ELFDATA2LSB, "aarch64"},
    {EM_386, ELFCLASS32, ELFDATA2LSB, "i686"},
    {EM_ARM, ELFCLASS32, ELFDATA2LSB, "arm"},
    {EM_RISCV, ELFCLASS64, ELFDATA2LSB, "riscv64"},
    {EM_PPC64, ELFCLASS64, ELFDATA2LSB, "powerpc64le"},
    {EM_PPC64, ELFCLASS64, ELFDATA2MSB, "powerpc64"},
    {EM_MIPS, ELFCLASS64, ELFDATA2LSB, "mips64el"},
    {EM_MIPS, ELFCLASS32, ELFDATA2LSB, "mipsel"},
    {EM_S390, ELFCLASS64, ELFDATA2MSB, "s390x"},
};

static uint16_t machine_of(const elf_header *header)
{
    return header->e_ident[EI_DATA] == ELFDATA2MSB ? __builtin_bswap16(header->e_machine)
                                                   : header->e_machine;
}

static const char *cpu_name(const elf_header *header)
{
    for (size_t i = 0; i < ARRAY_LEN(cpus); i++)
        if (cpus[i].machine == machine_of(header) && cpus[i].class == header->e_ident[EI_CLASS] &&
            cpus[i].order == header->e_ident[EI_DATA])
            return cpus[i].name;
    return "unknown";
}

struct search {
    const char *folder, *name;
    char others[256]; /* the targets that were passed over */
    struct error *error;
};

/* False only if there is no telling. A dangling link counts, so that it gets named. */
static bool look_in(const struct search *search, const char *target, bool *held)
{
    char parent[PATH_MAX], path[PATH_MAX];
    struct stat status;

    if (!files_join(parent, search->folder, target, search->error) ||
        !files_join(path, parent, search->name, search->error))
        return false;
    *held = lstat(path, &status) == 0;
    return *held || errno == ENOENT || errno == ENOTDIR ||
           error_errno(search->error, "cannot look for %s", path);
}

/* Leaves out what editors and dpkg leave beside a target. */
static int could_be_target(const struct dirent *entry)
{
    const char *name = entry->d_name;

    return entry->d_type != DT_REG && name[0] >= 'a' && name[0] <= 'z' && strchr(name, '-') &&
           !strchr(name, '~') && !strstr(name, ".dpkg-");
}

static bool suits_this_machine(const char *target)
{
    const char *cpu = cpu_name(&__ehdr_start);
    size_t len = strlen(cpu);

    return strncmp(target, cpu, len) == 0 && target[len] == '-' && strstr(target + len, "linux");
}

static void pass_over(struct search *search, const char *target)
{
    size_t used = strlen(search->others), room = sizeof search->others - used;
    bool is_triple = strchr(target, '-') != strrchr(target, '-') || strstr(target, "linux") ||
                     strncmp(target, "wasm", 4) == 0;

    if (is_triple &&
        snprintf(search->others + used, room, "%s%s", used > 0 ? ", " : "", target) >= (int)room)
        search->others[used] = '\0';
}

/* Replaces `target` with the first other one, in byte order, that suits and holds the file. */
static bool look_in_others(struct search *search, char target[NAME_MAX + 1], bool *held)
{
    struct dirent **entries;
    int count = files_list(search->folder, could_be_target, &entries);
    bool ok = true;

    if (count < 0)
        return error_errno(search->error, "cannot list %s", search->folder);
    for (int i = 0; i < count && ok && !*held; i++) {
        const char *other = entries[i]->d_name;

        if (strcmp(other, target) == 0)
            continue;
        if (suits_this_machine(other))
            ok = look_in(search, other, held);
        if (*held)
            snprintf(target, NAME_MAX + 1, "%s", other);
        else
            pass_over(search, other);
    }
    while (count > 0)
        free(entries[--count]);
    free(entries);
    return ok;
}

bool executable_find(const char *folder, const char *name, char target[NAME_MAX + 1],
                     struct error *error)
{
    struct search search = {.folder = folder, .name = name, .error = error};
    char expected[PATH_MAX];
    bool held = false;

    snprintf(target, NAME_MAX + 1, "%s-unknown-linux-gnu", cpu_name(&__ehdr_start));
    if (!look_in(&search, target, &held) || (!held && !look_in_others(&search, target, &held)))
        return false;
    if (held)
        return true;
    if (!files_join(expected, folder, target, error))
        return false;
    if (search.others[0])
        return error_set(error,
                         "the executable %s/%s is missing (other targets here: %s); build it for "
                         "this machine",
                         expected, name, search.others);
    return error_set(error, "the executable %s/%s is missing; build it, or copy it there", expected,
                     name);
}

static bool check_regular(const char *path, const struct stat *status, struct error *error)
{
    return S_ISREG(status->st_mode) ||
           error_set(error, "%s is not a regular file; put the executable in its place", path);
}

int executable_open(const char *path, struct error *error)
{
    struct stat status;

    /* Looking first spares a device from being opened. O_NONBLOCK covers a swap in between. */
    if (stat(path, &status) == 0 && !check_regular(path, &status, error))
        return -1;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 && errno == ENOENT && lstat(path, &status) == 0)
        error_set(error, "%s is a link to a file that is missing; mend the link", path);
    else if (fd < 0)
        error_errno(error, "cannot read %s", path);
    return fd;
}

struct file {
    const char *path;
    int fd;
    uint64_t size;
    struct error *error;
};

static bool truncated(const struct file *file)
{
    return error_set(file->error,
                     "%s is a truncated ELF file of %llu bytes; finish copying it, or rebuild it",
                     file->path, (unsigned long long)file->size);
}

static bool check_holds(const struct file *file, uint64_t off, uint64_t len)
{
    return len == 0 || (off <= file->size && len <= file->size - off) || truncated(file);
}

static bool read_exactly(const struct file *file, void *out, size_t len, uint64_t off)
{
    ssize_t n = TEMP_FAILURE_RETRY(pread(file->fd, out, len, (off_t)off));

    if (n < 0)
        return error_errno(file->error, "cannot read %s", file->path);
    return (size_t)n == len || truncated(file);
}

/* Linkers put the section table last, and a file stripped of it still has to hold its segments. */
static bool check_whole(const struct file *file, const elf_header *header)
{
    if (!check_holds(file, header->e_shoff, (uint64_t)header->e_shnum * header->e_shentsize) ||
        !check_holds(file, header->e_phoff, (uint64_t)header->e_phnum * sizeof(elf_segment)))
        return false;
    for (uint64_t i = 0; i < header->e_phnum; i++) {
        elf_segment segment;

        if (!read_exactly(file, &segment, sizeof segment, header->e_phoff + i * sizeof segment))
            return false;
        if (segment.p_type == PT_LOAD && !check_holds(file, segment.p_offset, segment.p_filesz))
            return false;
    }
    return true;
}

static bool check_elf(const struct file *file)
{
    const elf_header *own = &__ehdr_start;
    elf_header header;

    if (!read_exactly(file, &header, sizeof header, 0))
        return false;
    if (header.e_machine != own->e_machine || header.e_ident[EI_CLASS] != own->e_ident[EI_CLASS] ||
        header.e_ident[EI_DATA] != own->e_ident[EI_DATA])
        return error_set(file->error,
                         "%s is for another CPU, %s (ELF machine %u), and this one is %s; rebuild "
                         "it for this machine",
                         file->path, cpu_name(&header), machine_of(&header), cpu_name(own));
    if ((header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_entry == 0)
        return error_set(file->error,
                         "%s is an object file or a library, not a program; link it with a main()",
                         file->path);
    return check_whole(file, &header);
}

static bool check_script(const struct file *file, const char *start)
{
    size_t first_line = strcspn(start, "\r\n");

    if (start[first_line] == '\r')
        return error_set(file->error,
                         "the #! line of %s ends in a carriage return (CRLF); save the script with "
                         "LF line ends",
                         file->path);
    if (strstr(start, "temporary wrapper script for") && strstr(start, "libtool"))
        return error_set(file->error,
                         "%s is a libtool wrapper script, which works only in its build folder; "
                         "copy the real program, with libtool --mode=install",
                         file->path);
    return true;
}

static bool check_contents(const struct file *file)
{
    char start[1024] = "";
    size_t len = file->size < sizeof start ? (size_t)file->size : sizeof start - 1;

    if (!read_exactly(file, start, len, 0))
        return false;
    if (memcmp(start, ELFMAG, len < SELFMAG ? len : SELFMAG) == 0)
        return check_elf(file);
    if (strncmp(start, "#!", 2) == 0)
        return check_script(file, start);
    if (strncmp(start, "\xef\xbb\xbf#!", 5) == 0)
        return error_set(file->error, "%s has a byte order mark before #!; save it without one",
                         file->path);
    return error_set(file->error,
                     "%s is neither an ELF executable nor a #! script; build it for Linux, or "
                     "start the script with a line like #!/bin/sh",
                     file->path);
}

static bool check_file(struct file *file)
{
    struct stat status;

    if (fstat(file->fd, &status) < 0)
        return error_errno(file->error, "cannot read %s", file->path);
    if (!check_regular(file->path, &status, file->error))
        return false;
    file->size = (uint64_t)status.st_size;
    if (file->size == 0)
        return error_set(file->error, "%s is empty; finish copying it, or rebuild it", file->path);
    /* The mode, and not access(): what runs is a copy, so the catalog may be mounted noexec. */
    if ((status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) == 0)
        return error_set(file->error, "%s is not executable; run chmod +x on it", file->path);
    return check_contents(file);
}

bool executable_check(const char *path, uint64_t *bytes, struct error *error)
{
    struct file file = {.path = path, .fd = executable_open(path, error), .error = error};

    if (file.fd < 0)
        return false;
    bool ok = check_file(&file);
    close(file.fd);
    *bytes = file.size;
    return ok;
}

static bool find_auditor(const struct file *file, const elf_segment *dynamic, bool *found)
{
    ElfW(Dyn) entry;

    for (uint64_t at = 0; at < dynamic->p_filesz; at += sizeof entry) {
        if (!read_exactly(file, &entry, sizeof entry, dynamic->p_offset + at))
            return false;
        *found |= entry.d_tag == DT_AUDIT || entry.d_tag == DT_DEPAUDIT;
    }
    return true;
}

static bool read_linking(const struct file *file, struct executable_linking *linking)
{
    elf_header header;
    elf_segment segment;
    bool ok = true;

    if (pread(file->fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return true;
    for (uint64_t i = 0; ok && i < header.e_phnum; i++) {
        ok = read_exactly(file, &segment, sizeof segment, header.e_phoff + i * sizeof segment);
        if (ok && segment.p_type == PT_INTERP && segment.p_filesz < sizeof linking->loader)
            ok = read_exactly(file, linking->loader, segment.p_filesz, segment.p_offset);
        if (ok && segment.p_type == PT_DYNAMIC)
            ok = find_auditor(file, &segment, &linking->has_auditor);
    }
    return ok;
}

bool executable_read_linking(const char *path, struct executable_linking *linking,
                             struct error *error)
{
    struct file file = {.path = path, .fd = executable_open(path, error), .error = error};

    *linking = (struct executable_linking){0};
    if (file.fd < 0)
        return false;
    file.size = (uint64_t)lseek(file.fd, 0, SEEK_END);
    bool ok = read_linking(&file, linking);
    close(file.fd);
    return ok;
}

/* A sandbox does not inherit ours. */
static const char *given_library_path(const struct manifest *manifest)
{
    const char *inherited = manifest->sandbox ? NULL : getenv(LIBRARY_PATH);

    for (size_t i = manifest->env.count; i-- > 0;)
        if (strncmp(manifest->env.items[i], LIBRARY_PATH "=", sizeof LIBRARY_PATH) == 0)
            return manifest->env.items[i] + sizeof LIBRARY_PATH;
    return inherited ? inherited : "";
}

char *executable_library_path(const char *path, const struct manifest *manifest)
{
    /*
     * The list has no quoting, so a path with one of these goes by the loader's own name for it.
     * That is second best: for a script it is the interpreter's folder.
     */
    const char *file = strpbrk(path, ":;$") ? "$ORIGIN/" : path;
    const char *given = given_library_path(manifest);
    char *variable;

    /* An empty item would mean the current folder. */
    return asprintf(&variable, LIBRARY_PATH "=%.*s%s%s", (int)(strrchr(file, '/') - file), file,
                    given[0] ? ":" : "", given) < 0
               ? NULL
               : variable;
}
