#include "admin/map/options.h"

#include "admin/parse.h"

#include <stdio.h>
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

bool map_check_options(struct map_options *options, uint32_t arg, struct error *error)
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
