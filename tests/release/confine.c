/* Runs a command as a default container would: not as root, with 64 KiB of memlock, a read-only
 * /dev/shm, and neither userfaultfd nor io_uring. */
#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "support/expect.h"

enum { NOBODY = 65534, SYS_URING_SETUP = 425 };

int main(int argc, char **argv)
{
    const struct rlimit memlock = {64 * KIB, 64 * KIB};

    EXPECT(argc > 1);
    if (unshare(CLONE_NEWNS) || mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) ||
        mount("none", "/dev/shm", "tmpfs", MS_RDONLY, NULL)) {
        puts("skipped: making a container needs root, and a mount namespace");
        return 77;
    }
    OK(setrlimit(RLIMIT_MEMLOCK, &memlock));
    OK(setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY));
    deny_system_call(SYS_userfaultfd, EPERM);
    deny_system_call(SYS_URING_SETUP, EPERM);
    OK(execvp(argv[1], argv + 1));
    return 1;
}
