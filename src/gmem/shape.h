/* The runs of bytes that a contiguous, strided or scattered transfer names. */
#ifndef DW_GMEM_SHAPE_H
#define DW_GMEM_SHAPE_H

#include "gmem/gmem.h"

/* Either spans, or one run repeated over dims. */
struct dw_shape {
    int rank;

    bool scattered;
    const struct dowel_span *spans;
    size_t nspans;

    uint64_t offset;
    char *buf;
    uint64_t len;
    const struct dowel_dim *dims;
    size_t ndims;

    /* Set by dw_shape_check(). */
    uint64_t base;   /* Added to the offsets above, to make them global. */
    uint64_t bytes;  /* In all runs together. */
    uint64_t extent; /* Unless scattered: from offset to the end of the last run. */
};

/* For code that serves both directions. Only a get writes through the result. */
static inline char *dw_writable(const void *buf)
{
    const union {
        const void *given;
        char *plain;
    } pointer = {.given = buf};

    return pointer.plain;
}

static inline struct dw_shape dw_shape_strided(int rank, uint64_t offset, const void *buf,
                                               uint64_t len, const struct dowel_dim *dims,
                                               size_t ndims)
{
    return (struct dw_shape){.rank = rank,
                             .offset = offset,
                             .buf = dw_writable(buf),
                             .len = len,
                             .dims = dims,
                             .ndims = ndims};
}

static inline struct dw_shape dw_shape_scattered(int rank, const struct dowel_span *spans,
                                                 size_t nspans)
{
    return (struct dw_shape){.rank = rank, .scattered = true, .spans = spans, .nspans = nspans};
}

/* Refuse any run that is out of range or has no buffer, and enrol the calling thread. */
int dw_shape_check(const struct dowel_gmem *gmem, struct dw_shape *shape);

static inline bool dw_shape_out_of_reach(const struct dowel_gmem *gmem,
                                         const struct dw_shape *shape)
{
    if (dw_likely(!gmem->remote && !gmem->devices) || !shape->bytes)
        return false;
    if (shape->rank != DOWEL_GLOBAL)
        return !gmem->parts[shape->rank].reach;
    return shape->scattered || !dw_part_holding(gmem, shape->offset, shape->extent);
}

/* Gets a global offset and a length that is not 0. A result other than 0 ends the walk. */
typedef int dw_run_fn(void *ctx, uint64_t offset, char *buf, uint64_t len);

/* Step an odometer over all dimensions but the innermost. False after the last position. */
bool dw_shape_step(const struct dw_shape *shape, uint64_t index[DOWEL_MAX_DIMS], uint64_t *offset,
                   char **buf);

/* Inline, so that each caller's run function is compiled into the loops. */
DW_INLINE int dw_shape_walk(const struct dw_shape *shape, dw_run_fn *run, void *ctx)
{
    int err = 0;

    if (!shape->bytes)
        return 0;
    if (shape->scattered) {
        for (size_t i = 0; !err && i < shape->nspans; i++) {
            const struct dowel_span span = shape->spans[i];

            if (span.len)
                err = run(ctx, shape->base + span.offset, span.buf, span.len);
        }
        return err;
    }

    const struct dowel_dim inner = shape->ndims ? shape->dims[0] : (struct dowel_dim){.count = 1};
    const uint64_t len = shape->len;
    uint64_t index[DOWEL_MAX_DIMS] = {0};
    uint64_t offset = shape->base + shape->offset;
    char *buf = shape->buf;

    do {
        for (uint64_t i = 0; !err && i < inner.count; i++)
            err = run(ctx, offset + i * inner.global_stride, buf + i * inner.local_stride, len);
    } while (!err && shape->ndims > 1 && dw_shape_step(shape, index, &offset, &buf));
    return err;
}

#endif
