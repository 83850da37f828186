/* The kernels of reductions, for vectors of WIDTH bytes. Integers are unsigned where they wrap. */
#ifndef DW_SIMD_COMBINE_KERNELS_H
#define DW_SIMD_COMBINE_KERNELS_H

#include "simd/simd.h"

/* Each sets x from x and y. */
#define COMBINE_SUM x += y
#define COMBINE_PRODUCT x *= y
#define COMBINE_AND x &= y
#define COMBINE_OR x |= y
#define COMBINE_XOR x ^= y
/* A NaN in x is kept, and one in y is taken, since it fails the comparison. */
#define COMBINE_KEEP_IF(better)                            \
    const lanes same = x;                                  \
    const __typeof__(x < y) keep = (better) | (x != same); \
    x = (lanes)(((__typeof__(keep))x & keep) | ((__typeof__(keep))y & ~keep))
#define COMBINE_MIN COMBINE_KEEP_IF(x < y)
#define COMBINE_MAX COMBINE_KEEP_IF(x > y)
#define COMBINE_COMPLEX_PRODUCT                                                    \
    lanes swapped;                                                                 \
    lanes real;                                                                    \
    lanes imaginary;                                                               \
    _Pragma("GCC unroll 16") for (size_t i = 0; i < sizeof(x) / sizeof(x[0]); i++) \
    {                                                                              \
        swapped[i] = x[i ^ 1];                                                     \
        real[i] = y[i & ~(size_t)1];                                               \
        imaginary[i] = i % 2 ? y[i] : -y[i | 1];                                   \
    }                                                                              \
    x = x * real + swapped * imaginary

#define COMBINE_WHILE_ROOM(type, bytes, ...)                    \
    for (; at + (bytes) <= len; at += (bytes)) {                \
        typedef type lanes __attribute__((vector_size(bytes))); \
        lanes x;                                                \
        lanes y;                                                \
        memcpy(&x, first + at, bytes);                          \
        memcpy(&y, second + at, bytes);                         \
        __VA_ARGS__;                                            \
        memcpy(dst + at, &x, bytes);                            \
    }

#define DEFINE_COMBINE(name, type, components, HOW)                                \
    static void name(char *dst, const char *first, const char *second, size_t len) \
    {                                                                              \
        size_t at = 0;                                                             \
        COMBINE_WHILE_ROOM(type, WIDTH, COMBINE_##HOW)                             \
        COMBINE_WHILE_ROOM(type, (components) * sizeof(type), COMBINE_##HOW)       \
    }

#define DEFINE_ARITHMETIC(name, wrapping, ordered)       \
    DEFINE_COMBINE(sum_##name, wrapping, 1, SUM)         \
    DEFINE_COMBINE(product_##name, wrapping, 1, PRODUCT) \
    DEFINE_COMBINE(min_##name, ordered, 1, MIN)          \
    DEFINE_COMBINE(max_##name, ordered, 1, MAX)

DEFINE_ARITHMETIC(int32, uint32_t, int32_t)
DEFINE_ARITHMETIC(int64, uint64_t, int64_t)
DEFINE_ARITHMETIC(float, float, float)
DEFINE_ARITHMETIC(double, double, double)
DEFINE_COMBINE(product_complex_float, float, 2, COMPLEX_PRODUCT)
DEFINE_COMBINE(product_complex_double, double, 2, COMPLEX_PRODUCT)
DEFINE_COMBINE(and_bits, uint32_t, 1, AND)
DEFINE_COMBINE(or_bits, uint32_t, 1, OR)
DEFINE_COMBINE(xor_bits, uint32_t, 1, XOR)

#define ARITHMETIC(name) NULL, sum_##name, product_##name, min_##name, max_##name

#define COMBINE_KERNELS                                                      \
    .combine = {                                                             \
        [DOWEL_INT32] = {ARITHMETIC(int32), and_bits, or_bits, xor_bits},    \
        [DOWEL_INT64] = {ARITHMETIC(int64), and_bits, or_bits, xor_bits},    \
        [DOWEL_FLOAT] = {ARITHMETIC(float)},                                 \
        [DOWEL_DOUBLE] = {ARITHMETIC(double)},                               \
        [DOWEL_COMPLEX_FLOAT] = {NULL, sum_float, product_complex_float},    \
        [DOWEL_COMPLEX_DOUBLE] = {NULL, sum_double, product_complex_double}, \
    }

#endif
