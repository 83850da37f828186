/* The figures behind DOWEL_STATS. */
#ifndef DW_UTIL_STATS_H
#define DW_UTIL_STATS_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/clock.h"
#include "util/compiler.h"

/* Each moment in Dowel counts under one kind, so that they add up to the whole. */
enum dw_stat {
    DW_STAT_GET,
    DW_STAT_PUT,
    DW_STAT_ACCUMULATE,
    DW_STAT_ATOMIC,
    DW_STAT_VIEW,
    DW_STAT_WAIT,
    DW_STAT_FLUSH,
    DW_STAT_BARRIER,
    DW_STAT_BROADCAST,
    DW_STAT_REDUCE,
    DW_STAT_ALLGATHER,
    DW_STAT_ALLTOALL,
    DW_STAT_ALLOCATION,
    DW_STAT_TEAM,
    DW_STAT_KINDS,
};

/* Relaxed: they are read only when the job ends. */
struct dw_stat_totals {
    _Atomic uint64_t calls;
    _Atomic uint64_t bytes;
    _Atomic uint64_t ns;
};

struct dw_stats {
    bool wanted;
    uint64_t began;
    uint64_t waited_before;
    struct dw_stat_totals totals[DW_STAT_KINDS];
};

/* Thread-safe. */
DW_COLD void dw_stats_add(struct dw_stats *stats, enum dw_stat kind, uint64_t ns, uint64_t calls,
                          uint64_t bytes);

/* The time, or 0 if statistics are off. */
DW_INLINE uint64_t dw_stats_begin(const struct dw_stats *stats)
{
    return dw_unlikely(stats->wanted) ? dw_now() : 0;
}

/* Add calls, bytes and the time since began. If began is 0 it does nothing, and reads nothing. */
DW_INLINE void dw_stats_end(struct dw_stats *stats, enum dw_stat kind, uint64_t began,
                            uint64_t calls, uint64_t bytes)
{
    if (dw_unlikely(began))
        dw_stats_add(stats, kind, dw_now() - began, calls, bytes);
}

#endif
