/* map: checks its options, opens what a batch needs, runs its loop, and says how it ended. */
#include "admin/map/loop.h"
#include "admin/parse.h"
#include "admin/print.h"
#include "manifest/folder.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

const char map_help[] =
    "\nEach line of standard input is a request, and gets a line of JSON. A NAME with a / is a\n"
    "program's folder, which needs no supervisor.\n"
    "\nOptions of map:\n"
    "  -0, --null          inputs end in NUL, not in a newline\n"
    "  --files             each input names a file, whose contents are the request\n"
    "  --out-dir DIR       with --files: write each response at the input's path under DIR\n"
    "  --range A-B         run the job items from A to B, inclusive; read no input\n"
    "  --arg N             each request's arg (0)\n"
    "  --results FILE      write the JSON lines to this new file\n"
    "  --resume            go on with that file, skipping what it has, unless a file changed\n"
    "  --retry-failed      likewise, and run its failures again\n"
    "--timeout is for each input (none).\n";

static bool parse_range(struct map_options *options)
{
    char text[128];
    char *dash = NULL;

    if (snprintf(text, sizeof text, "%s", options->range) < (int)sizeof text)
        dash = strchr(text, '-');
    if (!dash)
        return false;
    *dash = '\0';
    return parse_u64(text, &options->first) && parse_u64(dash + 1, &options->last) &&
           options->first <= options->last;
}

/* Checks them together, and fills in what they imply. */
static bool check_options(struct map_options *options, uint32_t arg, struct error *error)
{
    options->resume |= options->retry_failed;
    if (options->range && !parse_range(options))
        return error_set(error,
                         "--range takes two numbers below 2^64, the smaller first, such as 0-999; "
                         "not \"%s\"",
                         options->range);
    if (options->range && (options->nul || options->files || arg != 0))
        return error_set(error, "--range makes its own inputs, and takes no -0, --files or --arg");
    if (options->out_dir && !options->files)
        return error_set(error, "--out-dir needs --files");
    if (options->resume && !options->results)
        return error_set(error, "--resume and --retry-failed need --results");
    if ((options->out_dir && !options->out_dir[0]) || (options->results && !options->results[0]))
        return error_set(error, "--out-dir and --results need a path");
    return true;
}

/* Not admin_fail, whose JSON would be taken for an input's line. */
static int fail(const struct invocation *in, mesh_status status, const char *message)
{
    print_complaint(in->name, message);
    return admin_exit_code(status);
}

static bool prepare(struct map_batch *batch, struct error *error)
{
    const struct map_options *options = &batch->in->map;

    return (!options->out_dir || map_outputs_open(&batch->outputs, options, error)) &&
           (!options->resume || map_resume_begin(&batch->resume, &batch->results, &batch->inputs,
                                                 &batch->outputs, error));
}

static int run_loop(struct map_batch *batch)
{
    const struct invocation *in = batch->in;
    struct error why, message;

    map_progress_init(&batch->progress, batch->resume.recorded, batch->resume.failed);
    map_crash_summary_init(&batch->crash_summary, in);
    mesh_status status = map_loop_run(batch, &why);
    map_progress_sum_up(&batch->progress, in->name, batch->inputs.empties);
    map_crash_summary_end(&batch->crash_summary, in->name, !in->private);
    if (status == MESH_CALL_OK)
        return batch->progress.failed > 0 ? EXIT_REFUSED : EXIT_DONE;
    error_set(&message, "%s; %s", why.text,
              in->map.results ? "--resume goes on from here" : "the batch is not finished");
    return fail(in, status, message.text);
}

static int run_on_supervisor(struct map_batch *batch)
{
    struct invocation *in = batch->in;
    struct error error;

    batch->runner = map_local_runner;
#ifdef HAVE_NATS
    if (in->remote.url)
        batch->runner = map_nats_runner;
#endif
    batch->runner.in = in;
    mesh_status status = batch->runner.open(&batch->runner, &error);
    if (status != MESH_CALL_OK)
        return fail(in, status, error.text);

    map_inputs_init(&batch->inputs, &in->map, batch->runner.request_limit);
    int code = prepare(batch, &error) ? run_loop(batch) : fail(in, MESH_CALL_FAILED, error.text);
    map_outputs_close(&batch->outputs);
    map_resume_free(&batch->resume);
    map_inputs_free(&batch->inputs);
    batch->runner.close(&batch->runner);
    return code;
}

static int run_privately(struct map_batch *batch, const struct folder *folder)
{
    struct invocation *in = batch->in;
    struct error error;

    if (!(in->private = mesh_private_share(in->folder))) {
        error_errno(&error, "cannot find %s", in->folder);
        return fail(in, MESH_CALL_NO_PROGRAM, error.text);
    }
    in->name = folder->name;
    mesh_status status = map_runner_ask(in, MESHPB__COMMAND__START, -1);
    int code =
        status == MESH_CALL_OK ? run_on_supervisor(batch) : fail(in, status, admin_message(in));
    mesh_private_release(in->private);
    in->private = NULL;
    in->name = NULL;
    return code;
}

static int run_in_folder(struct map_batch *batch, const char *path)
{
    struct folder folder;

    if (!folder_read_alone(&folder, path))
        return fail(batch->in, MESH_CALL_FAILED, "out of memory");
    int code = folder.state == FOLDER_OK ? run_privately(batch, &folder)
                                         : fail(batch->in, MESH_CALL_FAILED, folder.problem);
    folder_free(&folder);
    return code;
}

int run_map(struct invocation *in)
{
    struct map_batch batch = {.in = in, .outputs = MAP_OUTPUTS_CLOSED};
    const char *program = in->operands[0];
    bool is_folder = in->folder != NULL;
    struct error error;
    int code;

    if (!check_options(&in->map, in->arg, &error))
        return admin_usage(in, "%s", error.text);
    if (!is_folder && !folder_name_valid(program))
        return fail(in, MESH_CALL_NO_PROGRAM, "no program can have that name");
    in->name = is_folder ? NULL : program;
    if (!map_results_open(&batch.results, &in->map, &error))
        code = fail(in, MESH_CALL_FAILED, error.text);
    else
        code = is_folder ? run_in_folder(&batch, program) : run_on_supervisor(&batch);
    map_results_close(&batch.results);
    /* So that a shell's loop around us ends too. */
    if (admin_signal)
        raise(admin_signal);
    return code;
}
