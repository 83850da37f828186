/* Regions as an io_uring's fixed buffers. A handle is an index in the ring's table. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "domain/domain.h"
#include "domain/memlock.h"
#include "util/error.h"

/* The kernel's ABI since 5.13, which older headers lack. */
enum {
    SYS_URING_REGISTER = 427,
    UNREGISTER_BUFFERS = 1,
    REGISTER_BUFFERS = 15,
    UPDATE_BUFFERS = 16
};
enum { SETUP_SINGLE_ISSUER = 1 << 12 };

struct table_request {
    uint32_t count;
    uint32_t flags;
    uint64_t reserved;
    const struct iovec *buffers;
    uint64_t tags;
};

struct update_request {
    uint32_t index;
    uint32_t reserved;
    const struct iovec *buffers;
    uint64_t tags;
    uint32_t count;
    uint32_t reserved_too;
};

enum { DEFAULT_BUFFERS = 1024, MOST_BUFFERS = 16384 };

struct uring {
    int fd;
    bool refunds_late;
    uint32_t count;
    pthread_mutex_t lock; /* Guards the rest. */
    uint32_t nfree;
    uint32_t nstale;
    /* Two stacks: free ones from the start, and from the end those still to be unpinned. */
    uint16_t indices[];
};

static int uring_register(int fd, unsigned opcode, const void *request, size_t size)
{
    long result;

    while ((result = syscall(SYS_URING_REGISTER, fd, opcode, request, size)) < 0 && errno == EINTR)
        continue;
    return result < 0 ? dw_negate_errno(errno) : 0;
}

static int set_buffer(const struct uring *uring, uint32_t index, void *addr, size_t len)
{
    const struct iovec buffer = {addr, len};
    const struct update_request request = {.index = index, .buffers = &buffer, .count = 1};

    return uring_register(uring->fd, UPDATE_BUFFERS, &request, sizeof(request));
}

/* With the lock. A single-issuer ring refuses other threads, whose unpins wait for the issuer. */
static int clear_stale(struct uring *uring)
{
    for (; uring->nstale; uring->nstale--) {
        const uint16_t index = uring->indices[uring->count - uring->nstale];
        const int err = set_buffer(uring, index, NULL, 0);

        if (err)
            return err;
        if (uring->refunds_late)
            dw_memlock_refund_late();
        uring->indices[uring->nfree++] = index;
    }
    return 0;
}

static int take_index(struct uring *uring, uint16_t *index)
{
    pthread_mutex_lock(&uring->lock);

    int err = clear_stale(uring);

    if (!err && !uring->nfree)
        err = -ENOMEM;
    if (!err)
        *index = uring->indices[--uring->nfree];
    pthread_mutex_unlock(&uring->lock);
    return err;
}

static void free_index(struct uring *uring, uint16_t index)
{
    pthread_mutex_lock(&uring->lock);
    uring->indices[uring->nfree++] = index;
    pthread_mutex_unlock(&uring->lock);
}

static int uring_pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    struct uring *const uring = ctx;
    uint16_t index;
    int err = access & DW_REMOTE_RIGHTS ? -ENOTSUP : take_index(uring, &index);

    if (err)
        return err;
    err = set_buffer(uring, index, addr, len);
    if (err)
        free_index(uring, index);
    else
        *handle = (void *)(uintptr_t)index;
    return err;
}

static void uring_unpin(void *ctx, void *handle)
{
    struct uring *const uring = ctx;

    pthread_mutex_lock(&uring->lock);
    uring->indices[uring->count - ++uring->nstale] = (uint16_t)(uintptr_t)handle;
    clear_stale(uring);
    pthread_mutex_unlock(&uring->lock);
}

static void uring_close(void *ctx, bool inherited)
{
    struct uring *const uring = ctx;

    if (!inherited)
        uring_register(uring->fd, UNREGISTER_BUFFERS, NULL, 0);
    free(uring);
}

static const struct dw_backend backend = {uring_close};

/* Before Linux 6.4, a buffer that is replaced is freed by delayed work, a second later. */
static bool refunds_late(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "6.4") < 0;
}

static int register_empty_table(int fd, uint32_t count)
{
    struct iovec *const empty = calloc(count, sizeof(*empty));
    const struct table_request request = {.count = count, .buffers = empty};

    if (!empty)
        return dw_fail_alloc("a table of buffers");

    const int err = uring_register(fd, REGISTER_BUFFERS, &request, sizeof(request));

    free(empty);
    errno = -err;
    return err ? dw_fail_errno("cannot give descriptor %d a table of %u buffers; it must be an "
                               "io_uring that has none, on Linux 5.13 or later",
                               fd, count)
               : 0;
}

static int create(int fd, unsigned setup_flags, uint32_t count, struct dowel_domain **domain)
{
    const struct dowel_domain_ops ops = {
        .pin = uring_pin,
        .unpin = uring_unpin,
        .name = "io_uring",
        .max_len = 1024 * DW_MIB,
        .max_regions = count,
        .flags = setup_flags & SETUP_SINGLE_ISSUER ? DOWEL_DOMAIN_CONFINED : 0,
    };

    if (count > MOST_BUFFERS)
        return dw_fail(-EINVAL, "a ring takes at most %d buffers, not %u", MOST_BUFFERS, count);

    struct uring *const uring = malloc(sizeof(*uring) + count * sizeof(*uring->indices));
    int err = uring ? register_empty_table(fd, count) : dw_fail_alloc("a domain");

    if (err) {
        free(uring);
        return err;
    }
    *uring = (struct uring){.fd = fd,
                            .refunds_late = refunds_late(),
                            .count = count,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .nfree = count};
    for (uint32_t i = 0; i < count; i++)
        uring->indices[i] = (uint16_t)(count - 1 - i);
    err = dw_domain_create(&ops, &backend, uring, domain);
    if (!err)
        (*domain)->charges_huge_pages = true;
    return err;
}

int dowel_domain_create_uring(int ring_fd, unsigned setup_flags, unsigned nbuffers,
                              struct dowel_domain **domain)
{
    return dw_report(__func__,
                     create(ring_fd, setup_flags, nbuffers ? nbuffers : DEFAULT_BUFFERS, domain));
}

int dowel_region_uring(const struct dowel_region *region, uint16_t *index)
{
    const int err = dw_region_check(region, &backend, "io_uring");

    if (!err && index)
        *index = (uint16_t)(uintptr_t)region->handle;
    return dw_report(__func__, err);
}
