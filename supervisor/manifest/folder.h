/* One program's folder: its manifest, its executable for this machine, and its identity. */
#ifndef MANIFEST_FOLDER_H
#define MANIFEST_FOLDER_H

#include "base/buffer.h"
#include "manifest/manifest.h"

enum folder_state {
    FOLDER_OK,
    FOLDER_INVALID,     /* a mistake in the manifest, or no usable executable */
    FOLDER_UNSUPPORTED, /* for another backend */
};

/* Owns all that it points to. Plain assignment moves it. */
struct folder {
    char *path;
    char *name; /* the program's, or the folder's if the manifest cannot be read */
    enum folder_state state;
    char *problem; /* unless FOLDER_OK: why, as a message */

    bool is_alone; /* in no catalog, so its own name may be anything */
    bool bare;     /* it has no program.toml */
    bool parsed;   /* whether `manifest` and `text` hold anything */
    struct manifest manifest;
    struct buffer text; /* the bytes that were parsed */

    /* Only if FOLDER_OK. The executable is <path>/<target>/<name>; a command's target is "". */
    char *target;
    uint64_t code_bytes;
};

enum {
    FOLDER_SOURCE_SIZE = 129
};

/* What a program says that it is. Two builds may say the same. */
struct identity {
    uint64_t number;                 /* the value of PT_PTX_HASH */
    char source[FOLDER_SOURCE_SIZE]; /* the start of source.hash, escaped; or empty */
};

/* Reads a folder and judges it. False only when memory ran out; then there is nothing to free. */
bool folder_read(struct folder *folder, const char *path);
bool folder_read_alone(struct folder *folder, const char *path);

/* A folder as if this were its manifest. It has no `text`, and no `target`. */
bool folder_describe(struct folder *folder, const char *path, const char *text,
                     struct error *error);

/*
 * Of a FOLDER_OK folder. Without a source.hash it reads the whole of
 * `executable`, which may be a copy of the folder's.
 */
bool folder_identity(const struct folder *folder, const char *executable, struct identity *identity,
                     struct error *error);

/* The tree_digest of its target's folder under `root`, which may be a copy. A command's is 0. */
bool folder_digest(const struct folder *folder, const char *root, uint64_t *digest,
                   struct error *error);

/* Whether a catalog takes notice of a folder with this name. */
bool folder_name_valid(const char *name);

/* "ok", "invalid" or "unsupported". */
const char *folder_state_name(enum folder_state state);

void folder_free(struct folder *folder);

#endif
