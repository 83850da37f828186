/* Intervals, which may overlap, in a search tree through a member of each item. A call takes time
 * in the logarithm of their number. Starts zeroed. */
#ifndef DW_UTIL_INTERVAL_TREE_H
#define DW_UTIL_INTERVAL_TREE_H

#include <stdint.h>

/* Two words, so that one tree can sort by a group and then by an offset. */
__extension__ typedef unsigned __int128 dw_point;

static inline dw_point dw_point_at(uint64_t group, uint64_t offset)
{
    return (dw_point)group << 64 | offset;
}

struct dw_interval {
    dw_point lo;
    dw_point hi;
    dw_point farthest; /* The highest end in its subtree. */
    struct dw_interval *children[2];
};

struct dw_interval_tree {
    struct dw_interval *root;
};

void dw_interval_insert(struct dw_interval_tree *tree, struct dw_interval *added, dw_point lo,
                        dw_point hi);
void dw_interval_remove(struct dw_interval_tree *tree, const struct dw_interval *gone);

/* The next one that meets [lo, hi), by rising start; or NULL. `after` is NULL for the first. */
struct dw_interval *dw_interval_next(const struct dw_interval_tree *tree, dw_point lo, dw_point hi,
                                     const struct dw_interval *after);

#endif
