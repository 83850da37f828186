/* Copy, add and reduce, chosen for the CPU at run time. All kernels give the same bits. */
#ifndef DW_SIMD_SIMD_H
#define DW_SIMD_SIMD_H

#include <dowel/collective.h>

#include <stdbool.h>
#include <string.h>

#include "util/compiler.h"

enum { DW_TYPE_END = DOWEL_UINT16 + 1, DW_OP_END = DOWEL_XOR + 1, DW_ELEMENT_MAX = 16 };

/* dst += src, or dst += *scale * src, over len bytes of whole elements. Any alignment will do.
 * dst and src are equal or apart. */
typedef void dw_add_fn(char *dst, const char *src, size_t len, const void *scale);

/* Runs of one length, which are taken in turn. */
struct dw_strides {
    size_t count;
    size_t dst_stride;
    size_t src_stride;
};

typedef void dw_add_strided_fn(char *dst, const char *src, size_t len, const void *scale,
                               const struct dw_strides *runs);

/* dst = first op second, likewise. dst is equal to each of the two, or apart from it. */
typedef void dw_combine_fn(char *dst, const char *first, const char *second, size_t len);

struct dw_kernels {
    const char *name;
    /* As memmove(), for more than 16 bytes. */
    void (*copy)(char *dst, const char *src, size_t len);
    /* As memmove() of each run, of any length but 0. */
    void (*copy_strided)(char *dst, const char *src, size_t len, const struct dw_strides *runs);
    dw_add_fn *add[DW_TYPE_END];
    dw_add_fn *add_scaled[DW_TYPE_END];
    dw_add_strided_fn *add_strided[DW_TYPE_END];
    dw_add_strided_fn *add_scaled_strided[DW_TYPE_END];
    dw_combine_fn *combine[DW_TYPE_END][DW_OP_END]; /* NULL where the type lacks the operation. */
};

extern const struct dw_kernels dw_kernels_portable, dw_kernels_avx2, dw_kernels_avx512;

/* The index-th widest kernels that this CPU can run; NULL past the last. */
const struct dw_kernels *dw_kernels_usable(size_t index);

/* The kernels that have proved fastest here, or those that DOWEL_SIMD names. */
int dw_kernels_choose(const struct dw_kernels **kernels);

/* As memcpy(), by whichever means is fastest beyond the first-level cache. */
void dw_copy_bulk(char *dst, const char *src, size_t len);

/* Whether accumulates take it. Only these have add kernels. */
static inline bool dw_type_known(enum dowel_type type)
{
    return type >= DOWEL_INT32 && type <= DOWEL_UINT64;
}

static inline bool dw_type_reduces(enum dowel_type type)
{
    return type >= DOWEL_INT32 && type <= DOWEL_UINT16;
}

static inline bool dw_type_is_integer(enum dowel_type type)
{
    return type < DOWEL_FLOAT || type > DOWEL_COMPLEX_DOUBLE;
}

static inline size_t dw_type_size(enum dowel_type type)
{
    static const uint8_t sizes[DW_TYPE_END] = {0, 4, 8, 4, 8, 8, 16, 4, 8, 1, 1, 2, 2};

    return sizes[type];
}

static inline size_t dw_type_align(enum dowel_type type)
{
    static const uint8_t aligns[DW_TYPE_END] = {0, 4, 8, 4, 8, 4, 8, 4, 8, 1, 1, 2, 2};

    return aligns[type];
}

static inline bool dw_overlap(const void *a, const void *b, size_t len)
{
    return (uintptr_t)a - (uintptr_t)b < len || (uintptr_t)b - (uintptr_t)a < len;
}

/* Move from width to 2 * width bytes as their two ends. Exactly width bytes take one load and one
 * store, so an aligned word is never seen torn, nor written twice. */
DW_INLINE void dw_copy_ends(char *dst, const char *src, size_t len, size_t width)
{
    uint64_t head;
    uint64_t tail;

    memcpy(&head, src, width);
    if (len > width) {
        memcpy(&tail, src + len - width, width);
        memcpy(dst + len - width, &tail, width);
    }
    memcpy(dst, &head, width);
}

/* As memmove(), for at most 16 bytes. */
DW_INLINE void dw_copy_short(char *dst, const char *src, size_t len)
{
    if (dw_likely(len >= 8))
        dw_copy_ends(dst, src, len, 8);
    else if (len >= 4)
        dw_copy_ends(dst, src, len, 4);
    else if (len >= 2)
        dw_copy_ends(dst, src, len, 2);
    else if (len)
        dw_copy_ends(dst, src, len, 1);
}

/* As memmove(). */
DW_INLINE void dw_copy(const struct dw_kernels *kernels, void *dst, const void *src, size_t len)
{
    if (len > 16)
        kernels->copy(dst, src, len);
    else
        dw_copy_short(dst, src, len);
}

#endif
