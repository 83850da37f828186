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
struct dw_free_block {
    struct dw_free_block *next;
    struct dw_free_block **link;
    struct dw_pool_arena *arena;
};

struct dw_space {
    uint64_t nonempty[DW_CLASSES / 64]; /* A bit for each list that is not empty. */
    /* Of the blocks that are at least as long as the class. */
    struct dw_free_block *lists[DW_CLASSES];
    uint64_t taken_bytes;
    uint64_t most_taken_bytes; /* Since its user last set it. */

    struct dw_link empty; /* The arenas that hold no block, longest empty first. */
    uint64_t empty_bytes;
};

void dw_space_add(struct dw_space *space, struct dw_pool_arena *arena);

/* Take out the arena that has been empty for longest. There is one. */
struct dw_pool_arena *dw_space_remove_empty(struct dw_space *space);

/* A block in use, and its first tag; or NULL. alignment is in bytes. In each class whose blocks may
 * or may not do, it looks at no more than `tries`. */
char *dw_space_take(struct dw_space *space, uint32_t units, size_t alignment, size_t tries,
                    dw_tag **tag);

void dw_space_give(struct dw_space *space, struct dw_pool_arena *arena, char *block);

#endif
