#include "os/shareable.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "os/file.h"
#include "os/memfd.h"
#include "util/compiler.h"

#define HUGE_PAGE (2 * DW_MIB)

/* The files take at most one in so many of the descriptors that the process may have. */
enum { SHARE_OF_DESCRIPTORS = 16, READ_WRITE = PROT_READ | PROT_WRITE };

static struct {
    /* Guards the rest, and every file and range. It is held across a fork, so nothing under it may
     * allocate or take another. */
    pthread_mutex_t lock;
    /* Taken after that one to change the tree, and alone to search it. A network's helper searches,
     * and must not wait for a fork's copies. */
    pthread_mutex_t tree_lock;
    struct dw_interval_tree ranges;
    size_t files;
    bool forks_handled;
    /* During a fork whose child must make some copy itself, a pipe that it then closes; or -1. */
    int copied[2];
} all = {.lock = PTHREAD_MUTEX_INITIALIZER, .tree_lock = PTHREAD_MUTEX_INITIALIZER};

static struct dw_shareable *next_range(uintptr_t lo, uintptr_t hi, const struct dw_shareable *after)
{
    struct dw_interval *const found =
        dw_interval_next(&all.ranges, lo, hi, after ? &after->addresses : NULL);

    return found ? DW_CONTAINER(found, struct dw_shareable, addresses) : NULL;
}

#define EACH_RANGE(range) \
    for (struct dw_shareable * (range) = NULL; ((range) = next_range(0, UINTPTR_MAX, range));)

static char *base_of(const struct dw_shareable *range)
{
    return (char *)(uintptr_t)range->addresses.lo;
}

static size_t len_of(const struct dw_shareable *range)
{
    return (size_t)(range->addresses.hi - range->addresses.lo);
}

/* A program may close descriptors that it did not open, and then reuse their numbers. */
static bool is_open(const struct dw_shareable_file *file)
{
    return dw_fd_is(file->fd, file->device, file->inode);
}

/* Only the pages that hold data, so that an untouched range costs nothing. */
static bool read_data(const struct dw_shareable *range, char *copy)
{
    const int fd = range->file->fd;
    const off_t start = (off_t)range->offset;
    const off_t end = start + (off_t)len_of(range);

    for (off_t at = start; (at = lseek(fd, at, SEEK_DATA)) < end;) {
        if (at < 0)
            return errno == ENXIO;

        const off_t next_hole = lseek(fd, at, SEEK_HOLE);
        /* A huge page may reach past the end. */
        const off_t hole = next_hole < end ? next_hole : end;

        if (hole <= at)
            return false;
        madvise(copy + (at - start), (size_t)(hole - at), MADV_POPULATE_WRITE);
        for (ssize_t got; at < hole; at += got)
            if ((got = pread(fd, copy + (at - start), (size_t)(hole - at), at)) <= 0)
                return false;
    }
    return true;
}

static char *map_private(char *at, size_t len)
{
    return mmap(at, len, READ_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

static void before_fork(void)
{
    DW_NO_CANCEL();
    const int own_errno = errno;

    pthread_mutex_lock(&all.lock);
    all.copied[0] = all.copied[1] = -1;
    EACH_RANGE(range)
    {
        range->copy = map_private(NULL, len_of(range));
        if (range->copy != MAP_FAILED && !(is_open(range->file) && read_data(range, range->copy)))
            memcpy(range->copy, base_of(range), len_of(range));
        if (range->copy == MAP_FAILED && all.copied[0] < 0 && pipe2(all.copied, O_CLOEXEC))
            all.copied[0] = all.copied[1] = -1;
    }
    errno = own_errno;
}

static void after_fork_in_parent(void)
{
    DW_NO_CANCEL();
    const int own_errno = errno;

    /* The pipe also ends if the child has died, or there is none. */
    dw_close(&all.copied[1]);
    while (all.copied[0] >= 0 && read(all.copied[0], &(char){0}, 1) < 0 && errno == EINTR)
        continue;
    dw_close(&all.copied[0]);
    EACH_RANGE(range)
    {
        if (range->copy != MAP_FAILED)
            munmap(range->copy, len_of(range));
    }
    pthread_mutex_unlock(&all.lock);
    errno = own_errno;
}

static void leave_file(struct dw_shareable *range)
{
    struct dw_shareable_file *const file = range->file;

    range->file = NULL;
    if (--file->ranges)
        return;
    /* An fstat() that fails for another reason than EBADF does not show it replaced. */
    errno = EBADF;
    if (is_open(file) || errno != EBADF)
        dw_close(&file->fd);
    all.files--;
}

/* Where the parent had no addresses to spare, the child has those of the range itself. If it cannot
 * have the bytes, it gets a fault at a touch, and never zeros or the parent's later bytes. */
static void take_copy(const struct dw_shareable *range)
{
    char *const base = base_of(range);
    const size_t len = len_of(range);
    const bool has_copy = range->copy != MAP_FAILED;

    if (has_copy && mremap(range->copy, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, base) == base)
        return;

    const bool mapped = map_private(base, len) != MAP_FAILED;

    if (mapped && has_copy)
        memcpy(base, range->copy, len);
    else if (mapped && !(all.copied[0] >= 0 && is_open(range->file) && read_data(range, base)))
        mprotect(base, len, PROT_NONE);
    if (has_copy)
        munmap(range->copy, len);
}

static void after_fork_in_child(void)
{
    DW_NO_CANCEL();
    EACH_RANGE(range)
    {
        take_copy(range);
        leave_file(range);
    }
    dw_close(&all.copied[0]);
    dw_close(&all.copied[1]);
    all.ranges.root = NULL;
    pthread_mutex_init(&all.tree_lock, NULL);
    pthread_mutex_unlock(&all.lock);
}

/* At load, because a fork that is under way skips later handlers. */
__attribute__((constructor)) static void handle_forks(void)
{
    all.forks_handled = !pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* The kernel then charges a memfd's page at its first touch, and refuses it with SIGBUS. */
static bool overcommit_is_off(void)
{
    char mode[2];

    return dw_read_file("/proc/sys/vm/overcommit_memory", mode, sizeof(mode)) && mode[0] == '2';
}

static bool create_file(struct dw_shareable_file *file)
{
    struct rlimit limit;
    struct stat status;

    if (!all.forks_handled || getrlimit(RLIMIT_NOFILE, &limit) ||
        all.files >= limit.rlim_cur / SHARE_OF_DESCRIPTORS || overcommit_is_off())
        return false;

    int fd = memfd_create("dowel-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    /* A high number shows that the program needs the rest. */
    if (fd < 0 || !dw_fd_lift(&fd) || (rlim_t)fd >= limit.rlim_cur - limit.rlim_cur / 4 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) || fstat(fd, &status)) {
        dw_close(&fd);
        return false;
    }
    *file = (struct dw_shareable_file){fd, status.st_dev, status.st_ino, 0, 0};
    all.files++;
    return true;
}

/* The range has joined its file. */
static bool place(struct dw_shareable *range, char *base, size_t len)
{
    struct dw_shareable_file *const file = range->file;

    range->offset = file->end;
    if (range->offset + len > dw_segment_limit() || !is_open(file) ||
        ftruncate(file->fd, (off_t)(range->offset + len))) {
        leave_file(range);
        return true;
    }
    /* The gap ends a search for a hole. */
    file->end += dw_round_up(len + 1, HUGE_PAGE);
    if (mmap(base, len, READ_WRITE, MAP_SHARED | MAP_FIXED, file->fd, (off_t)range->offset) ==
            MAP_FAILED ||
        madvise(base, len, MADV_DONTFORK)) {
        leave_file(range);
        return map_private(base, len) != MAP_FAILED;
    }
    pthread_mutex_lock(&all.tree_lock);
    dw_interval_insert(&all.ranges, &range->addresses, (uintptr_t)base, (uintptr_t)base + len);
    pthread_mutex_unlock(&all.tree_lock);
    return true;
}

bool dw_shareable_begin(struct dw_shareable *range, struct dw_shareable_file *file, char *base,
                        size_t len)
{
    DW_NO_CANCEL();
    bool mapped = true;

    pthread_mutex_lock(&all.lock);
    range->file = file->ranges || create_file(file) ? file : NULL;
    if (range->file) {
        file->ranges++;
        mapped = place(range, base, len);
    }
    pthread_mutex_unlock(&all.lock);
    return mapped;
}

void dw_shareable_end(struct dw_shareable *range)
{
    DW_NO_CANCEL();
    if (!range->file)
        return;
    /* The kernel removes no page from a locked mapping. */
    if (madvise(base_of(range), len_of(range), MADV_REMOVE) &&
        munlock(base_of(range), len_of(range)) == 0)
        madvise(base_of(range), len_of(range), MADV_REMOVE);
    pthread_mutex_lock(&all.lock);
    pthread_mutex_lock(&all.tree_lock);
    dw_interval_remove(&all.ranges, &range->addresses);
    pthread_mutex_unlock(&all.tree_lock);
    leave_file(range);
    pthread_mutex_unlock(&all.lock);
}

/* The kernel collapses only where there is a page already. */
void dw_shareable_collapse(const struct dw_shareable *range)
{
    const size_t page = (size_t)getpagesize();

    for (size_t at = 0; range->file && page == 4 * DW_KIB && at + HUGE_PAGE <= len_of(range);
         at += HUGE_PAGE)
        if (madvise(base_of(range) + at, page, MADV_POPULATE_WRITE) ||
            (madvise(base_of(range) + at, HUGE_PAGE, MADV_COLLAPSE) && errno != EAGAIN))
            return;
}

/* With the tree's lock. */
static const struct dw_shareable *range_holding(uintptr_t lo, uintptr_t hi)
{
    const struct dw_shareable *const range = next_range(lo, hi, NULL);

    return range && range->addresses.lo <= lo && hi <= range->addresses.hi ? range : NULL;
}

bool dw_shareable_holds(uintptr_t lo, uintptr_t hi)
{
    pthread_mutex_lock(&all.tree_lock);

    const bool holds = range_holding(lo, hi);

    pthread_mutex_unlock(&all.tree_lock);
    return holds;
}

int dw_shareable_open(uintptr_t lo, uintptr_t hi, bool writable, uint64_t *offset)
{
    struct dw_shareable_file file = {.fd = -1};

    pthread_mutex_lock(&all.tree_lock);

    const struct dw_shareable *const range = range_holding(lo, hi);

    if (range) {
        /* Its other fields may be changing. */
        file = (struct dw_shareable_file){
            .fd = range->file->fd, .device = range->file->device, .inode = range->file->inode};
        *offset = range->offset + (lo - (uintptr_t)base_of(range));
    }
    pthread_mutex_unlock(&all.tree_lock);
    return range ? dw_fd_reopen(file.fd, file.device, file.inode, writable) : -1;
}
