/*
 * The options that say how to reach NATS, and the subjects that follow from them. meshadm and
 * meshvisor-nats take the same ones. Nothing here needs libnats.
 */
#ifndef REMOTE_SETTINGS_H
#define REMOTE_SETTINGS_H

#include "base/error.h"

#include <getopt.h>
#include <stddef.h>

enum {
    REMOTE_SUBJECT_SIZE = 256,
    REMOTE_FIRST_OPTION = 400
};

/* Each is NULL unless it was given, and points into the command line. */
struct remote_settings {
    const char *url, *prefix;
    const char *creds, *user, *password_file, *token_file;
    const char *ca, *cert, *key;
};

/* getopt_long's code for an option says which member takes its value. */
#define REMOTE_OPTION(member) (REMOTE_FIRST_OPTION + (int)offsetof(struct remote_settings, member))

/* Rows for getopt_long's table. */
/* clang-format off */
#define REMOTE_OPTIONS                                                             \
    {"nats", required_argument, NULL, REMOTE_OPTION(url)},                         \
    {"nats-prefix", required_argument, NULL, REMOTE_OPTION(prefix)},               \
    {"nats-creds", required_argument, NULL, REMOTE_OPTION(creds)},                 \
    {"nats-user", required_argument, NULL, REMOTE_OPTION(user)},                   \
    {"nats-password-file", required_argument, NULL, REMOTE_OPTION(password_file)}, \
    {"nats-token-file", required_argument, NULL, REMOTE_OPTION(token_file)},       \
    {"nats-ca", required_argument, NULL, REMOTE_OPTION(ca)},                       \
    {"nats-cert", required_argument, NULL, REMOTE_OPTION(cert)},                   \
    {"nats-key", required_argument, NULL, REMOTE_OPTION(key)}
/* clang-format on */

/* Their lines of --help. */
extern const char remote_help[];

/* False if the option is not one of these. */
bool remote_take_option(struct remote_settings *settings, int option, const char *value);

/* Whether they make sense together. Once they do, the URL holds no secret and may be printed. */
bool remote_check(const struct remote_settings *settings, struct error *error);

const char *remote_prefix(const struct remote_settings *settings);

/* Whether a program's name can end a subject without changing what that means. */
bool remote_is_name(const char *name);

/* Writes "PREFIX.KIND.NAME", and returns it. The prefix and the name must have been checked. */
char *remote_subject(char out[REMOTE_SUBJECT_SIZE], const char *prefix, const char *kind,
                     const char *name);

#endif
