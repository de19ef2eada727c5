#include "stacks/frames.h"

#include "base/array.h"
#include "base/files.h"
#include "base/text.h"
#include "sandbox/grants.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static bool is_runtime(const char *path)
{
    static const char *const starts[] = {
        "libc.so",    "libm.so",     "libstdc++.so", "libc++",     "libgcc_s.so",      "ld-linux",
        "linux-vdso", "libubsan.so", "libasan.so",   "libtsan.so", "libmesh-worker.so"};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++)
        if (strncmp(basename(path), starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

/* Its path from the top of the image, or NULL if it was elsewhere. An image's name is unique. */
static const char *path_in_image(const Meshpb__Backtrace *backtrace, const char *path)
{
    const char *name = backtrace->image[0] ? strstr(path, backtrace->image) : NULL;
    const char *rest = name ? name + strlen(backtrace->image) : "";

    return rest[0] == '/' && !strstr(rest, "/../") ? rest + 1 : NULL;
}

static struct symbols *open_file(struct frame_namer *namer, const char *path, const char *build_id)
{
    struct named_file *file = namer->files;

    for (; file < namer->files + namer->count; file++)
        if (strcmp(file->path, path) == 0 && strcmp(file->build_id, build_id) == 0)
            return file->symbols;
    *file = (struct named_file){.path = strdup(path), .build_id = strdup(build_id)};
    if (!file->path || !file->build_id) {
        free(file->path);
        free(file->build_id);
        return NULL;
    }
    namer->count++;
    return file->symbols = symbols_open(path, build_id);
}

/* A worker that was taken over must not get libdw to parse a file of its making, with our rights.
 */
static bool is_beyond_its_reach(const Meshpb__Backtrace *backtrace, const char *real_path)
{
    return backtrace->has_write_paths ? files_contain("/usr", real_path)
                                      : !strstr(real_path, "/" GRANTS_HOMES "/");
}

/* It tries two files at most. */
static struct symbols *open_module(struct frame_namer *namer, const Meshpb__CrashReport *report,
                                   const Meshpb__BacktraceModule *module)
{
    const char *inside = path_in_image(report->backtrace, module->path);
    struct symbols *symbols = NULL;
    char path[PATH_MAX], real[PATH_MAX];

    if (inside && namer->archive && report->image[0]) {
        snprintf(path, sizeof path, "%s/%s/%s", namer->archive, report->image, inside);
        symbols = open_file(namer, path, module->build_id);
    }
    /* An image never changes. Of any other file, only a build id can tell. */
    if (symbols || (!inside && !module->build_id[0]))
        return symbols;
    snprintf(path, sizeof path, "%s/%s", module->path[0] == '/' ? "" : report->backtrace->folder,
             module->path);
    if (!realpath(path, real) || !is_beyond_its_reach(report->backtrace, real))
        return NULL;
    return open_file(namer, real, module->build_id);
}

static void add_frames(struct frames *frames, struct stack_frame frame, struct symbols *symbols)
{
    static const struct source unknown;
    const struct source *sources = &unknown;
    size_t count = symbols ? symbols_find(symbols, frame.offset, &sources) : 0;

    for (size_t i = 0; (i < count || i == 0) && frames->count < FRAMES_MOST; i++) {
        frame.source = sources[i];
        frame.is_inlined = i + 1 < count;
        frames->list[frames->count++] = frame;
    }
}

static void name_frame(struct frame_namer *namer, const Meshpb__CrashReport *report, size_t index,
                       struct frames *frames)
{
    const Meshpb__Backtrace *backtrace = report->backtrace;
    uint32_t number = backtrace->frame_modules[index];
    struct stack_frame frame = {.offset = backtrace->frame_offsets[index]};
    struct symbols *symbols = NULL;

    if (number > 0 && number <= backtrace->n_modules && number <= STACK_MODULES) {
        const Meshpb__BacktraceModule *module = backtrace->modules[number - 1];
        const char *inside = path_in_image(backtrace, module->path);

        frame.module = inside ? inside : module->path;
        frame.is_runtime = is_runtime(module->path);
        if (!frame.is_runtime || !namer->skips_runtime)
            symbols = open_module(namer, report, module);
    }
    add_frames(frames, frame, symbols);
}

void frames_name(struct frame_namer *namer, const Meshpb__CrashReport *report,
                 struct frames *frames)
{
    const Meshpb__Backtrace *backtrace = report->backtrace;

    frames->count = 0;
    if (!backtrace || backtrace->n_frame_modules != backtrace->n_frame_offsets)
        return;
    if (namer->count + 2 * STACK_MODULES > FRAMES_OPEN_FILES)
        frames_close_namer(namer);
    for (size_t i = 0; i < backtrace->n_frame_offsets && i < STACK_FRAMES; i++)
        name_frame(namer, report, i, frames);
}

void frames_close_namer(struct frame_namer *namer)
{
    for (; namer->count > 0; namer->count--) {
        struct named_file *file = &namer->files[namer->count - 1];

        symbols_close(file->symbols);
        free(file->path);
        free(file->build_id);
    }
}

void frames_describe(const struct stack_frame *frame, char *out, size_t size)
{
    const struct source *source = &frame->source;
    const char *function = source->function ? source->function : "";
    const char *inlined = frame->is_inlined ? " (inlined)" : "";
    char text[FRAMES_LONGEST_LINE], line[16] = "";

    if (source->line)
        snprintf(line, sizeof line, ":%u", source->line);
    if (source->function && source->file)
        snprintf(text, sizeof text, "%s at %s%s%s", function, source->file, line, inlined);
    else
        snprintf(text, sizeof text, "%s%s%s%s0x%" PRIx64 "%s", function, function[0] ? " in " : "",
                 frame->module ? frame->module : "", frame->module ? "+" : "", frame->offset,
                 inlined);
    text_escape(out, size, text, strlen(text));
}
