/* Hints to the compiler, and the smallest helpers. */
#ifndef DW_UTIL_COMPILER_H
#define DW_UTIL_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#define dw_likely(x) __builtin_expect(!!(x), 1)
#define dw_unlikely(x) __builtin_expect(!!(x), 0)

#define DW_INLINE static inline __attribute__((always_inline))
#define DW_NOINLINE __attribute__((noinline))
#define DW_COLD __attribute__((cold, noinline))
#define DW_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* In a shared library each use costs a call, which may allocate. Fast paths use util/tls.h. */
#define DW_THREAD_LOCAL _Thread_local

#define DW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define DW_CONTAINER(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define DW_LINE ((uint64_t)64)
#define DW_KIB ((uint64_t)1 << 10)
#define DW_MIB ((uint64_t)1 << 20)

/* The value, with whatever the compiler knew of it forgotten. */
DW_INLINE uint64_t dw_opaque(uint64_t value)
{
    __asm__("" : "+r"(value));
    return value;
}

static inline uint64_t dw_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t dw_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* step is a power of two. */
static inline uint64_t dw_round_down(uint64_t value, uint64_t step)
{
    return value & ~(step - 1);
}

static inline uint64_t dw_round_up(uint64_t value, uint64_t step)
{
    return dw_round_down(value + step - 1, step);
}

/* The largest power of two that is at most value, which is not 0. */
static inline uint64_t dw_floor_pow2(uint64_t value)
{
    return (uint64_t)1 << (63 - __builtin_clzll(value));
}

#endif
