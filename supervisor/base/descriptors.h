/*
 * The budget of file descriptors. A program books all that it will need when it is loaded, so no
 * restart can fail for lack of one. Each kind of user leaves some for the kinds that matter more.
 */
#ifndef BASE_DESCRIPTORS_H
#define BASE_DESCRIPTORS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>

/* How many a booking must leave free. The last 12 are for files that are open only briefly. */
enum descriptor_margin {
    MARGIN_FOR_ADMINISTRATOR = 12,
    MARGIN_FOR_CALLER = 16,
    MARGIN_FOR_PROGRAM = 20,
};

struct descriptors {
    struct rlimit original; /* what workers get */
    size_t limit, booked;
};

/* Raises the soft limit to the hard one, and returns what it then is. */
size_t descriptors_raise_limit(void);

/* Raises the limit, and books what is open now. */
void descriptors_init(struct descriptors *budget);

/* Fails with errno EMFILE. */
bool descriptors_book(struct descriptors *budget, size_t n, enum descriptor_margin margin);

void descriptors_release(struct descriptors *budget, size_t n);

/*
 * Opens /dev/null for any of 0, 1 and 2 that is closed, so that no socket or file takes its place.
 * Unless they are to be `usable`, reads and writes still fail.
 */
bool descriptors_fill_standard(bool usable);

/* Closes *fd unless it is -1, and makes it -1. */
void descriptors_close(int *fd);

/* Closes this one and all above it. A child may call it between vfork and exec. */
void descriptors_close_from(int first);

#endif
