#include "pool/space.h"

static uint32_t list_for(uint32_t units)
{
    return dw_class_of(units + 1) - 1;
}

static void mark_vacant(struct dw_space *space, struct dw_pool_arena *arena, char *block,
                        uint32_t units)
{
    struct dw_vacancy *const vacancy = (void *)block;
    const uint32_t list = list_for(units);
    dw_tag *const tag = dw_tag_of(arena, block);

    dw_tag_set(tag, units, DW_VACANT);
    dw_tag_set(tag + units - 1, units, DW_VACANT);
    *vacancy = (struct dw_vacancy){space->lists[list], &space->lists[list], arena};
    if (vacancy->next)
        vacancy->next->link = &vacancy->next;
    space->lists[list] = vacancy;
    space->stocked[list / 64] |= (uint64_t)1 << list % 64;
}

/* Returns its units. */
static uint32_t unmark(struct dw_space *space, struct dw_vacancy *vacancy)
{
    dw_tag *const tag = dw_tag_of(vacancy->arena, vacancy);
    const uint32_t units = dw_tag_get(tag) / DW_KINDS;
    const uint32_t list = list_for(units);

    dw_tag_set(tag, 0, DW_INTERIOR);
    dw_tag_set(tag + units - 1, 0, DW_INTERIOR);
    *vacancy->link = vacancy->next;
    if (vacancy->next)
        vacancy->next->link = vacancy->link;
    if (!space->lists[list])
        space->stocked[list / 64] &= ~((uint64_t)1 << list % 64);
    return units;
}

void dw_space_add(struct dw_space *space, struct dw_pool_arena *arena)
{
    mark_vacant(space, arena, arena->base, (uint32_t)(arena->len / DW_LINE));
}

bool dw_space_remove(struct dw_space *space, struct dw_pool_arena *arena)
{
    const bool empty = dw_tag_get(arena->tags) == arena->len / DW_LINE * DW_KINDS + DW_VACANT;

    if (empty)
        unmark(space, (void *)arena->base);
    return empty;
}

static uint32_t units_to_skip(const void *block, size_t alignment)
{
    return (uint32_t)((-(uintptr_t)block & (alignment - 1)) / DW_LINE);
}

static struct dw_vacancy *first_from(const struct dw_space *space, uint32_t list)
{
    for (uint32_t word = list / 64; word < DW_COUNT(space->stocked); word++) {
        const uint64_t bits =
            space->stocked[word] & (word == list / 64 ? UINT64_MAX << list % 64 : UINT64_MAX);

        if (bits)
            return space->lists[64 * word + (uint32_t)__builtin_ctzll(bits)];
    }
    return NULL;
}

static struct dw_vacancy *find_vacancy(const struct dw_space *space, uint32_t units,
                                       size_t alignment)
{
    const uint32_t sure = dw_class_of(units + (uint32_t)(alignment / DW_LINE) - 1);
    struct dw_vacancy *vacancy = first_from(space, sure);

    /* Before the pool grows, try the blocks that may or may not do. */
    for (uint32_t list = list_for(units); !vacancy && list < sure; list++) {
        vacancy = space->lists[list];
        while (vacancy && dw_tag_get(dw_tag_of(vacancy->arena, vacancy)) / DW_KINDS <
                              units_to_skip(vacancy, alignment) + units)
            vacancy = vacancy->next;
    }
    return vacancy;
}

char *dw_space_take(struct dw_space *space, uint32_t units, size_t alignment, dw_tag **tag)
{
    struct dw_vacancy *const vacancy = find_vacancy(space, units, alignment);

    if (!vacancy)
        return NULL;

    struct dw_pool_arena *const arena = vacancy->arena;
    const uint32_t skip = units_to_skip(vacancy, alignment);
    const uint32_t rest = unmark(space, vacancy) - skip - units;
    char *const block = (char *)vacancy + skip * DW_LINE;

    if (skip)
        mark_vacant(space, arena, (char *)vacancy, skip);
    if (rest)
        mark_vacant(space, arena, block + units * DW_LINE, rest);
    *tag = dw_tag_of(arena, block);
    dw_tag_set(*tag, units, DW_IN_USE);
    space->taken_bytes += units * DW_LINE;
    return block;
}

void dw_space_give(struct dw_space *space, struct dw_pool_arena *arena, char *block)
{
    dw_tag *const tag = dw_tag_of(arena, block);
    uint32_t units = dw_tag_get(tag) / DW_KINDS;
    const uint32_t before = dw_tag_get(tag - 1);

    space->taken_bytes -= units * DW_LINE;
    dw_tag_set(tag, 0, DW_INTERIOR);
    if (dw_tag_get(tag + units) % DW_KINDS == DW_VACANT)
        units += unmark(space, (void *)(block + units * DW_LINE));
    if (before % DW_KINDS == DW_VACANT) {
        block -= before / DW_KINDS * DW_LINE;
        units += unmark(space, (void *)block);
    }
    mark_vacant(space, arena, block, units);
}
