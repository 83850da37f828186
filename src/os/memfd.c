#include "os/memfd.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "os/fd.h"
#include "util/error.h"

uint64_t dw_segment_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) ? UINT64_MAX : limit.rlim_cur;
}

/* Past the limit the kernel sends SIGXFSZ, which would end the process. */
int dw_segment_check_limit(uint64_t end)
{
    const uint64_t limit = dw_segment_limit();

    if (end > limit)
        return dw_fail(-EFBIG,
                       "shared memory would reach byte %" PRIu64 " of its segment, past "
                       "the file size limit of %" PRIu64 "; raise `ulimit -f`",
                       end, limit);
    return 0;
}

int dw_segment_reserve(int fd, uint64_t at, uint64_t len)
{
    const int err = dw_segment_check_limit(at + len);

    return err ? err : dw_segment_fill(fd, at, len);
}

int dw_segment_fill(int fd, uint64_t at, uint64_t len)
{
    DW_NO_CANCEL();
    /* A signal undoes the whole call, so a long one might never finish under a profiler. */
    const uint64_t piece = 2 * DW_MIB;
    uint64_t done = 0;

    while (done < len) {
        if (fallocate(fd, 0, (off_t)(at + done), (off_t)dw_min(piece, len - done)) == 0) {
            done += piece;
        } else if (errno != EINTR) {
            if (errno == ENOSPC)
                errno = ENOMEM;
            return dw_fail_errno("cannot reserve %" PRIu64 " bytes of shared memory", len);
        }
    }
    return 0;
}

char *dw_segment_map(int fd, uint64_t at, uint64_t len, bool writable, char *preferred)
{
    const size_t alignment = 2 * DW_MIB;
    const int rights = writable ? PROT_READ | PROT_WRITE : PROT_READ;
    char *base = mmap(preferred, len, rights, MAP_SHARED, fd, (off_t)at);

    if (base == MAP_FAILED || (uintptr_t)base % alignment == 0)
        return base;
    munmap(base, len);

    char *const wide = mmap(NULL, len + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (wide == MAP_FAILED)
        return wide;

    const size_t skip = -(uintptr_t)wide % alignment;

    base = mmap(wide + skip, len, rights, MAP_SHARED | MAP_FIXED, fd, (off_t)at);
    if (base == MAP_FAILED) {
        munmap(wide, len + alignment);
        return base;
    }
    if (skip)
        munmap(wide, skip);
    munmap(base + len, alignment - skip);
    return base;
}

bool dw_fd_is(int fd, uint64_t device, uint64_t inode)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_dev == device && status.st_ino == inode;
}

int dw_fd_reopen(int fd, uint64_t device, uint64_t inode, bool writable)
{
    DW_NO_CANCEL();
    char path[40];

    if (!dw_fd_is(fd, device, inode))
        return -1;
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);

    int other = writable ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                         : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    /* Another thread may have put another file in its place. */
    if (other >= 0 && !(dw_fd_is(other, device, inode) && dw_fd_lift(&other)))
        dw_close(&other);
    return other;
}
