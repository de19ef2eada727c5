#include "remote/creds.h"

#include "base/files.h"

#include <stdlib.h>
#include <string.h>

#define JWT_MARK  "USER JWT-"
#define SEED_MARK "USER NKEY SEED-"
#define BLANKS    " \t\r\n"

enum {
    LONGEST_CREDS = 65536
};

static _Thread_local unsigned given_up;

/* A copy of the first word below the line that has the mark. */
static char *copy_part(const char *text, const char *mark)
{
    const char *line = strstr(text, mark), *part = line ? strchr(line, '\n') : NULL;

    if (!part)
        return NULL;
    part += strspn(part, BLANKS);
    return part[0] && part[0] != '-' ? strndup(part, strcspn(part, BLANKS)) : NULL;
}

static char *read_part(const char *path, const char *mark, struct error *error)
{
    struct buffer text = {.limit = LONGEST_CREDS};
    char *part = NULL;

    if (files_read(path, &text, error) &&
        !(buffer_append(&text, "", 1) && (part = copy_part(text.data, mark))))
        error_set(error, "%s is not a NATS credentials file", path);
    if (text.data)
        explicit_bzero(text.data, text.len);
    buffer_free(&text);
    return part;
}

static void forget(char *secret)
{
    if (secret)
        explicit_bzero(secret, strlen(secret));
    free(secret);
}

/* libnats frees whatever its callbacks give it. */
static natsStatus fail(char **problem, const char *text)
{
    *problem = strdup(text);
    return NATS_ERR;
}

static natsStatus give_jwt(char **jwt, char **problem, void *path)
{
    struct error error;

    return (*jwt = read_part(path, JWT_MARK, &error)) ? NATS_OK : fail(problem, error.text);
}

static natsStatus sign(char **problem, unsigned char **signature, int *len, const char *nonce,
                       void *path)
{
    struct error error;
    char *seed = read_part(path, SEED_MARK, &error);
    bool is_asked = nonce && nonce[0];

    if (!seed)
        return fail(problem, error.text);
    /* A server that gave no nonce ignores the signature, but libnats wants one. */
    natsStatus status = nats_Sign(seed, is_asked ? nonce : "none", signature, len);
    forget(seed);
    if (status != NATS_OK || !is_asked || (*signature)[0] != 0)
        return status;
    given_up++;
    return fail(problem, "libnats cannot send this signature");
}

bool creds_use(natsOptions *options, const char *path, struct error *error)
{
    char *jwt = read_part(path, JWT_MARK, error);
    char *seed = jwt ? read_part(path, SEED_MARK, error) : NULL;
    bool is_sound = seed != NULL;

    free(jwt);
    forget(seed);
    return is_sound && (natsOptions_SetUserCredentialsCallbacks(options, give_jwt, (void *)path,
                                                                sign, (void *)path) == NATS_OK ||
                        error_set(error, "cannot use %s", path));
}

unsigned creds_given_up(void)
{
    return given_up;
}
