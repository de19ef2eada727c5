#include "admin/map/inputs.h"

#include "base/files.h"
#include "base/hash.h"
#include "base/text.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    CHUNK = 64 * 1024,
    TRIMMINGS = 4 /* a mark and a CR, which are no part of a line */
};

void map_inputs_init(struct map_inputs *inputs, const struct map_options *options,
                     size_t request_limit)
{
    off_t here = lseek(STDIN_FILENO, 0, SEEK_CUR);
    struct stat status;

    *inputs = (struct map_inputs){
        .options = options,
        .longest = options->files || request_limit < CHUNK ? CHUNK : request_limit,
        .held.limit = SIZE_MAX / 2,
    };
    if (here >= 0 && fstat(STDIN_FILENO, &status) == 0 && status.st_size > here)
        inputs->size = (uint64_t)(status.st_size - here);
}

static enum map_supply next_item(struct map_inputs *inputs, struct map_input *input)
{
    if (inputs->at_end)
        return MAP_END;
    *input = (struct map_input){
        .index = inputs->count, .item = inputs->options->first + inputs->count, .is_item = true};
    inputs->count++;
    inputs->at_end = input->item == inputs->options->last;
    return MAP_GOT;
}

/* Moves the unfinished line to the front. Of an endless one, only the start stays. */
static void make_room(struct map_inputs *inputs)
{
    struct buffer *held = &inputs->held;

    held->len -= inputs->start;
    if (inputs->start > 0)
        memmove(held->data, held->data + inputs->start, held->len);
    inputs->is_cutting |= held->len > inputs->longest + TRIMMINGS;
    if (inputs->is_cutting)
        held->len = MAP_CUT_BYTES + TRIMMINGS;
    inputs->start = 0;
    inputs->scanned = held->len;
}

static enum map_supply read_more(struct map_inputs *inputs, bool may_wait, struct error *error)
{
    struct buffer *held = &inputs->held;

    if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, may_wait ? -1 : 0) <= 0)
        return may_wait ? MAP_GOT : MAP_STARVED;
    make_room(inputs);
    ssize_t n =
        buffer_reserve(held, CHUNK) ? read(STDIN_FILENO, held->data + held->len, CHUNK) : -1;
    if (n < 0 && (errno == EINTR || errno == EAGAIN))
        return MAP_GOT;
    if (n < 0) {
        error_errno(error, "cannot read standard input");
        return MAP_BROKEN;
    }
    held->len += (size_t)n;
    inputs->bytes_read += (size_t)n;
    inputs->at_end = n == 0;
    return MAP_GOT;
}

static bool starts_with(const struct map_input *input, const char *mark)
{
    return input->len >= strlen(mark) && memcmp(input->text, mark, strlen(mark)) == 0;
}

/* Such a file would otherwise be split in the wrong places, and nobody told. */
static bool check_first_line(const struct map_input *input, bool is_only, struct error *error)
{
    if (starts_with(input, "\xff\xfe") || starts_with(input, "\xfe\xff"))
        return error_set(error, "standard input is UTF-16; convert it with iconv -f UTF-16 -t "
                                "UTF-8, or use -0 for binary inputs");
    if (is_only && memchr(input->text, '\r', input->len))
        return error_set(error, "the lines of standard input end in CR alone; convert them with tr "
                                "'\\r' '\\n', or use -0 for binary inputs");
    return true;
}

static void trim(struct map_input *input)
{
    if (input->index == 0 && starts_with(input, TEXT_UTF8_MARK)) {
        input->text += strlen(TEXT_UTF8_MARK);
        input->len -= strlen(TEXT_UTF8_MARK);
    }
    if (input->len > 0 && input->text[input->len - 1] == '\r')
        input->len--;
}

/* After -0 a name may be nothing but spaces. */
static bool is_blank(const struct map_input *input, const struct map_options *options)
{
    size_t spaces = 0;

    while (!options->nul && spaces < input->len &&
           (input->text[spaces] == ' ' || input->text[spaces] == '\t'))
        spaces++;
    return options->files && !input->is_cut && spaces == input->len;
}

static enum map_supply take_line(struct map_inputs *inputs, size_t end, struct map_input *input,
                                 struct error *error)
{
    bool has_end = end < inputs->held.len;

    *input = (struct map_input){.index = inputs->count,
                                .text = inputs->held.data + inputs->start,
                                .len = end - inputs->start};
    inputs->start = inputs->scanned = end + has_end;
    if (!inputs->options->nul) {
        trim(input);
        if (input->index == 0 && !check_first_line(input, !has_end, error))
            return MAP_BROKEN;
    }
    if (!has_end && input->len == 0)
        return MAP_END;
    input->is_cut = inputs->is_cutting || input->len > inputs->longest;
    if (input->is_cut)
        input->len = text_whole_characters(input->text, MAP_CUT_BYTES);
    input->is_blank = is_blank(input, inputs->options);
    inputs->is_cutting = false;
    inputs->blanks += input->is_blank;
    inputs->empties += !input->is_blank && input->len == 0;
    inputs->count++;
    return MAP_GOT;
}

enum map_supply map_inputs_next(struct map_inputs *inputs, bool may_wait, struct map_input *input,
                                struct error *error)
{
    const struct buffer *held = &inputs->held;
    enum map_supply supply = MAP_GOT;

    if (inputs->options->range)
        return next_item(inputs, input);
    for (bool has_read = false; supply == MAP_GOT; has_read = true) {
        size_t left = held->len - inputs->scanned;
        const char *end =
            left ? memchr(held->data + inputs->scanned, inputs->options->nul ? 0 : '\n', left)
                 : NULL;

        if (end || inputs->at_end)
            return take_line(inputs, end ? (size_t)(end - held->data) : held->len, input, error);
        inputs->scanned = held->len;
        /* A line may never end, and the loop has signals and replies to see to. */
        if (has_read && inputs->is_cutting && !may_wait)
            return MAP_STARVED;
        supply = read_more(inputs, may_wait, error);
    }
    return supply;
}

double map_inputs_expected(const struct map_inputs *inputs)
{
    uint64_t used = inputs->bytes_read - (inputs->held.len - inputs->start);
    double so_far = (double)(inputs->count - inputs->blanks);

    if (inputs->options->range)
        return (double)(inputs->options->last - inputs->options->first) + 1;
    if (inputs->at_end)
        return so_far;
    if (used == 0 || used > inputs->size)
        return 0;
    return so_far * (double)inputs->size / (double)used;
}

bool map_inputs_path(const struct map_input *input, char path[PATH_MAX], struct error *error)
{
    errno = EINVAL;
    if (memchr(input->text, '\0', input->len))
        return error_set(error, "the name holds a NUL; use -0 if that is what ends the names");
    if (input->is_cut || input->len >= PATH_MAX)
        return error_set(error, "the name is longer than %d bytes", PATH_MAX - 1);
    memcpy(path, input->text, input->len);
    path[input->len] = '\0';
    return true;
}

bool map_inputs_read_file(struct map_input *input, struct buffer *body, struct error *error)
{
    char path[PATH_MAX];

    body->len = 0;
    input->hash = 0;
    if (!map_inputs_path(input, path, error) || !files_read(path, body, error))
        return false;
    input->hash = hash_contents(body->data, body->len);
    return true;
}

void map_inputs_free(struct map_inputs *inputs)
{
    buffer_free(&inputs->held);
}
