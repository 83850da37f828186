/* What atomics and signals share. */
#ifndef DW_GMEM_ATOMIC_H
#define DW_GMEM_ATOMIC_H

#include "gmem/counters.h"
#include "gmem/part/part.h"

/* Refuse an integer that is out of range, misplaced, or under a view of the calling thread's. Enrol
 * that thread, and make *offset global. Gives 1 if a change must not be posted. A share must
 * give one of the rights. */
int dw_integer_check(struct dowel_gmem *gmem, int rank, uint64_t *offset, size_t size,
                     unsigned rights);

/* The uncontended case, in a direct part; or NULL. False changes nothing. plainly spares an atomic
 * instruction, for a call that promises nothing about the program's own. */
DW_INLINE bool dw_change_quickly(struct dowel_gmem *gmem, const struct dw_part *part,
                                 uint64_t offset, struct dw_change change, void *before,
                                 enum dw_counter counter, bool plainly)
{
    struct dw_counters *const counters = dw_likely(part) ? dw_counters_of(gmem) : NULL;

    if (dw_unlikely(!counters))
        return false;

    char *const address = dw_part_address(part, offset);
    struct dw_latch *const stripe = dw_guard_range_quickly(gmem->node, part, offset, change.size);

    if (dw_unlikely(!stripe))
        return false;

    const int64_t old =
        plainly ? dw_change_apply_plainly(address, change) : dw_change_apply(address, change);

    dw_latch_drop(stripe);
    if (before)
        dw_integer_store(before, change.size, old);
    dw_count(counters, counter);
    return true;
}

#endif
