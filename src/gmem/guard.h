/* The right to update a few bytes in place: no view is on them, and no other update. */
#ifndef DW_GMEM_GUARD_H
#define DW_GMEM_GUARD_H

#include "gmem/range_lock.h"

struct dw_guard {
    struct dw_latch *stripes[2]; /* The second is for a complex number that straddles two chunks. */
    bool whole_chunk;            /* The part had no claims, so all of the chunk may be updated. */
    struct dw_range blocked;     /* After -EAGAIN: the first bytes that a view has. */
};

/* The range is inside one part and at most two chunks. -EAGAIN if a view is in the way. */
int dw_guard_try(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                 uint64_t len, struct dw_guard *guard);

/* As dw_guard_try(), but waits in line for views. */
int dw_guard_take(const struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                  uint64_t len, struct dw_guard *guard);

/* Does nothing to a guard that is zeroed, or dropped already. */
static inline void dw_guard_drop(struct dw_guard *guard)
{
    for (size_t i = 0; i < DW_COUNT(guard->stripes); i++) {
        if (guard->stripes[i])
            dw_latch_drop(guard->stripes[i]);
        guard->stripes[i] = NULL;
    }
}

/* The uncontended case, for the chunk that holds offset: a latch to drop afterwards, or NULL. */
DW_INLINE struct dw_latch *dw_guard_quickly(const struct dowel_gmem *gmem,
                                            const struct dw_part *part, uint64_t offset)
{
    struct dw_latch *const stripe = dw_part_stripe(part, (offset - part->start) / DW_CHUNK);
    const struct dw_table *const table = dw_part_table(part);

    if (dw_unlikely(!dw_latch_try(gmem->node, stripe)))
        return NULL;
    if (dw_likely(dw_table_quiet(table)))
        return stripe;
    dw_latch_drop(stripe);
    return NULL;
}

/* Wait for the updates that were under way when a view was granted. Later ones see the view. */
int dw_guard_drain(const struct dw_claim *view);

#endif
