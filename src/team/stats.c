#include "team/stats.h"

#include <dowel/cache.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/wait.h"

int dw_stats_open(struct dw_stats *stats)
{
    const char *const text = getenv("DOWEL_STATS");

    if (!text || !*text || strcmp(text, "0") == 0)
        return 0;
    if (strcmp(text, "1") != 0)
        return dw_fail(-EINVAL, "DOWEL_STATS is \"%s\"; use 0 or 1", text);
    *stats = (struct dw_stats){.wanted = true, .began = dw_now(), .waited_before = dw_waited()};
    return 0;
}

void dw_stats_print(const struct dw_stats *stats, int rank, struct dowel_cache *cache)
{
    struct dowel_cache_stats pins = {.size = sizeof(pins)};

    if (!stats->wanted)
        return;
    if (cache)
        dowel_cache_query(cache, &pins);
    fprintf(stderr,
            "dowel stats: rank=%d seconds=%.3f waiting=%.3f gets=%" PRIu64 " get_bytes=%" PRIu64
            " puts=%" PRIu64 " put_bytes=%" PRIu64 " accumulates=%" PRIu64
            " accumulate_bytes=%" PRIu64 " atomics=%" PRIu64 " views=%" PRIu64
            " cache_hits=%" PRIu64 " cache_misses=%" PRIu64 "\n",
            rank, (double)(dw_now() - stats->began) / 1e9,
            (double)(dw_waited() - stats->waited_before) / 1e9, stats->gets.calls,
            stats->gets.bytes, stats->puts.calls, stats->puts.bytes, stats->accumulates.calls,
            stats->accumulates.bytes, stats->atomics, stats->views, pins.hits, pins.misses);
}
