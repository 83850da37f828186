#include "cache/mappings.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "os/cancel.h"
#include "os/fd.h"
#include "os/file.h"
#include "os/fork.h"
#include "util/compiler.h"

#define MAPS "/proc/thread-self/maps"
/* Private huge pages have an inode, but nobody can reach it. */
#define HUGE_NAME "/anon_hugepage (deleted)"

/* PROCMAP_QUERY, of Linux 6.11. */
struct query {
    uint64_t size, query_flags, addr;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    char *name;
    void *build_id;
};

#define QUERY _IOWR('f', 17, struct query)

enum { READABLE = 1, WRITABLE = 2, SHARED = 8, COVERING_OR_NEXT = 16 };

static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t users;
/* Changes under that lock. Sequentially consistent, though it publishes nothing. */
static _Atomic int query_fd = -1;

static void close_query_fd(void)
{
    int fd = atomic_exchange(&query_fd, -1);

    dw_close(&fd);
}

/* The descriptor would go on describing the parent. */
DW_IN_FORKED_CHILD(forget_parent)
{
    pthread_mutex_init(&users_lock, NULL);
    users = 0;
    close_query_fd();
}

int dw_mappings_open(void)
{
    const int err = forget_parent_register();
    struct query query = {.size = sizeof(query), .addr = (uintptr_t)&query};

    if (err)
        return err;
    pthread_mutex_lock(&users_lock);
    users++;
    if (query_fd < 0) {
        int fd = open(MAPS, O_RDONLY | O_CLOEXEC);

        if (fd >= 0 && !(dw_fd_lift(&fd) && ioctl(fd, QUERY, &query) == 0))
            dw_close(&fd);
        query_fd = fd;
    }
    pthread_mutex_unlock(&users_lock);
    return 0;
}

void dw_mappings_close(void)
{
    pthread_mutex_lock(&users_lock);
    if (!--users)
        close_query_fd();
    pthread_mutex_unlock(&users_lock);
}

static bool is_huge_and_nameless(int fd, uintptr_t addr)
{
    char name[sizeof(HUGE_NAME)] = {0};
    struct query query = {
        .size = sizeof(query), .addr = addr, .name_size = sizeof(name), .name = name};

    return ioctl(fd, QUERY, &query) == 0 && strcmp(name, HUGE_NAME) == 0;
}

static int ask_kernel(int fd, uintptr_t addr, struct dw_extent *mapping)
{
    struct query query = {.size = sizeof(query), .query_flags = COVERING_OR_NEXT, .addr = addr};

    if (ioctl(fd, QUERY, &query))
        return errno == ENOENT ? -ENOENT : -ENOSYS;

    const bool shared = query.flags & SHARED;
    const bool file = query.inode || query.major || query.minor;
    const bool huge = !shared && file && is_huge_and_nameless(fd, query.start);

    *mapping = (struct dw_extent){.lo = query.start,
                                  .hi = query.end,
                                  .readable = query.flags & READABLE,
                                  .writable = query.flags & WRITABLE,
                                  .anonymous = !shared && (!file || huge),
                                  .huge = huge};
    if (shared) {
        mapping->device = makedev(query.major, query.minor);
        mapping->inode = query.inode;
        mapping->offset = query.offset;
    }
    return 0;
}

/* Lines read "lo-hi rwxp offset major:minor inode name". */
static struct dw_extent parse_line(char *line)
{
    const uintptr_t lo = strtoull(line, &line, 16);
    const uintptr_t hi = strtoull(line + 1, &line, 16);
    const char *const rights = line + 1;
    const char *const device = strchr(rights + 5, ' ');
    const char *const name = strchr(rights, '/');
    const bool shared = rights[3] != 'p';
    const bool file = !device || strncmp(device, " 00:00 0 ", 9) != 0;
    const bool huge = !shared && name && strcmp(name, HUGE_NAME) == 0;
    struct dw_extent mapping = {.lo = lo,
                                .hi = hi,
                                .readable = rights[0] == 'r',
                                .writable = rights[1] == 'w',
                                .anonymous = !shared && (!file || huge),
                                .huge = huge};

    if (shared) {
        mapping.offset = strtoull(rights + 5, &line, 16);

        const unsigned major = (unsigned)strtoul(line, &line, 16);
        const unsigned minor = (unsigned)strtoul(line + 1, &line, 16);

        mapping.device = makedev(major, minor);
        mapping.inode = strtoull(line, NULL, 10);
    }
    return mapping;
}

/* Into maps->last. Only a long file name is cut off. */
static int read_line(struct dw_maps *maps)
{
    char line[160] = {0};

    if (!maps->opened) {
        maps->fd = open(MAPS, O_RDONLY | O_CLOEXEC);
        maps->opened = true;
    }
    for (size_t len = 0;;) {
        if (maps->next == maps->end) {
            const ssize_t got = maps->fd < 0 ? -1 : read(maps->fd, maps->text, sizeof(maps->text));

            if (got <= 0)
                return !got && maps->last.hi ? -ENOENT : -ENOSYS;
            maps->next = 0;
            maps->end = (size_t)got;
        }

        const char *const from = maps->text + maps->next;
        const char *const newline = memchr(from, '\n', maps->end - maps->next);
        const size_t piece = newline ? (size_t)(newline - from) : maps->end - maps->next;
        const size_t kept = dw_min(piece, sizeof(line) - 1 - len);

        memcpy(line + len, from, kept);
        len += kept;
        maps->next += piece + (newline != NULL);
        if (newline) {
            maps->last = parse_line(line);
            return 0;
        }
    }
}

int dw_maps_next(struct dw_maps *maps, uintptr_t addr, struct dw_extent *mapping)
{
    const int fd = query_fd;
    int err = fd >= 0 ? ask_kernel(fd, addr, mapping) : -ENOSYS;

    if (err != -ENOSYS)
        return err;

    DW_NO_CANCEL();

    for (err = 0; !err && maps->last.hi <= addr;)
        err = read_line(maps);
    *mapping = maps->last;
    return err;
}

void dw_maps_end(struct dw_maps *maps)
{
    if (maps->opened)
        dw_close(&maps->fd);
}

int dw_mappings_around(uintptr_t lo, uintptr_t hi, struct dw_extent *extent)
{
    struct dw_maps maps = {0};
    int err = 0;

    *extent = (struct dw_extent){
        .lo = lo, .hi = lo, .readable = true, .writable = true, .anonymous = true};
    while (extent->hi < hi) {
        struct dw_extent mapping;

        err = dw_maps_next(&maps, extent->hi, &mapping);
        if (err == -ENOENT || (!err && mapping.lo > extent->hi))
            err = -EFAULT;
        if (err)
            break;
        extent->lo = dw_min(extent->lo, mapping.lo);
        extent->hi = mapping.hi;
        extent->readable &= mapping.readable;
        extent->writable &= mapping.writable;
        extent->anonymous &= mapping.anonymous;
        extent->huge |= mapping.huge;
    }
    dw_maps_end(&maps);
    return err;
}

size_t dw_mappings_spare(void)
{
    DW_NO_CANCEL();
    char text[32];
    size_t allowed = dw_read_file("/proc/sys/vm/max_map_count", text, sizeof(text))
                         ? strtoul(text, NULL, 10)
                         : 65530;
    struct dw_maps maps = {0};
    size_t count = 0;
    int err;

    while (!(err = read_line(&maps)))
        count++;
    dw_maps_end(&maps);
    allowed -= allowed / 4;
    return err == -ENOENT ? allowed - dw_min(allowed, count) : 0;
}
