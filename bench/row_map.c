/* meshadm map: on small files beside the usual tools, and on many lines beside fewer. */
#include "abi/clock.h"
#include "base/files.h"
#include "bench/house.h"
#include "bench/report.h"
#include "bench/rows.h"
#include "bench/run.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    FILES = 10000,
    COMMAND_FILES = 1000,
    LARGEST_FILE = 16 * 1024,
    FILE_ROUNDS = 5,
    SIDES = 4,
    SHORT_RUNS = 3,
    MILLION = 1000000,
};

/* The commands run in the folder of the inputs. */
static const struct side {
    const char *name, *command;
    size_t rounds;
    const char *target;
    double ratio;
} sides[SIDES] = {
    {"meshvisor",
     "\"$BUILD/meshadm\" map \"$TEMP/compress\" -0 --files --out-dir ../out <../names >../results",
     FILE_ROUNDS, NULL, 0},
    {"xargs -P2 -n1 zstd", "xargs -0 -P2 -n1 zstd -q --output-dir-flat ../out <../names", 1,
     "at least 5", 5},
    {"a Python pool", "\"$PYTHON\" -B \"$SOURCE/bench/pool.py\" ../out <../names", FILE_ROUNDS,
     "above 1", 1},
    {"one zstd", "zstd -q --filelist ../lines --output-dir-flat ../out", FILE_ROUNDS, NULL, 0},
};

/* Every zstd is given a file, since it takes longer over standard input. xargs cannot redirect. */
static const struct side command_sides[SIDES] = {
    {"meshvisor",
     "\"$BUILD/meshadm\" map -0 --jobs 2 --files --out-dir ../out -- zstd -c {} <../names "
     ">../results",
     FILE_ROUNDS, NULL, 0},
    {"xargs -P2 -n1", "xargs -0 -P2 -n1 zstd -q --output-dir-flat ../out <../names", FILE_ROUNDS,
     "at least 1", 1},
    {"GNU parallel", "parallel -0 -j2 'zstd -c {} >../out/{}' <../names", 3, "at least 3", 3},
    {"xargs, bwrap",
     "xargs -0 -P2 -n1 bwrap --unshare-all --as-pid-1 --ro-bind /usr /usr --symlink usr/lib /lib "
     "--symlink "
     "usr/lib64 /lib64 --ro-bind . /in --bind ../out /out --chdir /in /usr/bin/zstd -q "
     "--output-dir-flat /out <../names",
     3, "at least 3", 3},
};

static unsigned files_copied, files_wanted;

static bool succeeds(const char *command, struct rusage *usage)
{
    const char *argv[] = {"bash", "-o", "pipefail", "-ec", command, NULL};
    int status;

    run_check(wait4(child_exec(argv, -1, -1), &status, 0, usage) > 0, "wait for a command");
    return status == 0;
}

/* Returns how long it took, in seconds. */
static double shell(const char *command, struct rusage *usage)
{
    uint64_t start = clock_now();

    if (!succeeds(command, usage))
        run_fail("this failed: %s", command);
    return (double)(clock_now() - start) / (double)NS_PER_S;
}

static void set_variables(void)
{
    const char *python = getenv("BENCH_PYTHON");

    setenv("BUILD", run_folders.build, 1);
    setenv("SOURCE", run_folders.source, 1);
    setenv("TEMP", run_folders.temp, 1);
    setenv("TMPDIR", run_folders.temp, 1);
    setenv("PYTHON", python ? python : "/usr/bin/python3", 1);
    setenv("LC_ALL", "C", 1);
}

static int copy_if_small(const char *path, const struct stat *status, int type, struct FTW *place)
{
    struct buffer bytes = {.limit = LARGEST_FILE};
    struct error error;
    char name[PATH_MAX];

    (void)place;
    if (type == FTW_F && status->st_size > 0 && status->st_size <= LARGEST_FILE &&
        files_read(path, &bytes, &error) &&
        !files_create(run_path(name, "%05u", files_copied++), 0600, bytes.data, bytes.len, &error))
        run_fail("%s", error.text);
    buffer_free(&bytes);
    return files_copied == files_wanted;
}

static bool gather_files(unsigned count)
{
    char folder[PATH_MAX];

    files_wanted = count;
    run_make_folder(run_path(folder, "%s/in", run_folders.memory));
    run_check(chdir(folder) == 0, "enter the inputs' folder");
    if (nftw("/usr/include", copy_if_small, 32, FTW_PHYS) != 1 &&
        nftw("/usr/share", copy_if_small, 32, FTW_PHYS) != 1) {
        report_skipped("the row", "/usr/include and /usr/share have too few small files");
        return false;
    }
    shell("printf '%s\\0' * >../names; printf '%s\\n' * >../lines; cat * >../all\n"
          "target=$TEMP/compress/$(uname -m)-unknown-linux-gnu; mkdir -p \"$target\"\n"
          "cp \"$SOURCE/worker-sdk/examples/compress/program.toml\" \"$TEMP/compress\"\n"
          /* `new` writes the key only on a kernel that can honour it. */
          "\"$BUILD/meshadm\" new \"$TEMP/trial\" >/dev/null\n"
          "grep -q ^sandbox \"$TEMP/trial/program.toml\" ||\n"
          "    sed -i /^sandbox/d \"$TEMP/compress/program.toml\"; rm -r \"$TEMP/trial\"\n"
          "cp \"$BUILD/worker-sdk/examples/compress/compress\" \"$target\"",
          NULL);
    return true;
}

static double take_turn(const struct side *side)
{
    shell("rm -rf ../out; mkdir ../out", NULL);
    double seconds = shell(side->command, NULL);
    shell("cat ../out/* | zstd -d | cmp - ../all", NULL);
    return seconds;
}

/* The first side is ours. Side `absent` cannot run, unless that is 0. */
static void compare(const struct side all[SIDES], size_t absent, const char *why)
{
    double seconds[SIDES][FILE_ROUNDS];

    for (size_t turn = 0; turn < (size_t)FILE_ROUNDS * SIDES; turn++) {
        size_t round = turn / SIDES, i = (turn + round) % SIDES;

        if (round < all[i].rounds && (i == 0 || i != absent))
            seconds[i][round] = take_turn(&all[i]);
    }
    double ours = files_wanted / report_quantile(seconds[0], FILE_ROUNDS, 0.5);
    report_amounts("peer");
    for (size_t i = 1; i < SIDES; i++) {
        char what[PATH_MAX];

        if (i == absent) {
            report_skipped(all[i].name, why);
            continue;
        }
        double peer = files_wanted / report_quantile(seconds[i], all[i].rounds, 0.5);
        report_amount(run_path(what, "files a second; %s", all[i].name), ours, peer, all[i].target,
                      ours / peer >= all[i].ratio);
    }
}

void row_map_files(unsigned nodes)
{
    (void)nodes;
    child_need("zstd", "zstd");
    set_variables();
    if (gather_files(FILES))
        compare(sides, succeeds("\"$PYTHON\" -c 'import zstandard'", NULL) ? 0 : 2,
                "it needs zstandard (Debian: python3-zstandard)");
}

void row_map_command(unsigned nodes)
{
    (void)nodes;
    child_need("zstd", "zstd");
    child_need("parallel", "parallel");
    set_variables();
    setenv("PARALLEL_HOME", run_folders.temp, 1);
    if (house_can_sandbox() && gather_files(COMMAND_FILES))
        compare(command_sides, succeeds("bwrap --unshare-all --ro-bind / / true", NULL) ? 0 : 3,
                "it needs bubblewrap, and user namespaces");
}

/*
 * The peak is that of the largest process, and yes, head, wc and the shell are smaller than ours.
 */
static double map_lines(unsigned count, double *peak_mib)
{
    char command[PATH_MAX];
    struct rusage usage;

    run_path(command,
             "count=$({ yes $(printf %%064d 0) || :; } | head -n %u |\n"
             "    \"$BUILD/meshadm\" map \"$TEMP/catalog/bench-0\" | wc -l); test $count = %u",
             count, count);
    double seconds = shell(command, &usage);
    *peak_mib = (double)usage.ru_maxrss / 1024;
    return seconds;
}

void row_map_lines(unsigned nodes)
{
    double seconds[SHORT_RUNS], mib[SHORT_RUNS], long_mib;

    (void)nodes;
    set_variables();
    house_add(0, "worker", 1, "request_bytes = 64\n");
    seconds[0] = map_lines(MILLION, &mib[0]);
    double long_seconds = map_lines(10 * MILLION, &long_mib);
    for (int i = 1; i < SHORT_RUNS; i++)
        seconds[i] = map_lines(MILLION, &mib[i]);

    double short_seconds = report_quantile(seconds, SHORT_RUNS, 0.5);
    double short_mib = report_quantile(mib, SHORT_RUNS, 0.5);
    report_amounts("1 million");
    report_amount("seconds for 10 million", long_seconds, short_seconds, "at most 11",
                  long_seconds <= 11 * short_seconds);
    report_amount("peak memory, MiB", long_mib, short_mib, "the same", long_mib <= 1.1 * short_mib);
}
