/* meshvisor-nats: the command line, start-up and shutdown. */
#include "base/array.h"
#include "base/descriptors.h"
#include "bridge/batch.h"
#include "bridge/calls.h"
#include "bridge/relay.h"
#include "bridge/uplink.h"
#include "bridge/watch.h"
#include "manifest/manifest.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STOP_NS   (30 * NS_PER_S)
#define LAST_NS   (5 * NS_PER_S) /* after that, for the last answers */
#define GLANCE_NS (5 * NS_PER_MS)

enum {
    EXIT_USAGE = 2,
    GO_ON = -1,
    OPERAND = 1 /* what getopt calls one */
};

static struct bridge bridge;
static struct remote_settings settings;
static atomic_bool is_out_of_time;

static int help(void)
{
    printf("Usage: meshvisor-nats --nats URL --export PROGRAM... [OPTION]...\n"
           "Serve a supervisor's programs to other machines, over NATS.\n\nOptions:\n"
           "  --export PROGRAM...        the programs to serve\n"
           "  --socket PATH              the supervisor's; the default is $MESHVISOR_SOCKET\n"
           "%s  --help, --version\n\nSee meshvisor-nats(8).\n",
           remote_help);
    return EXIT_SUCCESS;
}

static int misused(const char *problem)
{
    bridge_say("%s", problem);
    fputs("Try meshvisor-nats --help.\n", stderr);
    return EXIT_USAGE;
}

static int add_export(const char *name)
{
    struct error error;

    if (bridge_exports(&bridge, name))
        return GO_ON;
    if (strpbrk(name, ":@")) {
        error_set(&error, "--export takes programs' names, and was given what looks like a URL");
    } else if (!manifest_name_valid(name)) {
        error_set(&error, "no program can be named \"%s\"", name);
    } else if (bridge.export_count == ARRAY_LEN(bridge.exports)) {
        error_set(&error, "at most %zu programs can be exported", ARRAY_LEN(bridge.exports));
    } else {
        bridge.exports[bridge.export_count++] = name;
        return GO_ON;
    }
    return misused(error.text);
}

static int take_option(int option, bool follows_export)
{
    switch (option) {
    case OPERAND: /* not quoted, since it may be a URL with a password */
        return follows_export ? add_export(optarg) : misused("only --export takes several words");
    case 'e':
        return add_export(optarg);
    case 's':
        bridge.socket = optarg;
        return optarg[0] ? GO_ON : misused("--socket needs a path");
    case 'h':
        return help();
    case 'V':
        puts("meshvisor-nats " PACKAGE_VERSION);
        return EXIT_SUCCESS;
    default:
        return remote_take_option(&settings, option, optarg) ? GO_ON : misused("wrong option");
    }
}

static int parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"export", required_argument, NULL, 'e'},
        {"socket", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        REMOTE_OPTIONS,
        {0},
    };
    struct error error;

    for (int option, last = 0; (option = getopt_long(argc, argv, "-h", known, NULL)) != -1;) {
        int code = take_option(option, last == 'e');

        if (code != GO_ON)
            return code;
        if (option != OPERAND)
            last = option;
    }
    if (optind < argc)
        return misused("nothing may follow --");
    if (!remote_check(&settings, &error))
        return misused(error.text);
    bridge.prefix = remote_prefix(&settings);
    return bridge.export_count > 0 ? GO_ON : misused("--export NAME is needed");
}

__attribute__((noreturn)) static void quit(const struct error *error)
{
    bridge_say("%s", error->text);
    _exit(EXIT_FAILURE);
}

/* The relay comes first, to tell the supervisor why its group waits while there is no server. */
static void *start_up(void *unused)
{
    struct error error;

    if (!relay_start(&bridge, &error) || !uplink_open(&bridge, &settings, &error) ||
        !watch_start(&bridge, &error))
        quit(&error);
    return unused;
}

static void *wind_down(void *unused)
{
    (void)unused;
    batch_close();
    calls_close();
    while (!is_out_of_time && (calls_remain() || batch_remains()))
        clock_sleep(GLANCE_NS);
    calls_abandon();
    uplink_flush(&bridge);
    _exit(EXIT_SUCCESS);
}

/* Any call to libnats may wait for the server, so the thread that takes signals makes none. */
static void run_aside(void *(*run)(void *))
{
    struct error error;

    if (bridge_start_thread(run, NULL))
        return;
    error_errno(&error, "cannot start a thread");
    quit(&error);
}

/* A signal cuts it short, and so does the loss of the server, which leaves nobody to answer. */
static void allow_time(const sigset_t *stops, uint64_t ns)
{
    const struct timespec glance = clock_timespec(GLANCE_NS);
    uint64_t deadline = clock_now() + ns;

    while (bridge_is_connected(&bridge) && clock_now() < deadline &&
           sigtimedwait(stops, NULL, &glance) < 0)
        continue;
}

int main(int argc, char **argv)
{
    int code = descriptors_fill_standard(true) ? parse_options(argc, argv) : EXIT_FAILURE;
    sigset_t stops;

    if (code != GO_ON)
        return code;
    /* Before there are threads, so that all inherit it. */
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    /* A batch takes two for each node. */
    descriptors_raise_limit();

    /* From here on it is _exit, since exit would tear OpenSSL down under libnats's threads. */
    calls_init(&bridge);
    batch_init(&bridge);
    run_aside(start_up);
    while (sigwaitinfo(&stops, NULL) < 0)
        continue;
    if (!bridge_is_connected(&bridge))
        _exit(EXIT_SUCCESS);
    run_aside(wind_down);
    allow_time(&stops, STOP_NS);
    is_out_of_time = true;
    allow_time(&stops, LAST_NS);
    _exit(EXIT_SUCCESS);
}
