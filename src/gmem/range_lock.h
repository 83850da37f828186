/* Exact locks on byte ranges. Each part has a list, oldest first, of the claims that touch it.
 *
 * Order of latches: a stripe before a table; stripes, and tables, by rising index. */
#ifndef DW_GMEM_RANGE_LOCK_H
#define DW_GMEM_RANGE_LOCK_H

#include "gmem/gmem.h"

struct dw_range {
    uint64_t lo;
    uint64_t hi;
};

/* A thread's demand for a range that is not empty. */
struct dw_claim {
    const struct dowel_gmem *gmem;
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
    bool inside;    /* The caller has the network's lock. */
};

enum dw_entry_state {
    DW_UNUSED,
    DW_WAITING, /* For an entry in this table. */
    DW_IDLE,    /* Waiting too, but only for entries in other tables. */
    DW_OFFERED, /* Granted by a release; the claimant has yet to wake and accept. */
    DW_HELD,
    DW_LEAVING, /* Held, by a claim across nodes that is being released. */
};

/* A claim, in one part's list. Entries are named by cell number, or DW_SPARE_ENTRY. */
struct dw_entry {
    uint64_t lo;
    uint64_t hi;
    uint64_t thread;
    _Atomic uint32_t next; /* Relaxed, under the latch. An unlink is a release, as for the head. */
    uint32_t bell;         /* The cell on which the claimant sleeps; or 0, and its rank is poked. */
    int32_t rank; /* On the node: the process that made the entry, perhaps for another node's. */
    int32_t origin;
    /* Only an offer is ever accepted without the latch. Stores are relaxed: the latch orders them,
     * or else the bell. */
    _Atomic uint8_t state;
    bool is_view;
    bool disowned; /* Its release, from another node, would no longer be served. */
};

DW_INLINE void dw_entry_set(struct dw_entry *entry, enum dw_entry_state state)
{
    atomic_store_explicit(&entry->state, (uint8_t)state, memory_order_relaxed);
}

#define DW_SPARE_ENTRY UINT32_MAX

/* Starts zeroed. */
struct dw_table {
    struct dw_latch latch; /* Guards the rest, and the entries in the list. */
    /* Relaxed under the latch. An unlink is a release, and dw_table_quiet() an acquire: an update
     * that finds the list empty also finds the last view written back. */
    _Atomic uint32_t head;
    struct dw_entry spare; /* With it, an uncontended lock touches only this cache line. */
};

_Static_assert(sizeof(struct dw_table) <= DW_LINE, "a table is one cache line");

DW_INLINE struct dw_table *dw_part_table(const struct dw_part *part)
{
    return (void *)(part->data - DW_LINE);
}

/* Whether the part has no claim, nor one being made. Asked while holding a stripe, true means that
 * any view granted later will find the stripe held, and wait for it (see latch.h). */
DW_INLINE bool dw_table_quiet(const struct dw_table *table)
{
    /* Acquire: pairs with the release that unlinked the last view, after its write-back. */
    return dw_likely(!dw_latch_held(&table->latch)) &&
           dw_likely(!atomic_load_explicit(&table->head, memory_order_acquire));
}

/* A turn for the calling thread, inside one part. */
struct dw_claim dw_claim_turn(const struct dowel_gmem *gmem, const struct dw_part *part,
                              uint64_t offset, uint64_t len);

/* Waits holding nothing, so a claim on several parts delays nobody until it has them all. */
int dw_range_acquire(const struct dw_claim *claim);
int dw_range_release(const struct dw_claim *claim);

/* What a claim across nodes finds in one part. */
enum dw_sight { DW_GRANTED, DW_BEHIND_LEAVING, DW_BEHIND_TENTATIVE, DW_BEHIND_FIRM };

/* The next two take such a claim, with that part as its first and last. */

/* Get in line, unless it is there, and give a sight. After an error it is not in line. A grant is
 * tentative if the claim reaches beyond the part. */
int dw_range_look(const struct dw_claim *claim, bool first_look);

/* Accept a grant (DW_HELD), take none for now (DW_IDLE), or begin to leave. */
int dw_range_change(const struct dw_claim *claim, enum dw_entry_state state);

/* This rank stops serving its part, on which its node's other ranks may go on working. */
void dw_range_disown(const struct dowel_gmem *gmem);

/* -EDEADLK, with its message. */
int dw_range_refuse_own(struct dw_range wanted, struct dw_range view);

static inline struct dw_range dw_claim_range(const struct dw_claim *claim,
                                             const struct dw_part *part)
{
    return (struct dw_range){dw_max(claim->lo, part->start),
                             dw_min(claim->hi, part->start + part->size)};
}

/* These three ask about a turn without taking it. Each gives 0 or, in order: */
/* -EAGAIN if a view is in its way, with the lowest such view's share of the turn's range; */
int dw_range_check_free(const struct dw_claim *turn, struct dw_range *blocked);
/* -EDEADLK if a view of the calling thread's is; */
int dw_range_check_own(const struct dw_claim *turn);
/* -ECONNRESET if a dead rank's is. */
int dw_range_check_alive(const struct dw_claim *turn);

/* Uncontended, the two below are all that a view inside one part needs. False changes nothing. */

DW_INLINE bool dw_range_acquire_alone(const struct dw_claim *claim)
{
    const struct dw_node *const node = claim->gmem->node;
    struct dw_table *const table = dw_part_table(claim->first);

    if (claim->first != claim->last || !dw_latch_try(node, &table->latch))
        return false;

    const bool alone = !atomic_load_explicit(&table->head, memory_order_relaxed);

    if (dw_likely(alone)) {
        struct dw_entry *const entry = &table->spare;

        entry->lo = claim->lo;
        entry->hi = claim->hi;
        entry->thread = claim->thread;
        entry->rank = node->rank;
        entry->origin = claim->origin;
        dw_entry_set(entry, DW_HELD);
        entry->is_view = claim->is_view;
        entry->disowned = false;
        atomic_store_explicit(&entry->next, 0, memory_order_relaxed);
        atomic_store_explicit(&table->head, DW_SPARE_ENTRY, memory_order_relaxed);
    }
    dw_latch_drop(&table->latch);
    return alone;
}

DW_INLINE bool dw_range_release_alone(const struct dw_claim *claim)
{
    struct dw_table *const table = dw_part_table(claim->first);

    if (claim->first != claim->last || !dw_latch_try(claim->gmem->node, &table->latch))
        return false;

    const bool alone = atomic_load_explicit(&table->head, memory_order_relaxed) == DW_SPARE_ENTRY &&
                       !atomic_load_explicit(&table->spare.next, memory_order_relaxed);

    if (dw_likely(alone)) {
        dw_entry_set(&table->spare, DW_UNUSED);
        /* Pairs with dw_table_quiet(). */
        atomic_store_explicit(&table->head, 0, memory_order_release);
    }
    dw_latch_drop(&table->latch);
    return alone;
}

#endif
