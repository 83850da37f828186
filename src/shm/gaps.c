#include "shm/gaps.h"

#include <stdlib.h>

#include "util/error.h"
#include "util/list.h"

#define LAST_POINT (~(dw_point)0)

struct dw_gap {
    struct dw_interval range;
    /* It starts where the gap does, and ends farther the longer the gap is. The first one to pass
     * a point is then the first fit. */
    struct dw_interval length;
    struct dw_gap *next_spare;
};

static struct dw_gap *gap_after(const struct dw_gaps *gaps, uint64_t at)
{
    struct dw_interval *const range = dw_interval_next(&gaps->by_range, at, LAST_POINT, NULL);

    return range ? DW_CONTAINER(range, struct dw_gap, range) : NULL;
}

static struct dw_block block_of(const struct dw_gap *gap)
{
    return gap ? (struct dw_block){(uint64_t)gap->range.lo,
                                   (uint64_t)(gap->range.hi - gap->range.lo)}
               : (struct dw_block){0};
}

static void insert(struct dw_gaps *gaps, struct dw_block block)
{
    struct dw_gap *const gap = gaps->spares;

    gaps->spares = gap->next_spare;
    dw_interval_insert(&gaps->by_range, &gap->range, block.at, block.at + block.len);
    dw_interval_insert(&gaps->by_length, &gap->length, block.at, dw_point_at(block.len, 1));
}

/* Returns the bytes that it had. */
static struct dw_block erase(struct dw_gaps *gaps, struct dw_gap *gap)
{
    dw_interval_remove(&gaps->by_range, &gap->range);
    dw_interval_remove(&gaps->by_length, &gap->length);
    gap->next_spare = gaps->spares;
    gaps->spares = gap;
    return block_of(gap);
}

int dw_gaps_reserve(struct dw_gaps *gaps, size_t count)
{
    for (struct dw_gap *gap; gaps->capacity > count && (gap = gaps->spares); gaps->capacity--) {
        gaps->spares = gap->next_spare;
        free(gap);
    }
    for (; gaps->capacity < count; gaps->capacity++) {
        struct dw_gap *const gap = malloc(sizeof(*gap));

        if (!gap)
            return dw_fail_alloc("the list of free shared memory");
        gap->next_spare = gaps->spares;
        gaps->spares = gap;
    }
    return 0;
}

void dw_gaps_destroy(struct dw_gaps *gaps)
{
    for (struct dw_gap *gap; (gap = gap_after(gaps, 0));)
        erase(gaps, gap);
    dw_gaps_reserve(gaps, 0);
}

struct dw_block dw_gaps_first_fit(const struct dw_gaps *gaps, uint64_t len)
{
    struct dw_interval *const length =
        dw_interval_next(&gaps->by_length, dw_point_at(len, 0), LAST_POINT, NULL);

    return block_of(length ? DW_CONTAINER(length, struct dw_gap, length) : NULL);
}

struct dw_block dw_gaps_next(const struct dw_gaps *gaps, uint64_t at)
{
    return block_of(gap_after(gaps, at));
}

void dw_gaps_take(struct dw_gaps *gaps, struct dw_block taken)
{
    const struct dw_block gap = erase(gaps, gap_after(gaps, taken.at));

    if (gap.len > taken.len)
        insert(gaps, (struct dw_block){gap.at + taken.len, gap.len - taken.len});
}

struct dw_block dw_gaps_add(struct dw_gaps *gaps, struct dw_block freed)
{
    struct dw_gap *const above = gap_after(gaps, freed.at);
    struct dw_gap *const below = freed.at ? gap_after(gaps, freed.at - 1) : NULL;

    if (above && above->range.lo == freed.at + freed.len)
        freed.len += erase(gaps, above).len;
    if (below && below->range.hi == freed.at) {
        const struct dw_block lower = erase(gaps, below);

        freed = (struct dw_block){lower.at, lower.len + freed.len};
    }
    insert(gaps, freed);
    return freed;
}
