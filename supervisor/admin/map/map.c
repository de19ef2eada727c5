/* map: checks its options, opens what a batch needs, runs its loop, and says how it ended. */
#include "admin/map/command.h"
#include "admin/map/loop.h"
#include "admin/parse.h"
#include "admin/print.h"
#include "manifest/folder.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

const char map_help[] =
    "\nEach line of standard input is a request, and gets a line of JSON. A NAME with a / is a\n"
    "program's folder, which needs no supervisor.\n"
    "\n  meshadm map [OPTION]... -- COMMAND...\n"
    "runs a command for each, in a sandbox. The request is its standard input, or a file whose\n"
    "path replaces an argument {}. Its standard output is the response.\n"
    "\nOptions of map:\n"
    "  -0, --null          inputs end in NUL, not in a newline\n"
    "  --files             each input names a file, whose contents are the request\n"
    "  --out-dir DIR       with --files: write each response at the input's path under DIR\n"
    "  --suffix TEXT       add this to the name of each file under DIR, such as .txt\n"
    "  --overwrite         replace files that are under DIR already\n"
    "  --range A-B         run the job items from A to B, inclusive; read no input\n"
    "  --arg N             each request's arg (0)\n"
    "  --results FILE      write the JSON lines to this new file\n"
    "  --resume            go on with that file, skipping what it has, unless a file changed\n"
    "  --retry-failed      likewise, and run its failures again\n"
    "  --keep-order        give the results in the order of the inputs\n"
    "  --raw               print responses alone, and failures on standard error\n"
    "  --jobs N            run N commands at once (one for each CPU)\n"
    "  --read PATH         let the command read this file or folder too; can be repeated\n"
    "  --network           let the command use the network\n"
    "  --no-sandbox        run the command unconfined\n"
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
    if ((options->suffix || options->overwrites) && !options->out_dir)
        return error_set(error, "--suffix and --overwrite need --out-dir");
    if (options->suffix && (strchr(options->suffix, '/') || strlen(options->suffix) >= NAME_MAX))
        return error_set(error, "--suffix takes the end of a file's name, such as .txt; not \"%s\"",
                         options->suffix);
    if (options->resume && !options->results)
        return error_set(error, "--resume and --retry-failed need --results");
    if ((options->out_dir && !options->out_dir[0]) || (options->results && !options->results[0]))
        return error_set(error, "--out-dir and --results need a path");
    return true;
}

static bool check_operands(const struct invocation *in, struct error *error)
{
    const struct map_options *options = &in->map;

    if (options->is_raw && (options->out_dir || in->json))
        return error_set(error, "--raw prints the responses, and so takes no --out-dir or --json");
    if (options->has_command && (in->remote.url || in->socket))
        return error_set(error, "a command runs here, by itself; for --nats or --socket, put it in "
                                "a catalog with the `command` key, and give its name");
    if (options->has_command)
        return (!options->range && in->arg == 0) ||
               error_set(error, "a command takes no --range or --arg");
    if (in->operand_count > 1)
        return error_set(error, "unexpected argument \"%s\"; put -- before a command",
                         in->operands[1]);
    return (!options->jobs && !options->read_count && !options->network && !in->unconfined) ||
           error_set(error,
                     "--jobs, --read, --network and --no-sandbox are for a command after --; "
                     "a program has its manifest");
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

    return (!options->out_dir ||
            map_outputs_open(&batch->outputs, options, batch->results.fd, error)) &&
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

/* It ends the supervisor, which must be in the invocation. */
static int run_privately(struct map_batch *batch, const char *name)
{
    struct invocation *in = batch->in;

    in->name = name;
    mesh_status status = map_runner_ask(in, MESHPB__COMMAND__START, -1);
    int code =
        status == MESH_CALL_OK ? run_on_supervisor(batch) : fail(in, status, admin_message(in));
    mesh_private_release(in->private);
    in->private = NULL;
    in->name = NULL;
    return code;
}

static int run_folder(struct map_batch *batch, const struct folder *folder)
{
    struct invocation *in = batch->in;
    struct error error;

    if ((in->private = mesh_private_share(in->folder)))
        return run_privately(batch, folder->name);
    error_errno(&error, "cannot find %s", in->folder);
    return fail(in, MESH_CALL_NO_PROGRAM, error.text);
}

static int run_in_folder(struct map_batch *batch, const char *path)
{
    struct folder folder;

    if (!folder_read_alone(&folder, path))
        return fail(batch->in, MESH_CALL_FAILED, "out of memory");
    int code = folder.state == FOLDER_OK ? run_folder(batch, &folder)
                                         : fail(batch->in, MESH_CALL_FAILED, folder.problem);
    folder_free(&folder);
    return code;
}

static int run_command(struct map_batch *batch)
{
    struct invocation *in = batch->in;
    char name[MESH_NAME_BYTES];
    struct error error;

    if ((in->private = map_command_supervise(in, name, &error)))
        return run_privately(batch, name);
    return fail(in, errno == ENOENT ? MESH_CALL_NO_PROGRAM : MESH_CALL_FAILED, error.text);
}

int run_map(struct invocation *in)
{
    struct map_batch batch = {.in = in, .outputs = MAP_OUTPUTS_CLOSED};
    const char *program = in->operands[0];
    bool is_name = !in->folder && !in->map.has_command;
    struct error error;
    int code;

    if (!check_options(&in->map, in->arg, &error) || !check_operands(in, &error))
        return admin_usage(in, "%s", error.text);
    if (is_name && !folder_name_valid(program))
        return fail(in, MESH_CALL_NO_PROGRAM, "no program can have that name");
    in->name = is_name ? program : NULL;
    if (!map_results_open(&batch.results, &in->map, &error))
        code = fail(in, MESH_CALL_FAILED, error.text);
    else if (is_name)
        code = run_on_supervisor(&batch);
    else
        code = in->folder ? run_in_folder(&batch, program) : run_command(&batch);
    map_results_close(&batch.results);
    /* So that a shell's loop around us ends too. */
    if (admin_signal)
        raise(admin_signal);
    return code;
}
