/* The paths that every process of a sandbox may use. Each grant covers all that is beneath it. */
#ifndef SANDBOX_GRANTS_H
#define SANDBOX_GRANTS_H

#include "manifest/manifest.h"

/* The name of the folder, in the state folder, that holds the homes of sandboxed processes. */
#define GRANTS_HOMES "sandbox-homes"

enum grant_access {
    GRANT_LIST,
    GRANT_READ, /* and execute */
    GRANT_WRITE,
};

struct grant {
    const char *path;
    enum grant_access access;
    bool is_needed; /* so it is a failure if it is not there */
};

struct grants {
    struct grant *list;
    size_t count;
};

struct grant_places {
    const char *folder; /* the program's, in full. The manifest's relative paths start here */
    const char *image;  /* or only its executable; or NULL */

    /* Catalogs and the like, which stay unreadable even among the system's files. */
    const char *const *hidden;
    size_t hidden_count;
};

/* Start from zero, and free it also after a failure. Of the disk it reads only system folders. */
bool grants_list(struct grants *grants, const struct manifest *manifest,
                 const struct grant_places *places, struct error *error);

/* Likewise, the paths that no write_paths may cover: whoever could write them could lift the
 * sandbox. */
bool grants_list_guarded(struct grants *guarded, const struct grant_places *places,
                         struct error *error);

/*
 * Sets *covered to the first of those that a path covers, or NULL. False, with errno, if it cannot
 * tell. It follows links, and so may block.
 */
bool grants_find_covered(const struct grants *guarded, const char *path, const char **covered);

void grants_free(struct grants *grants);

#endif
