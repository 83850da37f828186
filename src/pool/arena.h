/* A pool's mappings, and the way from any address to the one that holds it. */
#ifndef DW_POOL_ARENA_H
#define DW_POOL_ARENA_H

#include "os/shareable.h"
#include "pool/pins.h"
#include "util/list.h"

/* Arenas start at multiples of this, so no two share a slot in the map. */
#define DW_ARENA_ALIGN (2 * DW_MIB)
#define DW_ARENA_GRAIN (64 * DW_KIB)
#define DW_ARENA_MOST (32768 * DW_MIB)

/* Blocks are made of units of DW_LINE bytes, each with a tag. The tags lie outside the arena, where
 * neither a device nor an overrun reaches them. A block's first tag is its length in units, times
 * DW_KINDS, plus its kind. So is a free block's last. All others are 0. */
enum dw_block_kind { DW_INTERIOR, DW_IN_USE, DW_IN_TCACHE, DW_FREE_BLOCK, DW_KINDS };

/* Relaxed: the pool's lock, or the hand-over of the block itself, orders a tag's changes. */
typedef _Atomic uint32_t dw_tag;

struct dw_pool_arena {
    char *base;
    size_t len;
    dw_tag *tags; /* With zeros before the first, and up to the end of its last slot. */
    /* Sequentially consistent: publishes pins to readers with no lock. */
    struct dw_pin *_Atomic pins;
    struct dw_pin *staged; /* Made by an attach that has yet to succeed. */
    struct dw_link link;
    struct dw_link empty_link; /* While it holds no block. */
    bool huge;
    struct dw_shareable shareable;
};

enum { DW_MAP_LEAF_BITS = 14, DW_MAP_ROOTS = 1 << 13 };

/* Sequentially consistent stores, acquire by readers: publishes an arena and its tags. */
struct dw_map_leaf {
    struct dw_pool_arena *_Atomic arenas[1 << DW_MAP_LEAF_BITS];
    dw_tag *_Atomic tags[1 << DW_MAP_LEAF_BITS]; /* That of each slot's first unit. */
};

/* Covers 48 bits of address, beyond which mmap() does not go unasked. Readers need no lock. */
struct dw_arena_map {
    /* Sequentially consistent stores, acquire by readers: publishes a zeroed leaf. */
    struct dw_map_leaf *_Atomic leaves[DW_MAP_ROOTS];
};

/* Takes a new arena's pages before it is pinned, or refuses it. Runs without the pool's mutex. */
struct dw_arena_filler {
    int (*fill)(const void *ctx, char *base, size_t len);
    const void *ctx;
};

struct dw_arena_plan {
    size_t len; /* A multiple of DW_ARENA_GRAIN. */
    bool huge;
    struct dw_shareable_file *file; /* It lies there, if there is one and it can. */
    const struct dw_pin *domains;
    bool evicts;                          /* See dw_pins_make(). */
    const struct dw_arena_filler *filler; /* Or NULL. */
};

int dw_arena_create(const struct dw_arena_plan *plan, struct dw_pool_arena **created);
int dw_arena_pin(const struct dw_pool_arena *arena, const struct dw_pin *domains, bool evicts,
                 struct dw_pin **made);
void dw_arena_destroy(struct dw_pool_arena *arena, bool inherited);

int dw_arena_map_add(struct dw_arena_map *map, struct dw_pool_arena *arena);
void dw_arena_map_remove(struct dw_arena_map *map, const struct dw_pool_arena *arena);
void dw_arena_map_destroy(struct dw_arena_map *map);

DW_INLINE const struct dw_map_leaf *dw_leaf_at(const struct dw_arena_map *map, uintptr_t slot)
{
    const uintptr_t root = slot >> DW_MAP_LEAF_BITS;

    /* Acquire, here and below: pairs with dw_arena_map_add(). */
    return dw_likely(root < DW_MAP_ROOTS)
               ? atomic_load_explicit(&map->leaves[root], memory_order_acquire)
               : NULL;
}

/* NULL for any other address. */
DW_INLINE struct dw_pool_arena *dw_arena_at(const struct dw_arena_map *map, const void *addr)
{
    const uintptr_t slot = (uintptr_t)addr / DW_ARENA_ALIGN;
    const struct dw_map_leaf *const leaf = dw_leaf_at(map, slot);
    struct dw_pool_arena *const arena =
        leaf ? atomic_load_explicit(&leaf->arenas[slot % DW_COUNT(leaf->arenas)],
                                    memory_order_acquire)
             : NULL;

    return arena && (uintptr_t)addr - (uintptr_t)arena->base < arena->len ? arena : NULL;
}

/* The short way to a tag. For an address outside the arenas, false or a tag that is 0. */
DW_INLINE bool dw_tag_at(const struct dw_arena_map *map, const void *addr, dw_tag **tag)
{
    const uintptr_t slot = (uintptr_t)addr / DW_ARENA_ALIGN;
    const struct dw_map_leaf *const leaf = dw_leaf_at(map, slot);
    dw_tag *const first =
        dw_likely(leaf)
            ? atomic_load_explicit(&leaf->tags[slot % DW_COUNT(leaf->tags)], memory_order_acquire)
            : NULL;

    if (dw_unlikely(!first))
        return false;
    *tag = first + (uintptr_t)addr % DW_ARENA_ALIGN / DW_LINE;
    return true;
}

DW_INLINE dw_tag *dw_tag_of(const struct dw_pool_arena *arena, const void *block)
{
    return &arena->tags[(size_t)((const char *)block - arena->base) / DW_LINE];
}

/* Relaxed: a block's holder changes its tag without the lock, while a neighbour's merge reads it.
 */
DW_INLINE uint32_t dw_tag_get(const dw_tag *tag)
{
    return atomic_load_explicit(tag, memory_order_relaxed);
}

DW_INLINE void dw_tag_set(dw_tag *tag, uint32_t units, enum dw_block_kind kind)
{
    atomic_store_explicit(tag, units * DW_KINDS + kind, memory_order_relaxed);
}

#endif
