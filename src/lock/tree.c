/* Treaps, ordered by start, origin and thread. A priority is a hash of that key, so a claim has the
 * same neighbours in each of its tables, and its rank touches few other ranks' pages. */
#include "lock/tree.h"

#include "util/hash.h"

_Atomic uint64_t *dw_tree_steps;

struct tree {
    struct dw_trees trees;
    bool waiting; /* Only those entries sum up their subtrees. */
};

static struct dw_entry *at(const struct tree *tree, uint32_t name)
{
    return dw_tree_entry(tree->trees, name);
}

static struct dw_waiter *waiter_at(const struct tree *tree, uint32_t name)
{
    return dw_waiter_of(at(tree, name));
}

static bool precedes(const struct dw_entry *a, const struct dw_entry *b)
{
    if (a->lo != b->lo)
        return a->lo < b->lo;
    return a->origin != b->origin ? a->origin < b->origin : a->thread < b->thread;
}

static uint64_t priority(const struct dw_entry *entry)
{
    return dw_mix(entry->lo +
                  0x9e3779b97f4a7c15U * (entry->thread + ((uint64_t)entry->origin << 32)));
}

static bool is_watcher(const struct dw_entry *entry)
{
    return entry->flags & (DW_WATCHES | DW_KEPT);
}

static uint32_t sum_up(const struct tree *tree, uint32_t name)
{
    if (!tree->waiting)
        return name;

    struct dw_waiter *const top = waiter_at(tree, name);

    top->oldest = top->narrowest = top->entry.state == DW_WAITING ? name : 0;
    top->farthest = is_watcher(&top->entry) ? name : 0;
    for (int side = 0; side < 2; side++) {
        if (!top->entry.children[side])
            continue;

        const struct dw_waiter *const child = waiter_at(tree, top->entry.children[side]);

        if (child->oldest && (!top->oldest || waiter_at(tree, child->oldest)->ticket <
                                                  waiter_at(tree, top->oldest)->ticket))
            top->oldest = child->oldest;
        if (child->narrowest &&
            (!top->narrowest || at(tree, child->narrowest)->hi < at(tree, top->narrowest)->hi))
            top->narrowest = child->narrowest;
        if (child->farthest &&
            (!top->farthest || at(tree, child->farthest)->hi > at(tree, top->farthest)->hi))
            top->farthest = child->farthest;
    }
    return name;
}

/* These give the name of the subtree's new top. */

static uint32_t insert(const struct tree *tree, uint32_t name, struct dw_entry *added)
{
    if (!name)
        return sum_up(tree, dw_tree_name(tree->trees, added));

    struct dw_entry *const top = at(tree, name);
    const int side = precedes(top, added);
    const uint32_t child = top->children[side] = insert(tree, top->children[side], added);

    if (child != dw_tree_name(tree->trees, added) || priority(added) <= priority(top))
        return sum_up(tree, name);
    top->children[side] = added->children[!side];
    added->children[!side] = sum_up(tree, name);
    return sum_up(tree, child);
}

static uint32_t merge(const struct tree *tree, uint32_t left, uint32_t right)
{
    if (!left || !right)
        return left | right;

    struct dw_entry *const low = at(tree, left);
    struct dw_entry *const high = at(tree, right);

    if (priority(low) > priority(high)) {
        low->children[1] = merge(tree, low->children[1], right);
        return sum_up(tree, left);
    }
    high->children[0] = merge(tree, left, high->children[0]);
    return sum_up(tree, right);
}

static uint32_t erase(const struct tree *tree, uint32_t name, const struct dw_entry *gone)
{
    struct dw_entry *const top = at(tree, name);

    if (top == gone)
        return merge(tree, top->children[0], top->children[1]);

    const int side = precedes(top, gone);

    top->children[side] = erase(tree, top->children[side], gone);
    return sum_up(tree, name);
}

static uint32_t root_of(const struct tree *tree)
{
    const struct dw_range_table *const table = tree->trees.table;

    return tree->waiting ? table->waiting
                         : atomic_load_explicit(&table->granted, memory_order_relaxed);
}

static void set_root(const struct tree *tree, uint32_t name)
{
    if (tree->waiting)
        tree->trees.table->waiting = name;
    else /* Release: if this empties the tree, it pairs with dw_table_quiet(). */
        atomic_store_explicit(&tree->trees.table->granted, name, memory_order_release);
}

void dw_tree_insert(struct dw_trees trees, struct dw_entry *entry)
{
    const struct tree tree = {trees, entry->state < DW_OFFERED};

    entry->children[0] = entry->children[1] = 0;
    set_root(&tree, insert(&tree, root_of(&tree), entry));
}

void dw_tree_remove(struct dw_trees trees, struct dw_entry *entry)
{
    const struct tree tree = {trees, entry->state < DW_OFFERED};

    set_root(&tree, erase(&tree, root_of(&tree), entry));
}

struct dw_entry *dw_tree_find(struct dw_trees trees, const struct dw_entry *like)
{
    for (int waiting = 0; waiting < 2; waiting++) {
        const struct tree tree = {trees, waiting};

        for (uint32_t name = root_of(&tree); name;) {
            struct dw_entry *const entry = at(&tree, name);
            const int side = precedes(entry, like);

            if (!side && !precedes(like, entry))
                return entry;
            name = entry->children[side];
        }
    }
    return NULL;
}

struct dw_entry *dw_tree_granted_after(struct dw_trees trees, uint64_t offset, uint64_t *before)
{
    const struct tree tree = {trees, false};
    struct dw_entry *lowest = NULL;
    uint64_t end = 0;

    for (uint32_t name = root_of(&tree); name;) {
        struct dw_entry *const entry = at(&tree, name);

        if (entry->hi > offset)
            lowest = entry;
        else
            end = entry->hi;
        name = entry->children[entry->hi <= offset];
    }
    if (before)
        *before = end;
    return lowest;
}

static void flag_all(struct dw_trees trees, uint32_t name, enum dw_entry_flag flag,
                     bool (*chosen)(const struct dw_entry *entry, const void *ctx), const void *ctx)
{
    while (name) {
        struct dw_entry *const entry = dw_tree_entry(trees, name);

        if (chosen(entry, ctx))
            entry->flags |= (uint8_t)flag;
        flag_all(trees, entry->children[0], flag, chosen, ctx);
        name = entry->children[1];
    }
}

void dw_tree_flag_all(struct dw_trees trees, enum dw_entry_flag flag,
                      bool (*chosen)(const struct dw_entry *entry, const void *ctx),
                      const void *ctx)
{
    flag_all(trees, trees.table->granted, flag, chosen, ctx);
    flag_all(trees, trees.table->waiting, flag, chosen, ctx);
}

static struct dw_waiter *oldest_within(const struct tree *tree, uint32_t name,
                                       struct dw_range range, struct dw_waiter *best)
{
    while (name) {
        struct dw_waiter *const top = waiter_at(tree, name);

        if (!top->oldest || at(tree, top->narrowest)->hi > range.hi)
            break;

        struct dw_waiter *const oldest = waiter_at(tree, top->oldest);

        if (best && best->ticket <= oldest->ticket)
            break;
        if (dw_range_covers(range, dw_entry_range(&oldest->entry)))
            return oldest;
        if (top->entry.state == DW_WAITING && dw_range_covers(range, dw_entry_range(&top->entry)) &&
            (!best || top->ticket < best->ticket))
            best = top;
        if (top->entry.lo >= range.lo)
            best = oldest_within(tree, top->entry.children[0], range, best);
        name = top->entry.children[1];
    }
    return best;
}

struct dw_entry *dw_tree_oldest_within(struct dw_trees trees, struct dw_range range)
{
    const struct tree tree = {trees, true};
    struct dw_waiter *const oldest = oldest_within(&tree, root_of(&tree), range, NULL);

    return oldest ? &oldest->entry : NULL;
}

static struct dw_entry *next_watcher(const struct tree *tree, uint32_t name, struct dw_range range,
                                     const struct dw_entry *after)
{
    while (name) {
        struct dw_waiter *const top = waiter_at(tree, name);

        if (!top->farthest || at(tree, top->farthest)->hi <= range.lo)
            break;
        if (!after || precedes(after, &top->entry)) {
            struct dw_entry *const found = next_watcher(tree, top->entry.children[0], range, after);

            if (found || top->entry.lo >= range.hi)
                return found;
            if (is_watcher(&top->entry) && top->entry.hi > range.lo)
                return &top->entry;
        }
        name = top->entry.children[1];
    }
    return NULL;
}

struct dw_entry *dw_tree_next_watcher(struct dw_trees trees, struct dw_range range,
                                      const struct dw_entry *after)
{
    const struct tree tree = {trees, true};

    return next_watcher(&tree, root_of(&tree), range, after);
}
