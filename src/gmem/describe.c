#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "gmem/counters.h"
#include "gmem/part/attached.h"
#include "util/error.h"

struct text {
    char *buf;
    size_t capacity;
    size_t len; /* Of the whole text, even where it does not fit. */
};

DW_PRINTF(2, 3) static void print(struct text *text, const char *format, ...)
{
    const size_t room = text->capacity - dw_min(text->len, text->capacity);
    va_list args;

    va_start(args, format);
    text->len += (size_t)vsnprintf(room ? text->buf + text->len : NULL, room, format, args);
    va_end(args);
}

static const char *way_to(const struct dowel_gmem *gmem, int rank)
{
    if (gmem->sharing)
        return gmem->sharing->ops->way(gmem->sharing);
    return gmem->attached && dw_gmem_part(gmem, rank)->size ? dw_attached_way(gmem, rank) : "";
}

/* One line for each run of ranks whose parts are alike. */
static void print_parts(struct text *text, const struct dowel_gmem *gmem)
{
    const int nranks = gmem->team->size;

    for (int first = 0, end; first < nranks; first = end) {
        const struct dw_part *const part = dw_gmem_part(gmem, first);
        const char *const way = way_to(gmem, first);

        for (end = first + 1; end < nranks && dw_gmem_part(gmem, end)->size == part->size &&
                              strcmp(way_to(gmem, end), way) == 0;)
            end++;
        if (end - first == 1)
            print(text, "  rank %d: %" PRIu64 " bytes", first, part->size);
        else
            print(text, "  ranks %d-%d: %" PRIu64 " bytes each", first, end - 1, part->size);
        print(text, ", from offset %" PRIu64 "%s%s\n", part->start, *way ? ", " : "", way);
    }
}

static void print_transfers(struct text *text, const char *name, const uint64_t *calls_and_bytes,
                            uint64_t words)
{
    struct dw_traffic traffic = {0};

    dw_traffic_add(&traffic, calls_and_bytes, words);
    print(text, "  %s: %" PRIu64 " (%" PRIu64 " bytes)\n", name, traffic.calls, traffic.bytes);
}

static void print_counts(struct text *text, const struct dowel_gmem *gmem)
{
    uint64_t counts[DW_COUNTERS];

    dw_counters_sum(gmem, counts);
    if (gmem->sharing)
        print(text, "calls through this handle:\n");
    else
        print(text, "calls by rank %d:\n", gmem->team->rank);
    print_transfers(text, "gets", &counts[DW_GETS], counts[DW_WORD_GETS]);
    print_transfers(text, "puts", &counts[DW_PUTS], counts[DW_WORD_PUTS]);
    print_transfers(text, "accumulates", &counts[DW_ACCUMULATES], counts[DW_WORD_ACCUMULATES]);
    print(text, "  atomics: %" PRIu64 "\n", counts[DW_ATOMICS]);
    if (counts[DW_SIGNALS_SENT])
        print(text, "  signals: %" PRIu64 "\n", counts[DW_SIGNALS_SENT]);
    print(text, "  views: %" PRIu64 " (%" PRIu64 " open)\n", counts[DW_OBTAINS],
          counts[DW_OBTAINS] - dw_min(counts[DW_RELEASES], counts[DW_OBTAINS]));
    print(text, "  waits for a lock: %" PRIu64 "\n", atomic_load(&gmem->locks.waits));
}

int dowel_gmem_describe(const struct dowel_gmem *gmem, char *buf, size_t len)
{
    struct text text = {.capacity = len};

    if (!gmem || (len && !buf))
        return dw_report(__func__, dw_fail_null(gmem ? "buf" : "gmem"));
    text.buf = buf;
    print(&text, "global memory \"%s\": %" PRIu64 " bytes, %s kernels\n", gmem->name, gmem->total,
          gmem->kernels->name);
    print_parts(&text, gmem);
    print_counts(&text, gmem);
    return (int)text.len;
}
