#include "tests/fuzz/results.h"

#include "admin/map/resume.h"
#include "base/files.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define PATH "results.jsonl"

static uint64_t count_lines(const struct buffer *file)
{
    uint64_t count = 0;

    for (size_t i = 0; i < file->len; i++)
        count += file->data[i] == '\n';
    return count;
}

static uint64_t count_set_aside(struct map_resume *resume)
{
    struct map_input input;
    struct error error;
    uint64_t count = 0;

    while (map_resume_next(resume, &input, &error) == MAP_GOT)
        count++;
    return count;
}

void results_resume(struct input *input)
{
    struct map_options options = {.resume = true,
                                  .retry_failed = input_choice(input, 2),
                                  .results = PATH,
                                  .range = "0-2999",
                                  .last = 2999};
    struct buffer after = {.limit = input->len + 1};
    struct map_resume resume = {0};
    struct map_results results;
    struct map_inputs inputs;
    struct error error;

    fuzz_write_file(PATH, input->bytes, input->len);
    map_inputs_init(&inputs, &options, 0);
    CHECK(map_results_open(&results, &options, &error));
    bool ok = map_resume_begin(&resume, &results, &inputs, &MAP_OUTPUTS_CLOSED, &error);
    CHECK(files_read(PATH, &after, &error));
    if (ok) {
        /* Each input so far has its line, or is still to run. */
        CHECK(count_lines(&after) == resume.recorded);
        CHECK(resume.recorded + count_set_aside(&resume) == inputs.count);
        CHECK(after.len == 0 || after.data[after.len - 1] == '\n');
    } else {
        CHECK(after.len == input->len && memcmp(after.data, input->bytes, after.len) == 0);
    }
    buffer_free(&after);
    map_resume_free(&resume);
    map_results_close(&results);
    map_inputs_free(&inputs);
}

void results_spell(struct input *input)
{
    mesh_status status = input_choice(input, MESH_CALL_DISCONNECTED + 1);
    char *message = strndup((const char *)input->bytes, input->len);
    struct map_input given = {.index = 7, .text = (const char *)input->bytes, .len = input->len};
    struct map_reply reply = {
        .call = {.data = input->bytes, .len = input->len, .message = message, .status = status}};
    struct buffer text = {.limit = SIZE_MAX / 2}, spelling = {.limit = SIZE_MAX / 2};
    struct map_line line;

    CHECK(map_line_append(&text, &given, &reply) && buffer_append(&text, "", 1));
    CHECK(map_line_parse(text.data, text.len - 1, &line) && count_lines(&text) == 1);
    CHECK(line.index == given.index && line.is_ok == (status == MESH_CALL_OK) && !line.is_cut);
    CHECK(map_line_append_input(&spelling, &given) && line.input_len == spelling.len);

    json_t *json = json_loads(text.data, JSON_REJECT_DUPLICATES, NULL);
    CHECK(json_is_object(json));
    json_decref(json);
    buffer_free(&text);
    buffer_free(&spelling);
    free(message);
}
