#include "admin/map/resume.h"

#include "base/hash.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#define SCRATCH_FAILED "cannot use a temporary file to resume"

/* What the results say of an index. All zeros if nothing. */
struct entry {
    uint64_t spelling; /* the hash of how its line gives the input */
    uint64_t input_hash, output_hash;
    bool is_recorded, is_ok, is_cut;
    bool is_dropped; /* its line is to go */
};

/* Lines come nearly in order, so two blocks are enough to keep at hand. */
enum {
    BLOCKS = 2,
    BLOCK_ENTRIES = 512,
    SHOWN_BYTES = 200
};

struct ledger {
    const struct map_results *results;
    struct map_inputs *inputs;
    struct map_outputs *outputs;
    struct buffer contents; /* of an input's file */

    FILE *file;
    uint64_t end;                       /* the highest index, plus one */
    uint64_t recorded, failed, dropped; /* the first two without the last */
    struct block {
        uint64_t number;
        struct entry entries[BLOCK_ENTRIES];
        bool changed;
    } blocks[BLOCKS];
};

/* NULL, with errno, if the file fails us. */
static struct entry *entry_of(struct ledger *ledger, uint64_t index, bool to_change)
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

static bool note_line(void *context, const struct map_line *line, bool *keep, struct error *error)
{
    struct ledger *ledger = context;
    struct entry *entry = entry_of(ledger, line->index, true);

    *keep = true;
    if (!entry)
        return error_errno(error, SCRATCH_FAILED);
    if (entry->is_recorded)
        return error_set(error, "%s has two lines with index %" PRIu64 "; remove one",
                         ledger->results->path, line->index);
    *entry = (struct entry){.spelling = hash_contents(line->input, line->input_len),
                            .input_hash = line->input_hash,
                            .output_hash = line->output_hash,
                            .is_recorded = true,
                            .is_ok = line->is_ok,
                            .is_cut = line->is_cut};
    if (line->index >= ledger->end)
        ledger->end = line->index + 1;
    ledger->recorded++;
    ledger->failed += !line->is_ok;
    return true;
}

static bool compare(struct map_resume *resume, const struct ledger *ledger,
                    const struct entry *entry, struct map_input input, struct error *error)
{
    struct buffer *spelling = &resume->text;

    /* The program's limit may have been raised since. */
    if (entry->is_cut && input.len > MAP_CUT_BYTES) {
        input.is_cut = true;
        input.len = text_whole_characters(input.text, MAP_CUT_BYTES);
    }
    spelling->len = 0;
    if (!map_line_append_input(spelling, &input))
        return error_set(error, "out of memory");
    if (hash_contents(spelling->data, spelling->len) == entry->spelling)
        return true;
    return error_set(error,
                     "the input differs from what %s records at index %" PRIu64
                     "%.*s; give the same inputs in the same order, or use a new results file",
                     ledger->results->path, input.index,
                     (int)(spelling->len < SHOWN_BYTES ? spelling->len : SHOWN_BYTES),
                     spelling->data);
}

static bool set_aside(struct map_resume *resume, const struct map_input *input, struct error *error)
{
    return (fwrite(input, sizeof *input, 1, resume->set_aside) == 1 &&
            (input->len == 0 || fwrite(input->text, input->len, 1, resume->set_aside) == 1)) ||
           error_errno(error, SCRATCH_FAILED);
}

static bool was_written_after(const struct map_input *input, uint64_t since_ns)
{
    char path[PATH_MAX];
    struct stat status;

    return map_inputs_path(input, path, NULL) && stat(path, &status) == 0 &&
           clock_ns(status.st_mtim) > since_ns;
}

/* Going by its bytes, or for a line without their hash by its time. One that has gone is done. */
static bool has_changed(struct ledger *ledger, const struct entry *entry, struct map_input input,
                        uint64_t done_ns)
{
    if (entry->input_hash == 0)
        return was_written_after(&input, done_ns);
    if (map_inputs_read_file(&input, &ledger->contents, NULL))
        return input.hash != entry->input_hash;
    return errno != ENOENT;
}

static bool is_outdated(struct ledger *ledger, const struct entry *entry,
                        const struct map_input *input)
{
    const struct map_options *options = ledger->inputs->options;
    struct stat output;

    if (input->is_blank || (!entry->is_ok && options->retry_failed))
        return true;
    if (entry->is_ok && options->out_dir)
        return !map_outputs_find(ledger->outputs, input, &output) ||
               has_changed(ledger, entry, *input, clock_ns(output.st_mtim));
    return options->files && has_changed(ledger, entry, *input, ledger->results->written_ns);
}

static void drop(struct ledger *ledger, uint64_t index)
{
    struct entry *entry = entry_of(ledger, index, true); /* which is at hand */

    entry->is_dropped = true;
    ledger->dropped++;
    ledger->recorded--;
    ledger->failed -= !entry->is_ok;
}

static bool check_input(struct map_resume *resume, struct ledger *ledger,
                        const struct map_input *input, struct error *error)
{
    const struct entry *entry = entry_of(ledger, input->index, false);

    if (!entry)
        return error_errno(error, SCRATCH_FAILED);
    if (entry->is_recorded) {
        if (!compare(resume, ledger, entry, *input, error))
            return false;
        if (!is_outdated(ledger, entry, input))
            return true;
        drop(ledger, input->index);
    }
    return input->is_blank || set_aside(resume, input, error);
}

static bool check_inputs(struct map_resume *resume, struct ledger *ledger, struct error *error)
{
    struct map_inputs *inputs = ledger->inputs;
    struct map_input input;

    while (inputs->count < ledger->end) {
        enum map_supply supply = map_inputs_next(inputs, true, &input, error);

        if (supply == MAP_END)
            return error_set(error,
                             "the input differs from what %s records: it ends after %" PRIu64
                             ", and that goes up to index %" PRIu64,
                             ledger->results->path, inputs->count, ledger->end - 1);
        if (supply != MAP_GOT || !check_input(resume, ledger, &input, error))
            return false;
    }
    return true;
}

static bool rewind_set_aside(struct map_resume *resume, struct error *error)
{
    return fseek(resume->set_aside, 0, SEEK_SET) == 0 || error_errno(error, SCRATCH_FAILED);
}

static enum map_supply read_set_aside(struct map_resume *resume, struct map_input *input,
                                      struct error *error)
{
    FILE *file = resume->set_aside;

    resume->text.len = 0;
    if (fread(input, sizeof *input, 1, file) == 1) {
        if (buffer_reserve(&resume->text, input->len) &&
            fread(resume->text.data, 1, input->len, file) == input->len) {
            input->text = resume->text.data;
            return MAP_GOT;
        }
    } else if (feof(file)) {
        return MAP_END;
    }
    error_errno(error, SCRATCH_FAILED);
    return MAP_BROKEN;
}

static bool remove_outputs(struct map_resume *resume, struct ledger *ledger, struct error *error)
{
    struct map_input input;
    enum map_supply supply;

    while ((supply = read_set_aside(resume, &input, error)) == MAP_GOT) {
        const struct entry *entry = entry_of(ledger, input.index, false);

        if (!entry)
            return error_errno(error, SCRATCH_FAILED);
        if (entry->output_hash != 0)
            map_outputs_remove(ledger->outputs, &input, entry->output_hash);
    }
    return supply == MAP_END && rewind_set_aside(resume, error);
}

static bool judge_line(void *ledger, const struct map_line *line, bool *keep, struct error *error)
{
    const struct entry *entry = entry_of(ledger, line->index, false);

    if (!entry)
        return error_errno(error, SCRATCH_FAILED);
    *keep = !entry->is_dropped;
    return true;
}

static bool clear_out(struct map_resume *resume, struct ledger *ledger, struct map_results *results,
                      struct error *error)
{
    if (ledger->dropped == 0)
        return map_results_trim(results, error);
    return (!ledger->outputs->path || remove_outputs(resume, ledger, error)) &&
           map_results_prune(results, judge_line, ledger, error);
}

bool map_resume_begin(struct map_resume *resume, struct map_results *results,
                      struct map_inputs *inputs, struct map_outputs *outputs, struct error *error)
{
    struct ledger ledger = {.results = results,
                            .inputs = inputs,
                            .outputs = outputs,
                            .contents.limit = MAP_LARGEST_FILE,
                            .file = map_results_scratch(results)};

    if (!ledger.file)
        return error_errno(error, SCRATCH_FAILED);
    resume->text.limit = SIZE_MAX / 2;
    resume->set_aside = map_results_scratch(results);
    bool ok = (resume->set_aside || error_errno(error, SCRATCH_FAILED)) &&
              map_results_read(results, note_line, &ledger, NULL, error) &&
              check_inputs(resume, &ledger, error) && rewind_set_aside(resume, error) &&
              clear_out(resume, &ledger, results, error);
    fclose(ledger.file);
    buffer_free(&ledger.contents);
    resume->recorded = ledger.recorded;
    resume->failed = ledger.failed;
    return ok;
}

enum map_supply map_resume_next(struct map_resume *resume, struct map_input *input,
                                struct error *error)
{
    enum map_supply supply = resume->set_aside ? read_set_aside(resume, input, error) : MAP_END;

    if (supply == MAP_END && resume->set_aside)
        map_resume_free(resume);
    return supply;
}

void map_resume_free(struct map_resume *resume)
{
    if (resume->set_aside)
        fclose(resume->set_aside);
    resume->set_aside = NULL;
    buffer_free(&resume->text);
}
