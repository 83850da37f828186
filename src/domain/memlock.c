#include "domain/memlock.h"

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The inode number that the kernel fixes for the first user namespace. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

/* Root in a container's own user namespace has the capability, but not the exemption. */
static bool exempt(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    struct stat space;

    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & 1U << CAP_IPC_LOCK) &&
           (stat("/proc/self/ns/user", &space) || space.st_ino == FIRST_USER_NAMESPACE);
}

size_t dw_memlock_limit(void)
{
    struct rlimit limit;

    return exempt() || getrlimit(RLIMIT_MEMLOCK, &limit) ? SIZE_MAX : limit.rlim_cur;
}
