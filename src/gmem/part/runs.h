/* Runs in the form that records carry (wire.h), which is also how waiting updates are kept. */
#ifndef DW_GMEM_PART_RUNS_H
#define DW_GMEM_PART_RUNS_H

#include "gmem/part/wire.h"
#include "gmem/shape.h"

/* Runs that are known to lie in their part. */
struct dw_runs {
    const struct dw_part *part;
    const char *start;
    const char *end;
    bool with_data;
};

/* Write the head of count runs, and return its end. */
DW_INLINE char *dw_run_write(char *cursor, uint64_t at, uint64_t len, uint64_t count,
                             uint64_t stride)
{
    const bool simple = count == 1 && len < (uint64_t)1 << DW_RUN_LEN_BITS;
    const uint64_t word = at << DW_RUN_LEN_BITS | (simple ? len : 0);
    const struct dw_wire_series series = {(uint32_t)len, (uint32_t)count, stride};

    memcpy(cursor, &word, sizeof(word));
    if (dw_likely(simple))
        return cursor + sizeof(word);
    memcpy(cursor + sizeof(word), &series, sizeof(series));
    return cursor + DW_RUN_HEAD_MAX;
}

DW_INLINE const char *dw_run_read(const char *cursor, uint64_t *at, struct dw_wire_series *series)
{
    uint64_t word;

    memcpy(&word, cursor, sizeof(word));
    *at = word >> DW_RUN_LEN_BITS;
    *series = (struct dw_wire_series){(uint16_t)word, 1, 0};
    if (dw_likely(series->len))
        return cursor + sizeof(word);
    memcpy(series, cursor + sizeof(word), sizeof(*series));
    return cursor + DW_RUN_HEAD_MAX;
}

/* Zero the padding of data that will begin at cursor, and return its end. */
DW_INLINE char *dw_run_pad(char *cursor, uint64_t bytes)
{
    char *const end = cursor + dw_round_up(bytes, 8);

    if (bytes % 8)
        memset(end - 8, 0, 8);
    return end;
}

/* Each run, less the first bytes to skip. Its data, if any, must only be read. */
DW_INLINE int dw_runs_walk(const struct dw_runs *runs, uint64_t skip, dw_run_fn *visit, void *ctx)
{
    const uint64_t start = runs->part->start;
    int err = 0;

    for (const char *cursor = runs->start; !err && cursor < runs->end;) {
        struct dw_wire_series series;
        uint64_t at;

        cursor = dw_run_read(cursor, &at, &series);
        for (uint64_t i = 0; !err && i < series.count; i++) {
            const uint64_t passed = dw_min(skip, series.len);

            skip -= passed;
            if (passed < series.len)
                err = visit(ctx, start + at + i * series.stride + passed,
                            runs->with_data ? dw_writable(cursor) + i * series.len + passed : NULL,
                            series.len - passed);
        }
        cursor += runs->with_data ? dw_round_up((uint64_t)series.len * series.count, 8) : 0;
    }
    return err;
}

/* Streams of scattered words are what aggregation gains most on, so they have loops of their own.
 */
struct dw_word_run {
    uint64_t head;
    uint64_t data;
};

DW_INLINE uint64_t dw_word_at(const struct dw_word_run *run)
{
    return run->head >> DW_RUN_LEN_BITS;
}

/* The head and the runs of a transfer's record, whose lengths are good. */
struct dw_transfer_record {
    struct dw_transfer_head head;
    const char *scale; /* Or NULL. */
    struct dw_runs runs;
    /* Set by the check. */
    uint64_t bytes;
    size_t nwords;      /* How many of its first runs are aligned words, with their data. */
    uint64_t word_size; /* 8, or an atomic's. */
    uint64_t applied;   /* Bytes of runs that have been taken off its start. */
};

void dw_record_open(struct dw_transfer_record *record, const struct dw_part *part,
                    enum dw_gmem_verb verb, const char *body, size_t len);

/* Open it, if it is well formed and all of its runs are whole, aligned elements of the part. */
bool dw_record_check(struct dw_transfer_record *record, const struct dw_part *part,
                     enum dw_gmem_verb verb, const char *body, size_t len);

/* Runs with data, in memory of their own. Starts zeroed; free the bytes. */
struct dw_run_buffer {
    char *bytes; /* From dw_burst_realloc(). */
    size_t len;
    size_t capacity;
};

/* -ENOMEM, or the error of a device that holds src. */
int dw_run_buffer_add(struct dw_run_buffer *buffer, const struct dowel_gmem *gmem,
                      const struct dw_part *part, uint64_t offset, const char *src, uint64_t len);

static inline struct dw_runs dw_run_buffer_runs(const struct dw_run_buffer *buffer,
                                                const struct dw_part *part)
{
    return (struct dw_runs){part, buffer->bytes, buffer->bytes + buffer->len, true};
}

#endif
