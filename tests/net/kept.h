/* For tests of what an owner keeps. Rank 0 owns all the memory and locks the start of it, and rank
 * 1 sends. */
#ifndef TESTS_NET_KEPT_H
#define TESTS_NET_KEPT_H

#include "gmem/part/remote.h"
#include "support/job.h"

enum { LOCKED = 64 << 10, FREE = 2 << 20, PART = 4 << 20 };

static struct dowel_gmem *gmem;
static struct dowel_view *view;
static const int64_t one = 1;
static int64_t ones[LOCKED / 8];

static inline void lock_the_start(size_t len)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_BORROW_SOURCES};

    OK(dowel_gmem_create(world, rank ? 0 : PART, &opts, &gmem));
    for (size_t i = 0; i < COUNT(ones); i++)
        ones[i] = 1;
    if (rank == 0) {
        view = obtain(gmem, 0, len, DOWEL_READWRITE);
        *(int64_t *)dowel_view_data(view) = 100;
    }
    OK(dowel_barrier(world));
}

static inline void release_when_told(void)
{
    await_flag(0);
    OK(dowel_release(view));
}

static inline const struct dw_outbox *outbox(void)
{
    return dw_outbox_of(gmem, dw_gmem_part(gmem, 0));
}

#endif
