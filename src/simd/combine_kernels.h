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

/* AVX-512F has no instructions for lanes of 8 or 16 bits. */
#define VECTOR_OF(type) (sizeof(type) < 4 && WIDTH > 32 ? 32 : WIDTH)

#define DEFINE_COMBINE(name, type, components, HOW)                                \
    static void name(char *dst, const char *first, const char *second, size_t len) \
    {                                                                              \
        size_t at = 0;                                                             \
        COMBINE_WHILE_ROOM(type, VECTOR_OF(type), COMBINE_##HOW)                   \
        COMBINE_WHILE_ROOM(type, (components) * sizeof(type), COMBINE_##HOW)       \
    }

#define DEFINE_ORDER(name, type)             \
    DEFINE_COMBINE(min_##name, type, 1, MIN) \
    DEFINE_COMBINE(max_##name, type, 1, MAX)

#define DEFINE_ARITHMETIC(name, type)                \
    DEFINE_COMBINE(sum_##name, type, 1, SUM)         \
    DEFINE_COMBINE(product_##name, type, 1, PRODUCT) \
    DEFINE_ORDER(name, type)

/* Signed integers differ from unsigned ones only in their order. */
#define DEFINE_INTEGERS(bits)                     \
    DEFINE_ARITHMETIC(uint##bits, uint##bits##_t) \
    DEFINE_ORDER(int##bits, int##bits##_t)

#define DEFINE_LOGIC(name, type)             \
    DEFINE_COMBINE(and_##name, type, 1, AND) \
    DEFINE_COMBINE(or_##name, type, 1, OR)   \
    DEFINE_COMBINE(xor_##name, type, 1, XOR)

DEFINE_INTEGERS(8)
DEFINE_INTEGERS(16)
DEFINE_INTEGERS(32)
DEFINE_INTEGERS(64)
DEFINE_ARITHMETIC(float, float)
DEFINE_ARITHMETIC(double, double)
DEFINE_COMBINE(product_complex_float, float, 2, COMPLEX_PRODUCT)
DEFINE_COMBINE(product_complex_double, double, 2, COMPLEX_PRODUCT)
DEFINE_LOGIC(bytes, uint8_t)
DEFINE_LOGIC(words, uint32_t)

#define ARITHMETIC(name, order) NULL, sum_##name, product_##name, min_##order, max_##order
#define LOGIC(name) and_##name, or_##name, xor_##name

#define COMBINE_KERNELS                                                      \
    .combine = {                                                             \
        [DOWEL_INT8] = {ARITHMETIC(uint8, int8), LOGIC(bytes)},              \
        [DOWEL_UINT8] = {ARITHMETIC(uint8, uint8), LOGIC(bytes)},            \
        [DOWEL_INT16] = {ARITHMETIC(uint16, int16), LOGIC(bytes)},           \
        [DOWEL_UINT16] = {ARITHMETIC(uint16, uint16), LOGIC(bytes)},         \
        [DOWEL_INT32] = {ARITHMETIC(uint32, int32), LOGIC(words)},           \
        [DOWEL_UINT32] = {ARITHMETIC(uint32, uint32), LOGIC(words)},         \
        [DOWEL_INT64] = {ARITHMETIC(uint64, int64), LOGIC(words)},           \
        [DOWEL_UINT64] = {ARITHMETIC(uint64, uint64), LOGIC(words)},         \
        [DOWEL_FLOAT] = {ARITHMETIC(float, float)},                          \
        [DOWEL_DOUBLE] = {ARITHMETIC(double, double)},                       \
        [DOWEL_COMPLEX_FLOAT] = {NULL, sum_float, product_complex_float},    \
        [DOWEL_COMPLEX_DOUBLE] = {NULL, sum_double, product_complex_double}, \
    }

#endif
