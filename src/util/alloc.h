#ifndef DW_UTIL_ALLOC_H
#define DW_UTIL_ALLOC_H

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util/compiler.h"

/* Zeroed, whole cache lines, so that no other object shares one. Freed with free(). */
static inline void *dw_alloc_lines(size_t len)
{
    const size_t rounded = dw_round_up(len, DW_LINE);
    void *const memory = aligned_alloc(DW_LINE, rounded);

    return memory ? memset(memory, 0, rounded) : NULL;
}

/* Free a list, which may be NULL, that has an item for each rank. malloc would keep its pages. */
static inline void dw_free_list(void *list, size_t count, size_t size)
{
    const size_t grain = 64 * DW_KIB; /* Whole pages on every machine. */
    const size_t head = -(uintptr_t)list % grain;

    if (list && count * size >= head + grain)
        madvise((char *)list + head, dw_round_down(count * size - head, grain), MADV_DONTNEED);
    free(list);
}

#endif
