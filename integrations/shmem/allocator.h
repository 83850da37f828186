/*
 * The books of the symmetric heap, which lie outside it. They depend only on the sequence of calls,
 * never on an address, so every PE makes the same choices.
 */
#ifndef DWS_ALLOCATOR_H
#define DWS_ALLOCATOR_H

#include "segment.h"

enum {
    DWS_GRAIN = 64,  /* Sizes and offsets are multiples of it. */
    DWS_PAGE = 4096, /* The least alignment of a segment. */
};

struct dws_block {
    char *address;
    size_t size;
    struct dws_segment *segment;
    struct dws_arena *arena;
    struct dws_block *before, *after; /* Its neighbours in the segment. */
    struct dws_block *next, **link;   /* Among free blocks of like size; link is NULL if in use. */
};

/* The size of a segment that is sure to fit such a block. An alignment is a power of two. */
size_t dws_room_for(size_t size, size_t alignment);
size_t dws_segment_alignment(size_t alignment);

/* Returns the one free block that the new segment is. */
struct dws_block *dws_blocks_add(const char *call, struct dws_segment *segment, size_t alignment);
/* Forgets a segment, given its first block. */
void dws_blocks_remove(struct dws_block *first);

/* NULL if no segment has room. */
struct dws_block *dws_block_take(const char *call, size_t size, size_t alignment);
/* The block in use that starts there, or NULL. */
struct dws_block *dws_block_find(void *address);
/* In place; false if there is no room behind it. */
bool dws_block_resize(const char *call, struct dws_block *block, size_t size);
void dws_block_release(struct dws_block *block);

#endif
