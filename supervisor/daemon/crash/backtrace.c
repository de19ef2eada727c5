#include "daemon/crash/backtrace.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HEX_DIGITS "0123456789abcdef"

/* These two move *text past what they accept. */
static bool skip(const char **text, const char *start)
{
    if (strncmp(*text, start, strlen(start)) != 0)
        return false;
    *text += strlen(start);
    return true;
}

static bool read_number(const char **text, uint64_t *number)
{
    size_t digits = strspn(*text, HEX_DIGITS);

    *number = strtoull(*text, NULL, 16);
    *text += digits;
    return digits > 0 && digits <= 2 * sizeof *number;
}

static void begin(struct backtrace *backtrace, const char *rest)
{
    uint64_t address = 0;

    backtrace->has_fault_address = skip(&rest, " ") && read_number(&rest, &address) && !*rest;
    backtrace->fault_address = backtrace->has_fault_address ? address : 0;
    backtrace->has_begun = true;
}

static uint16_t keep_text(struct backtrace *backtrace, const char *text, size_t len)
{
    size_t start = backtrace->text_len;

    memcpy(backtrace->text + start, text, len);
    backtrace->text[start + len] = '\0';
    backtrace->text_len += len + 1;
    return (uint16_t)start;
}

static bool add_module(struct backtrace *backtrace, const char *rest)
{
    size_t digits = strspn(rest, HEX_DIGITS), index = backtrace->module_count;
    const char *path = rest + digits;

    if (!skip(&path, digits > 0 ? " " : "- ") || !*path || digits % 2 != 0 ||
        digits / 2 > STACK_BUILD_ID_BYTES || index == STACK_MODULES ||
        digits + strlen(path) + 2 > sizeof backtrace->text - backtrace->text_len)
        return false;
    backtrace->modules[index].build_id = keep_text(backtrace, rest, digits);
    backtrace->modules[index].path = keep_text(backtrace, path, strlen(path));
    backtrace->module_count++;
    return true;
}

static bool add_frame(struct backtrace *backtrace, const char *rest)
{
    uint64_t module, offset;

    if (!read_number(&rest, &module) || !skip(&rest, " ") || !read_number(&rest, &offset) ||
        *rest || module > backtrace->module_count || backtrace->frame_count == STACK_FRAMES)
        return false;
    backtrace->frame_modules[backtrace->frame_count] = (uint32_t)module;
    backtrace->frame_offsets[backtrace->frame_count++] = offset;
    return true;
}

static void add_script_line(struct backtrace *backtrace, const char *line)
{
    size_t len = strlen(backtrace->script), room = sizeof backtrace->script - len;

    if (room < 2 || !line[0])
        return;
    backtrace->script[len] = '\n';
    text_escape(backtrace->script + len + 1, room - 1, line, strlen(line));
}

void backtrace_take_line(struct backtrace *backtrace, const char *line)
{
    if (backtrace->has_ended)
        return;
    if (!backtrace->has_begun) {
        if (skip(&line, STACK_BEGIN))
            begin(backtrace, line);
        else if (backtrace->has_script)
            add_script_line(backtrace, line);
        else
            backtrace->has_script = strcmp(line, STACK_SCRIPT) == 0;
    } else if (skip(&line, STACK_MODULE)) {
        backtrace->has_ended = !add_module(backtrace, line);
    } else {
        backtrace->has_ended = !skip(&line, STACK_FRAME) || !add_frame(backtrace, line);
    }
}

void backtrace_set_origin(struct backtrace *backtrace, const char *folder, const char *image,
                          bool has_write_paths)
{
    backtrace->has_write_paths = has_write_paths;
    snprintf(backtrace->folder, sizeof backtrace->folder, "%s", folder);
    snprintf(backtrace->image, sizeof backtrace->image, "%s", image);
}

Meshpb__Backtrace *backtrace_to_message(const struct backtrace *backtrace,
                                        struct backtrace_message *message)
{
    Meshpb__Backtrace *whole = &message->whole;

    if (!backtrace->has_begun)
        return NULL;
    for (size_t i = 0; i < backtrace->module_count; i++) {
        Meshpb__BacktraceModule *module = message->list[i] = &message->modules[i];

        meshpb__backtrace_module__init(module);
        module->path = (char *)backtrace->text + backtrace->modules[i].path;
        module->build_id = (char *)backtrace->text + backtrace->modules[i].build_id;
    }
    meshpb__backtrace__init(whole);
    whole->n_modules = backtrace->module_count;
    whole->modules = message->list;
    whole->n_frame_modules = whole->n_frame_offsets = backtrace->frame_count;
    whole->frame_modules = (uint32_t *)backtrace->frame_modules;
    whole->frame_offsets = (uint64_t *)backtrace->frame_offsets;
    whole->has_fault_address = backtrace->has_fault_address;
    whole->fault_address = backtrace->fault_address;
    whole->folder = (char *)backtrace->folder;
    whole->has_write_paths = backtrace->has_write_paths;
    whole->image = (char *)backtrace->image;
    return whole;
}
