#ifndef DW_UTIL_HASH_H
#define DW_UTIL_HASH_H

#include <stddef.h>
#include <stdint.h>

/* FNV-1a. Each step is one-to-one, so a change to any one byte always shows. */
static inline uint64_t dw_hash(const void *data, size_t len)
{
    const unsigned char *const bytes = data;
    uint64_t sum = 0xcbf29ce484222325U;

    for (size_t i = 0; i < len; i++)
        sum = (sum ^ bytes[i]) * 0x100000001b3U; // NOLINT(*UndefinedBinary*): bytes of words
    return sum;
}

/* SplitMix64's finalizer: every bit of the word changes about half of the result's. */
static inline uint64_t dw_mix(uint64_t word)
{
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9U;
    word = (word ^ word >> 27) * 0x94d049bb133111ebU;
    return word ^ word >> 31;
}

#endif
