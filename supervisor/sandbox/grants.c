#include "sandbox/grants.h"

#include "base/array.h"
#include "base/files.h"
#include "manifest/catalog.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

/*
 * For glob(3), with no wildcard: glibc frees several matches twice if an allocation fails. None of
 * them holds a secret.
 */
static const char *const system_paths[] = {
    /* Programs, libraries, and their data: fonts, locales, time zones. */
    "{,/usr,/usr/local}/{bin,sbin,lib,lib32,lib64,libexec,share}",
    "/etc/ld.so.cache",
    "/etc/{localtime,timezone,locale.alias}",
    "/etc/fonts",
    "/var/cache/fontconfig",
    /* Parts of common libraries and tools that distributions keep outside /usr. */
    "/etc/{mime.types,magic,papersize,os-release}",
    "/etc/ghostscript",
    "/var/lib/ghostscript",
    "/etc/{ssl,pki/tls}/openssl.cnf",
    /* What sizes a thread pool or a cache. */
    "/proc/{cpuinfo,meminfo}",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
    "/dev/{random,urandom}",
};

/* Likewise, whatever in /etc has a name that starts so. */
static const char *const versioned_names[] = {"ImageMagick-", "python3"};

static const char *const network_paths[] = {
    "/etc/{resolv.conf,hosts,host.conf,gai.conf,nsswitch.conf,services,protocols}",
    "/etc/{ssl/certs,pki/tls/certs,pki/ca-trust,ca-certificates}",
};

static const char *const sinks[] = {"/dev/null", "/dev/zero", "/dev/full"};

static bool add(struct grants *grants, struct grant grant)
{
    struct grant *list = reallocarray(grants->list, grants->count + 1, sizeof *list);

    if (list)
        grants->list = list;
    if (!list || !(grant.path = strdup(grant.path)))
        return false;
    list[grants->count++] = grant;
    return true;
}

static bool has(const struct grants *grants, const char *path)
{
    for (size_t i = 0; i < grants->count; i++)
        if (strcmp(grants->list[i].path, path) == 0)
            return true;
    return false;
}

static bool add_around(struct grants *grants, const char *path, const struct grants *hidden);

/* Links are left out, since a grant would go to wherever they lead. */
/* NOLINTNEXTLINE(misc-no-recursion): only as deep as a hidden path */
static bool add_children(struct grants *grants, const char *folder, const struct grants *hidden)
{
    DIR *listing = opendir(folder);
    bool ok = listing || errno == EACCES;

    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        struct stat status;

        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            files_join(path, folder, entry->d_name, NULL) && lstat(path, &status) == 0 &&
            !S_ISLNK(status.st_mode))
            ok = add_around(grants, path, hidden);
    }
    if (listing)
        closedir(listing);
    return ok;
}

/* Landlock cannot take away, so a folder that holds something hidden is granted piece by piece. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool add_around(struct grants *grants, const char *path, const struct grants *hidden)
{
    bool holds_hidden = false;

    for (size_t i = 0; i < hidden->count; i++) {
        if (strcmp(path, hidden->list[i].path) == 0)
            return true;
        holds_hidden |= files_contain(path, hidden->list[i].path);
    }
    if (holds_hidden)
        return add_children(grants, path, hidden);
    return has(grants, path) || add(grants, (struct grant){path, GRANT_READ, false});
}

/* Whether errno is about the path. If not, a path to hide could be missed. */
static bool is_unreachable(void)
{
    return errno != ENOMEM && errno != EIO;
}

static bool add_system_path(struct grants *grants, const char *path, const struct grants *hidden)
{
    char real[PATH_MAX];

    return realpath(path, real) ? add_around(grants, real, hidden) : is_unreachable();
}

static bool add_matches(struct grants *grants, const char *const *patterns, size_t count,
                        const struct grants *hidden)
{
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        glob_t matches = {0};

        ok = glob(patterns[i], GLOB_BRACE, NULL, &matches) != GLOB_NOSPACE;
        for (size_t k = 0; ok && k < matches.gl_pathc; k++)
            ok = add_system_path(grants, matches.gl_pathv[k], hidden);
        globfree(&matches);
    }
    return ok;
}

static bool is_versioned(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(versioned_names); i++)
        if (strncmp(name, versioned_names[i], strlen(versioned_names[i])) == 0)
            return true;
    return false;
}

static bool add_versioned(struct grants *grants, const struct grants *hidden)
{
    DIR *listing = opendir("/etc");
    char path[PATH_MAX];
    bool ok = true;

    if (!listing)
        return is_unreachable();
    for (const struct dirent *entry; ok && (entry = readdir(listing));)
        if (is_versioned(entry->d_name) && files_join(path, "/etc", entry->d_name, NULL))
            ok = add_system_path(grants, path, hidden);
    closedir(listing);
    return ok;
}

static bool add_system(struct grants *grants, bool network, const struct grant_places *places)
{
    static const char *const services[] = {CATALOG_LOCAL, CATALOG_PACKAGED};
    struct grants hidden = {0};
    char real[PATH_MAX];
    bool ok = true;

    /* One that is not there yet may be made later. */
    for (size_t i = 0; ok && i < places->hidden_count; i++)
        ok = realpath(places->hidden[i], real)
                 ? add(&hidden, (struct grant){.path = real})
                 : is_unreachable() && add(&hidden, (struct grant){.path = places->hidden[i]});
    for (size_t i = 0; ok && i < ARRAY_LEN(services); i++)
        ok = realpath(services[i], real) ? add(&hidden, (struct grant){.path = real})
                                         : is_unreachable();
    ok = ok && add_matches(grants, system_paths, ARRAY_LEN(system_paths), &hidden) &&
         add_matches(grants, network_paths, network ? ARRAY_LEN(network_paths) : 0, &hidden) &&
         add_versioned(grants, &hidden) && add_system_path(grants, LIBDIR, &hidden);
    for (size_t i = 0; ok && i < ARRAY_LEN(sinks); i++)
        ok = add(grants, (struct grant){sinks[i], GRANT_WRITE, false});
    grants_free(&hidden);
    return ok;
}

static int add_library(struct dl_phdr_info *library, size_t size, void *grants)
{
    (void)size;
    return library->dlpi_name[0] == '/' &&
           !add(grants, (struct grant){library->dlpi_name, GRANT_READ, false});
}

/* A command's worker is our own executable, which in a wheel has its libraries beside it. */
static bool add_own_libraries(struct grants *grants)
{
    return dl_iterate_phdr(add_library, grants) == 0;
}

static bool add_asked(struct grants *grants, const struct manifest_list *paths,
                      enum grant_access access, const char *folder)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        char joined[PATH_MAX];

        errno = ENAMETOOLONG;
        if (path[0] != '/' && !files_join(joined, folder, path, NULL))
            return false;
        if (!add(grants, (struct grant){path[0] == '/' ? path : joined, access, true}))
            return false;
    }
    return true;
}

bool grants_list(struct grants *grants, const struct manifest *manifest,
                 const struct grant_places *places, struct error *error)
{
    return (add_system(grants, manifest->network, places) &&
            (manifest->hides_folder ||
             add(grants, (struct grant){places->folder, GRANT_READ, false})) &&
            (!places->image || add(grants, (struct grant){places->image, GRANT_READ, true})) &&
            (!manifest_has_command(manifest) || add_own_libraries(grants)) &&
            add_asked(grants, &manifest->read_paths, GRANT_READ, places->folder) &&
            add_asked(grants, &manifest->write_paths, GRANT_WRITE, places->folder)) ||
           error_errno(error, "cannot list the paths of its sandbox");
}

bool grants_list_guarded(struct grants *guarded, const struct grant_places *places,
                         struct error *error)
{
    char manifest[PATH_MAX];
    bool ok = files_join(manifest, places->folder, "program.toml", NULL) &&
              add(guarded, (struct grant){.path = places->folder}) &&
              add(guarded, (struct grant){.path = manifest});

    for (size_t i = 0; ok && i < places->hidden_count; i++)
        ok = add(guarded, (struct grant){.path = places->hidden[i]});
    return ok || error_errno(error, "cannot list the paths of its sandbox");
}

bool grants_find_covered(const struct grants *guarded, const char *path, const char **covered)
{
    char granted[PATH_MAX], real[PATH_MAX];

    *covered = NULL;
    if (!realpath(path, granted))
        return false;
    for (size_t i = 0; i < guarded->count && !*covered; i++) {
        const char *each = guarded->list[i].path, *resolved = realpath(each, real);

        if (!resolved && !is_unreachable())
            return false;
        if (files_contain(granted, resolved ? resolved : each))
            *covered = each;
    }
    return true;
}

void grants_free(struct grants *grants)
{
    for (size_t i = 0; i < grants->count; i++)
        free((char *)grants->list[i].path);
    free(grants->list);
    *grants = (struct grants){0};
}
