/* save and restore. */
#include "admin/admin.h"
#include "base/record.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The file is replaced by a rename, which must not swallow a link or a device. */
static bool find_target(const char *path, char target[PATH_MAX], struct error *error)
{
    struct stat status;

    if (lstat(path, &status) < 0 && errno == ENOENT && path[0])
        return snprintf(target, PATH_MAX, "%s", path) > 0;
    if (!realpath(path, target) || stat(target, &status) < 0)
        return error_errno(error, "cannot write %s", path);
    return S_ISREG(status.st_mode) ||
           error_set(error, "cannot write %s: it is not a regular file", path);
}

int run_save(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    char target[PATH_MAX];
    struct error error;

    if (!find_target(in->operands[1], target, &error))
        return admin_fail(in, MESH_CALL_FAILED, error.text);
    int code = admin_request(in, &request, NULL, 0);
    if (code != EXIT_DONE)
        return code;
    if (!record_write_packed(target, &record_checkpoint, in->link.payload, in->link.payload_len,
                             &error))
        return admin_fail(in, MESH_CALL_FAILED, error.text);
    return admin_done(in);
}

int run_restore(struct invocation *in)
{
    Meshpb__Request request = MESHPB__REQUEST__INIT;
    struct buffer packed;
    struct error error;
    int code = record_read_packed(in->operands[1], &record_checkpoint, &packed, &error)
                   ? admin_request(in, &request, packed.data, packed.len)
                   : admin_fail(in, MESH_CALL_FAILED, error.text);

    buffer_free(&packed);
    return code == EXIT_DONE ? admin_done(in) : code;
}
