/* The symmetric heap, which grows and shrinks by whole segments. */
#include <stdio.h>
#include <string.h>

#include "allocator.h"
#include "ordering.h"
#include "stall.h"

#define SMALLEST_SEGMENT ((size_t)2 << 20)
/* Empty segments stay for the next allocation, up to this much. */
#define MOST_SPARE ((size_t)64 << 20)
/* Beyond any machine, and far enough below SIZE_MAX that sums do not overflow. */
#define LARGEST ((size_t)1 << 56)

/* By its slot, each segment's first block, which lasts as long as it does. */
static struct dws_block *firsts[DWS_SEGMENTS];
/* What SHMEM_SYMMETRIC_SIZE asked for; it is never given back. */
static const struct dws_segment *reserved;

static bool is_spare(const struct dws_block *first)
{
    return first && first->link && !first->after && first->segment != reserved;
}

static void give_back(const char *call, size_t slot)
{
    dws_blocks_remove(firsts[slot]);
    firsts[slot] = NULL;
    dws_segment_destroy(call, &dws_segments[slot]);
}

/* Keeps up to limit bytes of empty segments, favouring one of them. */
static void shrink(const char *call, size_t limit, size_t favourite)
{
    for (size_t i = 0; i < DWS_SEGMENTS; i++) {
        const size_t slot = (favourite + i) % DWS_SEGMENTS;

        if (!is_spare(firsts[slot]))
            continue;
        if (firsts[slot]->size <= limit)
            limit -= firsts[slot]->size;
        else
            give_back(call, slot);
    }
}

static const struct dws_segment *add_segment(const char *call, size_t size, size_t alignment)
{
    const size_t boundary = dws_segment_alignment(alignment);
    struct dws_segment *const segment =
        dws_segment_create(call, (size + boundary - 1) / boundary * boundary, boundary);

    if (segment)
        firsts[segment - dws_segments] = dws_blocks_add(call, segment, alignment);
    return segment;
}

/* A segment's pages are reserved at once, so steps grow only as the slots fill, and never beyond a
 * third of the heap. That is still geometric, and reaches terabytes. */
static size_t next_step(void)
{
    size_t total = 0;
    unsigned count = 0;

    for (size_t slot = 0; slot < DWS_SEGMENTS; slot++) {
        total += firsts[slot] ? dws_segments[slot].size : 0;
        count += firsts[slot] != NULL;
    }

    const size_t step = SMALLEST_SEGMENT << count / 2;

    if (step <= total / 3)
        return step;
    return total / 3 > SMALLEST_SEGMENT ? total / 3 : SMALLEST_SEGMENT;
}

static bool grow(const char *call, size_t room, size_t alignment, size_t wish)
{
    const size_t usual = next_step();

    for (size_t step = wish > usual ? wish : usual; step > room; step /= 2)
        if (add_segment(call, step, alignment))
            return true;
    if (add_segment(call, room, alignment))
        return true;
    shrink(call, 0, 0);
    return add_segment(call, room, alignment);
}

/* A new segment, if one is needed, has wish bytes where there is room for them. */
static struct dws_block *take(const char *call, size_t size, size_t alignment, size_t wish)
{
    if (size > LARGEST || alignment > LARGEST)
        return NULL;

    struct dws_block *const block = dws_block_take(call, size, alignment);

    if (block || !grow(call, dws_room_for(size, alignment), alignment, wish))
        return block;
    return dws_block_take(call, size, alignment);
}

static void release(const char *call, struct dws_block *block)
{
    const size_t slot = (size_t)(block->segment - dws_segments);

    dws_block_release(block);
    if (is_spare(firsts[slot]))
        shrink(call, MOST_SPARE, slot);
}

/* The barrier that these calls imply. PEs must ask for the same; where their sizes differ, all take
 * the largest, so that their heaps stay alike. */
static void agree(const char *call, const struct dws_block *block, size_t *size, size_t *alignment)
{
    const uint64_t name = block ? (uint64_t)(block->segment - dws_segments + 1) << 56 |
                                      ((uintptr_t)block->address - block->segment->base)
                                : 0;
    uint64_t terms[] = {name, ~name, *size, *alignment};

    dws_complete(call);
    dws_check(call, dowel_allreduce(dws_enter(&dws_world.group), terms, terms, 4, DOWEL_UINT64,
                                    DOWEL_MAX));
    if (terms[0] != ~terms[1])
        dws_die(call, "this PE gave address %p, and another PE a different block or none",
                block ? (void *)block->address : NULL);
    *size = terms[2];
    *alignment = terms[3];
}

static struct dws_block *allocate(const char *call, size_t size, size_t alignment)
{
    dws_require_job(call);
    if (!size || !alignment || alignment & (alignment - 1))
        return NULL;
    agree(call, NULL, &size, &alignment);
    return take(call, size, alignment, 0);
}

static void *address_of(const struct dws_block *block)
{
    return block ? block->address : NULL;
}

static struct dws_block *find(const char *call, void *address)
{
    dws_require_job(call);

    struct dws_block *const block = dws_block_find(address);

    if (!block)
        dws_die(call, "address %p is not a block of the symmetric heap, or is free already",
                address);
    return block;
}

static void deallocate(const char *call, void *address)
{
    /* A destructor may run after the exit handler has ended the job, and the heap with it. */
    if (!address || dws.exited || dws_is_ending())
        return;

    struct dws_block *const block = find(call, address);

    agree(call, block, &(size_t){0}, &(size_t){0});
    release(call, block);
}

static void *reallocate(const char *call, void *address, size_t size)
{
    if (!address)
        return address_of(allocate(call, size, 1));
    if (!size) {
        deallocate(call, address);
        return NULL;
    }

    struct dws_block *const old = find(call, address);

    agree(call, old, &size, &(size_t){0});
    if (size <= LARGEST && dws_block_resize(call, old, size))
        return address;

    /* Or a block that grows in small steps would be copied at each. */
    struct dws_block *const block = take(call, size, 1, old->size + old->size / 2);

    if (!block)
        return NULL;
    memcpy(block->address, address, old->size);
    release(call, old);
    dws_check(call, dowel_barrier(dws.world));
    return block->address;
}

void dws_heap_open(const char *call, size_t size)
{
    agree(call, NULL, &size, &(size_t){0});
    reserved = size && size <= LARGEST ? add_segment(call, size, 1) : NULL;
    if (size && !reserved && dws.pe == 0)
        fprintf(stderr,
                "OpenSHMEM: there is no room for the %zu bytes of SHMEM_SYMMETRIC_SIZE on every "
                "PE; the heap will grow as it is used\n",
                size);
}

void dws_heap_close(void)
{
    for (size_t slot = 0; slot < DWS_SEGMENTS; slot++) {
        dws_blocks_remove(firsts[slot]);
        firsts[slot] = NULL;
    }
}

DWS_DEFINE(void *, shmem_calloc, size_t count, size_t size)
{
    const struct dws_block *const block = allocate(DWS_CALL, dws_bytes(count, size), 1);

    if (!block)
        return NULL;
    memset(block->address, 0, block->size);
    dws_check(DWS_CALL, dowel_barrier(dws.world));
    return block->address;
}

DWS_DEFINE(void *, shmem_malloc_with_hints, size_t size, long hints)
{
    (void)hints;
    return address_of(allocate(DWS_CALL, size, 1));
}

/* clang-format off */
#define NAMES(MALLOC, ALIGN, REALLOC, FREE) \
    DWS_DEFINE(void *, MALLOC, size_t size) { return address_of(allocate(DWS_CALL, size, 1)); } \
    DWS_DEFINE(void *, ALIGN, size_t alignment, size_t size) \
    { return address_of(allocate(DWS_CALL, size, alignment)); } \
    DWS_DEFINE(void *, REALLOC, void *ptr, size_t size) { return reallocate(DWS_CALL, ptr, size); } \
    DWS_DEFINE(void, FREE, void *ptr) { deallocate(DWS_CALL, ptr); }

NAMES(shmem_malloc, shmem_align, shmem_realloc, shmem_free)
NAMES(shmalloc, shmemalign, shrealloc, shfree)
/* clang-format on */
