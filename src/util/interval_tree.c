/* A treap. An item's address breaks ties, and its hash is the priority. */
#include "util/interval_tree.h"

#include <stdbool.h>

#include "util/hash.h"

static bool precedes(const struct dw_interval *a, const struct dw_interval *b)
{
    return a->lo != b->lo ? a->lo < b->lo : (uintptr_t)a < (uintptr_t)b;
}

static bool outranks(const struct dw_interval *a, const struct dw_interval *b)
{
    return dw_mix((uintptr_t)a) > dw_mix((uintptr_t)b);
}

static struct dw_interval *sum_up(struct dw_interval *top)
{
    top->farthest = top->hi;
    for (int side = 0; side < 2; side++)
        if (top->children[side] && top->children[side]->farthest > top->farthest)
            top->farthest = top->children[side]->farthest;
    return top;
}

/* These give the subtree's new top. */

static struct dw_interval *insert(struct dw_interval *top, struct dw_interval *added)
{
    if (!top)
        return added;

    const int side = precedes(top, added);

    top->children[side] = insert(top->children[side], added);
    if (top->children[side] != added || !outranks(added, top))
        return sum_up(top);
    top->children[side] = added->children[!side];
    added->children[!side] = sum_up(top);
    return sum_up(added);
}

static struct dw_interval *merge(struct dw_interval *left, struct dw_interval *right)
{
    if (!left || !right)
        return left ? left : right;
    if (outranks(left, right)) {
        left->children[1] = merge(left->children[1], right);
        return sum_up(left);
    }
    right->children[0] = merge(left, right->children[0]);
    return sum_up(right);
}

static struct dw_interval *erase(struct dw_interval *top, const struct dw_interval *gone)
{
    if (top == gone)
        return merge(top->children[0], top->children[1]);

    const int side = precedes(top, gone);

    top->children[side] = erase(top->children[side], gone);
    return sum_up(top);
}

void dw_interval_insert(struct dw_interval_tree *tree, struct dw_interval *added, dw_point lo,
                        dw_point hi)
{
    *added = (struct dw_interval){.lo = lo, .hi = hi, .farthest = hi};
    tree->root = insert(tree->root, added);
}

void dw_interval_remove(struct dw_interval_tree *tree, const struct dw_interval *gone)
{
    tree->root = erase(tree->root, gone);
}

struct dw_interval *dw_interval_next(const struct dw_interval_tree *tree, dw_point lo, dw_point hi,
                                     const struct dw_interval *after)
{
    for (struct dw_interval *top = tree->root; top && top->farthest > lo; top = top->children[1]) {
        if (after && !precedes(after, top))
            continue;

        struct dw_interval *const found =
            dw_interval_next(&(struct dw_interval_tree){top->children[0]}, lo, hi, after);

        if (found || top->lo >= hi)
            return found;
        if (top->hi > lo)
            return top;
    }
    return NULL;
}
