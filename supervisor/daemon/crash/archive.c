#include "daemon/crash/archive.h"

#include "base/files.h"
#include "base/hash.h"
#include "daemon/crash/crash.h"
#include "daemon/crash/crash_ids.h"
#include "manifest/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT ".report"
#define DATA   ".data"
#define MORE   ".more"

enum {
    BLOCK_BYTES = 4096,
    REPORT_BYTES = 2 * BLOCK_BYTES /* a little more than the longest */
};

static const struct record_kind record_report = {
    {'C', 'R', 'S', 'H'}, 1, "crash report", 64 * 1024, &meshpb__crash_report__descriptor};
static const struct record_kind record_data = {
    {'C', 'D', 'A', 'T'}, 1, "crash's data", 16 * 1024 * 1024, &meshpb__crash_data__descriptor};

static bool path_of(char path[PATH_MAX], const char *folder, uint64_t id, const char *suffix,
                    struct error *error)
{
    char name[64];

    snprintf(name, sizeof name, "%" PRIu64 "%s", id, suffix);
    return files_join(path, folder, name, error);
}

Meshpb__CrashReport *archive_read_report(const char *folder, uint64_t id, struct error *error)
{
    char path[PATH_MAX];

    return path_of(path, folder, id, REPORT, error) ? record_read(path, &record_report, error)
                                                    : NULL;
}

static bool path_of_piece(char path[PATH_MAX], const char *folder, uint64_t id, uint64_t piece,
                          struct error *error)
{
    char suffix[32];

    snprintf(suffix, sizeof suffix, MORE "/%" PRIu64, piece);
    return path_of(path, folder, id, piece == 0 ? DATA : suffix, error);
}

Meshpb__CrashData *archive_read_piece(const char *folder, uint64_t id, uint64_t piece,
                                      struct error *error)
{
    char path[PATH_MAX];

    return path_of_piece(path, folder, id, piece, error) ? record_read(path, &record_data, error)
                                                         : NULL;
}

static size_t piece_length(size_t whole, size_t off)
{
    return whole - off < ARCHIVE_PIECE_BYTES ? whole - off : ARCHIVE_PIECE_BYTES;
}

/* One piece at a time, so that a damaged length in the report cannot claim memory. */
static bool append_piece(ProtobufCBinaryData *request, const char *folder,
                         const Meshpb__CrashReport *report, struct error *error)
{
    size_t len = piece_length(report->input->request_bytes, request->len);
    Meshpb__CrashData *piece =
        archive_read_piece(folder, report->id, request->len / ARCHIVE_PIECE_BYTES, error);

    if (!piece)
        return false;
    bool fits = piece->request.len == len && request->len % ARCHIVE_PIECE_BYTES == 0;
    uint8_t *bytes = fits ? realloc(request->data, request->len + len) : NULL;
    if (bytes) {
        memcpy(bytes + request->len, piece->request.data, len);
        *request = (ProtobufCBinaryData){request->len + len, bytes};
    }
    record_free(piece);
    return bytes ||
           error_set(error, fits ? "out of memory" : "its request does not match its report");
}

Meshpb__CrashData *archive_read_data(const char *folder, const Meshpb__CrashReport *report,
                                     struct error *error)
{
    Meshpb__CrashData *data = archive_read_piece(folder, report->id, 0, error);
    bool has_request = report->input && report->input_keeping == MESHPB__CRASH_KEEPING__KEPT;

    while (data && has_request && data->request.len < report->input->request_bytes) {
        if (!append_piece(&data->request, folder, report, error)) {
            record_free(data);
            return NULL;
        }
    }
    return data;
}

/* Not st_blocks, which some file systems fill in only later. */
static uint64_t room_taken(const struct stat *status)
{
    return ((uint64_t)status->st_size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

static uint64_t measure_file(const struct archive *archive, uint64_t id, const char *suffix)
{
    char path[PATH_MAX];
    struct error unused;
    struct stat status;

    return path_of(path, archive->folder, id, suffix, &unused) && stat(path, &status) == 0
               ? room_taken(&status)
               : 0;
}

static bool add_up(const struct tree_entry *entry, void *total, struct error *error)
{
    (void)error;
    if (!entry->leaving)
        *(uint64_t *)total += room_taken(entry->status);
    return true;
}

static uint64_t measure_tree(const char *path)
{
    struct error unused;
    uint64_t total = 0;

    tree_walk(path, TREE_IMAGE, add_up, &total, &unused);
    return total;
}

static uint64_t measure_data(const struct archive *archive, uint64_t id)
{
    char path[PATH_MAX];
    struct error unused;

    return measure_file(archive, id, DATA) +
           (path_of(path, archive->folder, id, MORE, &unused) ? measure_tree(path) : 0);
}

static const struct archive_entry *user_of(const struct archive *archive, const char *image)
{
    for (size_t i = archive->count; i-- > 0;)
        if (strcmp(archive->entries[i].image, image) == 0)
            return &archive->entries[i];
    return NULL;
}

static const struct archive_entry *find(const struct archive *archive, uint64_t id)
{
    for (size_t i = 0; i < archive->count; i++)
        if (archive->entries[i].id == id)
            return &archive->entries[i];
    return NULL;
}

bool archive_has(const struct archive *archive, uint64_t id)
{
    return find(archive, id) != NULL;
}

static bool remove_file(const struct archive *archive, uint64_t id, const char *suffix)
{
    char path[PATH_MAX];
    struct error unused;

    return !path_of(path, archive->folder, id, suffix, &unused) || unlink(path) == 0 ||
           errno == ENOENT;
}

static void remove_data(struct archive *archive, uint64_t id)
{
    char path[PATH_MAX];
    struct error unused;

    archive->is_untidy |= !remove_file(archive, id, DATA);
    if (path_of(path, archive->folder, id, MORE, &unused))
        archive->is_untidy |= !files_remove_tree(path);
}

/* For an entry that is not in the list, and whose report has gone. */
static void remove_the_rest(struct archive *archive, const struct archive_entry *entry)
{
    char path[PATH_MAX];
    struct error unused;

    remove_data(archive, entry->id);
    if (entry->image[0] && !user_of(archive, entry->image) &&
        files_join(path, archive->folder, entry->image, &unused))
        archive->is_untidy |= !files_remove_tree(path);
}

/* What an entry that is not in the list would add. */
static uint64_t cost_of(const struct archive *archive, const struct archive_entry *entry)
{
    return entry->bytes + (user_of(archive, entry->image) ? 0 : entry->image_bytes);
}

static size_t next_of_kind(const struct archive *archive, size_t i)
{
    uint64_t kind = archive->entries[i].kind;

    while (++i < archive->count && archive->entries[i].kind != kind)
        continue;
    return i;
}

/* One of the kind that has most. Of each kind the first lasts long, and the latest longest. */
static size_t next_to_go(const struct archive *archive)
{
    size_t first = 0, most = 0;

    for (size_t i = 0; i + most < archive->count; i++) {
        size_t count = 0;

        for (size_t j = i; j < archive->count; j = next_of_kind(archive, j))
            count++;
        if (count > most)
            first = i, most = count;
    }
    return most > 2 ? next_of_kind(archive, first) : first;
}

static void prune(struct archive *archive)
{
    while (archive->count > ARCHIVE_MAX_REPORTS ||
           (archive->count > 0 && archive->bytes > archive->budget)) {
        size_t i = next_to_go(archive);
        struct archive_entry gone = archive->entries[i];

        if (!remove_file(archive, gone.id, REPORT)) {
            archive->is_untidy = true;
            return;
        }
        memmove(&archive->entries[i], &archive->entries[i + 1],
                (--archive->count - i) * sizeof gone);
        archive->bytes -= cost_of(archive, &gone);
        remove_the_rest(archive, &gone);
    }
}

static bool make_room_in_list(struct archive *archive, struct error *error)
{
    struct archive_entry *entries =
        reallocarray(archive->entries, archive->count + 1, sizeof *entries);

    if (!entries)
        return error_set(error, "out of memory");
    archive->entries = entries;
    return true;
}

static void append(struct archive *archive, struct archive_entry *entry)
{
    entry->bytes = measure_file(archive, entry->id, REPORT) + measure_data(archive, entry->id);
    archive->bytes += cost_of(archive, entry);
    archive->entries[archive->count++] = *entry;
}

static bool is_image_name(const char *name)
{
    return strlen(name) < ARCHIVE_IMAGE_NAME_SIZE &&
           fnmatch("*-????????????????.image", name, FNM_PATHNAME) == 0;
}

/* One that cannot be read is listed all the same, to be pruned in its turn. */
static bool recall(struct archive *archive, uint64_t id)
{
    struct archive_entry entry = {.id = id};
    char path[PATH_MAX];
    struct error unused;

    if (!make_room_in_list(archive, &unused))
        return false;
    Meshpb__CrashReport *report = archive_read_report(archive->folder, id, &unused);
    bool understood = report || errno == EBADMSG;
    entry.kind = report ? crash_kind_of_report(report) : 0;
    if (report && is_image_name(report->image) &&
        files_join(path, archive->folder, report->image, &unused)) {
        const struct archive_entry *user = user_of(archive, report->image);

        snprintf(entry.image, sizeof entry.image, "%s", report->image);
        entry.image_bytes = user ? user->image_bytes : measure_tree(path);
    }
    record_free(report);
    append(archive, &entry);
    return understood;
}

/* Only names that we make: the folder may have been given other uses. */
static bool is_leftover(const struct archive *archive, const char *name)
{
    uint64_t data = crash_ids_parse(name, DATA) | crash_ids_parse(name, MORE);
    const struct archive_entry *entry = find(archive, data);

    if (data)
        return entry ? entry->gave_up_data : measure_file(archive, data, REPORT) == 0;
    if (is_image_name(name))
        return archive->all_understood && !user_of(archive, name);
    return crash_ids_parse(name, REPORT FILES_UNFINISHED) ||
           crash_ids_parse(name, DATA FILES_UNFINISHED);
}

bool archive_tidy(struct archive *archive)
{
    struct dirent **names = NULL;
    int count = scandir(archive->folder, &names, NULL, NULL);
    char path[PATH_MAX];
    struct error unused;

    archive->is_untidy = count < 0;
    for (int i = 0; i < count; i++) {
        if (is_leftover(archive, names[i]->d_name) &&
            files_join(path, archive->folder, names[i]->d_name, &unused))
            archive->is_untidy |= !files_remove_tree(path);
        free(names[i]);
    }
    free(names);
    prune(archive);
    return !archive->is_untidy;
}

void archive_open(struct archive *archive)
{
    struct dirent **names = NULL;
    int count = scandir(archive->folder, &names, NULL, versionsort);

    if (count < 0) /* then nothing can be told from a leftover */
        return;
    archive->all_understood = true;
    for (int i = 0; i < count; i++) {
        uint64_t id = crash_ids_parse(names[i]->d_name, REPORT);

        if (id)
            archive->all_understood &= recall(archive, id);
        free(names[i]);
    }
    free(names);
    archive_tidy(archive);
}

/* Named for its contents, so that loading the same program again costs no second copy. */
static void name_image(char name[ARCHIVE_IMAGE_NAME_SIZE], const struct image *image)
{
    const struct folder *folder = &image->folder;
    uint64_t hash = image->files_digest;

    hash_mix(&hash, &image->identity.number, sizeof image->identity.number);
    hash_mix(&hash, folder->path, strlen(folder->path) + 1);
    hash_mix(&hash, folder->target, strlen(folder->target) + 1);
    snprintf(name, ARCHIVE_IMAGE_NAME_SIZE, "%s-%016" PRIx64 ".image", folder->manifest.name, hash);
}

static bool link_entry(const struct tree_entry *entry, void *root, struct error *error)
{
    char to[PATH_MAX];

    if (!files_join(to, root, entry->inside, error))
        return false;
    if (entry->leaving)
        return files_sync(to, error);
    return (S_ISDIR(entry->status->st_mode) ? mkdir(to, 0700) : link(entry->path, to)) == 0 ||
           error_errno(error, "cannot create %s", to);
}

static bool keep_image(const struct archive *archive, const char *name, const struct image *image,
                       struct error *error)
{
    char path[PATH_MAX];

    if (!files_join(path, archive->folder, name, error))
        return false;
    if (user_of(archive, name) && access(path, F_OK) == 0)
        return true;
    files_remove_tree(path);
    if (!tree_walk(image->path, TREE_IMAGE, link_entry, path, error)) {
        /* It may be on another file system, or on one that has no hard links. */
        files_remove_tree(path);
        if (!tree_copy(image->path, TREE_IMAGE, path, error))
            return false;
    }
    return files_sync(archive->folder, error);
}

static void give_up_part(Meshpb__CrashKeeping *keeping)
{
    if (*keeping == MESHPB__CRASH_KEEPING__KEPT || *keeping == MESHPB__CRASH_KEEPING__KEPT_LATE)
        *keeping = MESHPB__CRASH_KEEPING__OVER_BUDGET;
}

/* One report must not push every other out, and then go itself. */
static bool is_over_budget(const struct archive *archive, const struct archive_entry *entry)
{
    return entry->image_bytes + measure_data(archive, entry->id) + REPORT_BYTES > archive->budget;
}

static bool write_piece(const struct archive *archive, uint64_t id, const Meshpb__CrashData *data,
                        size_t off, struct error *error)
{
    Meshpb__CrashData piece = MESHPB__CRASH_DATA__INIT;
    char path[PATH_MAX];

    if (off == 0)
        piece.view = data->view;
    if (off < data->request.len)
        piece.request =
            (ProtobufCBinaryData){piece_length(data->request.len, off), data->request.data + off};
    return path_of_piece(path, archive->folder, id, off / ARCHIVE_PIECE_BYTES, error) &&
           record_write(path, &record_data, &piece.base, error);
}

/* It stops early once the budget is passed. Writing ID.data syncs the folder that holds ID.more. */
static bool write_data(const struct archive *archive, const struct archive_entry *entry,
                       const Meshpb__CrashData *data, struct error *error)
{
    char path[PATH_MAX];
    size_t off = 0;

    if (data->request.len > ARCHIVE_PIECE_BYTES &&
        !(path_of(path, archive->folder, entry->id, MORE, error) &&
          files_make_folder(path, 0700, error)))
        return false;
    do {
        if (!write_piece(archive, entry->id, data, off, error))
            return false;
        off += ARCHIVE_PIECE_BYTES;
    } while (off < data->request.len && !is_over_budget(archive, entry));
    return true;
}

static bool write_files(struct archive *archive, struct archive_entry *entry,
                        Meshpb__CrashReport *report, const Meshpb__CrashData *data,
                        const struct image *image, struct error *error)
{
    char path[PATH_MAX];

    if (!write_data(archive, entry, data, error))
        return false;
    if (is_over_budget(archive, entry)) {
        remove_data(archive, entry->id);
        *entry = (struct archive_entry){.id = entry->id, .kind = entry->kind, .gave_up_data = true};
        give_up_part(&report->input_keeping);
        give_up_part(&report->view_keeping);
    } else if (!keep_image(archive, entry->image, image, error)) {
        return false;
    }

    Meshpb__CrashReport stored = *report;
    stored.image = entry->image;
    return path_of(path, archive->folder, entry->id, REPORT, error) &&
           record_write(path, &record_report, &stored.base, error);
}

bool archive_add(struct archive *archive, Meshpb__CrashReport *report,
                 const Meshpb__CrashData *data, const struct image *image, struct error *error)
{
    struct archive_entry entry = {.id = report->id, .kind = crash_kind_of_report(report)};

    if (!make_room_in_list(archive, error))
        return false;
    name_image(entry.image, image);
    const struct archive_entry *user = user_of(archive, entry.image);
    entry.image_bytes = user ? user->image_bytes : measure_tree(image->path);
    if (!write_files(archive, &entry, report, data, image, error)) {
        remove_file(archive, entry.id, REPORT);
        remove_the_rest(archive, &entry);
        return false;
    }
    append(archive, &entry);
    prune(archive);
    return true;
}
