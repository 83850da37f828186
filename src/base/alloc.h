#ifndef DW_BASE_ALLOC_H
#define DW_BASE_ALLOC_H

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

/* Zeroed, whole cache lines, so that no other object shares one. Freed with free(). */
static inline void *dw_alloc_lines(size_t len)
{
    const size_t rounded = dw_round_up(len, DW_LINE);
    void *const memory = aligned_alloc(DW_LINE, rounded);

    return memory ? memset(memory, 0, rounded) : NULL;
}

#endif
