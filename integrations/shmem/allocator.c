/* Free blocks are in lists by size, and those in use in a tree by address. */
#include "allocator.h"

#include <search.h>
#include <stdlib.h>

enum {
    STEPS = 4, /* Lists for each power of two. */
    LISTS = 64 * STEPS,
    TRIES = 8, /* In a list where not every block is sure to fit. */
};

/* The segments of one alignment. Above a page, their blocks are all multiples of it. */
struct dws_arena {
    struct dws_block *lists[LISTS];
};

static struct dws_arena arenas[64];
static void *in_use;

size_t dws_segment_alignment(size_t alignment)
{
    return alignment > DWS_PAGE ? alignment : DWS_PAGE;
}

static struct dws_arena *arena_for(size_t alignment)
{
    return &arenas[__builtin_ctzll(dws_segment_alignment(alignment))];
}

static size_t round_size(const struct dws_arena *arena, size_t size)
{
    const size_t alignment = (size_t)1 << (arena - arenas);
    const size_t grain = alignment > DWS_PAGE ? alignment : DWS_GRAIN;

    return (size + grain - 1) / grain * grain;
}

size_t dws_room_for(size_t size, size_t alignment)
{
    const size_t slack = alignment > DWS_GRAIN && alignment <= DWS_PAGE ? alignment - DWS_GRAIN : 0;

    return round_size(arena_for(alignment), size) + slack;
}

static size_t list_for(size_t size)
{
    const size_t power = (size_t)(63 - __builtin_clzll(size));

    return power * STEPS + (size >> (power - 2)) % STEPS;
}

static void enlist(struct dws_block *block)
{
    block->link = &block->arena->lists[list_for(block->size)];
    block->next = *block->link;
    if (block->next)
        block->next->link = &block->next;
    *block->link = block;
}

static void delist(struct dws_block *block)
{
    *block->link = block->next;
    if (block->next)
        block->next->link = block->link;
    block->link = NULL;
}

/* Returns the rest, which is in no list. */
static struct dws_block *split(const char *call, struct dws_block *block, size_t size)
{
    struct dws_block *const rest = dws_calloc(call, 1, sizeof(*rest));

    *rest = (struct dws_block){.address = block->address + size,
                               .size = block->size - size,
                               .segment = block->segment,
                               .arena = block->arena,
                               .before = block,
                               .after = block->after};
    if (rest->after)
        rest->after->before = rest;
    block->after = rest;
    block->size = size;
    return rest;
}

/* Neither is in a list. */
static void absorb_next(struct dws_block *block)
{
    struct dws_block *const next = block->after;

    block->size += next->size;
    block->after = next->after;
    if (block->after)
        block->after->before = block;
    free(next);
}

static void absorb_next_if_free(struct dws_block *block)
{
    if (block->after && block->after->link) {
        delist(block->after);
        absorb_next(block);
    }
}

static void trim(const char *call, struct dws_block *block, size_t size)
{
    if (block->size > size)
        enlist(split(call, block, size));
}

static int compare(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const struct dws_block *)left)->address;
    const uintptr_t b = (uintptr_t)((const struct dws_block *)right)->address;

    return (a > b) - (a < b);
}

struct dws_block *dws_blocks_add(const char *call, struct dws_segment *segment, size_t alignment)
{
    struct dws_block *const block = dws_calloc(call, 1, sizeof(*block));

    block->address = segment->parts[dws.pe].bytes;
    block->size = segment->size;
    block->segment = segment;
    block->arena = arena_for(alignment);
    enlist(block);
    return block;
}

void dws_blocks_remove(struct dws_block *first)
{
    for (struct dws_block *block = first, *after; block; block = after) {
        after = block->after;
        if (block->link)
            delist(block);
        else
            tdelete(block, &in_use, compare);
        free(block);
    }
}

static struct dws_block *find_free(const struct dws_arena *arena, size_t room)
{
    for (size_t list = list_for(room); list < LISTS; list++) {
        struct dws_block *block = arena->lists[list];

        for (int i = 0; block && i < TRIES; i++, block = block->next)
            if (block->size >= room)
                return block;
    }
    return NULL;
}

struct dws_block *dws_block_take(const char *call, size_t size, size_t alignment)
{
    struct dws_block *block = find_free(arena_for(alignment), dws_room_for(size, alignment));

    if (!block)
        return NULL;
    delist(block);

    /* The same on every PE, since the segment is aligned at least as well. */
    const size_t gap = -(uintptr_t)block->address % alignment;

    if (gap) {
        block = split(call, block, gap);
        enlist(block->before);
    }
    trim(call, block, round_size(block->arena, size));
    if (!tsearch(block, &in_use, compare))
        dws_die(call, "there is no memory left for the books of the heap");
    return block;
}

struct dws_block *dws_block_find(void *address)
{
    struct dws_block *const *const found =
        tfind(&(struct dws_block){.address = address}, &in_use, compare);

    return found ? *found : NULL;
}

bool dws_block_resize(const char *call, struct dws_block *block, size_t size)
{
    const size_t behind = block->after && block->after->link ? block->after->size : 0;

    size = round_size(block->arena, size);
    if (size > block->size + behind)
        return false;
    absorb_next_if_free(block);
    trim(call, block, size);
    return true;
}

void dws_block_release(struct dws_block *block)
{
    tdelete(block, &in_use, compare);
    absorb_next_if_free(block);
    if (block->before && block->before->link) {
        block = block->before;
        delist(block);
        absorb_next(block);
    }
    enlist(block);
}
