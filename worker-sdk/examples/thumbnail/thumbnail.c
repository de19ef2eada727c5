/*
 * A worker that turns a PNG or JPEG into a PNG thumbnail, with stb.
 *
 * stb was not written for hostile files. Here, one that crashes or hangs it costs that call alone,
 * and one that takes it over is in a sandbox.
 */
#include <mesh/worker.h>
#include <stb_image.h>
#include <stb_image_resize.h>
#include <stb_image_write.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_SIDE = 128,
    MAX_PIXELS = 50 * 1000 * 1000,
    RGBA = 4,
    ALPHA = 3
};

struct image {
    int width, height;
    uint8_t *pixels;
};

static bool starts_with(mesh_view file, const char *magic)
{
    return mesh_view_len(file) >= strlen(magic) &&
           memcmp(mesh_view_ptr(file), magic, strlen(magic)) == 0;
}

/* Some JPEG errors set none, and leave the one from stb's look for a PNG. */
static const char *stb_reason(void)
{
    const char *reason = stbi_failure_reason();

    return reason && reason[0] && strcmp(reason, "bad png sig") != 0 ? reason : "no reason given";
}

/* Leaves the pixels NULL if it failed the call. */
static struct image decode(const mesh_worker_ctx *ctx, mesh_view file)
{
    const uint8_t *bytes = mesh_view_ptr(file);
    int len = (int)mesh_view_len(file), width = 0, height = 0;
    uint8_t *pixels = NULL;

    /* stb knows seven more formats, and takes almost anything for a TGA. */
    if (!starts_with(file, "\x89PNG") && !starts_with(file, "\xff\xd8"))
        mesh_ctx_fail(ctx, "not a PNG or JPEG file");
    /* The header first, since a small file can ask for gigabytes. */
    else if (!stbi_info_from_memory(bytes, len, &width, &height, NULL))
        mesh_ctx_fail(ctx, "the header is damaged, unsupported or over the limit of %d pixels: %s",
                      MAX_PIXELS, stb_reason());
    else if ((int64_t)width * height > MAX_PIXELS)
        mesh_ctx_fail(ctx, "%d x %d is over the limit of %d pixels", width, height, MAX_PIXELS);
    else if (!(pixels = stbi_load_from_memory(bytes, len, &width, &height, NULL, RGBA)))
        mesh_ctx_fail(ctx, "cannot decode the image: %s", stb_reason());
    return (struct image){width, height, pixels};
}

static int scale(int length, uint32_t side, int longer)
{
    int scaled = (int)(((int64_t)length * side + longer / 2) / longer);

    return scaled > 0 ? scaled : 1;
}

/* False if memory ran out. */
static bool shrink(struct image *image, uint32_t side)
{
    int longer = image->width > image->height ? image->width : image->height;

    if (side >= (uint32_t)longer)
        return true;
    int width = scale(image->width, side, longer), height = scale(image->height, side, longer);
    uint8_t *pixels = malloc((size_t)width * (size_t)height * RGBA);
    bool done = pixels && stbir_resize_uint8_srgb(image->pixels, image->width, image->height, 0,
                                                  pixels, width, height, 0, RGBA, ALPHA, 0);

    free(image->pixels);
    *image = (struct image){width, height, pixels};
    return done;
}

/* stb calls this once, with the whole file. */
static void respond(void *ctx, void *png, int len)
{
    mesh_view out = mesh_ctx_response(ctx);

    if ((uint32_t)len > mesh_view_len(out)) {
        mesh_ctx_fail(ctx, "the thumbnail's %d bytes do not fit response_bytes", len);
        return;
    }
    mesh_view_write(out, 0, png, (size_t)len);
    mesh_ctx_respond(ctx, (uint32_t)len);
}

static bool encode(const mesh_worker_ctx *ctx, const struct image *image)
{
    return stbi_write_png_to_func(respond, (void *)ctx, image->width, image->height, RGBA,
                                  image->pixels, 0);
}

static uint32_t task(const mesh_worker_ctx *ctx, uint32_t op, uint32_t side, void *user)
{
    (void)user;
    if (op != MESH_OP_REQ)
        return MESH_R_BAD_OP;

    struct image image = decode(ctx, mesh_ctx_request(ctx));
    if (image.pixels && !(shrink(&image, side ? side : DEFAULT_SIDE) && encode(ctx, &image)))
        mesh_ctx_fail(ctx, "out of memory");
    free(image.pixels);
    return MESH_R_NONE;
}

int main(void)
{
    mesh_worker_run(&(mesh_worker_program){.task = task});
}
