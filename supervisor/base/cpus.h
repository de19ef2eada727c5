/* How many CPUs this process can keep busy. */
#ifndef BASE_CPUS_H
#define BASE_CPUS_H

#include <stdint.h>

/* Those that its affinity allows. */
uint32_t cpus_allowed(void);

/*
 * The tightest CPU quota of a cgroup and its ancestors, rounded up, or UINT32_MAX. `membership` is
 * a file like /proc/self/cgroup, and `root` a folder like /sys/fs/cgroup.
 */
uint32_t cpus_quota(const char *membership, const char *root);

/* The smaller of the two, for this process. */
uint32_t cpus_fit(void);

#endif
