#include "tests/fuzz/catalog.h"

#include "base/files.h"
#include "tests/fuzz/rig.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#define SCRIPT "#!/bin/false\n" /* it is never run */

static const struct {
    const char *name, *keys;
} programs[RIG_PROGRAMS] = {
    {"plain", "request = '0x100:0x100,0x200:0x100'\n"
              "input = '0x300:16'\n"
              "inbox = '0x400:4:8'\n"
              "inbox_type = 'word'\n"
              "counters = ['pops', 'bytes']\n"
              "fields = ['a:u32:0', 'b:f32:4', 'c:u64:8', 'd:u8:16', 'e:i32:20']\n"
              "persist = true\n"},
    {"pool", "isolation = 'process'\n"
             "nodes = 2\n"
             "standby = true\n"
             "retries = 1\n"
             "request_bytes = 0x2000\n"},
    {"jobs", "policy = 'job'\n"
             "job_base = 0\n"
             "job_out = '0x100:4'\n"
             "job_payload = '0x200:8'\n"
             "request = '0x400:0x100,0x500:0x100'\n"
             "nodes = 2\n"
             "feeds = ['plain:word']\n"
             "reads = ['*']\n"
             "max_tasks = 6\n"
             "on_crash = 'reset'\n"},
    {"lockstep", "peer = 'lockstep'\n"
                 "policy = 'periodic'\n"
                 "hz = 1\n"
                 "arg = 'view_u32:0'\n"
                 "request_bytes = 64\n"
                 "isolation = 'thread'\n"
                 "persist = true\n"},
    {RIG_SANDBOXED, "sandbox = true\n"
                    "nodes = 2\n"
                    "retries = 1\n"
                    "request_bytes = 0x2000\n"},
};

static const char *const edits[] = {"",
                                    "param = 1\n",
                                    "view_abi = 2\n",
                                    "scratch_bytes = 4096\n",
                                    "not a key\n",
                                    "sandbox = true\n",
                                    "preload = true\n",
                                    "max_tasks = 1\n"};

static bool is_edited[RIG_PROGRAMS];
static struct image *images[RIG_PROGRAMS];

const char *rig_name(size_t index)
{
    return programs[index].name;
}

static void write_manifest(size_t index, const char *edit)
{
    char path[PATH_MAX], text[1024];

    snprintf(path, sizeof path, CATALOG "/%s/program.toml", rig_name(index));
    snprintf(text, sizeof text,
             "backends = ['native']\nview_bytes = %d\ntask_ms = 500\nready_ms = 2000\n"
             "cancel_ms = 400\nstop_ms = 1000\nbackoff_max_ms = 500\n%s%s",
             CATALOG_VIEW_BYTES, programs[index].keys, edit);
    fuzz_write_file(path, text, strlen(text));
    is_edited[index] = edit[0] != '\0';
}

static void write_program(size_t index)
{
    char target[256], path[PATH_MAX];
    struct utsname machine;
    struct folder folder;
    struct image *remains = NULL;
    struct error error;

    uname(&machine);
    snprintf(target, sizeof target, CATALOG "/%s/%s-linux", rig_name(index), machine.machine);
    CHECK(files_make_folder(target, 0700, &error));
    CHECK(files_join(path, target, rig_name(index), &error));
    fuzz_write_file(path, SCRIPT, strlen(SCRIPT));
    write_manifest(index, "");

    CHECK(files_join(path, CATALOG, rig_name(index), &error) && folder_read(&folder, path));
    if (folder.state != FOLDER_OK)
        fuzz_fail(__FILE__, __LINE__, folder.problem);
    CHECK(files_make_folder("images", 0700, &error));
    CHECK((images[index] = image_create("images", &folder, &remains, &error)));
}

void catalog_restore(void)
{
    for (size_t i = 0; i < RIG_PROGRAMS; i++) {
        if (!images[i])
            write_program(i);
        if (is_edited[i])
            write_manifest(i, "");
        CHECK(images[i]->holders == 1);
    }
}

struct image *catalog_image(size_t index)
{
    return images[index];
}

void catalog_edit(struct input *input)
{
    size_t index = input_choice(input, RIG_PROGRAMS);

    write_manifest(index, edits[input_choice(input, ARRAY_LEN(edits))]);
}
