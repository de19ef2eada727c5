#include "admin/map/resume.h"

#include "base/hash.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define SCRATCH_FAILED "cannot use a temporary file to resume"

/* An index's entry is the hash of its input, with these for its low bits. */
enum {
    RECORDED = 1,
    SUCCEEDED = 2,
    CUT = 4,
    FLAGS = 7
};

/* Lines come nearly in order, so two blocks are enough to keep at hand. */
enum {
    BLOCKS = 2,
    BLOCK_ENTRIES = 1024,
    SHOWN_BYTES = 200
};

struct ledger {
    const char *path;
    FILE *file;
    uint64_t end; /* the highest index, plus one */
    uint64_t recorded, failed;
    struct block {
        uint64_t number, entries[BLOCK_ENTRIES];
        bool changed;
    } blocks[BLOCKS];
};

/* NULL, with errno, if the file fails us. */
static uint64_t *entry_of(struct ledger *ledger, uint64_t index, bool to_change)
{
    uint64_t number = index / BLOCK_ENTRIES;
    struct block *block = &ledger->blocks[number % BLOCKS];
    size_t size = sizeof block->entries;
    int fd = fileno(ledger->file);

    if (block->number != number) {
        if (block->changed &&
            pwrite(fd, block->entries, size, (off_t)(block->number * size)) != (ssize_t)size)
            return NULL;
        *block = (struct block){.number = number};
        if (pread(fd, block->entries, size, (off_t)(number * size)) < 0)
            return NULL;
    }
    block->changed |= to_change;
    return &block->entries[index % BLOCK_ENTRIES];
}

static uint64_t hash_of(const char *spelling, size_t len)
{
    uint64_t hash = HASH_START;

    hash_mix(&hash, spelling, len);
    return hash & ~(uint64_t)FLAGS;
}

static bool note_line(void *context, const struct map_line *line, const char *text, size_t len,
                      struct error *error)
{
    struct ledger *ledger = context;
    uint64_t *entry = entry_of(ledger, line->index, true);

    (void)text, (void)len;
    if (!entry)
        return error_errno(error, SCRATCH_FAILED);
    if (*entry != 0)
        return error_set(error, "%s has two lines with index %" PRIu64 "; remove one", ledger->path,
                         line->index);
    *entry = hash_of(line->input, line->input_len) | RECORDED | (line->is_ok ? SUCCEEDED : 0U) |
             (line->is_cut ? CUT : 0U);
    if (line->index >= ledger->end)
        ledger->end = line->index + 1;
    ledger->recorded++;
    ledger->failed += !line->is_ok;
    return true;
}

static bool compare(struct map_resume *resume, const struct ledger *ledger, uint64_t entry,
                    struct map_input input, struct error *error)
{
    struct buffer *spelling = &resume->text;

    /* The program's limit may have been raised since. */
    if (entry & CUT && input.len > MAP_CUT_BYTES) {
        input.is_cut = true;
        input.len = text_whole_characters(input.text, MAP_CUT_BYTES);
    }
    spelling->len = 0;
    if (!map_line_append_input(spelling, &input))
        return error_set(error, "out of memory");
    if (hash_of(spelling->data, spelling->len) == (entry & ~(uint64_t)FLAGS))
        return true;
    return error_set(error,
                     "the input differs from what %s records at index %" PRIu64
                     "%.*s; give the same inputs in the same order, or use a new results file",
                     ledger->path, input.index,
                     (int)(spelling->len < SHOWN_BYTES ? spelling->len : SHOWN_BYTES),
                     spelling->data);
}

static bool set_aside(struct map_resume *resume, const struct map_input *input, struct error *error)
{
    return (fwrite(input, sizeof *input, 1, resume->set_aside) == 1 &&
            (input->len == 0 || fwrite(input->text, input->len, 1, resume->set_aside) == 1)) ||
           error_errno(error, SCRATCH_FAILED);
}

static bool check_inputs(struct map_resume *resume, struct ledger *ledger,
                         struct map_inputs *inputs, struct error *error)
{
    uint64_t done = inputs->options->retry_failed ? SUCCEEDED : RECORDED;
    struct map_input input;

    while (inputs->count < ledger->end) {
        enum map_supply supply = map_inputs_next(inputs, true, &input, error);

        if (supply == MAP_END)
            return error_set(error,
                             "the input differs from what %s records: it ends after %" PRIu64
                             ", and that goes up to index %" PRIu64,
                             ledger->path, inputs->count, ledger->end - 1);
        if (supply != MAP_GOT)
            return false;
        const uint64_t *entry = entry_of(ledger, input.index, false);
        if (!entry)
            return error_errno(error, SCRATCH_FAILED);
        if ((*entry != 0 && !compare(resume, ledger, *entry, input, error)) ||
            (!(*entry & done) && !set_aside(resume, &input, error)))
            return false;
    }
    return fseek(resume->set_aside, 0, SEEK_SET) == 0 || error_errno(error, SCRATCH_FAILED);
}

bool map_resume_begin(struct map_resume *resume, struct map_results *results,
                      struct map_inputs *inputs, struct error *error)
{
    struct ledger ledger = {.path = results->path, .file = map_results_scratch(results)};
    bool retries = inputs->options->retry_failed;

    if (!ledger.file)
        return error_errno(error, SCRATCH_FAILED);
    resume->text.limit = SIZE_MAX / 2;
    resume->set_aside = map_results_scratch(results);
    bool ok = (resume->set_aside || error_errno(error, SCRATCH_FAILED)) &&
              map_results_read(results, note_line, &ledger, error) &&
              check_inputs(resume, &ledger, inputs, error) &&
              map_results_prune(results, retries && ledger.failed > 0, error);
    fclose(ledger.file);
    resume->failed = retries ? 0 : ledger.failed;
    resume->recorded = ledger.recorded - ledger.failed + resume->failed;
    return ok;
}

enum map_supply map_resume_next(struct map_resume *resume, struct map_input *input,
                                struct error *error)
{
    FILE *file = resume->set_aside;

    if (!file)
        return MAP_END;
    resume->text.len = 0;
    if (fread(input, sizeof *input, 1, file) == 1) {
        if (buffer_reserve(&resume->text, input->len) &&
            fread(resume->text.data, 1, input->len, file) == input->len) {
            input->text = resume->text.data;
            return MAP_GOT;
        }
    } else if (feof(file)) {
        map_resume_free(resume);
        return MAP_END;
    }
    error_errno(error, SCRATCH_FAILED);
    return MAP_BROKEN;
}

void map_resume_free(struct map_resume *resume)
{
    if (resume->set_aside)
        fclose(resume->set_aside);
    resume->set_aside = NULL;
    buffer_free(&resume->text);
}
