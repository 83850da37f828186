#include "gmem/shape.h"

#include <inttypes.h>

#include "gmem/counters.h"
#include "util/error.h"

static int check_buffer(const void *buf, uint64_t len, uint64_t offset)
{
    if (len && !buf)
        return dw_fail(-EINVAL, "the buffer for %" PRIu64 " bytes at offset %" PRIu64 " is NULL",
                       len, offset);
    if (len > PTRDIFF_MAX || len > UINTPTR_MAX - (uintptr_t)buf)
        return dw_fail(-ERANGE,
                       "a buffer of %" PRIu64 " bytes at %p passes the end of the address "
                       "space",
                       len, buf);
    return 0;
}

static int check_each_span(const struct dw_window *window, const struct dw_shape *shape)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < shape->nspans; i++) {
        const struct dowel_span *const span = &shape->spans[i];
        int err = dw_window_check(window, span->offset, span->len);

        if (!err)
            err = check_buffer(span->buf, span->len, span->offset);
        if (!err && __builtin_add_overflow(bytes, span->len, &bytes))
            err = dw_fail(-ERANGE, "the lengths so far overflow 64 bits");
        if (err)
            return dw_fail(err, "in span %zu, %s", i, dowel_last_error());
    }
    return 0;
}

/* One pass with no branches shows that nearly every list is valid. */
static int check_spans(const struct dw_window *window, struct dw_shape *shape)
{
    uint64_t lo = UINT64_MAX;
    uint64_t hi = 0;
    uint64_t bits = 0;
    uint64_t bytes = 0;
    uint64_t addresses = 0; /* NULL sets the top bits. */
    uint64_t most;

    if (shape->nspans && !shape->spans)
        return dw_fail(-EINVAL, "the list of %zu spans is NULL", shape->nspans);
    for (size_t i = 0; i < shape->nspans; i++) {
        const struct dowel_span span = shape->spans[i];

        lo = dw_min(lo, span.offset);
        hi = dw_max(hi, span.offset + span.len);
        bits |= span.offset | span.len;
        bytes += span.len;
        addresses |= (uintptr_t)span.buf - 1;
    }
    shape->offset = dw_min(lo, hi);
    shape->extent = hi - shape->offset;
    shape->bits = bits;
    shape->bytes = bytes;

    const bool plain = (bits | addresses) >> 62 == 0 && hi <= window->size &&
                       !__builtin_mul_overflow(hi, shape->nspans, &most);

    return plain ? 0 : check_each_span(window, shape);
}

/* *extent += (count - 1) * stride; false on overflow. */
static bool stretch(uint64_t *extent, uint64_t count, uint64_t stride)
{
    uint64_t reach;

    return !__builtin_mul_overflow(count - 1, stride, &reach) &&
           !__builtin_add_overflow(*extent, reach, extent);
}

static int check_dims(const struct dw_window *window, struct dw_shape *shape)
{
    if (shape->ndims > DOWEL_MAX_DIMS)
        return dw_fail(-EINVAL, "there are %zu dimensions, and the most is %d", shape->ndims,
                       DOWEL_MAX_DIMS);
    if (shape->ndims && !shape->dims)
        return dw_fail(-EINVAL, "the list of %zu dimensions is NULL", shape->ndims);

    shape->bytes = shape->len;
    for (size_t i = 0; i < shape->ndims; i++)
        if (!shape->dims[i].count)
            shape->bytes = 0;

    uint64_t local_extent = shape->bytes;

    shape->extent = shape->bytes;
    shape->bits = shape->offset | shape->len;
    for (size_t i = 0; shape->bytes && i < shape->ndims; i++) {
        const struct dowel_dim *const dim = &shape->dims[i];

        shape->bits |= dim->global_stride;
        if (!stretch(&shape->extent, dim->count, dim->global_stride) ||
            !stretch(&local_extent, dim->count, dim->local_stride) ||
            __builtin_mul_overflow(shape->bytes, dim->count, &shape->bytes))
            return dw_fail(-ERANGE,
                           "dimension %zu, with count %" PRIu64 ", local stride %" PRIu64
                           " and global stride %" PRIu64 ", overflows 64 bits",
                           i, dim->count, dim->local_stride, dim->global_stride);
    }

    const int err = dw_window_check(window, shape->offset, shape->extent);

    return err ? err : check_buffer(shape->buf, local_extent, shape->offset);
}

int dw_shape_check(const struct dowel_gmem *gmem, struct dw_shape *shape)
{
    struct dw_window window;
    int err = dw_window_open(gmem, shape->rank, &window);

    if (err)
        return err;
    shape->base = window.start;
    err = shape->scattered ? check_spans(&window, shape) : check_dims(&window, shape);
    return err ? err : dw_thread_enrol(gmem);
}

bool dw_shape_step(const struct dw_shape *shape, uint64_t index[DOWEL_MAX_DIMS], uint64_t *offset,
                   char **buf)
{
    for (size_t i = 1; i < shape->ndims; i++) {
        const struct dowel_dim *const dim = &shape->dims[i];

        if (index[i] + 1 < dim->count) {
            index[i]++;
            *offset += dim->global_stride;
            *buf += dim->local_stride;
            return true;
        }
        *offset -= index[i] * dim->global_stride;
        *buf -= index[i] * dim->local_stride;
        index[i] = 0;
    }
    return false;
}

const struct dw_part *dw_shape_part(const struct dowel_gmem *gmem, const struct dw_shape *shape)
{
    if (shape->rank != DOWEL_GLOBAL)
        return dw_gmem_part(gmem, shape->rank);

    const struct dw_part *const part = dw_part_at(gmem, shape->offset);

    return shape->extent <= dw_part_left(part, shape->offset) ? part : NULL;
}
