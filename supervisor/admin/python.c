#include "admin/python.h"

#include "admin/capture.h"
#include "manifest/manifest.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCRIPT "import meshvisor._manifest as it; it.describe_interpreter()"

enum {
    LONGEST_INTERPRETER = 250 /* the kernel reads no more of a #! line */
};

static bool ask(char *program, struct buffer *said, struct error *error)
{
    char *const argv[] = {program, "-P", "-c", SCRIPT, NULL};
    int status;

    if (!capture_run(&(struct capture_plan){.argv = argv, .envp = environ}, said, &status, error))
        return false;
    return (status == 0 && strchr(said->data, '\n')) ||
           error_set(error,
                     "%s cannot import meshvisor; install that with pip, or name another Python "
                     "with MESHVISOR_PYTHON",
                     program);
}

bool python_describe(struct python *python, struct error *error)
{
    char *chosen = getenv("MESHVISOR_PYTHON");

    *python = (struct python){.said.limit = MANIFEST_MAX_BYTES / 2};
    if (!ask(chosen && chosen[0] ? chosen : "python3", &python->said, error))
        return false;
    char *end = strchr(python->said.data, '\n');
    *end = '\0';
    python->path = python->said.data;
    python->keys = end + 1;
    return (!strpbrk(python->path, " \t") && strlen(python->path) <= LONGEST_INTERPRETER) ||
           error_set(error, "a #! line cannot name %s: its path has a space, or is too long",
                     python->path);
}
