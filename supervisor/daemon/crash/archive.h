/*
 * The folder of crash reports, within its budget. Everything here blocks, and one thread uses it.
 *
 *     NAME-HASH.image   hard links to an image's files, or a copy; shared by its reports
 *     ID.data           the view, and the request's first piece
 *     ID.more/N         its further pieces, from 1, so that each can be read alone
 *     ID.report         all else
 *
 * A report is written last and removed first. Whatever no report names is a leftover.
 */
#ifndef CRASH_ARCHIVE_H
#define CRASH_ARCHIVE_H

#include "base/record.h"
#include "daemon/store/image.h"

enum {
    ARCHIVE_MAX_REPORTS = 1000,
    ARCHIVE_IMAGE_NAME_SIZE = 48,
    ARCHIVE_PIECE_BYTES = 8 * 1024 * 1024,
};

struct archive_entry {
    uint64_t id;
    uint64_t bytes, image_bytes;
    uint64_t kind;     /* see crash_kind */
    bool gave_up_data; /* as over the budget, so any that is found is a leftover */
    char image[ARCHIVE_IMAGE_NAME_SIZE];
};

struct archive {
    const char *folder;
    uint64_t budget, bytes;
    struct archive_entry *entries; /* by id */
    size_t count;
    bool all_understood; /* otherwise a report that could not be read may need any image */
    bool is_untidy;      /* something that was to be removed is still there */
};

/* Set `folder` and `budget` first. Finds the reports, removes leftovers, and prunes. */
void archive_open(struct archive *archive);

/* Removes leftovers, and prunes. Returns whether all went that should. */
bool archive_tidy(struct archive *archive);

/* Ids must rise. It amends the report if the data cannot fit. A failure leaves nothing. */
bool archive_add(struct archive *archive, Meshpb__CrashReport *report,
                 const Meshpb__CrashData *data, const struct image *image, struct error *error);

bool archive_has(const struct archive *archive, uint64_t id);

/* For record_free, or NULL. These need only the folder, so another process may use them. */
Meshpb__CrashReport *archive_read_report(const char *folder, uint64_t id, struct error *error);
Meshpb__CrashData *archive_read_piece(const char *folder, uint64_t id, uint64_t piece,
                                      struct error *error);

/* Likewise, with all of the request. */
Meshpb__CrashData *archive_read_data(const char *folder, const Meshpb__CrashReport *report,
                                     struct error *error);

#endif
