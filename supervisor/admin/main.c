/* meshadm: the table of commands, and the command line. */
#include "admin/admin.h"
#include "admin/parse.h"
#include "admin/print.h"
#include "base/array.h"
#include "base/descriptors.h"
#include "base/error.h"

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
    {"new", "FOLDER", "write a program that builds with make", run_new, 1, 1, ASKS(NO_COMMAND),
     NO_LIMIT, 0},
    {"check", "FOLDER...", "validate programs", run_check, 1, INT_MAX, ASKS(NO_COMMAND), NO_LIMIT,
     0},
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
     NO_LIMIT, TAKES_NATS},
    {"call", "NAME [--arg N]", "send standard input, and print the response", run_call, 1, 1,
     ASKS(CALL), NO_LIMIT, TAKES_ARG | TAKES_NATS},
    {"map", "NAME [OPTION]...", "run a batch: a call for each line, file or item", run_map, 1, 1,
     ASKS(NO_COMMAND), NO_LIMIT, TAKES_ARG | TAKES_MAP | TAKES_NATS},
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
     run_replay, 1, INT_MAX, ASKS(CRASHES), NO_LIMIT, 0},
    {"bench", "NAME [OPTION]...", "measure its rate and latency", run_bench, 1, 1, ASKS(CALL),
     LOOK_MS, TAKES_ARG | TAKES_BENCH},
};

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
    if (only && only->takes & TAKES_MAP)
        fputs(map_help, stdout);
    if (only && only->takes & TAKES_BENCH)
        fputs(bench_help, stdout);
    if (only && only->takes & TAKES_CRASH)
        fputs(crashes_help, stdout);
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

/* Beyond the characters, which name the other options. */
enum bench_option {
    BENCH_RATE = 256,
    BENCH_DURATION,
    BENCH_COUNT,
    BENCH_WARM_UP,
    BENCH_IN_FLIGHT,
    BENCH_SIZE,
    BENCH_FILE,
    BENCH_OP
};

static int take_number(const struct invocation *in, const char *name, uint32_t min, uint32_t max,
                       uint32_t *value)
{
    if (parse_u32(optarg, value) && *value >= min && *value <= max)
        return GO_ON;
    return admin_usage(in, "%s takes a number from %u to %u, not \"%s\"", name, min, max, optarg);
}

static int take_duration(const struct invocation *in, const char *name, int32_t *ms)
{
    if (parse_duration(optarg, ms))
        return GO_ON;
    return admin_usage(in, "%s takes a duration such as 500ms, 5s or 2m, not \"%s\"", name, optarg);
}

static int take_bench_option(struct invocation *in, enum bench_option option)
{
    struct bench_options *bench = &in->bench;

    switch (option) {
    case BENCH_RATE:
        return take_number(in, "--rate", 1, UINT32_MAX, &bench->rate);
    case BENCH_DURATION:
        bench->has_duration = true;
        return take_duration(in, "--duration", &bench->duration_ms);
    case BENCH_COUNT:
        return take_number(in, "--count", 1, UINT32_MAX, &bench->count);
    case BENCH_WARM_UP:
        bench->has_warm_up = true;
        return take_duration(in, "--warm-up", &bench->warm_up_ms);
    case BENCH_IN_FLIGHT:
        return take_number(in, "--in-flight", 1, MESH_CLIENT_MAX_CALLS, &bench->in_flight);
    case BENCH_SIZE:
        bench->has_size = true;
        return take_number(in, "--size", 0, UINT32_MAX, &bench->size);
    case BENCH_OP:
        bench->has_op = true;
        return take_number(in, "--op", 0, UINT32_MAX, &bench->op);
    case BENCH_FILE:
        bench->file = optarg;
        break;
    }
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

static int take_option(struct invocation *in, struct given *given, int option, const char *word)
{
    if (map_take_option(&in->map, option, optarg)) {
        given->special |= TAKES_MAP;
        return GO_ON;
    }
    if (remote_take_option(&in->remote, option, optarg)) {
        given->special |= TAKES_NATS;
        return GO_ON;
    }
    if (option >= BENCH_RATE) {
        given->special |= TAKES_BENCH;
        return take_bench_option(in, (enum bench_option)option);
    }
    switch (option) {
    case 's':
        in->socket = optarg;
        return optarg[0] ? GO_ON : admin_usage(in, "--socket needs a path");
    case 'j':
        in->json = true;
        return GO_ON;
    case 't':
        given->timeout = true;
        return take_duration(in, "--timeout", &in->timeout_ms);
    case 'a':
        given->special |= TAKES_ARG;
        return take_number(in, "--arg", 0, UINT32_MAX, &in->arg);
    case 'f':
        given->special |= TAKES_FOLLOW;
        in->follow = true;
        return GO_ON;
    case 'n':
        given->special |= TAKES_LINES;
        in->has_lines = true;
        return take_number(in, "--lines", 0, UINT32_MAX, &in->lines);
    case 'N':
        given->special |= TAKES_CRASH;
        in->crash_id = optarg;
        return GO_ON;
    case 'A':
        given->special |= TAKES_CRASH;
        in->lists_all = true;
        return GO_ON;
    case 'I':
    case 'W':
        given->special |= TAKES_CRASH;
        in->crash_part =
            option == 'I' ? MESHPB__CRASH_PART__INPUT_BYTES : MESHPB__CRASH_PART__VIEW_BYTES;
        return GO_ON;
    case 'h':
        given->help = true;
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
    static const struct option known[] = {
        {"socket", required_argument, NULL, 's'},
        {"json", no_argument, NULL, 'j'},
        {"timeout", required_argument, NULL, 't'},
        {"arg", required_argument, NULL, 'a'},
        {"follow", no_argument, NULL, 'f'},
        {"lines", required_argument, NULL, 'n'},
        {"id", required_argument, NULL, 'N'},
        {"all", no_argument, NULL, 'A'},
        {"input", no_argument, NULL, 'I'},
        {"view", no_argument, NULL, 'W'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        MAP_LONG_OPTIONS,
        {"rate", required_argument, NULL, BENCH_RATE},
        {"duration", required_argument, NULL, BENCH_DURATION},
        {"count", required_argument, NULL, BENCH_COUNT},
        {"warm-up", required_argument, NULL, BENCH_WARM_UP},
        {"in-flight", required_argument, NULL, BENCH_IN_FLIGHT},
        {"size", required_argument, NULL, BENCH_SIZE},
        {"file", required_argument, NULL, BENCH_FILE},
        {"op", required_argument, NULL, BENCH_OP},
        REMOTE_OPTIONS,
        {0},
    };
    int code = GO_ON;

    /* optind stays put while there are more letters in a word. */
    for (int option, before = optind;
         code == GO_ON && (option = getopt_long(argc, argv, ":0fhn:", known, NULL)) != -1;
         before = optind)
        code = take_option(in, given, option, optind > before ? argv[optind - 1] : "");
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
    if (in->name && (!in->name[0] || strlen(in->name) > LONGEST_NAME))
        return admin_fail(in, MESH_CALL_NO_PROGRAM, "no program can have that name");
    return command->run(in);
}

static int run(struct invocation *in, int argc, char **argv)
{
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
    return given.help ? help(in->command) : check_and_run(in, &given);
}

int main(int argc, char **argv)
{
    struct invocation in = {.link = LINK_CLOSED};
    struct error error;

    if (!descriptors_fill_standard(false))
        return EXIT_REFUSED;
    int code = run(&in, argc, argv);
    mesh_link_close(&in.link);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    error_errno(&error, "cannot write to standard output");
    print_complaint(NULL, error.text);
    return code != EXIT_DONE ? code : EXIT_REFUSED;
}
