/*
 * Images: private copies of programs, so that the catalog can be overwritten at any time.
 *
 * An image is a folder in <state>/images with the manifest and the target's folder. Everything here
 * blocks, and so runs on a lane once the loop has started.
 */
#ifndef STORE_IMAGE_H
#define STORE_IMAGE_H

#include "base/lane.h"
#include "manifest/folder.h"

enum {
    IMAGE_MAX_FILES = 10000,
    IMAGE_MAX_DEPTH = 16
};

struct image {
    struct folder folder; /* the one in the catalog, as it was read */
    char *path, *executable;
    uint64_t identity;
    uint32_t nodes; /* the manifest's, with "fit" worked out */
    bool is_local;  /* neither it nor its folder depends on a server or a FUSE process */
    struct job removal;
};

/* Makes the folder of images, and removes those that a killed supervisor left in it. */
bool image_prepare_store(const char *store, struct error *error);

/* On success the image has taken over `folder`, and the caller's struct is empty. */
struct image *image_create(const char *store, struct folder *folder, struct error *error);

/* For the loop: removes the copy on a lane, and frees the image. */
void image_discard(struct image *image, struct lane *lane);

#endif
