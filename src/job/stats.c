#include "job/stats.h"

#include <dowel/cache.h>

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/net.h"
#include "os/wait.h"
#include "util/setting.h"

int dw_stats_open(struct dw_stats *stats)
{
    bool wanted = false;
    const int err = dw_setting_flag("DOWEL_STATS", &wanted);

    if (err || !wanted)
        return err;
    *stats = (struct dw_stats){.wanted = true, .began = dw_now(), .waited_before = dw_waited()};
    return 0;
}

static const struct {
    const char *one;
    const char *many;
    bool has_bytes;
} names[DW_STAT_KINDS] = {
    [DW_STAT_GET] = {"get", "gets", true},
    [DW_STAT_PUT] = {"put", "puts", true},
    [DW_STAT_ACCUMULATE] = {"accumulate", "accumulates", true},
    [DW_STAT_ATOMIC] = {"atomic", "atomics", false},
    [DW_STAT_VIEW] = {"view", "views", true},
    [DW_STAT_WAIT] = {"wait", "waits", false},
    [DW_STAT_FLUSH] = {"flush", "flushes", false},
    [DW_STAT_BARRIER] = {"barrier", "barriers", false},
    [DW_STAT_BROADCAST] = {"broadcast", "broadcasts", true},
    [DW_STAT_REDUCE] = {"reduction", "reductions", true},
    [DW_STAT_ALLGATHER] = {"allgather", "allgathers", true},
    [DW_STAT_ALLTOALL] = {"alltoall", "alltoalls", true},
    [DW_STAT_ALLOCATION] = {"allocation", "allocations", true},
    [DW_STAT_TEAM] = {"team", "team_calls", false},
};

/* Written at once, so that the ranks' lines do not mix. */
struct line {
    char text[2048];
    size_t len;
};

DW_PRINTF(2, 3) static void append(struct line *line, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(line->text + line->len, sizeof(line->text) - line->len, format, args);
    va_end(args);
    line->len += strlen(line->text + line->len);
}

static double seconds(uint64_t ns)
{
    return (double)ns / 1e9;
}

void dw_stats_print(const struct dw_stats *stats, int rank, struct dw_net *net)
{
    struct dowel_cache_stats pins = {.size = sizeof(pins)};
    struct line line = {0};
    uint64_t inside = 0;

    if (!stats->wanted)
        return;

    const struct dw_net_counts sent = net ? dw_net_count(net) : (struct dw_net_counts){0};

    if (net && dw_net_cache(net))
        dowel_cache_query(dw_net_cache(net), &pins);
    append(&line, "dowel stats: rank=%d seconds=%.3f waiting=%.3f", rank,
           seconds(dw_now() - stats->began), seconds(dw_waited() - stats->waited_before));
    for (size_t kind = 0; kind < DW_STAT_KINDS; kind++) {
        append(&line, " %s=%" PRIu64, names[kind].many, stats->totals[kind].calls);
        if (names[kind].has_bytes)
            append(&line, " %s_bytes=%" PRIu64, names[kind].one, stats->totals[kind].bytes);
    }
    append(&line, " cache_hits=%" PRIu64 " cache_misses=%" PRIu64, pins.hits, pins.misses);
    append(&line,
           " messages=%" PRIu64 " packed_operations=%" PRIu64 " packed_messages=%" PRIu64
           " shared_operations=%" PRIu64,
           sent.messages, sent.operations, sent.aggregates, sent.shared);
    for (size_t kind = 0; kind < DW_STAT_KINDS; kind++) {
        inside += stats->totals[kind].ns;
        append(&line, " %s_seconds=%.6f", names[kind].one, seconds(stats->totals[kind].ns));
    }
    append(&line, " dowel_seconds=%.6f\n", seconds(inside));
    fputs(line.text, stderr);
}
