#include "os/process_memory.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "os/cancel.h"

/* Marks lie between 4 and 5 of these: above the heaps of shared memory, and below the program. */
#define SPAN ((uint64_t)1 << 44)

struct page {
    uint64_t token;
    uint64_t scratch; /* What a write touches first. */
};

void dw_process_mark_create(struct dw_process_mark *mark)
{
    DW_NO_CANCEL();
    const size_t len = (size_t)getpagesize();
    uint64_t random[2];

    *mark = (struct dw_process_mark){0};
    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return;

    /* Only a hint. Where the address space is smaller, the token still tells a stranger. */
    struct page *const page = mmap((void *)(4 * SPAN + random[0] % SPAN / len * len), len,
                                   PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED)
        return;
    if (madvise(page, len, MADV_DONTFORK)) {
        munmap(page, len);
        return;
    }
    page->token = random[1] | 1;
    *mark = (struct dw_process_mark){(uintptr_t)page, page->token, getpid()};
}

void dw_process_mark_destroy(struct dw_process_mark *mark)
{
    if (mark->address)
        munmap((void *)mark->address, (size_t)getpagesize());
    *mark = (struct dw_process_mark){0};
}

static bool read_after_token(const struct dw_process_mark *mark, struct iovec *local,
                             struct iovec *remote, size_t count, size_t bytes)
{
    uint64_t token = 0;

    *local = (struct iovec){&token, sizeof(token)};
    *remote = (struct iovec){(void *)mark->address, sizeof(token)};

    const ssize_t moved = process_vm_readv((pid_t)mark->pid, local, count, remote, count, 0);

    *local = (struct iovec){0};
    return moved == (ssize_t)(sizeof(token) + bytes) && token == mark->token;
}

bool dw_process_reachable(const struct dw_process_mark *mark)
{
    struct iovec local;
    struct iovec remote;

    return mark->address && read_after_token(mark, &local, &remote, 1, 0);
}

bool dw_process_copy(const struct dw_process_mark *mark, bool writes, struct iovec *local,
                     struct iovec *remote, size_t count, size_t bytes)
{
    static uint64_t zero;

    if (!writes)
        return read_after_token(mark, local, remote, count, bytes);
    /* A write cannot compare, and a stranger might have that address mapped. */
    if (!dw_process_reachable(mark))
        return false;
    *local = (struct iovec){&zero, sizeof(zero)};
    *remote =
        (struct iovec){(void *)(mark->address + offsetof(struct page, scratch)), sizeof(zero)};
    return process_vm_writev((pid_t)mark->pid, local, count, remote, count, 0) ==
           (ssize_t)(sizeof(zero) + bytes);
}
