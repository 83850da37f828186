/* The add kernels, for vectors of WIDTH bytes. Integers are unsigned so that they wrap. Products
 * are rounded before they are added (-ffp-contract=off), so that every width gives the same bits.
 */
#ifndef DW_SIMD_ADD_KERNELS_H
#define DW_SIMD_ADD_KERNELS_H

#include "simd/simd.h"

/* A step adds one unit: four whole vectors, one, a 16 B one, or an element. */
typedef void step_fn(char *dst, const char *src, const void *scale);

DW_INLINE void add_in_steps(char *dst, const char *src, size_t len, const void *scale, size_t size,
                            step_fn *block, step_fn *wide, step_fn *narrow, step_fn *one)
{
    size_t at = 0;

    if (len >= WIDTH) {
        /* A store that straddles two cache lines costs as much as two. */
        if (len >= 16 * WIDTH && (uintptr_t)dst % size == 0)
            for (; (uintptr_t)(dst + at) % WIDTH != 0; at += size)
                one(dst + at, src + at, scale);
        for (; at + 4 * WIDTH <= len; at += 4 * WIDTH)
            block(dst + at, src + at, scale);
        if (at == len)
            return;
        for (; at + WIDTH <= len; at += WIDTH)
            wide(dst + at, src + at, scale);
    }
    for (; at + 16 <= len; at += 16)
        narrow(dst + at, src + at, scale);
    for (; at < len; at += size)
        one(dst + at, src + at, scale);
}

/* The three terms that can be added. x is the source, k the scale's components. */
#define PLAIN(lanes, bytes) term = x
#define SCALED(lanes, bytes) term = x * k[0]
#define COMPLEX_SCALED(lanes, bytes)                                             \
    lanes swapped = x;                                                           \
    lanes imaginary = x;                                                         \
    _Pragma("GCC unroll 16") for (size_t i = 0; i < (bytes) / sizeof(k[0]); i++) \
    {                                                                            \
        swapped[i] = x[i ^ 1];                                                   \
        imaginary[i] = i % 2 ? k[1] : -k[1];                                     \
    }                                                                            \
    term = x * k[0] + swapped * imaginary

/* All of a step's loads come before its stores, which is a fifth faster out of the last cache. */
#define DEFINE_STEP(name, type, bytes, count, TERM)                    \
    DW_INLINE void name(char *dst, const char *src, const void *scale) \
    {                                                                  \
        typedef type lanes __attribute__((vector_size(bytes)));        \
        const type *const k __attribute__((unused)) = scale;           \
        lanes sums[count];                                             \
        _Pragma("GCC unroll 4") for (size_t n = 0; n < (count); n++)   \
        {                                                              \
            lanes x;                                                   \
            lanes sum;                                                 \
            lanes term;                                                \
            memcpy(&x, src + n * (bytes), bytes);                      \
            memcpy(&sum, dst + n * (bytes), bytes);                    \
            TERM(lanes, bytes);                                        \
            sums[n] = sum + term;                                      \
        }                                                              \
        _Pragma("GCC unroll 4") for (size_t n = 0; n < (count); n++)   \
        {                                                              \
            const lanes sum = sums[n];                                 \
            memcpy(dst + n * (bytes), &sum, bytes);                    \
        }                                                              \
    }

/* The scale goes to a local, which no store through dst can touch, so it stays in a register. */
#define DEFINE_ADD(name, type, components, scale_bytes, TERM)                                  \
    DEFINE_STEP(name##_block, type, WIDTH, 4, TERM)                                            \
    DEFINE_STEP(name##_wide, type, WIDTH, 1, TERM)                                             \
    DEFINE_STEP(name##_narrow, type, 16, 1, TERM)                                              \
    DEFINE_STEP(name##_one, type, (components) * sizeof(type), 1, TERM)                        \
    static void name(char *dst, const char *src, size_t len, const void *scale)                \
    {                                                                                          \
        type k[2] = {0, 0};                                                                    \
        if (scale_bytes)                                                                       \
            memcpy(k, scale, scale_bytes);                                                     \
        add_in_steps(dst, src, len, k, (components) * sizeof(type), name##_block, name##_wide, \
                     name##_narrow, name##_one);                                               \
    }                                                                                          \
    static void name##_strided(char *dst, const char *src, size_t len, const void *scale,      \
                               const struct dw_strides *given)                                 \
    {                                                                                          \
        const struct dw_strides runs = *given;                                                 \
        type k[2] = {0, 0};                                                                    \
        if (scale_bytes)                                                                       \
            memcpy(k, scale, scale_bytes);                                                     \
        if (len == (components) * sizeof(type))                                                \
            for (size_t i = 0; i < runs.count; i++)                                            \
                name##_one(dst + i * runs.dst_stride, src + i * runs.src_stride, k);           \
        else                                                                                   \
            for (size_t i = 0; i < runs.count; i++)                                            \
                add_in_steps(dst + i * runs.dst_stride, src + i * runs.src_stride, len, k,     \
                             (components) * sizeof(type), name##_block, name##_wide,           \
                             name##_narrow, name##_one);                                       \
    }

DEFINE_ADD(add_int32, uint32_t, 1, 0, PLAIN)
DEFINE_ADD(add_int64, uint64_t, 1, 0, PLAIN)
DEFINE_ADD(add_float, float, 1, 0, PLAIN)
DEFINE_ADD(add_double, double, 1, 0, PLAIN)
DEFINE_ADD(scaled_int32, uint32_t, 1, 4, SCALED)
DEFINE_ADD(scaled_int64, uint64_t, 1, 8, SCALED)
DEFINE_ADD(scaled_float, float, 1, 4, SCALED)
DEFINE_ADD(scaled_double, double, 1, 8, SCALED)
DEFINE_ADD(scaled_complex_float, float, 2, 8, COMPLEX_SCALED)
DEFINE_ADD(scaled_complex_double, double, 2, 16, COMPLEX_SCALED)

#define PLAIN_ADDS(form)                                                           \
    {                                                                              \
        NULL, add_int32##form, add_int64##form, add_float##form, add_double##form, \
            add_float##form, add_double##form, add_int32##form, add_int64##form    \
    }
#define SCALED_ADDS(form)                                                                      \
    {                                                                                          \
        NULL, scaled_int32##form, scaled_int64##form, scaled_float##form, scaled_double##form, \
            scaled_complex_float##form, scaled_complex_double##form, scaled_int32##form,       \
            scaled_int64##form                                                                 \
    }
#define ADD_KERNELS                                                                        \
    .add = PLAIN_ADDS(), .add_scaled = SCALED_ADDS(), .add_strided = PLAIN_ADDS(_strided), \
    .add_scaled_strided = SCALED_ADDS(_strided)

#endif
