#include <stdlib.h>

#include "gmem/part/kept.h"

/* The index of the first range that ends after offset. */
static size_t first_after(const struct dw_range_set *set, uint64_t offset)
{
    size_t low = 0;

    for (size_t high = set->count; low < high;) {
        const size_t middle = low + (high - low) / 2;

        if (set->ranges[middle].hi <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct dw_range *dw_range_set_find(const struct dw_range_set *set, struct dw_range range)
{
    const size_t index = first_after(set, range.lo);

    return index < set->count && set->ranges[index].lo < range.hi ? &set->ranges[index] : NULL;
}

int dw_range_set_add(struct dw_range_set *set, struct dw_range range)
{
    const size_t first = first_after(set, range.lo);
    size_t end = first;

    if (set->count == set->capacity) {
        struct dw_range *const ranges =
            reallocarray(set->ranges, 2 * set->count + 2, sizeof(range));

        if (!ranges)
            return dw_fail_alloc("an update that waits for a view");
        set->ranges = ranges;
        set->capacity = 2 * set->count + 2;
    }
    for (; end < set->count && set->ranges[end].lo < range.hi; end++)
        range = (struct dw_range){dw_min(range.lo, set->ranges[end].lo),
                                  dw_max(range.hi, set->ranges[end].hi)};
    memmove(&set->ranges[first + 1], &set->ranges[end], (set->count - end) * sizeof(range));
    set->ranges[first] = range;
    set->count += first + 1 - end;
    return 0;
}
