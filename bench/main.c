/* `make bench`: meshvisor beside its peers, in one run. docs/performance.md gives the method. */
#include "base/array.h"
#include "bench/keeper.h"
#include "bench/run.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct row rows[] = {
    {.name = "restart", .about = "SIGKILL to the replacement's answer", .run = row_restart},
    {.name = "idle", .about = "32 idle programs", .run = row_idle},
    {.name = "ring", .about = "64-byte call through the socket and the ring", .run = row_ring},
    {.name = "roundtrip",
     .about = "64-byte round trip, back to back",
     .run = row_roundtrip,
     .placement = PLACE_APART,
     .varies_nodes = true,
     .needs_roudi = true},
    {.name = "pipelined",
     .about = "64 calls in flight",
     .run = row_pipelined,
     .placement = PLACE_APART,
     .varies_nodes = true,
     .needs_roudi = true},
    {.name = "large",
     .about = "64 KiB request",
     .run = row_large,
     .placement = PLACE_APART,
     .varies_nodes = true,
     .needs_roudi = true},
    {.name = "sparse",
     .about = "100 calls a second, so both sides sleep",
     .run = row_sparse,
     .placement = PLACE_APART,
     .varies_nodes = true},
    {.name = "one-core",
     .about = "64-byte round trip, everything on one core",
     .run = row_one_core,
     .placement = PLACE_TOGETHER,
     .varies_nodes = true},
    {.name = "python",
     .about = "64-byte round trip from Python",
     .run = row_python,
     .varies_nodes = true},
    {.name = "flood",
     .about = "64-byte round trip beside a flooded log",
     .run = row_flood,
     .placement = PLACE_APART},
    {.name = "standby",
     .about = "SIGKILL to the next answer, with a standby and a 2 s set-up",
     .run = row_standby,
     .varies_nodes = true},
    {.name = "segfault", .about = "a segfault to the next answer, preloaded", .run = row_segfault},
    {.name = "preload",
     .about = "crashes of a worker that loads 256 MiB in 1 s",
     .run = row_preload},
    {.name = "sharing", .about = "that worker's memory", .run = row_sharing},
    {.name = "fresh", .about = "a process for each call, on 2 nodes", .run = row_fresh},
    {.name = "sandboxed",
     .about = "64-byte round trip in a sandbox",
     .run = row_sandboxed,
     .placement = PLACE_APART},
    {.name = "fresh-box", .about = "a sandboxed process for each call", .run = row_fresh_box},
    {.name = "thumbnails", .about = "photos, in a sandbox", .run = row_thumbnails},
    {.name = "folder", .about = "opening a folder from C, with no daemon", .run = row_folder},
    {.name = "executor", .about = "Python pools of two workers", .run = row_executor},
    {.name = "pipe", .about = "64-byte records from one program to another", .run = row_pipe},
    {.name = "stream",
     .about = "pieces from a task to its caller",
     .run = row_stream,
     .placement = PLACE_APART},
    {.name = "long-stream",
     .about = "10 GiB against 1 GiB, to a slow reader",
     .run = row_long_stream},
    {.name = "map-command",
     .about = "zstd -c on 1,000 small files, sandboxed",
     .run = row_map_command},
    {.name = "map-files", .about = "compressing 10,000 small files", .run = row_map_files},
    {.name = "map-lines", .about = "10 million lines against 1 million", .run = row_map_lines},
    {.name = "beside-map",
     .about = "a short call during a batch of 10 ms tasks, on 2 nodes",
     .run = row_beside_map},
    {.name = "asyncio", .about = "twenty calls of 20 MiB on one event loop", .run = row_asyncio},
    {.name = "upgrade",
     .about = "a busy caller's longest pause, in an upgrade with a 2 s set-up",
     .run = row_upgrade,
     .varies_nodes = true},
    {.name = "growth",
     .about = "ten times the usual callers, payload and log rate",
     .run = row_growth},
    {.name = "remote", .about = "64-byte call over NATS", .run = row_remote},
    {.name = "lockstep", .about = "a round between two supervisors", .run = row_lockstep},
    {.name = "spread", .about = "a batch of 10 ms sleeps on three supervisors", .run = row_spread},
};

/* Rows that vary the number of nodes run with each of these, unless --nodes picks one. */
static const unsigned node_counts[] = {1, 4};

__attribute__((noreturn)) static void misused(const char *problem, const char *word)
{
    fprintf(stderr, "bench: %s \"%s\"\n", problem, word);
    fputs("Usage: make bench [ROWS=\"ROW...\"] [NODES=1|4] [AGAINST=DIR]\n"
          "   or: bench/bench [--build DIR] [--source DIR] [--against DIR] [--nodes 1|4] "
          "[ROW]...\n\n",
          stderr);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        fprintf(stderr, "  %-10s %s\n", rows[i].name, rows[i].about);
    exit(2);
}

static const struct row *find_row(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    misused("unknown row", name);
}

static unsigned parse_nodes(const char *text)
{
    char *end;
    unsigned long nodes = strtoul(text, &end, 10);

    for (size_t i = 0; i < ARRAY_LEN(node_counts); i++)
        if (*end == '\0' && nodes == node_counts[i])
            return node_counts[i];
    misused("no targets are set for this number of nodes:", text);
}

static void set_folder(char folder[PATH_MAX], const char *path)
{
    if (realpath(path, folder) == NULL)
        misused("cannot find the folder", path);
}

/* Returns the number of nodes that was asked for, or 0. */
static unsigned parse_options(int argc, char **argv)
{
    static const struct option options[] = {{"build", required_argument, NULL, 'b'},
                                            {"source", required_argument, NULL, 's'},
                                            {"against", required_argument, NULL, 'a'},
                                            {"nodes", required_argument, NULL, 'n'},
                                            {0}};
    unsigned nodes = 0;
    int option;

    set_folder(run_folders.build, ".");
    set_folder(run_folders.source, ".");
    while ((option = getopt_long(argc, argv, ":", options, NULL)) != -1) {
        if (option == 'b')
            set_folder(run_folders.build, optarg);
        else if (option == 's')
            set_folder(run_folders.source, optarg);
        else if (option == 'a')
            set_folder(run_folders.against, optarg);
        else if (option == 'n')
            nodes = parse_nodes(optarg);
        else
            misused("unknown or incomplete option", argv[optind - 1]);
    }
    return nodes;
}

static bool run_row(const struct row *row, unsigned only_nodes)
{
    bool ok = true;

    if (!row->varies_nodes)
        return keeper_run(row, 0);
    for (size_t i = 0; i < ARRAY_LEN(node_counts); i++)
        if (only_nodes == 0 || only_nodes == node_counts[i])
            ok = keeper_run(row, node_counts[i]) && ok;
    return ok;
}

int main(int argc, char **argv)
{
    unsigned nodes = parse_options(argc, argv);
    bool ok = true;

    /* A misspelt row should not come to light a minute into the run. */
    for (int i = optind; i < argc; i++)
        find_row(argv[i]);
    keeper_begin();
    for (int i = optind; i < argc; i++)
        ok = run_row(find_row(argv[i]), nodes) && ok;
    for (size_t i = 0; optind == argc && i < ARRAY_LEN(rows); i++)
        ok = run_row(&rows[i], nodes) && ok;
    return ok ? 0 : 1;
}
