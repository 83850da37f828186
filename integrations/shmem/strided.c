/* iput and iget. The standard wants strides of 1 or more; others work too. */
#include "strided.h"

#include <stdlib.h>
#include <string.h>

#include "ordering.h"

DWS_INLINE void copy_each(char *dest, const char *source, ptrdiff_t dst, ptrdiff_t sst,
                          size_t count, ptrdiff_t width)
{
#pragma GCC unroll 4
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        memmove(dest + i * dst * width, source + i * sst * width, (size_t)width);
}

void dws_copy_strided(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t count,
                      size_t width)
{
    if (dst == 1 && sst == 1 && count > 1)
        memmove(dest, source, count * width);
    else if (width == 8)
        copy_each(dest, source, dst, sst, count, 8);
    else if (width == 4)
        copy_each(dest, source, dst, sst, count, 4);
    else if (width == 2)
        copy_each(dest, source, dst, sst, count, 2);
    else if (width == 1)
        copy_each(dest, source, dst, sst, count, 1);
    else
        copy_each(dest, source, dst, sst, count, 16);
}

static size_t magnitude(ptrdiff_t stride)
{
    return stride < 0 ? -(size_t)stride : (size_t)stride;
}

size_t dws_extent(ptrdiff_t stride, size_t count, size_t width)
{
    const size_t last = dws_bytes(count - 1, magnitude(stride));

    return last == SIZE_MAX ? last : dws_bytes(last + 1, width);
}

/* The symmetric side of a transfer, and the stride of the caller's side. */
struct shape {
    const void *lowest;
    size_t extent;
    size_t first; /* Bytes from the lowest element to the first. */
    ptrdiff_t stride;
    ptrdiff_t local_stride;
    size_t count;
    size_t width;
};

static struct shape shape_of(const void *address, ptrdiff_t stride, ptrdiff_t local_stride,
                             size_t count, size_t width)
{
    const size_t extent = dws_extent(stride, count, width);
    const size_t first = stride < 0 && extent != SIZE_MAX ? extent - width : 0;

    return (struct shape){(const void *)((uintptr_t)address - first),
                          extent,
                          first,
                          stride,
                          local_stride,
                          count,
                          width};
}

/* Dowel's strides are unsigned, so a transfer with a negative one goes through a copy that is
 * packed in the order of the remote addresses. */
static bool needs_packing(const struct shape *shape)
{
    return shape->stride < 0 || shape->local_stride < 0;
}

static struct dowel_dim dim_of(const struct shape *shape)
{
    const size_t local_stride = needs_packing(shape) ? 1 : (size_t)shape->local_stride;

    return (struct dowel_dim){.count = shape->count,
                              .local_stride = local_stride * shape->width,
                              .global_stride = magnitude(shape->stride) * shape->width};
}

static char *first_packed(const struct shape *shape, char *packed)
{
    return shape->stride < 0 ? packed + (shape->count - 1) * shape->width : packed;
}

static bool is_empty(const char *call, const void *address, size_t count, int pe)
{
    if ((unsigned)pe >= (unsigned)dws.npes)
        dws_die_of_pe(call, address, pe);
    return !count;
}

DWS_NOINLINE static void iput(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst,
                              size_t count, int pe, size_t width, const char *call)
{
    if (is_empty(call, dest, count, pe))
        return;

    const struct shape shape = shape_of(dest, dst, sst, count, width);
    const struct dws_place place = dws_locate(call, shape.lowest, shape.extent, pe);
    char *const there = dws_pointer(place, pe);

    if (there) {
        dws_copy_strided(there + shape.first, source, dst, sst, count, width);
        return;
    }

    const struct dowel_dim dim = dim_of(&shape);
    char *const packed = needs_packing(&shape) ? dws_calloc(call, count, width) : NULL;

    if (packed)
        dws_copy_strided(first_packed(&shape, packed), source, dst < 0 ? -1 : 1, sst, count, width);
    dws_check(call, dowel_put_strided(place.segment->gmem, pe, dws_offset(place, pe),
                                      packed ? packed : source, width, &dim, 1, NULL));
    dws_mark(place.segment, pe);
    free(packed);
}

DWS_NOINLINE static void iget(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst,
                              size_t count, int pe, size_t width, const char *call)
{
    if (is_empty(call, source, count, pe))
        return;

    const struct shape shape = shape_of(source, sst, dst, count, width);

    if (dws_is_constant(shape.lowest, shape.extent)) {
        dws_copy_strided(dest, source, dst, sst, count, width);
        return;
    }

    const struct dws_place place = dws_locate(call, shape.lowest, shape.extent, pe);
    const char *const there = dws_pointer(place, pe);

    if (there) {
        dws_copy_strided(dest, there + shape.first, dst, sst, count, width);
        return;
    }

    const struct dowel_dim dim = dim_of(&shape);
    char *const packed = needs_packing(&shape) ? dws_calloc(call, count, width) : NULL;

    dws_check(call, dowel_get_strided(place.segment->gmem, pe, dws_offset(place, pe),
                                      packed ? packed : dest, width, &dim, 1, NULL));
    if (packed)
        dws_copy_strided(dest, first_packed(&shape, packed), dst, sst < 0 ? -1 : 1, count, width);
    free(packed);
}

/* clang-format off */
#define STRIDED(T, WIDTH, N, HOW) \
    DWS_DEFINE_PAIR(void, N, HOW(dest, source, dst, sst, nelems, pe, WIDTH, DWS_CALL), \
                    T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems)
#define TYPED(T, N, A) STRIDED(T, sizeof(T), N##_iput, iput) STRIDED(T, sizeof(T), N##_iget, iget)
#define SIZED(B) STRIDED(void, B / 8, _iput##B, iput) STRIDED(void, B / 8, _iget##B, iget)

SHMEMI_RMA(TYPED, _)
SHMEMI_SIZES(SIZED)
/* clang-format on */
