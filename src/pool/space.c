#include "pool/space.h"

static uint32_t list_for(uint32_t units)
{
    return dw_class_of(units + 1) - 1;
}

static void mark_free(struct dw_space *space, struct dw_pool_arena *arena, char *block,
                      uint32_t units)
{
    struct dw_free_block *const free_block = (void *)block;
    const uint32_t list = list_for(units);
    dw_tag *const tag = dw_tag_of(arena, block);

    dw_tag_set(tag, units, DW_FREE_BLOCK);
    dw_tag_set(tag + units - 1, units, DW_FREE_BLOCK);
    *free_block = (struct dw_free_block){space->lists[list], &space->lists[list], arena};
    if (free_block->next)
        free_block->next->link = &free_block->next;
    space->lists[list] = free_block;
    space->nonempty[list / 64] |= (uint64_t)1 << list % 64;
    if (units == arena->len / DW_LINE) {
        dw_list_append(&space->empty, &arena->empty_link);
        space->empty_bytes += arena->len;
    }
}

/* Returns its units. */
static uint32_t unmark(struct dw_space *space, struct dw_free_block *free_block)
{
    dw_tag *const tag = dw_tag_of(free_block->arena, free_block);
    const uint32_t units = dw_tag_get(tag) / DW_KINDS;
    const uint32_t list = list_for(units);

    dw_tag_set(tag, 0, DW_INTERIOR);
    dw_tag_set(tag + units - 1, 0, DW_INTERIOR);
    *free_block->link = free_block->next;
    if (free_block->next)
        free_block->next->link = free_block->link;
    if (!space->lists[list])
        space->nonempty[list / 64] &= ~((uint64_t)1 << list % 64);
    if (units == free_block->arena->len / DW_LINE) {
        dw_list_remove(&free_block->arena->empty_link);
        space->empty_bytes -= free_block->arena->len;
    }
    return units;
}

void dw_space_add(struct dw_space *space, struct dw_pool_arena *arena)
{
    mark_free(space, arena, arena->base, (uint32_t)(arena->len / DW_LINE));
}

struct dw_pool_arena *dw_space_remove_empty(struct dw_space *space)
{
    struct dw_pool_arena *const arena =
        DW_CONTAINER(space->empty.next, struct dw_pool_arena, empty_link);

    unmark(space, (void *)arena->base);
    return arena;
}

static uint32_t units_to_skip(const void *block, size_t alignment)
{
    return (uint32_t)((-(uintptr_t)block & (alignment - 1)) / DW_LINE);
}

static struct dw_free_block *first_from(const struct dw_space *space, uint32_t list)
{
    for (uint32_t word = list / 64; word < DW_COUNT(space->nonempty); word++) {
        const uint64_t bits =
            space->nonempty[word] & (word == list / 64 ? UINT64_MAX << list % 64 : UINT64_MAX);

        if (bits)
            return space->lists[64 * word + (uint32_t)__builtin_ctzll(bits)];
    }
    return NULL;
}

static struct dw_free_block *find_free(const struct dw_space *space, uint32_t units,
                                       size_t alignment, size_t tries)
{
    const uint32_t sure = dw_class_of(units + (uint32_t)(alignment / DW_LINE) - 1);
    struct dw_free_block *free_block = first_from(space, sure);

    /* Before the pool grows, try the blocks that may or may not do. */
    for (uint32_t list = list_for(units); !free_block && list < sure; list++) {
        size_t left = tries;

        free_block = space->lists[list];
        while (free_block && dw_tag_get(dw_tag_of(free_block->arena, free_block)) / DW_KINDS <
                                 units_to_skip(free_block, alignment) + units)
            free_block = --left ? free_block->next : NULL;
    }
    return free_block;
}

char *dw_space_take(struct dw_space *space, uint32_t units, size_t alignment, size_t tries,
                    dw_tag **tag)
{
    struct dw_free_block *const free_block = find_free(space, units, alignment, tries);

    if (!free_block)
        return NULL;

    struct dw_pool_arena *const arena = free_block->arena;
    const uint32_t skip = units_to_skip(free_block, alignment);
    const uint32_t rest = unmark(space, free_block) - skip - units;
    char *const block = (char *)free_block + skip * DW_LINE;

    if (skip)
        mark_free(space, arena, (char *)free_block, skip);
    if (rest)
        mark_free(space, arena, block + units * DW_LINE, rest);
    *tag = dw_tag_of(arena, block);
    dw_tag_set(*tag, units, DW_IN_USE);
    space->taken_bytes += units * DW_LINE;
    space->most_taken_bytes = dw_max(space->most_taken_bytes, space->taken_bytes);
    return block;
}

void dw_space_give(struct dw_space *space, struct dw_pool_arena *arena, char *block)
{
    dw_tag *const tag = dw_tag_of(arena, block);
    uint32_t units = dw_tag_get(tag) / DW_KINDS;
    const uint32_t before = dw_tag_get(tag - 1);

    space->taken_bytes -= units * DW_LINE;
    dw_tag_set(tag, 0, DW_INTERIOR);
    if (dw_tag_get(tag + units) % DW_KINDS == DW_FREE_BLOCK)
        units += unmark(space, (void *)(block + units * DW_LINE));
    if (before % DW_KINDS == DW_FREE_BLOCK) {
        block -= before / DW_KINDS * DW_LINE;
        units += unmark(space, (void *)block);
    }
    mark_free(space, arena, block, units);
}
