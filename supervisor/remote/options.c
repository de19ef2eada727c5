#include "remote/options.h"

#include "base/files.h"
#include "base/text.h"
#include "remote/creds.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_SERVERS = 32,
    LONGEST_SECRET = 4096
};

const char *remote_reason(natsStatus status)
{
    const char *text = nats_GetLastError(NULL);
    const char *place_end = text ? strstr(text, "): ") : NULL;

    return place_end ? place_end + 3 : natsStatus_GetText(status);
}

static bool took(natsStatus status, const char *what, struct error *error)
{
    return status == NATS_OK || error_set(error, "cannot use %s: %s", what, remote_reason(status));
}

static bool set_servers(natsOptions *options, const char *urls, struct error *error)
{
    const char *servers[MOST_SERVERS];
    char *copy = strdup(urls), *rest = copy;
    int count = 0;

    if (!copy)
        return error_set(error, "out of memory");
    while (rest && count < MOST_SERVERS)
        servers[count++] = strsep(&rest, ",");
    bool ok = rest ? error_set(error, "--nats takes at most %d servers", MOST_SERVERS)
                   : took(natsOptions_SetServers(options, servers, count), urls, error);
    free(copy);
    return ok;
}

/* Leaves the file's first line in `secret`, as a string. */
static bool read_secret(const char *path, struct buffer *secret, struct error *error)
{
    /* getopt takes `--nats-token SECRET` for short, and then this is no path. */
    if (access(path, F_OK) < 0)
        return error_errno(error, "cannot find the file of the password or token");
    if (!files_read(path, secret, error))
        return false;
    if (!buffer_append(secret, "", 1))
        return error_errno(error, "cannot read %s", path);
    if (strncmp(secret->data, TEXT_UTF8_MARK, strlen(TEXT_UTF8_MARK)) == 0)
        buffer_consume(secret, strlen(TEXT_UTF8_MARK));
    secret->data[strcspn(secret->data, "\r\n")] = '\0';
    /* libnats puts it into JSON as it is. */
    if (strpbrk(secret->data, "\"\\\t"))
        return error_set(error, "%s: libnats cannot send a quote, a backslash or a tab", path);
    return secret->data[0] != '\0' || error_set(error, "%s: its first line is empty", path);
}

static bool set_secret(natsOptions *options, const char *user, const char *path,
                       struct error *error)
{
    struct buffer secret = {.limit = LONGEST_SECRET};
    bool ok = read_secret(path, &secret, error) &&
              took(user ? natsOptions_SetUserInfo(options, user, secret.data)
                        : natsOptions_SetToken(options, secret.data),
                   path, error);

    buffer_free(&secret);
    return ok;
}

static bool set_identity(natsOptions *options, const struct remote_settings *settings,
                         struct error *error)
{
    const char *path = settings->user ? settings->password_file : settings->token_file;

    if (settings->creds)
        return creds_use(options, settings->creds, error);
    return !path || set_secret(options, settings->user, path, error);
}

static bool set_tls(natsOptions *options, const struct remote_settings *settings,
                    struct error *error)
{
    const char *ca = settings->ca, *cert = settings->cert;

    /* Otherwise the server decides. */
    if (!ca && !cert && !strcasestr(settings->url, "tls://"))
        return true;
    return took(natsOptions_SetSecure(options, true), "TLS", error) &&
           (!ca || took(natsOptions_LoadCATrustedCertificates(options, ca), ca, error)) &&
           (!cert ||
            took(natsOptions_LoadCertificatesChain(options, cert, settings->key), cert, error));
}

natsOptions *remote_options(const struct remote_settings *settings, struct error *error)
{
    natsOptions *options = NULL;

    /* Without SendAsap, a message may wait a millisecond for company. */
    if (took(natsOptions_Create(&options), "NATS", error) &&
        took(natsOptions_SetSendAsap(options, true), "NATS", error) &&
        set_servers(options, settings->url, error) && set_identity(options, settings, error) &&
        set_tls(options, settings, error))
        return options;
    natsOptions_Destroy(options);
    return NULL;
}
