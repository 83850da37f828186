#include "pool/backing.h"

#include <dirent.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "cache/mappings.h"
#include "os/fd.h"
#include "os/memfd.h"
#include "os/shareable.h"

/* A search of more descriptors would hold up other readers. */
enum { MOST_SEARCHED = 4096 };

/* Reserved huge pages may run out when a hole is touched. */
bool dw_backing_is_safe(int fd, uint64_t end)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct statfs system;
    struct stat status;

    return seals > 0 && seals & F_SEAL_SHRINK && fstatfs(fd, &system) == 0 &&
           system.f_type == TMPFS_MAGIC && fstat(fd, &status) == 0 &&
           end <= (uint64_t)status.st_size;
}

/* Whether shared mappings show the range as one run of one file. The first of them is given. */
static bool find_run(uintptr_t lo, uintptr_t hi, struct dw_extent *first)
{
    struct dw_maps maps = {0};
    bool is_run = dw_maps_next(&maps, lo, first) == 0 && first->lo <= lo && first->inode;

    for (uintptr_t at = first->hi; is_run && at < hi;) {
        struct dw_extent next = {0};

        is_run = dw_maps_next(&maps, at, &next) == 0 && next.lo == at &&
                 next.device == first->device && next.inode == first->inode &&
                 next.offset == first->offset + (at - first->lo);
        at = next.hi;
    }
    dw_maps_end(&maps);
    return is_run;
}

/* Asking for seals first never waits, as a stat of a file on a network might. */
static bool is_open_on(int fd, const struct dw_extent *mapping)
{
    return fcntl(fd, F_GET_SEALS) >= 0 && dw_fd_is(fd, mapping->device, mapping->inode);
}

/* One of the program's own, or -1. */
static int find_descriptor(const struct dw_extent *mapping)
{
    static _Atomic int last = -1; /* Sequentially consistent, but only a hint. */
    int fd = last;

    if (is_open_on(fd, mapping))
        return fd;

    DIR *const folder = opendir("/proc/thread-self/fd");
    const struct dirent *entry;
    bool found = false;

    for (int i = 0; folder && !found && i < MOST_SEARCHED && (entry = readdir(folder)); i++) {
        fd = (int)strtol(entry->d_name, NULL, 10);
        found = is_open_on(fd, mapping);
    }
    if (folder)
        closedir(folder);
    last = found ? fd : -1;
    return found ? fd : -1;
}

/* Closing any descriptor of a file would drop the program's POSIX locks on it. */
static bool is_locked(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

    return fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

int dw_backing_open(const void *addr, size_t len, bool writable, uint64_t *offset)
{
    DW_NO_CANCEL();
    const uintptr_t lo = (uintptr_t)addr;
    struct dw_extent mapping = {0};

    if (dw_shareable_holds(lo, lo + len))
        return dw_shareable_open(lo, lo + len, writable, offset);
    /* A memfd lies on no disk. */
    if (!find_run(lo, lo + len, &mapping) || major(mapping.device))
        return -1;
    *offset = mapping.offset + (lo - mapping.lo);

    const int fd = find_descriptor(&mapping);

    return fd >= 0 && dw_backing_is_safe(fd, *offset + len) && !is_locked(fd)
               ? dw_fd_reopen(fd, mapping.device, mapping.inode, writable)
               : -1;
}
