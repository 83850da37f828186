/* Dowel refuses elements that are not aligned. These updates are therefore made here, in a
 * read-write view, which excludes accumulates, atomics and other such views on the same bytes. */
#include "transfer.h"

enum { PIECE = 1 << 20 }; /* Bounds the view's copy. */

/* As Dowel computes: integers wrap, and a product is rounded before it is added. */
#define DEFINE_ADD(name, type, components)                                      \
    static void name(char *dst, const char *src, size_t len, const void *scale) \
    {                                                                           \
        type k[2] = {0};                                                        \
        type x[2] = {0};                                                        \
        type sum[2] = {0};                                                      \
        const size_t size = (components) * sizeof(type);                        \
                                                                                \
        if (scale)                                                              \
            memcpy(k, scale, size);                                             \
        for (size_t at = 0; at < len; at += size) {                             \
            memcpy(x, src + at, size);                                          \
            memcpy(sum, dst + at, size);                                        \
            if (scale && (components) == 2) {                                   \
                sum[0] += x[0] * k[0] - x[1] * k[1];                            \
                sum[1] += x[1] * k[0] + x[0] * k[1];                            \
            } else {                                                            \
                sum[0] += scale ? x[0] * k[0] : x[0];                           \
                sum[1] += x[1];                                                 \
            }                                                                   \
            memcpy(dst + at, sum, size);                                        \
        }                                                                       \
    }

DEFINE_ADD(add_int32, uint32_t, 1)
DEFINE_ADD(add_int64, uint64_t, 1)
DEFINE_ADD(add_float, float, 1)
DEFINE_ADD(add_double, double, 1)
DEFINE_ADD(add_complex_float, float, 2)
DEFINE_ADD(add_complex_double, double, 2)

static void (*const adders[])(char *dst, const char *src, size_t len, const void *scale) = {
    [DOWEL_INT32] = add_int32,
    [DOWEL_INT64] = add_int64,
    [DOWEL_FLOAT] = add_float,
    [DOWEL_DOUBLE] = add_double,
    [DOWEL_COMPLEX_FLOAT] = add_complex_float,
    [DOWEL_COMPLEX_DOUBLE] = add_complex_double,
};

void dwa_add_unaligned(struct dwa_transfer transfer, const void *src, void *dst, size_t len)
{
    const struct dwa_place place = dwa_locate(transfer.call, dst, len, transfer.proc);
    struct dowel_gmem *const gmem = place.allocation->gmem;
    /* As memmove() does, since the source may overlap its own range. */
    const bool backwards = (uintptr_t)src < (uintptr_t)dst;

    for (size_t done = 0; done < len; done += PIECE) {
        const size_t piece = len - done < PIECE ? len - done : PIECE;
        const size_t at = backwards ? len - done - piece : done;
        struct dowel_view *view;

        dwa_check(transfer.call,
                  dowel_obtain(gmem, place.offset + at, piece, DOWEL_READWRITE, &view));
        adders[transfer.type](dowel_view_data(view), (const char *)src + at, piece, transfer.scale);
        dwa_check(transfer.call, dowel_release(view));
    }
    dwa_check(transfer.call, dowel_flush(gmem));
}

void dwa_rmw_unaligned(struct dwa_place place, size_t len, bool swaps, void *local, int value)
{
    struct dowel_gmem *const gmem = place.allocation->gmem;
    const int64_t wide = value;
    char before[sizeof(wide)];
    struct dowel_view *view;

    dwa_check("ARMCI_Rmw", dowel_obtain(gmem, place.offset, len, DOWEL_READWRITE, &view));

    char *const word = dowel_view_data(view);

    memcpy(before, word, len);
    if (swaps)
        memcpy(word, local, len);
    else if (len == sizeof(wide))
        add_int64(word, (const char *)&wide, len, NULL);
    else
        add_int32(word, (const char *)&value, len, NULL);
    dwa_check("ARMCI_Rmw", dowel_release(view));
    dwa_check("ARMCI_Rmw", dowel_flush(gmem));
    if (local)
        memcpy(local, before, len);
}
