/* A count of a thread's operations, which other threads end. They may outlive the thread, and must
 * not count for the next one that gets its record. So the word also holds the thread's serial. */
#ifndef DW_UTIL_THREAD_COUNT_H
#define DW_UTIL_THREAD_COUNT_H

#include <stdatomic.h>
#include <stdint.h>

#include "util/compiler.h"

struct dw_thread_count {
    _Atomic uint64_t word; /* Sequentially consistent, but for peeks. The count is the low half. */
};

DW_INLINE void dw_thread_count_reset(struct dw_thread_count *count, uint32_t serial)
{
    count->word = (uint64_t)serial << 32;
}

DW_INLINE uint32_t dw_thread_count_get(const struct dw_thread_count *count)
{
    return (uint32_t)count->word;
}

DW_INLINE uint32_t dw_thread_count_peek(const struct dw_thread_count *count)
{
    return (uint32_t)atomic_load_explicit(&count->word, memory_order_relaxed);
}

/* Does nothing if the count has gone to another thread. */
DW_INLINE void dw_thread_count_add(struct dw_thread_count *count, uint32_t serial, int32_t change)
{
    uint64_t word = count->word;

    while (word >> 32 == serial &&
           !atomic_compare_exchange_weak(&count->word, &word, word + (uint64_t)change))
        ;
}

#endif
