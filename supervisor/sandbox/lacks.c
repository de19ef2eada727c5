#include "sandbox/lacks.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t\n"

enum {
    MOST_SEGMENTS = 64
};

bool lacks_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd >= 0)
        close(fd);
    return fd < 0 && errno == EACCES;
}

static void cut_last_name(char *path)
{
    char *slash = strrchr(path, '/');

    if (slash)
        slash[slash == path] = '\0';
}

/* Of PREFIX/bin/NAME, as in a virtual environment, all of PREFIX is needed. */
static void find_prefix(const char *program, char prefix[PATH_MAX])
{
    snprintf(prefix, PATH_MAX, "%s", program);
    cut_last_name(prefix);
    const char *last = strrchr(prefix, '/');
    if (last && strcmp(last, "/bin") == 0)
        cut_last_name(prefix);
}

static bool lacks_program(const char *path, char folder[PATH_MAX])
{
    char real[PATH_MAX], config[PATH_MAX + sizeof "/pyvenv.cfg"];

    find_prefix(path, folder);
    snprintf(config, sizeof config, "%s/pyvenv.cfg", folder);
    if (lacks_file(config))
        return true;
    if (!lacks_file(path) || !realpath(path, real))
        return false;
    find_prefix(real, folder);
    return true;
}

/* Copies the next of a list's folders, and moves past it. */
static bool next_folder(const char **list, char out[PATH_MAX])
{
    *list += strspn(*list, ":");
    int len = (int)strcspn(*list, ":");

    snprintf(out, PATH_MAX, "%.*s", len, *list);
    *list += len;
    return len > 0;
}

static bool lacks_one_of(const char *list, char folder[PATH_MAX])
{
    while (next_folder(&list, folder))
        if (lacks_file(folder))
            return true;
    return false;
}

static const char *variable(char *const *envp, const char *start)
{
    for (; *envp; envp++)
        if (strncmp(*envp, start, strlen(start)) == 0)
            return *envp + strlen(start);
    return "";
}

static bool lacks_command(const char *name, char *const *envp, char folder[PATH_MAX])
{
    char path[2 * PATH_MAX];

    if (strchr(name, '/'))
        return lacks_program(name, folder);
    for (const char *list = variable(envp, "PATH="); next_folder(&list, folder);) {
        snprintf(path, sizeof path, "%s/%.*s", folder, NAME_MAX, name);
        if (access(path, X_OK) == 0)
            return lacks_program(path, folder);
    }
    return false;
}

static bool lacks_interpreter(char *line, char *const *envp, char folder[PATH_MAX])
{
    char *rest;
    const char *word = strtok_r(line, BLANKS, &rest);

    if (word && strcmp(word, "/usr/bin/env") == 0)
        word = strtok_r(NULL, BLANKS, &rest);
    return word && lacks_command(word, envp, folder);
}

/* A string of the loaded image, by its address. Empty if there is none. */
static void read_string(int fd, const ElfW(Phdr) * segments, size_t count, uint64_t address,
                        char out[PATH_MAX])
{
    ssize_t len = 0;

    for (const ElfW(Phdr) *each = segments; each < segments + count; each++)
        if (each->p_type == PT_LOAD && address - each->p_vaddr < each->p_filesz)
            len = pread(fd, out, PATH_MAX - 1, (off_t)(address - each->p_vaddr + each->p_offset));
    out[len > 0 ? len : 0] = '\0';
}

/* The address of its RUNPATH or RPATH, or 0. */
static uint64_t find_run_path(int fd, const ElfW(Phdr) * dynamic)
{
    uint64_t strings = 0, offset = 0;
    ElfW(Dyn) entry;

    for (uint64_t at = 0;
         at < dynamic->p_filesz &&
         pread(fd, &entry, sizeof entry, (off_t)(dynamic->p_offset + at)) == sizeof entry;
         at += sizeof entry) {
        if (entry.d_tag == DT_STRTAB)
            strings = entry.d_un.d_ptr;
        else if (entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH)
            offset = entry.d_un.d_val;
    }
    return offset > 0 ? strings + offset : 0;
}

static bool lacks_for_elf(int fd, char folder[PATH_MAX])
{
    ElfW(Phdr) segments[MOST_SEGMENTS];
    ElfW(Ehdr) header;
    char text[PATH_MAX];

    if (pread(fd, &header, sizeof header, 0) != sizeof header || header.e_phnum > MOST_SEGMENTS ||
        pread(fd, segments, header.e_phnum * sizeof *segments, (off_t)header.e_phoff) !=
            (ssize_t)(header.e_phnum * sizeof *segments))
        return false;
    for (const ElfW(Phdr) *each = segments; each < segments + header.e_phnum; each++) {
        uint64_t address = each->p_type == PT_INTERP    ? each->p_vaddr
                           : each->p_type == PT_DYNAMIC ? find_run_path(fd, each)
                                                        : 0;

        if (address == 0)
            continue;
        read_string(fd, segments, header.e_phnum, address, text);
        if (each->p_type == PT_INTERP ? lacks_program(text, folder) : lacks_one_of(text, folder))
            return true;
    }
    return false;
}

static bool lacks_for_file(const char *path, char *const *envp, char folder[PATH_MAX])
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char start[256] = "";

    if (fd < 0)
        return false;
    bool lacks = read(fd, start, sizeof start - 1) > 0 &&
                 (strncmp(start, "#!", 2) == 0
                      ? lacks_interpreter(start + 2, envp, folder)
                      : strncmp(start, ELFMAG, SELFMAG) == 0 && lacks_for_elf(fd, folder));
    close(fd);
    return lacks;
}

bool lacks_find(const char *executable, char *const *envp, char folder[PATH_MAX])
{
    return lacks_command(executable, envp, folder) || lacks_for_file(executable, envp, folder) ||
           lacks_one_of(variable(envp, "LD_LIBRARY_PATH="), folder);
}
