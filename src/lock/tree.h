/* The two trees of a table, whose latch the caller holds. A call takes time in the logarithm of
 * the entries, plus those that overlap its range. */
#ifndef DW_LOCK_TREE_H
#define DW_LOCK_TREE_H

#include "lock/table.h"

struct dw_trees {
    const struct dw_node *node;
    struct dw_range_table *table;
};

/* NULL, unless a test has set it before starting any thread. Counts the entries that are read. */
extern _Atomic uint64_t *dw_tree_steps;

/* name is not 0. */
static inline struct dw_entry *dw_tree_entry(struct dw_trees trees, uint32_t name)
{
    if (dw_unlikely(dw_tree_steps))
        ++*dw_tree_steps;
    return name == DW_SPARE_ENTRY ? &trees.table->spare : dw_cell(trees.node, name);
}

static inline uint32_t dw_tree_name(struct dw_trees trees, const struct dw_entry *entry)
{
    return entry == &trees.table->spare ? DW_SPARE_ENTRY : dw_cell_number(trees.node, entry);
}

/* Its state chooses the tree. While it waits, only this pair may change its state, its range or
 * DW_WATCHES. */
void dw_tree_insert(struct dw_trees trees, struct dw_entry *entry);
void dw_tree_remove(struct dw_trees trees, struct dw_entry *entry);

/* The entry with the same start, origin and thread, in either tree; or NULL. */
struct dw_entry *dw_tree_find(struct dw_trees trees, const struct dw_entry *like);

/* The lowest granted entry that ends after offset, or NULL. Unless it is NULL, *before gets the end
 * of the one before that, or 0. */
struct dw_entry *dw_tree_granted_after(struct dw_trees trees, uint64_t offset, uint64_t *before);

/* The lowest granted entry that meets the range, which may be inside out; or NULL. */
static inline struct dw_entry *dw_tree_granted_in(struct dw_trees trees, struct dw_range range)
{
    struct dw_entry *const entry =
        range.lo < range.hi ? dw_tree_granted_after(trees, range.lo, NULL) : NULL;

    return entry && entry->lo < range.hi ? entry : NULL;
}

#define DW_FOR_EACH_GRANTED(entry, trees, range)                                \
    for (struct dw_entry * (entry) = dw_tree_granted_in(trees, range); (entry); \
         (entry) = dw_tree_granted_in(trees, (struct dw_range){(entry)->hi, (range).hi}))

/* Set a flag in every entry, granted or waiting, that `chosen` is true of. Reads them all. */
void dw_tree_flag_all(struct dw_trees trees, enum dw_entry_flag flag,
                      bool (*chosen)(const struct dw_entry *entry, const void *ctx),
                      const void *ctx);

/* The oldest entry that is DW_WAITING and lies wholly inside the range, or NULL. */
struct dw_entry *dw_tree_oldest_within(struct dw_trees trees, struct dw_range range);

/* The next waiting entry that meets the range and watches or is kept; or NULL. `after` is the last
 * such entry, or NULL for the first. */
struct dw_entry *dw_tree_next_watcher(struct dw_trees trees, struct dw_range range,
                                      const struct dw_entry *after);

#endif
