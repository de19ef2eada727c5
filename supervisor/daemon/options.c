#include "daemon/options.h"

#include "base/array.h"
#include "base/files.h"
#include "proto/address.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: meshvisord [OPTION]...\n"
    "Supervise the native programs of a catalog, in the foreground.\n"
    "\n"
    "  --catalog DIR      look for programs in DIR; repeat it, and the first with a name wins\n"
    "  --state DIR        keep state in DIR, and logs too unless --logs is given\n"
    "  --logs DIR|-       write logs in DIR, or to standard error\n"
    "  --log-size BYTES   rotate a log's file at this size (16M)\n"
    "  --log-keep N       keep N rotated files of each log (8)\n"
    "  --log-rate BYTES   read at most this much of a program's output a second (16M; 0 for any)\n"
    "  --socket PATH      listen on PATH\n"
    "  --shm memfd|posix  take the mailbox's memory as it is used (the default), or all at once\n"
    "  --cgroup DIR       manage this cgroup; or auto (the one that systemd delegated), or none\n"
    "  --no-watch         read the catalogs only at start-up, on SIGHUP and for a command\n"
    "  --crash-mb N       keep up to N MiB of crash reports (1024); 0 keeps none\n"
    "  --rank K/N         be machine K, from 0, of a lockstep group of N\n"
    "  --help, --version\n"
    "\n"
    "See meshvisord(8) for the defaults, and meshadm(1) to control it.\n";

static const struct option known[] = {
    {"catalog", required_argument, NULL, 'c'},
    {"state", required_argument, NULL, 't'},
    {"logs", required_argument, NULL, 'l'},
    {"log-size", required_argument, NULL, 'Z'},
    {"log-keep", required_argument, NULL, 'K'},
    {"log-rate", required_argument, NULL, 'R'},
    {"socket", required_argument, NULL, 's'},
    {"shm", required_argument, NULL, 'm'},
    {"cgroup", required_argument, NULL, 'g'},
    {"no-watch", no_argument, NULL, 'w'},
    {"crash-mb", required_argument, NULL, 'C'},
    {"rank", required_argument, NULL, 'r'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    /* Not for people: see proto/private.h. */
    {"private", no_argument, NULL, 'p'},
    {"program", required_argument, NULL, 'F'},
    {"manifest", required_argument, NULL, 'M'},
    {"executable", required_argument, NULL, 'X'},
    {"replay", required_argument, NULL, 'P'},
    {0},
};

__attribute__((noreturn)) static void quit(int status, const struct error *error)
{
    fprintf(stderr, "meshvisord: %s\n%s", error->text,
            status == 2 ? "Try meshvisord --help.\n" : "");
    exit(status);
}

__attribute__((noreturn)) static void misused(const char *what, const char *value)
{
    struct error error;

    error_set(&error, "%s: %s", what, value);
    quit(2, &error);
}

/* The result lasts for good. */
static const char *join(const char *folder, const char *name)
{
    static char paths[OPTIONS_MAX_CATALOGS + 12][PATH_MAX];
    static size_t used;
    struct error error = {"too many options"};

    if (used == ARRAY_LEN(paths) || !files_join(paths[used], folder, name, &error))
        quit(1, &error);
    return paths[used++];
}

/* Workers start in other folders, so the paths that they are given cannot be relative. */
static const char *absolute(const char *path)
{
    char here[PATH_MAX];
    struct error error;

    if (path[0] == '/')
        return path;
    if (!getcwd(here, sizeof here)) {
        error_errno(&error, "cannot find %s from the current folder", path);
        quit(1, &error);
    }
    return join(here, path);
}

static void make_fallback_folder(char folder[PATH_MAX])
{
    struct error error;

    mesh_address_fallback_folder(folder);
    if (!files_make_folder(folder, 0700, &error))
        quit(1, &error);
    if (!mesh_address_is_private(folder)) {
        error_set(&error,
                  "%s is not this user's own private folder; remove it, or give --catalog, --state "
                  "and --socket",
                  folder);
        quit(1, &error);
    }
}

/* `name` in an XDG folder, or in that folder's default under $HOME; or else `spare` under /tmp. */
static const char *user_folder(const char *variable, const char *in_home, const char *name,
                               const char *spare)
{
    const char *xdg = mesh_address_xdg(variable), *home = mesh_address_xdg("HOME");
    char folder[PATH_MAX];
    struct error error;

    if (xdg)
        return join(xdg, name);
    if (home && access(home, W_OK) == 0 && files_join(folder, home, in_home, &error))
        return join(folder, name);
    make_fallback_folder(folder);
    return join(folder, spare);
}

static void add_catalog(struct options *options, const char *path)
{
    if (options->places.catalog_count == OPTIONS_MAX_CATALOGS)
        misused("the limit is 16 catalogs", path);
    options->catalogs[options->places.catalog_count++] = absolute(path);
}

static const char *default_socket(void)
{
    static char path[PATH_MAX];
    char folder[PATH_MAX];

    if (mesh_address_default(path))
        make_fallback_folder(folder);
    return path;
}

static void hide_from_sandboxes(struct options *options)
{
    struct supervisor_places *places = &options->places;

    memcpy(options->hidden, options->catalogs, sizeof options->catalogs);
    places->hidden = options->hidden;
    places->hidden_count = places->catalog_count;
    options->hidden[places->hidden_count++] = places->state;
    if (places->logs)
        options->hidden[places->hidden_count++] = places->logs;
}

static void fill_defaults(struct options *options, const char *logs)
{
    bool system = geteuid() == 0;

    if (options->places.catalog_count == 0 && system) {
        add_catalog(options, CATALOG_LOCAL);
        add_catalog(options, CATALOG_PACKAGED);
    } else if (options->places.catalog_count == 0) {
        add_catalog(options,
                    user_folder("XDG_DATA_HOME", ".local/share", "meshvisor/programs", "programs"));
    }
    if (!logs && !options->places.state && system)
        logs = "/var/log/meshvisor";
    if (!options->places.state)
        options->places.state =
            system ? "/var/lib/meshvisor"
                   : user_folder("XDG_STATE_HOME", ".local/state", "meshvisor", "state");
    if (!(options->socket = mesh_address_chosen(options->socket)))
        options->socket = default_socket();

    options->places.catalogs = options->catalogs;
    options->places.views = join(options->places.state, "views");
    options->places.images = join(options->places.state, "images");
    options->places.crashes = join(options->places.state, "crashes");
    options->places.logs = !logs                    ? join(options->places.state, "logs")
                           : strcmp(logs, "-") == 0 ? NULL
                                                    : absolute(logs);
    options->places.homes = join(options->places.state, GRANTS_HOMES);
    hide_from_sandboxes(options);
}

/* Decimal, and perhaps K, M or G. `rule` is the message for a value outside the range. */
static uint64_t parse_log_limit(const char *value, uint64_t min, uint64_t max, const char *rule)
{
    static const char units[] = "KMG";
    char *end;
    uint64_t number = strtoull(value, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;

    if (value[0] < '0' || value[0] > '9' || end[unit != NULL] || number > max >> shift ||
        number << shift < min)
        misused(rule, value);
    return number << shift;
}

static uint64_t parse_crash_budget(const char *value)
{
    size_t digits = strspn(value, "0123456789");

    if (digits > 9 || value[digits])
        misused("--crash-mb takes a number of MiB", value);
    return strtoull(value, NULL, 10) << 20;
}

static void parse_rank(struct supervisor_places *places, const char *value)
{
    if (fnmatch("[0-7]/[1-8]", value, 0) != 0 || value[0] >= value[2])
        misused("--rank takes K/N, for machine K of up to 8, counted from 0", value);
    places->rank = (uint32_t)(value[0] - '0');
    places->machines = (uint32_t)(value[2] - '0');
}

static bool take_private_option(struct options *options, int option, const char *value)
{
    if (option == 'p')
        options->places.is_private = true;
    else if (option == 'F')
        options->program = value;
    else if (option == 'M')
        options->manifest = value;
    else if (option == 'X')
        options->executable = value;
    else if (option == 'P')
        options->places.replay = absolute(value);
    else
        return false;
    return true;
}

void options_parse(struct options *options, int argc, char **argv)
{
    struct log_limits *limits = &options->places.log_limits;
    const char *logs = NULL;

    options->places.watched = true;
    options->places.machines = 1;
    *limits = LOG_DEFAULT_LIMITS;
    options->places.crash_budget = (uint64_t)REPORTS_DEFAULT_BUDGET_MB << 20;
    for (int option, index = 0; (option = getopt_long(argc, argv, ":h", known, &index)) != -1;) {
        const char *value = optarg ? optarg : "";

        if (option == ':' || (optarg && !value[0]))
            misused("this option needs a value",
                    option == ':' ? argv[optind - 1] : known[index].name);
        switch (option) {
        case 'c':
            add_catalog(options, value);
            break;
        case 't':
            options->places.state = absolute(value);
            break;
        case 'l':
            logs = value;
            break;
        case 'Z':
            limits->file_bytes = parse_log_limit(value, 1024, 1 << 30, "--log-size takes 1K to 1G");
            break;
        case 'K':
            limits->keep = parse_log_limit(value, 1, 1000, "--log-keep takes 1 to 1000");
            break;
        case 'R':
            limits->rate = parse_log_limit(value, 0, 1 << 30, "--log-rate takes 0 to 1G");
            break;
        case 's':
            options->socket = value;
            break;
        case 'g':
            if (value[0] != '/' && strcmp(value, "auto") != 0 && strcmp(value, "none") != 0)
                misused("--cgroup takes auto, none or an absolute path", value);
            options->cgroup = value;
            break;
        case 'm':
            if (strcmp(value, "memfd") != 0 && strcmp(value, "posix") != 0)
                misused("--shm takes memfd or posix", value);
            options->places.shm = value[0] == 'm' ? SEGMENT_MEMFD : SEGMENT_RESERVED;
            break;
        case 'w':
            options->places.watched = false;
            break;
        case 'C':
            options->places.crash_budget = parse_crash_budget(value);
            break;
        case 'r':
            parse_rank(&options->places, value);
            break;
        case 'h':
        case 'V':
            exit(fputs(option == 'h' ? usage : "meshvisord " PACKAGE_VERSION "\n", stdout) < 0);
        default:
            if (!take_private_option(options, option, value))
                misused("unknown option", argv[optind - 1]);
        }
    }
    if (optind < argc)
        misused("unexpected argument", argv[optind]);
    if (!options->places.is_private)
        fill_defaults(options, logs);
}
