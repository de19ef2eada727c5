/*
 * What is read back from the disk. A script starts from the state folder of a supervisor that has
 * run, crashed some workers and stopped. It changes the files, and starts another on them.
 */
#include "abi/clock.h"
#include "daemon/logs/log_folder.h"
#include "daemon/logs/log_packed.h"
#include "daemon/logs/log_page.h"
#include "daemon/program/replay.h"
#include "manifest/tree.h"
#include "tests/fuzz/callers.h"
#include "tests/fuzz/catalog.h"
#include "tests/fuzz/node.h"
#include "tests/fuzz/peers.h"
#include "tests/fuzz/results.h"
#include "tests/fuzz/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <mesh/abi/ops.h>
#include <stdio.h>
#include <string.h>

#define ORIGINAL "original"
#define LOGS     RIG_STATE "/logs"

static const struct record_kind report = {{'C', 'R', 'S', 'H'}, 1, "report", 1 << 20, NULL};
static const struct record_kind data = {{'C', 'D', 'A', 'T'}, 1, "data", 1 << 20, NULL};

/* seeds.py has the same list. */
static const struct file {
    const char *path;
    const struct record_kind *kind; /* NULL for a log */
} files[] = {
    {RIG_STATE "/programs.state", &record_state},
    {RIG_STATE "/images/plain.image-000000/image.record", &record_image},
    {RIG_STATE "/views/plain.view", &record_checkpoint},
    {RIG_STATE "/views/lockstep.view", &record_checkpoint},
    {RIG_STATE "/crashes/1.report", &report},
    {RIG_STATE "/crashes/1.data", &data},
    {RIG_STATE "/crashes/2.report", &report},
    {RIG_STATE "/crashes/2.data", &data},
    {LOGS "/plain.log", NULL},
    {LOGS "/plain.000000000004-000000000008.log", NULL},
    {LOGS "/plain.000000000000-000000000004.log.zst", NULL},
};

static bool is_copied;
static struct replay replay;

static void crash(uint8_t program)
{
    callers_submit(&(struct input){(uint8_t[]){program, MESH_OP_REQ, ACT_CRASH, 16}, 4});
    rig_wait(NS_PER_S);
}

static void make_original(void)
{
    CHECK(peers_ask(MESHPB__COMMAND__START, "plain", 0));
    CHECK(peers_ask(MESHPB__COMMAND__START, "lockstep", 0));
    crash(0);
    crash(3);
    rig_stop();
    CHECK(rename(RIG_STATE, ORIGINAL) == 0);
}

/* Files change only while no supervisor runs, and so it is false after that. */
static bool prepare(void)
{
    struct error error;

    rig.is_damaged = true;
    if (!is_copied && !rig.is_running)
        CHECK((is_copied = tree_copy(ORIGINAL, TREE_IMAGE, RIG_STATE, &error)));
    return !rig.is_running;
}

static bool stays_in_catalog(const char *folder)
{
    return files_contain(CATALOG, folder);
}

/* The supervisor follows the paths in these, and must not be led out of our folder. */
static bool leads_outside(const struct file *file, const struct buffer *packed)
{
    const ProtobufCMessageDescriptor *type = file->kind->message;
    void *message =
        type ? protobuf_c_message_unpack(type, NULL, packed->len, (uint8_t *)packed->data) : NULL;
    const Meshpb__StoredState *state = file->kind == &record_state ? message : NULL;
    const Meshpb__StoredImage *image = file->kind == &record_image ? message : NULL;
    bool outside = input_contains((struct input){(uint8_t *)packed->data, packed->len}, "..") ||
                   (image && !stays_in_catalog(image->folder));

    for (size_t i = 0; state && i < state->n_programs; i++)
        outside |= !stays_in_catalog(state->programs[i]->folder);
    record_free(message);
    return outside;
}

/* Behind the checksum. Of a field the last counts, so what is added overrides what was there. */
static void write_message(const struct file *file, bool adds, struct input bytes)
{
    struct buffer packed = {0};
    struct error error;

    if (adds)
        record_read_packed(file->path, file->kind, &packed, &error);
    packed.limit = SIZE_MAX / 2;
    CHECK(buffer_reserve(&packed, 1) && buffer_append(&packed, bytes.bytes, bytes.len));
    if (!leads_outside(file, &packed))
        record_write_packed(file->path, file->kind, packed.data, packed.len, &error);
    buffer_free(&packed);
}

static void write_log(const char *path, struct input lines)
{
    fuzz_write_file(path, lines.bytes, lines.len);
    if (!strstr(path, ".zst"))
        return;
    int plain = open(path, O_RDONLY);
    unlink(path);
    int packed = open(path, O_WRONLY | O_CREAT, 0600);
    CHECK(log_packed_write(plain, packed));
    close(plain);
    close(packed);
}

static void rewrite(struct input *input)
{
    const struct file *file = &files[input_choice(input, ARRAY_LEN(files))];
    bool adds = input_choice(input, 2);

    if (prepare() && file->kind)
        write_message(file, adds, *input);
    else if (prepare())
        write_log(file->path, *input);
}

/* With no bytes, it cuts the file there. */
static void overwrite(const char *path, struct input *input)
{
    int fd = open(path, O_WRONLY);

    if (fd < 0)
        return;
    off_t off = input_number(input, 2) % (lseek(fd, 0, SEEK_END) + 1);
    CHECK((input->len > 0 ? pwrite(fd, input->bytes, input->len, off) : ftruncate(fd, off)) >= 0);
    close(fd);
}

/* A damaged record is refused, or else it says just what it did. */
static void damage(struct input *input)
{
    const struct file *file = &files[input_choice(input, ARRAY_LEN(files))];
    struct buffer before = {0}, after = {0};
    struct error error;

    if (!prepare())
        return;
    bool was_whole = file->kind && record_read_packed(file->path, file->kind, &before, &error);
    overwrite(file->path, input);
    if (was_whole && record_read_packed(file->path, file->kind, &after, &error))
        CHECK(after.len == before.len && memcmp(after.data, before.data, after.len) == 0);
    else if (was_whole)
        CHECK(errno == EBADMSG || errno == EPROTONOSUPPORT);
    buffer_free(&before);
    buffer_free(&after);
}

static uint64_t check_page(uint64_t cursor, uint64_t until)
{
    struct log_page page = {.cursor = cursor, .until = until};

    CHECK(log_page_read(&page, LOGS, "plain") && page.cursor > cursor && page.cursor <= until);

    const struct log_record *records = (void *)page.records.data;
    for (size_t i = 0; i < page.records.len / sizeof *records; i++) {
        CHECK(records[i].number > cursor && records[i].number <= page.cursor);
        CHECK(strlen(records[i].text) <= records[i].len);
        cursor = records[i].number;
    }
    log_page_free(&page);
    return page.cursor;
}

static void read_logs(struct input *input)
{
    uint64_t cursor = input_number(input, 1), until = input_number(input, 4);

    while (prepare() && cursor < until)
        cursor = check_page(cursor, until);
}

static void start(struct input *input)
{
    (void)input;
    prepare();
    rig_start();
}

static void on_replayed(struct replay *done, const struct verdict *verdict)
{
    (void)verdict;
    done->done = NULL;
}

/* As `meshadm replay` does, in a supervisor that has no programs. */
static void start_replay(struct input *input)
{
    if (!prepare())
        return;
    unlink(files[0].path);
    rig_start();
    rig.disk_is_stuck = false;
    rig.supervisor.places.replay = rig.supervisor.places.crashes;
    replay = (struct replay){.id = 1 + input_choice(input, 2), .done = on_replayed};
    replay_start(&replay, &rig.supervisor);
    for (int i = 0; replay.done; i++) {
        CHECK(i < 50);
        rig_wait(200 * NS_PER_MS);
    }
    rig_stop();
    record_free(replay.report);
    record_free(replay.data);
}

void fuzz_target(struct input input)
{
    static const struct step steps[] = {
        {'W', rewrite},      {'D', damage},         {'L', read_logs},     {'G', start},
        {'R', start_replay}, {'M', results_resume}, {'J', results_spell}, {0}};

    if (access(ORIGINAL, F_OK) != 0)
        make_original();
    is_copied = false;
    rig_run(input, steps);
}
