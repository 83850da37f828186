#include "cache/holds.h"

int64_t dw_holds_on(const struct dw_per_thread *lanes, const struct dw_cached *entry)
{
    int64_t holds = entry->holds;

    for (struct dw_thread_state *state = lanes->all; state; state = state->next) {
        /* Pairs with dw_lane_drop(). */
        const uint64_t slot =
            atomic_load_explicit(dw_slot_of((struct dw_lane *)state, entry), memory_order_acquire);

        if (dw_slot_entry(slot) == entry)
            holds += dw_slot_holds(slot);
    }
    return holds;
}

uint64_t dw_lanes_hits(const struct dw_per_thread *lanes)
{
    uint64_t hits = 0;

    for (const struct dw_thread_state *state = lanes->all; state; state = state->next)
        hits += atomic_load_explicit(&((const struct dw_lane *)state)->hits, memory_order_relaxed);
    return hits;
}
