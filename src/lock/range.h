/* Exact locks on byte ranges. Each part has a table of the claims that touch it.
 *
 * Order of latches: a stripe before a table; stripes, and tables, by rising index. */
#ifndef DW_LOCK_RANGE_H
#define DW_LOCK_RANGE_H

#include "lock/table.h"

/* A thread's demand for a range that is not empty. */
struct dw_claim {
    struct dw_locks *locks;
    const struct dw_part *first;
    const struct dw_part *last;
    uint64_t lo;
    uint64_t hi;
    uint64_t thread;
    int32_t origin; /* The thread's rank. */
    /* Otherwise it is a turn: the place in line of an update that found a view in its way. Turns
     * keep views out, but not other updates, which would else queue behind each other for good. */
    bool is_view;
    bool impatient; /* It gives -EAGAIN rather than wait for a view. */
};

/* Its parts that are not empty, on any node. */
#define DW_FOR_EACH_PART(part, claim)                                          \
    for (const struct dw_part *(part) = (claim)->first; (part);                \
         (part) = dw_part_next(&(claim)->locks->parts, (part), (claim)->last)) \
        if ((part)->size)

/* A turn for the calling thread, inside one part. */
struct dw_claim dw_claim_turn(struct dw_locks *locks, const struct dw_part *part, uint64_t offset,
                              uint64_t len);

/* Waits holding nothing, so a claim on several parts delays nobody until it has them all. */
int dw_range_acquire(const struct dw_claim *claim);
int dw_range_release(const struct dw_claim *claim);

/* What a claim across nodes finds in one part. */
enum dw_lock_state { DW_GRANTED, DW_BEHIND_LEAVING, DW_BEHIND_TENTATIVE, DW_BEHIND_FIRM };

/* The next two take such a claim, with that part as its first and last. */

enum {
    DW_QUERY_JOINS = 1,   /* It gets in line first. */
    DW_QUERY_WATCHES = 2, /* Unless it is behind a firm claim, it hears of the next grant. */
    DW_QUERY_IDLES = 4,   /* It only keeps its place. */
};

/* Give its state. After an error it is not in line. A grant is tentative if the claim reaches
 * beyond the part. */
int dw_range_query(const struct dw_claim *claim, unsigned how);

/* Accept a grant (DW_HELD), take none for now (DW_IDLE), or begin to leave. */
int dw_range_change(const struct dw_claim *claim, enum dw_entry_state state);

/* A turn that waits in this way is for updates that the part's owner keeps, and is no thread's. In
 * place of one it has a number from this up. It is due for review when it joins, and whenever a
 * release may have freed some of its bytes; the owner is then notified. */
#define DW_FIRST_KEPT_TURN ((uint64_t)1 << 63)

/* Give the number of a turn that is due, which then no longer is; or 0. */
int dw_range_next_due(struct dw_locks *locks, const struct dw_part *part, uint64_t *number);

/* Whether no view that the turn overlaps has got in line behind it. */
bool dw_range_is_last(const struct dw_claim *turn);

/* Keep its place for only some of its bytes. */
void dw_range_narrow(struct dw_claim *turn, struct dw_range range);

/* This rank stops serving its part, on which its node's other ranks may go on working. */
void dw_range_disown(struct dw_locks *locks, const struct dw_part *part);

/* -EDEADLK, with its message. */
int dw_range_refuse_own(struct dw_range wanted, struct dw_range view);

static inline struct dw_range dw_claim_range(const struct dw_claim *claim,
                                             const struct dw_part *part)
{
    return dw_range_common((struct dw_range){claim->lo, claim->hi}, dw_part_range(part));
}

/* These three ask about a turn without taking it. Each gives 0 or, in order: */
/* -EAGAIN if a view is in its way, with the range of the lowest such view, and otherwise with a
 * range around the turn that has no view; */
int dw_range_check_free(const struct dw_claim *turn, struct dw_range *found);
/* -EDEADLK if a view of the calling thread's is; */
int dw_range_check_own(const struct dw_claim *turn);
/* -ECONNRESET if a dead rank's is. */
int dw_range_check_alive(const struct dw_claim *turn);

/* Uncontended, the two below are all that a view inside one part needs. False changes nothing. */

DW_INLINE uint32_t dw_table_root(const struct dw_range_table *table)
{
    return atomic_load_explicit(&table->granted, memory_order_relaxed);
}

DW_INLINE bool dw_range_acquire_alone(const struct dw_node *node, const struct dw_claim *claim)
{
    struct dw_range_table *const table = dw_part_table(claim->first);

    if (claim->first != claim->last || dw_table_root(table) || !dw_latch_try(node, &table->latch))
        return false;

    const bool alone = !(dw_table_root(table) | table->waiting);

    if (dw_likely(alone)) {
        struct dw_entry *const entry = &table->spare;

        entry->lo = claim->lo;
        entry->hi = claim->hi;
        entry->thread = claim->thread;
        entry->children[0] = entry->children[1] = 0;
        entry->origin = claim->origin;
        entry->rank = (uint16_t)node->rank;
        dw_entry_set(entry, DW_HELD);
        entry->flags = DW_VIEW;
        atomic_store_explicit(&table->granted, DW_SPARE_ENTRY, memory_order_relaxed);
    }
    dw_latch_drop(&table->latch);
    return alone;
}

DW_INLINE bool dw_range_release_alone(const struct dw_node *node, const struct dw_claim *claim)
{
    struct dw_range_table *const table = dw_part_table(claim->first);

    if (claim->first != claim->last || !dw_latch_try(node, &table->latch))
        return false;

    const bool alone = dw_table_root(table) == DW_SPARE_ENTRY &&
                       !(table->spare.children[0] | table->spare.children[1] | table->waiting);

    if (dw_likely(alone)) {
        dw_entry_set(&table->spare, DW_UNUSED);
        /* Pairs with dw_table_quiet(). */
        atomic_store_explicit(&table->granted, 0, memory_order_release);
    }
    dw_latch_drop(&table->latch);
    return alone;
}

#endif
