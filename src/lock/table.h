/* A part's table of range locks, as it lies in shared memory. Its entries form two search trees
 * (tree.h): those that are granted, which never overlap, and those that wait. */
#ifndef DW_LOCK_TABLE_H
#define DW_LOCK_TABLE_H

#include "lock/part.h"

enum dw_entry_state {
    DW_UNUSED,
    DW_WAITING, /* For an entry in this table. */
    DW_IDLE,    /* Waiting too, but only for entries in other tables. */
    DW_OFFERED, /* Granted by a release; the claimant has yet to wake and accept. */
    DW_HELD,
    DW_LEAVING, /* Held, by a claim across nodes that is being released. */
};

enum dw_entry_flag {
    DW_VIEW = 1,
    DW_WATCHES = 2,  /* A waiting view whose thread must hear of the next grant on its bytes. */
    DW_DISOWNED = 4, /* Its release, from another node, would no longer be served. */
    DW_KEPT = 8, /* A turn of the owner's, for updates that it keeps. The rest matter to those. */
    DW_DUE = 16, /* It is in the table's list of turns to review. */
    DW_CLOSED = 32,      /* A view has got in line behind it. */
    DW_DEATH_KNOWN = 64, /* Its owner knows of a death, and reviews it at every release. */
};

/* A claim, in one part's table. Entries are named by cell number, or DW_SPARE_ENTRY. */
struct dw_entry {
    uint64_t lo; /* The whole claim, which may reach beyond the part. */
    uint64_t hi;
    uint64_t thread;
    uint32_t children[2];
    int32_t origin;
    uint16_t rank; /* On the node: the process that made the entry, perhaps for another node's. */
    /* Only an offer is ever accepted without the latch. Stores are relaxed: the latch orders them,
     * or else the claimant's count of missing offers. */
    _Atomic uint8_t state;
    uint8_t flags;
};

/* Every entry but the spare one, which is only ever held, is the start of one of these. */
struct dw_waiter {
    struct dw_entry entry;
    uint64_t ticket; /* Lower is older. */
    union {
        uint32_t claimant; /* The cell on which the claimant sleeps; or 0, and it is notified. */
        uint32_t next_due; /* Of a kept turn. */
    };
    union {
        /* While it waits, the entries of its subtree that a search needs to know of, or 0. */
        struct {
            uint32_t oldest;    /* Of those that are DW_WAITING, */
            uint32_t narrowest; /* and the one of them that ends first. */
            uint32_t farthest;  /* Of those that watch or are kept, the one that ends last. */
        };
        /* While its offer is provisional (line.c). */
        struct {
            uint32_t next_offer;
            uint32_t part_index;
        };
    };
};

_Static_assert(sizeof(struct dw_waiter) <= DW_LINE, "a waiter is one cell");
_Static_assert(DW_NODE_MAX_RANKS <= UINT16_MAX, "an entry holds a rank of the node");

DW_INLINE void dw_entry_set(struct dw_entry *entry, enum dw_entry_state state)
{
    atomic_store_explicit(&entry->state, (uint8_t)state, memory_order_relaxed);
}

static inline struct dw_range dw_entry_range(const struct dw_entry *entry)
{
    return (struct dw_range){entry->lo, entry->hi};
}

static inline struct dw_waiter *dw_waiter_of(struct dw_entry *entry)
{
    return DW_CONTAINER(entry, struct dw_waiter, entry);
}

#define DW_SPARE_ENTRY UINT32_MAX

/* Starts zeroed. */
struct dw_range_table {
    struct dw_latch latch; /* Guards the rest, and the entries. */
    /* Relaxed under the latch. A removal is a release, and dw_table_quiet() an acquire: an update
     * that finds the tree empty also finds the last view written back. */
    _Atomic uint32_t granted;
    uint32_t waiting;
    uint32_t due;
    struct dw_entry spare; /* With it, an uncontended lock touches only this cache line. */
};

_Static_assert(sizeof(struct dw_range_table) <= DW_LINE, "a table is one cache line");

DW_INLINE struct dw_range_table *dw_part_table(const struct dw_part *part)
{
    return (void *)(part->header_end - DW_LINE);
}

/* Whether the part has no grant, nor one being made. Asked while holding a stripe, true means that
 * any view granted later will find the stripe held, and wait for it (see latch.h). */
DW_INLINE bool dw_table_quiet(const struct dw_range_table *table)
{
    const uint32_t holder = atomic_load(&table->latch.holder);

    /* Acquire: pairs with the release that removed the last view, after its write-back. */
    return !(holder | atomic_load_explicit(&table->granted, memory_order_acquire));
}

#endif
