#include "domain/memlock.h"

#include <linux/capability.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/cancel.h"
#include "util/clock.h"
#include "util/compiler.h"

/* The kernel waits for a grace period and one second, and then for a worker. */
#define REFUND_TIMEOUT (3000 * DW_MS)
#define REFUND_POLL (20 * DW_MS)

/* Sequentially consistent, though it publishes nothing. */
static _Atomic uint64_t refunded_by;

/* The inode number that the kernel fixes for the first user namespace. */
#define FIRST_USER_NAMESPACE 0xeffffffdU

/* Root in a container's own user namespace has the capability, but not the exemption. */
static bool exempt(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};
    struct stat space;

    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & 1U << CAP_IPC_LOCK) &&
           (stat("/proc/thread-self/ns/user", &space) || space.st_ino == FIRST_USER_NAMESPACE);
}

size_t dw_memlock_limit(void)
{
    struct rlimit limit;

    return exempt() || getrlimit(RLIMIT_MEMLOCK, &limit) ? SIZE_MAX : limit.rlim_cur;
}

size_t dw_memlock_pinned(void)
{
    DW_NO_CANCEL();
    FILE *const file = fopen("/proc/thread-self/status", "re");
    char line[128];
    bool found = false;

    if (!file)
        return 0;
    while (!found && fgets(line, sizeof(line), file))
        found = strncmp(line, "VmPin:", 6) == 0;
    fclose(file);
    return found ? strtoul(line + 6, NULL, 10) * DW_KIB : 0;
}

void dw_memlock_refund_late(void)
{
    refunded_by = dw_now() + REFUND_TIMEOUT;
}

bool dw_memlock_await_refund(void)
{
    DW_NO_CANCEL();
    if (dw_now() >= refunded_by)
        return false;
    dw_sleep(REFUND_POLL);
    return true;
}
