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

    uint64_t offset; /* Of spans, the lowest, which dw_shape_check() sets. */
    char *buf;
    uint64_t len;
    const struct dowel_dim *dims;
    size_t ndims;

    /* Set by dw_shape_check(). */
    uint64_t base;   /* Added to the offsets above, to make them global. */
    uint64_t bytes;  /* In all runs together. */
    uint64_t extent; /* From offset to the highest end of a run. */
    uint64_t bits; /* Every run's offset and length are multiples of the lowest one that is set. */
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

/* Whether a checked shape lies in direct parts alone. */
DW_INLINE bool dw_shape_is_direct(const struct dowel_gmem *gmem, const struct dw_shape *shape)
{
    if (dw_likely(gmem->all_direct))
        return true;
    if (shape->rank != DOWEL_GLOBAL)
        return dw_gmem_part(gmem, shape->rank)->direct;
    return dw_part_holding(gmem, shape->offset, shape->extent);
}

/* The part that holds all of a checked shape that is not empty, if that is plain to see; or NULL.
 */
const struct dw_part *dw_shape_part(const struct dowel_gmem *gmem, const struct dw_shape *shape);

/* Gets a global offset and a length that is not 0. A result other than 0 ends the walk. */
typedef int dw_run_fn(void *ctx, uint64_t offset, char *buf, uint64_t len);

/* Step an odometer over all dimensions but the innermost. False after the last position. */
bool dw_shape_step(const struct dw_shape *shape, uint64_t index[DOWEL_MAX_DIMS], uint64_t *offset,
                   char **buf);

/* Gets the runs along the innermost dimension, as dw_run_fn gets one. */
typedef int dw_row_fn(void *ctx, uint64_t offset, char *buf, uint64_t len, struct dowel_dim row);

/* For a shape that is neither scattered nor empty. */
DW_INLINE int dw_shape_walk_rows(const struct dw_shape *shape, dw_row_fn *row, void *ctx)
{
    const struct dowel_dim inner = shape->ndims ? shape->dims[0] : (struct dowel_dim){.count = 1};
    uint64_t index[DOWEL_MAX_DIMS] = {0};
    uint64_t offset = shape->base + shape->offset;
    char *buf = shape->buf;
    int err;

    do
        err = row(ctx, offset, buf, shape->len, inner);
    while (!err && shape->ndims > 1 && dw_shape_step(shape, index, &offset, &buf));
    return err;
}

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
