#include "util/stats.h"

void dw_stats_add(struct dw_stats *stats, enum dw_stat kind, uint64_t ns, uint64_t calls,
                  uint64_t bytes)
{
    struct dw_stat_totals *const totals = &stats->totals[kind];

    atomic_fetch_add_explicit(&totals->calls, calls, memory_order_relaxed);
    atomic_fetch_add_explicit(&totals->bytes, bytes, memory_order_relaxed);
    atomic_fetch_add_explicit(&totals->ns, ns, memory_order_relaxed);
}
