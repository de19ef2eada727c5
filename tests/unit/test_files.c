/* Removing a tree while its owner, who may be a sandboxed worker, still changes it. */
#include "base/files.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_unlinkat(int folder, const char *name, int flags);
int __wrap_unlinkat(int folder, const char *name, int flags);

int __wrap_unlinkat(int folder, const char *name, int flags)
{
    if (strcmp(name, "trigger") == 0)
        rename("home/inner", "other/inner");
    return __real_unlinkat(folder, name, flags);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

START_TEST(a_folder_that_is_moved_does_not_lead_the_removal_out_of_its_tree)
{
    char top[] = "/tmp/mv-files-XXXXXX";

    ck_assert(mkdtemp(top) && chdir(top) == 0);
    ck_assert(files_make_folder("home/inner/trigger", 0700, &(struct error){0}));
    ck_assert(files_make_folder("other/precious", 0700, &(struct error){0}));

    files_remove_tree("home");
    bool was_moved = access("other/inner", F_OK) == 0,
         is_kept = access("other/precious", F_OK) == 0;
    ck_assert(files_remove_tree(top));
    ck_assert(was_moved && is_kept);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_folder_that_is_moved_does_not_lead_the_removal_out_of_its_tree);
}
