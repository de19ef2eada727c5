/*
 * Images: private copies of programs, so that the catalog can be overwritten at any time. Each is a
 * folder in <state>/images, with the manifest, the target's folder and a record of their origin. It
 * never changes, so any thread may read one that the loop holds. Its last holder removes it.
 */
#ifndef STORE_IMAGE_H
#define STORE_IMAGE_H

#include "base/cleanup.h"
#include "manifest/folder.h"

#include <limits.h>

/* The best that it has done. The state file has these numbers. */
enum image_repute {
    IMAGE_UNTRIED,
    IMAGE_PASSED_PROBE,
    IMAGE_HAS_ANSWERED, /* a caller, with OK */
};

struct image {
    struct folder folder; /* the one in the catalog, as it was read */
    char *path, *executable;
    struct identity identity;
    uint64_t files_digest;
    uint64_t hash;    /* of those files and the manifest, so that it tells any two builds apart */
    uint32_t nodes;   /* the manifest's, with "fit" worked out */
    bool is_local;    /* neither it nor its folder depends on a server or a FUSE process */
    bool is_borrowed; /* its files are not ours to remove */

    /* The loop's. */
    unsigned holders;
    enum image_repute repute;
    struct cleanup removal;
    uint64_t last_named; /* state.c's */
    LIST_ENTRY(image) among_named;
};

/* These five block. An image that they return has one holder, the caller. */

/*
 * On success the image has taken over `folder`, and the caller's struct is empty. If half
 * a copy cannot be removed just now, *remains is an image that is good only for image_release.
 */
struct image *image_create(const char *store, struct folder *folder, struct image **remains,
                           struct error *error);

/* The same, of files that are at `path` already, which may be the folder's own. It has no record.
 */
struct image *image_borrow(struct folder *folder, const char *path, const char *executable,
                           struct error *error);

/* Opens the folder of an earlier image, and checks that it is whole. */
struct image *image_open(const char *path, struct error *error);

/* Whether a FOLDER_OK folder holds just what the image was made from. */
bool image_matches(const struct image *image, const struct folder *folder);

/* Removes the images in a store that `keep` does not accept by name. */
void image_sweep(const char *store, bool (*keep)(const char *name, void *context), void *context);

/* What to execute for a folder whose files are under `root`. */
bool image_find_executable(const struct folder *folder, const char *root, char path[PATH_MAX],
                           struct error *error);

/* Of its folder in the store; empty if it is no copy. */
const char *image_name(const struct image *image);

/* Whether two have the same folder, files and keys. image_same_code ignores live keys. */
bool image_same(const struct image *a, const struct image *b);
bool image_same_code(const struct image *a, const struct image *b);

static inline bool image_needs_probe(const struct image *image)
{
    return image->folder.manifest.probe && image->repute == IMAGE_UNTRIED;
}

static inline void image_raise_repute(struct image *image, enum image_repute repute)
{
    image->repute = repute > image->repute ? repute : image->repute;
}

/* As messages name it: "image 0123456789abcdef (hash 0123456789abcdef, source v1.2)". */
struct image_label {
    char text[64 + FOLDER_SOURCE_SIZE];
};

struct image_label image_label(const struct image *image);

/* For the loop. Each allows NULL. The last release removes the copy on the background thread. */
struct image *image_hold(struct image *image);
void image_release(struct image *image, struct job_thread *thread);

/* Makes *holder hold another image. */
void image_replace(struct image **holder, struct image *image, struct job_thread *thread);

#endif
