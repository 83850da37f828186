/* A pool's free space: lists by size, and merging of neighbours, each in constant time. The pool's
 * lock guards it. */
#ifndef DW_POOL_SPACE_H
#define DW_POOL_SPACE_H

#include "pool/arena.h"

/* Classes are every length up to 16 units, and then eight to each doubling. */
enum { DW_CLASSES = 256 };

/* The first class that is at least this long. */
DW_INLINE uint32_t dw_class_of(uint32_t units)
{
    if (dw_likely(units <= 16))
        return units;

    const uint32_t shift = 28 - (uint32_t)__builtin_clz(units - 1);

    return 8 * shift + ((units - 1) >> shift) + 1;
}

DW_INLINE uint32_t dw_class_units(uint32_t size_class)
{
    const uint32_t shift = size_class > 16 ? (size_class - 9) / 8 : 0;

    return (size_class - 8 * shift) << shift;
}

/* Lies at the start of each free block. */
struct dw_vacancy {
    struct dw_vacancy *next;
    struct dw_vacancy **link;
    struct dw_pool_arena *arena;
};

struct dw_space {
    uint64_t stocked[DW_CLASSES / 64]; /* A bit for each list that is not empty. */
    struct dw_vacancy
        *lists[DW_CLASSES]; /* Of the blocks that are at least as long as the class. */
    uint64_t taken_bytes;
};

void dw_space_add(struct dw_space *space, struct dw_pool_arena *arena);

/* Take an arena out if it holds no block. */
bool dw_space_remove(struct dw_space *space, struct dw_pool_arena *arena);

/* A block in use, and its first tag; or NULL. alignment is in bytes. */
char *dw_space_take(struct dw_space *space, uint32_t units, size_t alignment, dw_tag **tag);

void dw_space_give(struct dw_space *space, struct dw_pool_arena *arena, char *block);

#endif
