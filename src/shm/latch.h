/* A mutex between ranks, for sections of microseconds that never wait for the program. Taking it
 * costs one atomic instruction and dropping it none. If its holder dies it stays held for good,
 * since what it guards may be half changed. */
#ifndef DW_SHM_LATCH_H
#define DW_SHM_LATCH_H

#include "shm/event_count.h"
#include "shm/node.h"

/* In `wanted`, plus a rank: a waiter has given up on that holder, and left its own work half done.
 * So nobody takes the latch again, even if it is dropped. */
enum { DW_LATCH_LOST = 16 };

/* Who wants a latch. */
enum { DW_BY_NOBODY, DW_BY_SPINNER, DW_BY_WOKEN };

/* Starts zeroed. */
struct dw_latch {
    /* A rank, plus one. Taken and tested with sequential consistency (see below), and dropped with
     * release. */
    _Atomic uint32_t holder;
    /* Somebody has waited long: let them go first. Only a hint, so it may be relaxed. */
    _Atomic uint32_t wanted;
    struct dw_event_count dropped;
};

int dw_latch_take_slowly(const struct dw_node *node, struct dw_latch *latch);

/* Sequentially consistent, like dw_latch_held(): of two ranks that each take one latch and then
 * look at the other's, at least one finds it held. */
DW_INLINE bool dw_latch_grab(const struct dw_node *node, struct dw_latch *latch)
{
    uint32_t nobody = 0;

    return atomic_compare_exchange_strong(&latch->holder, &nobody, (uint32_t)node->rank + 1);
}

DW_INLINE bool dw_latch_held(const struct dw_latch *latch)
{
    return atomic_load(&latch->holder) != 0;
}

DW_INLINE bool dw_latch_is_ours(const struct dw_node *node, const struct dw_latch *latch)
{
    return atomic_load_explicit(&latch->holder, memory_order_relaxed) == (uint32_t)node->rank + 1;
}

DW_INLINE bool dw_latch_is_lost(const struct dw_latch *latch)
{
    return atomic_load_explicit(&latch->wanted, memory_order_relaxed) >= DW_LATCH_LOST;
}

DW_INLINE bool dw_latch_try(const struct dw_node *node, struct dw_latch *latch)
{
    /* Read first, which frees a register. */
    const uint32_t holder = (uint32_t)node->rank + 1;
    uint32_t nobody = atomic_load_explicit(&latch->wanted, memory_order_relaxed);

    return dw_likely(!nobody) &&
           dw_likely(atomic_compare_exchange_strong(&latch->holder, &nobody, holder));
}

/* 0 or -ECONNRESET. */
DW_INLINE int dw_latch_take(const struct dw_node *node, struct dw_latch *latch)
{
    return dw_likely(dw_latch_try(node, latch)) ? 0 : dw_latch_take_slowly(node, latch);
}

DW_INLINE void dw_latch_drop(struct dw_latch *latch)
{
    /* Pairs with dw_latch_grab() and dw_latch_held(). */
    atomic_store_explicit(&latch->holder, 0, memory_order_release);
    /* A fence here would double the cost of an update. Sleepers make up for it (latch.c). */
    atomic_signal_fence(memory_order_seq_cst);
    if (dw_likely(!(atomic_load_explicit(&latch->dropped.count, memory_order_relaxed) & 1)))
        return;
    /* Or the compiler keeps the addresses used below in registers, all along the quick path. */
    __asm__("" : "+r"(latch));
    if (!dw_event_advance(&latch->dropped))
        return;

    uint32_t wanted = atomic_load_explicit(&latch->wanted, memory_order_relaxed);
    uint32_t woken = DW_BY_WOKEN;

    if (wanted < DW_LATCH_LOST)
        atomic_compare_exchange_strong(&latch->wanted, &wanted, DW_BY_WOKEN);
    if (!dw_futex_wake_one(&latch->dropped.count))
        atomic_compare_exchange_strong(&latch->wanted, &woken, DW_BY_NOBODY);
}

#endif
