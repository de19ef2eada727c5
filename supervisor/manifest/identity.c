/* An image's identity. Other hosts compute the same number, so every byte here is fixed. */
#include "base/files.h"
#include "base/hash.h"
#include "manifest/executable.h"
#include "manifest/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_SOURCE_BYTES = 1 << 20
};

static void mix_label(uint64_t *hash, const char *label)
{
    hash_mix(hash, "", 1);
    hash_mix(hash, label, strlen(label));
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static void mix_trimmed(uint64_t *hash, const char *text, size_t len)
{
    while (len > 0 && is_space(text[len - 1]))
        len--;
    for (; len > 0 && is_space(*text); len--)
        text++;
    hash_mix(hash, text, len);
}

/* As if source.hash held the executable's own hash, in 16 hexadecimal digits. */
static bool mix_executable(uint64_t *hash, const char *path, struct error *error)
{
    char digits[17];
    uint64_t own = HASH_START;
    int fd = executable_open(path, error);

    if (fd < 0)
        return false;
    bool ok = hash_mix_file(&own, fd) || error_errno(error, "cannot read %s", path);
    close(fd);
    snprintf(digits, sizeof digits, "%016" PRIx64, own);
    hash_mix(hash, digits, strlen(digits));
    return ok;
}

static bool mix_source(uint64_t *hash, const char *folder, const char *executable,
                       struct error *error)
{
    struct buffer source = {.limit = MAX_SOURCE_BYTES};
    char path[PATH_MAX];
    bool ok = files_join(path, folder, "source.hash", error) && files_read(path, &source, error);

    if (ok)
        mix_trimmed(hash, source.data, source.len);
    else if (errno == ENOENT)
        ok = mix_executable(hash, executable, error);
    buffer_free(&source);
    return ok;
}

bool folder_identity(const struct folder *folder, const char *executable, uint64_t *identity,
                     struct error *error)
{
    uint64_t hash = HASH_START;

    hash_mix(&hash, folder->text.data, folder->text.len);
    mix_label(&hash, "source=");
    if (!mix_source(&hash, folder->path, executable, error))
        return false;
    if (folder->manifest.param != 0) {
        mix_label(&hash, "param=");
        hash_mix(&hash, &folder->manifest.param, sizeof folder->manifest.param); /* little-endian */
    }
    *identity = hash;
    return true;
}
