#include "remote/settings.h"

#include <stdio.h>
#include <string.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
    LONGEST_PART = 64
};

const char remote_help[] =
    "  --nats URL                 the NATS server, or several with commas between\n"
    "  --nats-prefix PREFIX       of every subject (meshvisor)\n"
    "  --nats-creds FILE          sign in with a credentials file,\n"
    "  --nats-user USER           or as this user,\n"
    "  --nats-password-file FILE  with the password in this file,\n"
    "  --nats-token-file FILE     or with the token in this one\n"
    "  --nats-ca FILE             use TLS, and trust these certificates\n"
    "  --nats-cert FILE           use TLS, and show this certificate,\n"
    "  --nats-key FILE            which has this key\n";

bool remote_take_option(struct remote_settings *settings, int option, const char *value)
{
    size_t offset = (size_t)option - REMOTE_FIRST_OPTION;

    if (offset >= sizeof *settings)
        return false;
    memcpy((char *)settings + offset, &value, sizeof value);
    return true;
}

/* Words with one dot between each two, and so no wildcard, space or line end. */
static bool is_dotted_words(const char *text)
{
    for (size_t len; (len = strspn(text, WORD_CHARACTERS)) > 0; text += len + 1)
        if (text[len] != '.')
            return text[len] == '\0';
    return false;
}

bool remote_is_name(const char *name)
{
    return strlen(name) <= LONGEST_PART && is_dotted_words(name);
}

/* Given no host, libnats would try one of its own choosing. */
static bool each_has_a_host(const char *urls)
{
    for (size_t len;; urls += len + 1) {
        len = strcspn(urls, ",");
        const char *scheme_end = memmem(urls, len, "://", 3);
        const char *host = scheme_end ? scheme_end + 3 : urls;

        if (strspn(host, WORD_CHARACTERS "[") == 0)
            return false;
        if (urls[len] == '\0')
            return true;
    }
}

static bool check_url(const char *url, struct error *error)
{
    if (strchr(url, '@'))
        return error_set(error, "the URL may not hold a password or a token, which every user "
                                "could read; use --nats-password-file or --nats-token-file");
    if (url[strspn(url, WORD_CHARACTERS ".:/,[]")] != '\0' || !each_has_a_host(url))
        return error_set(error, "--nats takes a URL such as nats://HOST:4222 or tls://HOST:4222");
    return true;
}

bool remote_check(const struct remote_settings *settings, struct error *error)
{
    if (!settings->url)
        return error_set(error, "--nats URL is needed");
    if (!check_url(settings->url, error))
        return false;
    if (!remote_is_name(remote_prefix(settings)))
        return error_set(error,
                         "--nats-prefix takes up to %d letters, digits, _ and -, with dots "
                         "between words, not \"%s\"",
                         LONGEST_PART, settings->prefix);
    if (!settings->user != !settings->password_file)
        return error_set(error, "--nats-user and --nats-password-file go together");
    if (!settings->cert != !settings->key)
        return error_set(error, "--nats-cert and --nats-key go together");
    if (!!settings->creds + !!settings->user + !!settings->token_file > 1)
        return error_set(error, "give only one of --nats-creds, --nats-user and --nats-token-file");
    return true;
}

const char *remote_prefix(const struct remote_settings *settings)
{
    return settings->prefix ? settings->prefix : "meshvisor";
}

char *remote_subject(char out[REMOTE_SUBJECT_SIZE], const char *prefix, const char *kind,
                     const char *name)
{
    snprintf(out, REMOTE_SUBJECT_SIZE, "%s.%s.%s", prefix, kind, name);
    return out;
}
