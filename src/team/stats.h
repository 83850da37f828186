/* What DOWEL_STATS reports at the end of a job. */
#ifndef DW_TEAM_STATS_H
#define DW_TEAM_STATS_H

#include <stdbool.h>
#include <stdint.h>

struct dowel_cache;

struct dw_traffic {
    uint64_t calls;
    uint64_t bytes;
};

struct dw_stats {
    bool wanted;
    uint64_t began;
    uint64_t waited_before;

    /* Of the global memories that have ended. */
    struct dw_traffic gets;
    struct dw_traffic puts;
    struct dw_traffic accumulates;
    uint64_t atomics;
    uint64_t views;
};

/* Reads the variable. */
int dw_stats_open(struct dw_stats *stats);

/* cache is the network's, or NULL. */
void dw_stats_print(const struct dw_stats *stats, int rank, struct dowel_cache *cache);

#endif
