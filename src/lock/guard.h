/* The right to update a few bytes in place: no view is on them, and no other update. */
#ifndef DW_LOCK_GUARD_H
#define DW_LOCK_GUARD_H

#include "lock/range.h"

/* A stripe's cache line. It remembers a range that has no view, so that updates of its chunks in
 * that range need not look at the table. A view takes its bytes out of the range before it uses
 * them. */
struct dw_stripe {
    struct dw_latch latch;
    /* Written under the latch, with release, and read by views without it, with acquire. A view
     * that finds the latch free and then sees any new bound knows that the updates which relied on
     * the old one are done. */
    _Atomic uint64_t clear_lo;
    _Atomic uint64_t clear_hi;
};

DW_INLINE struct dw_range dw_stripe_clear(struct dw_latch *latch)
{
    const struct dw_stripe *const stripe = DW_CONTAINER(latch, struct dw_stripe, latch);

    return (struct dw_range){atomic_load_explicit(&stripe->clear_lo, memory_order_acquire),
                             atomic_load_explicit(&stripe->clear_hi, memory_order_acquire)};
}

/* For the latch's holder. The end comes first, since it is 0 until a view has been near. */
DW_INLINE bool dw_stripe_covers(struct dw_latch *latch, uint64_t offset, uint64_t len)
{
    const struct dw_stripe *const stripe = DW_CONTAINER(latch, struct dw_stripe, latch);
    const uint64_t hi = atomic_load_explicit(&stripe->clear_hi, memory_order_relaxed);

    return dw_unlikely(hi) && offset + len <= hi &&
           offset >= atomic_load_explicit(&stripe->clear_lo, memory_order_relaxed);
}

/* Whether a view that has been granted must drain the stripe, with dw_guard_drain(). */
DW_INLINE bool dw_stripe_in_the_way(struct dw_latch *stripe, struct dw_range view)
{
    return dw_unlikely(dw_latch_held(stripe)) ||
           dw_unlikely(dw_ranges_meet(dw_stripe_clear(stripe), view));
}

struct dw_guard {
    struct dw_latch *stripes[2]; /* The second is for a complex number that straddles two chunks. */
    struct dw_range clear;       /* What of this lies in those chunks may be updated too. */
    struct dw_range view;        /* After -EAGAIN: the lowest that is in the way. */
};

/* The range is inside one part and at most two chunks. -EAGAIN if a view is in the way. */
int dw_guard_try(struct dw_locks *locks, const struct dw_part *part, uint64_t offset, uint64_t len,
                 struct dw_guard *guard);

/* Does nothing to a guard that is zeroed, or dropped already. */
static inline void dw_guard_drop(struct dw_guard *guard)
{
    for (size_t i = 0; i < DW_COUNT(guard->stripes); i++) {
        if (guard->stripes[i])
            dw_latch_drop(guard->stripes[i]);
        guard->stripes[i] = NULL;
    }
}

/* The uncontended case, for a range inside one chunk: a latch to drop afterwards, or NULL. */
DW_INLINE struct dw_latch *dw_guard_range_quickly(const struct dw_node *node,
                                                  const struct dw_part *part, uint64_t offset,
                                                  uint64_t len)
{
    struct dw_latch *const stripe = dw_part_stripe(part, (offset - part->start) / DW_CHUNK);
    const struct dw_range_table *const table = dw_part_table(part);

    if (dw_unlikely(!dw_latch_try(node, stripe)))
        return NULL;
    /* In this order, since views elsewhere keep taking the table's cache line away. */
    if (dw_stripe_covers(stripe, offset, len) || dw_likely(dw_table_quiet(table)))
        return stripe;
    dw_latch_drop(stripe);
    return NULL;
}

/* The same, for all of the chunk that holds offset. */
DW_INLINE struct dw_latch *dw_guard_quickly(const struct dw_node *node, const struct dw_part *part,
                                            uint64_t offset)
{
    return dw_guard_range_quickly(node, part, offset - (offset - part->start) % DW_CHUNK, DW_CHUNK);
}

/* Wait for the updates that were under way when a view was granted. Later ones see the view. */
int dw_guard_drain(const struct dw_claim *view);

#endif
