/* meshadm: the table of commands, and the command line. */
#include "admin/admin.h"
#include "admin/parse.h"
#include "admin/print.h"
#include "base/array.h"
#include "base/descriptors.h"

#include <getopt.h>
#include <string.h>

/* Looking should be quick. Work takes as long as it takes. */
enum {
    LOOK_MS = 10000,
    WAIT_MS = 60000,
    NO_LIMIT = -1,
    LONGEST_NAME = 64,
    GO_ON = -1
};

#define ASKS(command) MESHPB__COMMAND__##command

static const struct command commands[] = {
    {"new", "FOLDER [OPTION]", "write a program, in C, C++ or Python", run_new, 1, 1,
     ASKS(NO_COMMAND), NO_LIMIT, TAKES_LANGUAGE},
    {"check", "FOLDER...", "validate programs", run_check, 1, INT_MAX, ASKS(NO_COMMAND), NO_LIMIT,
     0},
    {"sandbox", "FOLDER -- COMMAND...", "run a command under a program's rules", run_sandbox, 2,
     INT_MAX, ASKS(NO_COMMAND), NO_LIMIT, 0},
    {"catalog", "", "list what can be loaded", run_catalog, 0, 0, ASKS(CATALOG), LOOK_MS, 0},
    {"status", "[NAME]", "show all programs, or one in full", run_status, 0, 1, ASKS(STATUS),
     LOOK_MS, 0},
    {"pipes", "", "list inboxes, and who feeds them", run_pipes, 0, 0, ASKS(PIPES), LOOK_MS, 0},
    {"top", "", "watch the programs on a live screen", run_top, 0, 0, ASKS(METRICS), LOOK_MS, 0},
    {"metrics", "", "print totals for Prometheus", run_metrics, 0, 0, ASKS(METRICS), LOOK_MS, 0},
    {"trace", "NAME", "print its latest tasks as a Chrome trace", run_trace, 1, 1, ASKS(METRICS),
     LOOK_MS, 0},
    {"wait", "NAME", "wait until it is running", run_wait, 1, 1, ASKS(STATUS), WAIT_MS, 0},
    {"load", "NAME", "give it a slot", run_manage, 1, 1, ASKS(LOAD), NO_LIMIT, 0},
    {"unload", "NAME", "stop it, and free its slot and view", run_manage, 1, 1, ASKS(UNLOAD),
     NO_LIMIT, 0},
    {"start", "NAME", "start it, loading it if need be", run_manage, 1, 1, ASKS(START), NO_LIMIT,
     0},
    {"stop", "NAME", "stop it, and keep its view", run_manage, 1, 1, ASKS(STOP), NO_LIMIT, 0},
    {"restart", "NAME", "replace its processes", run_manage, 1, 1, ASKS(RESTART), NO_LIMIT, 0},
    {"reset-view", "NAME", "zero its view, and run init again", run_manage, 1, 1, ASKS(RESET_VIEW),
     NO_LIMIT, 0},
    {"scale", "NAME N", "change its number of nodes", run_scale, 2, 2, ASKS(SCALE), NO_LIMIT, 0},
    {"upgrade", "NAME", "move it to the image in the catalog", run_upgrade, 1, 1, ASKS(UPGRADE),
     NO_LIMIT, 0},
    {"rollback", "NAME", "move it to its previous image", run_upgrade, 1, 1, ASKS(ROLLBACK),
     NO_LIMIT, 0},
    {"regroup", "", "start every member of the lockstep group afresh", run_manage, 0, 0,
     ASKS(REGROUP), WAIT_MS, 0},
    {"save", "NAME FILE", "write a checkpoint of its view", run_save, 2, 2, ASKS(SAVE), NO_LIMIT,
     0},
    {"restore", "NAME FILE", "replace its view with a checkpoint", run_restore, 2, 2, ASKS(RESTORE),
     NO_LIMIT, 0},
    {"task", "NAME OP ARG", "run a task, and print its result", run_task, 3, 3, ASKS(TASK),
     NO_LIMIT, TAKES_NATS | TAKES_FOLDER},
    {"call", "NAME [--arg N]", "send standard input, and print the response", run_call, 1, 1,
     ASKS(CALL), NO_LIMIT, TAKES_ARG | TAKES_NATS | TAKES_FOLDER},
    {"map", "NAME [OPTION]...", "run a batch: a call for each line, file or item", run_map, 1,
     INT_MAX, ASKS(NO_COMMAND), NO_LIMIT,
     TAKES_ARG | TAKES_MAP | TAKES_NO_SANDBOX | TAKES_NATS | TAKES_FOLDER},
    {"input", "NAME", "add standard input to its input queue", run_input, 1, 1, ASKS(INPUT),
     LOOK_MS, 0},
    {"peek", "NAME OFF LEN", "print bytes of its view", run_peek, 3, 3, ASKS(PEEK), LOOK_MS, 0},
    {"logs", "[NAME] [-f] [-n N]", "print output, or its last N lines; -f follows it", run_logs, 0,
     1, ASKS(LOGS), LOOK_MS, TAKES_FOLLOW | TAKES_LINES},
    {"events", "[NAME] [-n N]", "print recent state changes, and follow them", run_events, 0, 1,
     ASKS(EVENTS), NO_LIMIT, TAKES_FOLLOW | TAKES_LINES},
    {"crashes", "[NAME] [--id N]", "count crashes by place, or show one", run_crashes, 0, 1,
     ASKS(CRASHES), LOOK_MS, TAKES_CRASH},
    {"replay", "ID [-- COMMAND...]", "run a crash's input again, perhaps under a debugger",
     run_replay, 1, INT_MAX, ASKS(CRASHES), NO_LIMIT, TAKES_NO_SANDBOX},
    {"bench", "NAME [OPTION]...", "measure its rate and latency", run_bench, 1, 1, ASKS(CALL),
     LOOK_MS, TAKES_ARG | TAKES_BENCH | TAKES_FOLDER},
};

static const char new_help[] = "\nOptions of new:\n"
                               "  --cpp               write it in C++\n"
                               "  --python            write it in Python\n";

static const char bench_help[] =
    "\nOptions of bench:\n"
    "  --rate N            send N calls a second; the default is flat out\n"
    "  --duration DURATION measure for this long (2s)\n"
    "  --count N           measure this many calls instead\n"
    "  --warm-up DURATION  first send calls for this long, unmeasured (200ms)\n"
    "  --in-flight N       have up to N calls in flight (1)\n"
    "  --size BYTES        send requests of this size (64, if the program takes requests)\n"
    "  --file PATH         send this file as the request; - is standard input\n"
    "  --op N              send tasks with this op (0, if it takes no requests)\n"
    "  --arg N             each call's arg (0)\n"
    "--timeout is for each call (10s). Ctrl-C prints the results so far.\n";

static const char crashes_help[] =
    "\nOptions of crashes:\n"
    "  --all               list every report, not one for each place\n"
    "  --input             with --id, print the bytes of its request\n"
    "  --view              with --id, print the bytes of its view\n";

static const char options_help[] =
    "\nOptions:\n"
    "  --socket PATH       the supervisor's socket; the default is $MESHVISOR_SOCKET\n"
    "  --json              print JSON\n"
    "  --timeout DURATION  give up after 500ms, 5s, 2m and so on\n"
    "  --help, --version\n"
    "\nExit codes: 0 done, 1 refused or failed, 2 usage, 3 no such program,\n"
    "4 no supervisor or no permission, 5 the worker crashed, 6 timed out. See meshadm(1).\n";

static int help(const struct command *only)
{
    if (only)
        printf("Usage: meshadm [OPTION]... %s %s\n  %s\n", only->name, only->synopsis,
               only->summary);
    else
        puts("Usage: meshadm [OPTION]... COMMAND\nControl meshvisord, and call its "
             "programs.\n\nCommands:");
    for (const struct command *c = commands; !only && c < commands + ARRAY_LEN(commands); c++)
        printf("  %s %-*s %s\n", c->name, 24 - (int)strlen(c->name), c->synopsis, c->summary);
    if (only && only->takes & TAKES_LANGUAGE)
        fputs(new_help, stdout);
    if (only && only->takes & TAKES_MAP)
        fputs(map_help, stdout);
    if (only && only->takes & TAKES_BENCH)
        fputs(bench_help, stdout);
    if (only && only->takes & TAKES_CRASH)
        fputs(crashes_help, stdout);
    if (only && only->run == run_replay)
        fputs(
            "\nOptions of replay:\n  --no-sandbox        run it unconfined, as a debugger needs\n",
            stdout);
    if (only && only->takes & TAKES_NATS)
        printf("\nOptions for programs on other machines:\n%s", remote_help);
    fputs(options_help, stdout);
    return EXIT_DONE;
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    return NULL;
}

/* What the options say beyond the invocation's members. */
struct given {
    bool help, timeout;
    unsigned special; /* TAKES_ */
};

/* An option. It sets `flag` if it has one, and its value goes to whichever of the rest it has. */
struct setting {
    const char *name;
    unsigned takes; /* 0 if it is for every command */
    int letter;     /* of its short form, or 0 */
    bool *flag;
    const char **text;
    int32_t *duration;
    uint32_t *number, min, max; /* a `max` of 0 is UINT32_MAX */
};

enum {
    FIRST_SETTING = 1024 /* as getopt's code, beyond the letters and REMOTE_OPTIONS */
};

static int take_setting(const struct invocation *in, struct given *given,
                        const struct setting *setting)
{
    uint32_t *number = setting->number, max = setting->max ? setting->max : UINT32_MAX;

    given->special |= setting->takes;
    if (setting->flag)
        *setting->flag = true;
    if (setting->text)
        *setting->text = optarg;
    if (setting->duration && !parse_duration(optarg, setting->duration))
        return admin_usage(in, "--%s takes a duration such as 500ms, 5s or 2m, not \"%s\"",
                           setting->name, optarg);
    if (number && !(parse_u32(optarg, number) && *number >= setting->min && *number <= max))
        return admin_usage(in, "--%s takes a number from %u to %u, not \"%s\"", setting->name,
                           setting->min, max, optarg);
    return GO_ON;
}

/* getopt sets optopt for a letter that it does not know, and for a long option that it does. */
static int refuse_option(const struct invocation *in, const char *word)
{
    if (optopt == 0)
        return admin_usage(in, "unknown option %s", word);
    if (strncmp(word, "--", 2) == 0)
        return admin_usage(in, "%.*s takes no value", (int)strcspn(word, "="), word);
    if (optopt >= '0' && optopt <= '9')
        return admin_usage(in, "numbers cannot be negative");
    return admin_usage(in, "unknown option -%c", optopt);
}

/* Those that are no `struct setting`. */
static int take_option(struct invocation *in, struct given *given, int option, const char *word)
{
    if (remote_take_option(&in->remote, option, optarg)) {
        given->special |= TAKES_NATS;
        return GO_ON;
    }
    switch (option) {
    case 's':
        in->socket = optarg;
        return optarg[0] ? GO_ON : admin_usage(in, "--socket needs a path");
    case 'R':
        given->special |= TAKES_MAP;
        if (in->map.read_count == MAP_MOST_READS || !optarg[0])
            return admin_usage(in, "--read needs a path, and can be given %d times",
                               MAP_MOST_READS);
        in->map.reads[in->map.read_count++] = optarg;
        return GO_ON;
    case 'I':
    case 'W':
        given->special |= TAKES_CRASH;
        in->crash_part =
            option == 'I' ? MESHPB__CRASH_PART__INPUT_BYTES : MESHPB__CRASH_PART__VIEW_BYTES;
        return GO_ON;
    case 'V':
        puts("meshadm " PACKAGE_VERSION);
        return EXIT_DONE;
    case ':':
        return admin_usage(in, "%s needs a value", word);
    default:
        return refuse_option(in, word);
    }
}

static int parse_options(struct invocation *in, struct given *given, int argc, char **argv)
{
    static const struct option others[] = {
        {"socket", required_argument, NULL, 's'},
        {"read", required_argument, NULL, 'R'},
        {"input", no_argument, NULL, 'I'},
        {"view", no_argument, NULL, 'W'},
        {"version", no_argument, NULL, 'V'},
        REMOTE_OPTIONS,
        {0},
    };
    struct bench_options *bench = &in->bench;
    const struct setting settings[] = {
        {"help", .letter = 'h', .flag = &given->help},
        {"json", .flag = &in->json},
        {"timeout", .flag = &given->timeout, .duration = &in->timeout_ms},
        {"arg", TAKES_ARG, .number = &in->arg},
        {"follow", TAKES_FOLLOW, 'f', .flag = &in->follow},
        {"lines", TAKES_LINES, 'n', .flag = &in->has_lines, .number = &in->lines},
        {"id", TAKES_CRASH, .text = &in->crash_id},
        {"all", TAKES_CRASH, .flag = &in->lists_all},
        {"no-sandbox", TAKES_NO_SANDBOX, .flag = &in->unconfined},
        {"cpp", TAKES_LANGUAGE, .flag = &in->in_cpp},
        {"python", TAKES_LANGUAGE, .flag = &in->in_python},
        {"null", TAKES_MAP, '0', .flag = &in->map.nul},
        {"files", TAKES_MAP, .flag = &in->map.files},
        {"out-dir", TAKES_MAP, .text = &in->map.out_dir},
        {"suffix", TAKES_MAP, .text = &in->map.suffix},
        {"overwrite", TAKES_MAP, .flag = &in->map.overwrites},
        {"range", TAKES_MAP, .text = &in->map.range},
        {"results", TAKES_MAP, .text = &in->map.results},
        {"resume", TAKES_MAP, .flag = &in->map.resume},
        {"retry-failed", TAKES_MAP, .flag = &in->map.retry_failed},
        {"keep-order", TAKES_MAP, .flag = &in->map.keeps_order},
        {"raw", TAKES_MAP, .flag = &in->map.is_raw},
        {"jobs", TAKES_MAP, .number = &in->map.jobs, .min = 1, .max = MESH_CLIENT_MAX_CALLS},
        {"network", TAKES_MAP, .flag = &in->map.network},
        {"rate", TAKES_BENCH, .number = &bench->rate, .min = 1},
        {"duration", TAKES_BENCH, .flag = &bench->has_duration, .duration = &bench->duration_ms},
        {"count", TAKES_BENCH, .number = &bench->count, .min = 1},
        {"warm-up", TAKES_BENCH, .flag = &bench->has_warm_up, .duration = &bench->warm_up_ms},
        {"in-flight", TAKES_BENCH, .number = &bench->in_flight, .min = 1,
         .max = MESH_CLIENT_MAX_CALLS},
        {"size", TAKES_BENCH, .flag = &bench->has_size, .number = &bench->size},
        {"file", TAKES_BENCH, .text = &bench->file},
        {"op", TAKES_BENCH, .flag = &bench->has_op, .number = &bench->op},
    };
    struct option known[ARRAY_LEN(settings) + ARRAY_LEN(others)];
    int code = GO_ON;

    for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
        const struct setting *row = &settings[i];

        known[i] = (struct option){row->name, row->text || row->duration || row->number, NULL,
                                   row->letter ? row->letter : FIRST_SETTING + (int)i};
    }
    memcpy(known + ARRAY_LEN(settings), others, sizeof others);
    /* optind stays put while there are more letters in a word. */
    for (int option, before = optind;
         code == GO_ON && (option = getopt_long(argc, argv, ":0fhn:", known, NULL)) != -1;
         before = optind) {
        size_t i = 0;

        while (i < ARRAY_LEN(settings) && known[i].val != option)
            i++;
        code = i < ARRAY_LEN(settings)
                   ? take_setting(in, given, &settings[i])
                   : take_option(in, given, option, optind > before ? argv[optind - 1] : "");
    }
    return code;
}

static int check_remote(const struct invocation *in)
{
#ifdef HAVE_NATS
    struct error error;

    if (in->socket)
        return admin_usage(in, "give --socket or --nats, not both");
    return remote_check(&in->remote, &error) ? GO_ON : admin_usage(in, "%s", error.text);
#else
    return admin_usage(in, "this meshadm was built without libnats, and so has no --nats");
#endif
}

static const char *as_folder(const char *name)
{
    return private_names_folder(name) ? name : strcmp(name, ".") == 0 ? "./" : NULL;
}

static int check_and_run(struct invocation *in, const struct given *given)
{
    const struct command *command = in->command;

    if (in->operand_count < command->min_operands)
        return admin_usage(in, "%s needs more arguments", command->name);
    if (in->operand_count > command->max_operands)
        return admin_usage(in, "unexpected argument \"%s\"", in->operands[command->max_operands]);
    if (given->special & ~command->takes)
        return admin_usage(in, "that option is not for %s", command->name);
    if (given->special & TAKES_NATS && check_remote(in) != GO_ON)
        return EXIT_USAGE;
    if (!given->timeout)
        in->timeout_ms = in->follow ? NO_LIMIT : command->timeout_ms;
    if (command->request != ASKS(NO_COMMAND) && in->operand_count > 0)
        in->name = in->operands[0];
    if (command->takes & TAKES_FOLDER && !in->map.has_command)
        in->folder = as_folder(in->operands[0]);
    if (in->folder && in->remote.url)
        return admin_usage(in, "--nats takes a program's name, not its folder");
    if (in->name && !in->folder && (!in->name[0] || strlen(in->name) > LONGEST_NAME))
        return admin_fail(in, MESH_CALL_NO_PROGRAM, "no program can have that name");
    return command->run(in);
}

/* Before getopt has changed their order. */
static const char *word_after_dashes(char **argv)
{
    while (*argv && strcmp(*argv, "--") != 0)
        argv++;
    return *argv ? argv[1] : NULL;
}

static int run(struct invocation *in, int argc, char **argv)
{
    const char *after_dashes = word_after_dashes(argv);
    struct given given = {0};
    int code = parse_options(in, &given, argc, argv);

    if (code != GO_ON)
        return code;
    if (optind < argc && strcmp(argv[optind], "help") == 0) {
        given.help = true;
        optind++;
    }
    if (optind == argc)
        return given.help ? help(NULL) : admin_usage(in, "no command was given");
    if (!(in->command = find_command(argv[optind])))
        return admin_usage(in, "unknown command \"%s\"", argv[optind]);
    in->operands = argv + optind + 1;
    in->operand_count = argc - optind - 1;
    in->map.has_command = in->command->run == run_map && in->operands[0] == after_dashes;
    return given.help ? help(in->command) : check_and_run(in, &given);
}

/* The one that was built or installed with us. */
static void prefer_our_daemon(void)
{
    static const char name[] = "meshvisord";
    static char path[PATH_MAX + sizeof name];
    char *slash = readlink("/proc/self/exe", path, PATH_MAX - 1) > 0 ? strrchr(path, '/') : NULL;

    if (!slash)
        return;
    memcpy(slash + 1, name, sizeof name);
    mesh_private_prefer_daemon(path);
}

int main(int argc, char **argv)
{
    struct invocation in = {.link = LINK_CLOSED};
    struct error error;

    if (!descriptors_fill_standard(false))
        return EXIT_REFUSED;
    prefer_our_daemon();
    int code = run(&in, argc, argv);
    mesh_link_close(&in.link);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    error_errno(&error, "cannot write to standard output");
    print_complaint(NULL, error.text);
    return code != EXIT_DONE ? code : EXIT_REFUSED;
}
