#include "cache/holds.h"

int64_t dw_holds_on(const struct dw_per_thread *thread_counts, const struct dw_cached *entry)
{
    int64_t holds = entry->holds;

    for (struct dw_thread_state *state = thread_counts->all; state; state = state->next) {
        /* Pairs with dw_counts_drop(). */
        const uint64_t slot = atomic_load_explicit(
            dw_slot_of((struct dw_thread_counts *)state, entry), memory_order_acquire);

        if (dw_slot_entry(slot) == entry)
            holds += dw_slot_holds(slot);
    }
    return holds;
}

uint64_t dw_counts_hits(const struct dw_per_thread *thread_counts)
{
    uint64_t hits = 0;

    for (const struct dw_thread_state *state = thread_counts->all; state; state = state->next)
        hits += atomic_load_explicit(&((const struct dw_thread_counts *)state)->hits,
                                     memory_order_relaxed);
    return hits;
}
