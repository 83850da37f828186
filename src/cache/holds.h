/* Who is using an entry. A thread counts its holds by itself, with plain stores, so that
 * a hit writes no shared cache line. The true count is the sum over all threads, plus entry->holds,
 * which goes negative when one thread releases what another got.
 *
 * A hit counts and then checks that the entry is live. Whoever ends an entry clears that flag, has
 * the kernel order every thread's accesses, and then adds up. One of them sees the other. */
#ifndef DW_CACHE_HOLDS_H
#define DW_CACHE_HOLDS_H

#include "cache/entry.h"
#include "util/per_thread.h"

enum { DW_HOLD_SLOTS = 128 };

/* A slot is 0; or an entry's address, plus this for each hold after the first. Entries are mapped
 * without a hint, and Linux then keeps addresses within 48 bits. */
#define DW_SLOT_HOLD ((uint64_t)1 << 48)

/* A hit that a thread has made twice in a row, and so is likely to make again. */
struct dw_memo {
    const void *addr;
    size_t len;
    uint64_t flags; /* Plus one, so that 0 matches no call. */
    struct dw_cached *entry;
    uint64_t tag; /* With which it suited. */
};

struct dw_thread_counts {
    struct dw_thread_state state;
    _Atomic uint64_t hits; /* Relaxed: only a counter, with one writer. */
    const void *previous;  /* The address of its latest hit through the index. */
    struct dw_memo last;
    /* Release by the thread that counts, acquire by whoever adds up: a use comes before the unpin.
     */
    _Atomic uint64_t slots[DW_HOLD_SLOTS];
};

/* These need the cache's lock. */

/* Exact enough to trust a 0 only for an entry that has been ended and ordered. */
int64_t dw_holds_on(const struct dw_per_thread *thread_counts, const struct dw_cached *entry);

uint64_t dw_counts_hits(const struct dw_per_thread *thread_counts);

/* These do not. */

/* By the entry's address, so that the CPU can go on to the next hit while the entry is loading. */
DW_INLINE _Atomic uint64_t *dw_slot_of(struct dw_thread_counts *counts,
                                       const struct dw_cached *entry)
{
    return &counts->slots[(uintptr_t)entry / sizeof(*entry) % DW_HOLD_SLOTS];
}

DW_INLINE struct dw_cached *dw_slot_entry(uint64_t slot)
{
    return (struct dw_cached *)(slot % DW_SLOT_HOLD);
}

/* Of a slot that is not 0. */
DW_INLINE int64_t dw_slot_holds(uint64_t slot)
{
    return (int64_t)(slot / DW_SLOT_HOLD) + 1;
}

/* False if the slot is counting another entry, or is full. */
DW_INLINE bool dw_counts_hold(struct dw_thread_counts *counts, const struct dw_cached *entry)
{
    _Atomic uint64_t *const slot = dw_slot_of(counts, entry);
    const uint64_t old = atomic_load_explicit(slot, memory_order_relaxed);

    /* Release: a counter that reads this value also sees the slot's earlier drops. */
    if (dw_likely(!old))
        atomic_store_explicit(slot, (uintptr_t)entry, memory_order_release);
    else if (dw_slot_entry(old) == entry && old + DW_SLOT_HOLD > old)
        atomic_store_explicit(slot, old + DW_SLOT_HOLD, memory_order_release);
    else
        return false;
    atomic_signal_fence(memory_order_seq_cst);
    return true;
}

/* False if the thread has no hold on the entry. */
DW_INLINE bool dw_counts_drop(struct dw_thread_counts *counts, const struct dw_cached *entry)
{
    _Atomic uint64_t *const slot = dw_slot_of(counts, entry);
    const uint64_t old = atomic_load_explicit(slot, memory_order_relaxed);

    /* Release: the holder's use of the region comes before its unpin. The usual case stores a value
     * that does not depend on the load, so a loop of hits is not one long chain. */
    if (dw_likely(old == (uintptr_t)entry))
        atomic_store_explicit(slot, 0, memory_order_release);
    else if (dw_slot_entry(old) == entry)
        atomic_store_explicit(slot, old - DW_SLOT_HOLD, memory_order_release);
    else
        return false;
    atomic_signal_fence(memory_order_seq_cst);
    return true;
}

#endif
