#include "cache/mappings.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/compiler.h"
#include "base/fd.h"
#include "base/fork.h"

#define MAPS "/proc/self/maps"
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

enum { READABLE = 1, WRITABLE = 2, SHARED = 8 };

/* Sequentially consistent: of threads that race to open it, one wins. */
static _Atomic int query_fd = -1;

/* The descriptor would go on describing the parent. */
DW_IN_FORKED_CHILD(forget_parent)
{
    int fd = atomic_exchange(&query_fd, -1);

    dw_close(&fd);
}

int dw_mappings_init(void)
{
    const int err = forget_parent_register();
    struct query query = {.size = sizeof(query), .addr = (uintptr_t)&query};
    int none = -1;

    if (err || query_fd >= 0)
        return err;

    int fd = open(MAPS, O_RDONLY | O_CLOEXEC);

    if (fd >= 0 && !(dw_fd_lift(&fd) && ioctl(fd, QUERY, &query) == 0 &&
                     atomic_compare_exchange_strong(&query_fd, &none, fd)))
        close(fd);
    return 0;
}

/* Mappings come in rising order. False if one leaves a hole at *next, the first byte not yet seen.
 */
static bool take_in(struct dw_extent *extent, uintptr_t *next, struct dw_extent mapping)
{
    if (mapping.lo > *next)
        return false;
    extent->lo = dw_min(extent->lo, mapping.lo);
    extent->hi = *next = mapping.hi;
    extent->readable &= mapping.readable;
    extent->writable &= mapping.writable;
    extent->anonymous &= mapping.anonymous;
    return true;
}

static bool is_huge_and_nameless(int fd, uintptr_t addr)
{
    char name[sizeof(HUGE_NAME)] = {0};
    struct query query = {
        .size = sizeof(query), .addr = addr, .name_size = sizeof(name), .name = name};

    return ioctl(fd, QUERY, &query) == 0 && strcmp(name, HUGE_NAME) == 0;
}

static int ask_kernel(int fd, uintptr_t next, uintptr_t hi, struct dw_extent *extent)
{
    while (next < hi) {
        struct query query = {.size = sizeof(query), .addr = next};

        if (ioctl(fd, QUERY, &query))
            return errno == ENOENT ? -EFAULT : -ENOSYS;

        const bool anonymous =
            !(query.flags & SHARED) &&
            ((!query.inode && !query.major && !query.minor) || is_huge_and_nameless(fd, next));

        take_in(extent, &next,
                (struct dw_extent){query.start, query.end, query.flags & READABLE,
                                   query.flags & WRITABLE, anonymous});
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
    const bool no_file = (device && strncmp(device, " 00:00 0 ", 9) == 0) ||
                         (name && strcmp(name, HUGE_NAME "\n") == 0);

    return (struct dw_extent){lo, hi, rights[0] == 'r', rights[1] == 'w',
                              rights[3] == 'p' && no_file};
}

static int read_text(uintptr_t next, uintptr_t hi, struct dw_extent *extent)
{
    FILE *const file = fopen(MAPS, "re");
    char *line = NULL;
    size_t capacity = 0;
    int err = file ? 0 : -ENOSYS;

    while (!err && next < hi) {
        if (getline(&line, &capacity, file) < 0) {
            err = feof(file) && extent->hi ? -EFAULT : -ENOSYS;
            break;
        }

        const struct dw_extent mapping = parse_line(line);

        extent->hi = mapping.hi;
        if (mapping.hi > next && !take_in(extent, &next, mapping))
            err = -EFAULT;
    }
    free(line);
    if (file)
        fclose(file);
    return err;
}

int dw_mappings_around(uintptr_t lo, uintptr_t hi, struct dw_extent *extent)
{
    const struct dw_extent start = {lo, 0, true, true, true};
    const int fd = query_fd;

    *extent = start;

    const int err = fd >= 0 ? ask_kernel(fd, lo, hi, extent) : -ENOSYS;

    if (err != -ENOSYS)
        return err;
    *extent = start;
    return read_text(lo, hi, extent);
}

size_t dw_mappings_spare(void)
{
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    size_t allowed = 65530;
    size_t count = 0;
    char text[32];

    if (file) {
        if (fgets(text, sizeof(text), file))
            allowed = strtoul(text, NULL, 10);
        fclose(file);
    }
    file = fopen(MAPS, "re");
    if (!file)
        return 0;
    for (int c; (c = getc_unlocked(file)) != EOF;)
        count += c == '\n';
    fclose(file);
    allowed -= allowed / 4;
    return allowed - dw_min(allowed, count);
}
