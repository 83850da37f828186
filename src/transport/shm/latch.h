/* A mutex between ranks, for sections of microseconds that never wait for the program. Taking it
 * costs one atomic instruction and dropping it none. If its holder dies it stays held for good,
 * since what it guards may be half changed. */
#ifndef DW_SHM_LATCH_H
#define DW_SHM_LATCH_H

#include "transport/shm/node.h"

/* Starts zeroed. */
struct dw_latch {
    /* A rank, plus one. Taken and tested with sequential consistency (see below), and dropped with
     * release. */
    _Atomic uint32_t holder;
    /* Somebody has waited long: let them go first. Only a hint, so loads are relaxed. */
    _Atomic uint32_t wanted;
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

DW_INLINE bool dw_latch_try(const struct dw_node *node, struct dw_latch *latch)
{
    return dw_likely(!atomic_load_explicit(&latch->wanted, memory_order_relaxed)) &&
           dw_likely(dw_latch_grab(node, latch));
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
}

#endif
