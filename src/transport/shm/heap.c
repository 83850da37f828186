#include "transport/shm/heap.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* Pages come and go in grains, which are whole pages on every machine. */
#define GRAIN (64 * DW_KIB)
#define KEPT_BYTES (4 * DW_MIB)

enum grain_state { HOLE, FRESH, DIRTY };

static uint64_t end_of(struct dw_block block)
{
    return block.at + block.len;
}

static size_t grains_below(uint64_t end)
{
    return dw_round_up(end, GRAIN) / GRAIN;
}

/* Where the run of grains in the same state as `first` stops. */
static size_t run_end(const struct dw_heap *heap, size_t first, size_t limit)
{
    size_t end = first + 1;

    while (end < limit && heap->grains[end] == heap->grains[first])
        end++;
    return end;
}

static int ensure_gap_capacity(struct dw_heap *heap)
{
    const size_t capacity = 2 * heap->nblocks + 16;

    if (heap->capacity >= heap->nblocks + 3)
        return 0;

    struct dw_block *const gaps = reallocarray(heap->gaps, capacity, sizeof(*gaps));

    if (!gaps)
        return dw_fail_alloc("the list of free shared memory");
    heap->gaps = gaps;
    heap->capacity = capacity;
    return 0;
}

int dw_heap_init(struct dw_heap *heap, const struct dw_node *node)
{
    *heap = (struct dw_heap){.fd = dw_node_heap_fd(node, node->rank),
                             .start = dw_node_heap_start(node->rank)};

    const int err = ensure_gap_capacity(heap);

    if (!err)
        heap->gaps[heap->ngaps++] = (struct dw_block){0, DW_NODE_HEAP_BYTES};
    return err;
}

void dw_heap_destroy(struct dw_heap *heap)
{
    free(heap->gaps);
    free(heap->grains);
}

/* The index of the first gap that starts at or after `at`. */
static size_t gap_from(const struct dw_heap *heap, uint64_t at)
{
    size_t low = 0;
    size_t high = heap->ngaps;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (heap->gaps[middle].at < at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void remove_gap(struct dw_heap *heap, size_t index)
{
    heap->ngaps--;
    memmove(&heap->gaps[index], &heap->gaps[index + 1],
            (heap->ngaps - index) * sizeof(*heap->gaps));
}

static void take_from_gap(struct dw_heap *heap, size_t index, uint64_t len)
{
    heap->gaps[index].at += len;
    heap->gaps[index].len -= len;
    heap->used += len;
    if (!heap->gaps[index].len)
        remove_gap(heap, index);
}

static bool extend(struct dw_heap *heap, struct dw_block old, uint64_t len)
{
    if (len <= old.len)
        return true;

    const size_t next = gap_from(heap, end_of(old));

    if (next == heap->ngaps || heap->gaps[next].at != end_of(old) ||
        heap->gaps[next].len < len - old.len)
        return false;
    take_from_gap(heap, next, len - old.len);
    return true;
}

int dw_heap_take(struct dw_heap *heap, uint64_t len, struct dw_block old, struct dw_block *block)
{
    const int err = ensure_gap_capacity(heap);
    uint64_t at = old.at;

    if (err)
        return err;
    if (len && !(old.len && extend(heap, old, len))) {
        size_t index = 0;

        while (index < heap->ngaps && heap->gaps[index].len < len)
            index++;
        if (index == heap->ngaps)
            return dw_fail(-ENOMEM, "no range of %" PRIu64 " bytes is free", len);
        at = heap->gaps[index].at;
        take_from_gap(heap, index, len);
    }
    heap->nblocks += len != 0;
    *block = (struct dw_block){at, len};
    return 0;
}

/* Returns the gap that the freed bytes became part of. */
static struct dw_block add_gap(struct dw_heap *heap, struct dw_block freed)
{
    size_t index = gap_from(heap, freed.at);

    if (index < heap->ngaps && heap->gaps[index].at == end_of(freed)) {
        freed.len += heap->gaps[index].len;
        remove_gap(heap, index);
    }
    if (index > 0 && end_of(heap->gaps[index - 1]) == freed.at) {
        heap->gaps[--index].len += freed.len;
    } else {
        memmove(&heap->gaps[index + 1], &heap->gaps[index],
                (heap->ngaps++ - index) * sizeof(*heap->gaps));
        heap->gaps[index] = freed;
    }
    return heap->gaps[index];
}

/* Give the system the grains that lie wholly in a gap. */
static void punch(struct dw_heap *heap, struct dw_block gap)
{
    const size_t limit = dw_min(end_of(gap) / GRAIN, heap->ngrains);

    for (size_t first = grains_below(gap.at), end; first < limit; first = end) {
        end = run_end(heap, first, limit);
        if (heap->grains[first] != HOLE &&
            fallocate(heap->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)(heap->start + first * GRAIN), (off_t)((end - first) * GRAIN)) == 0) {
            memset(&heap->grains[first], HOLE, end - first);
            heap->backed -= (end - first) * GRAIN;
        }
    }
}

void dw_heap_drop(struct dw_heap *heap, struct dw_block block, struct dw_block kept)
{
    const uint64_t shared = block.at == kept.at ? dw_min(block.len, kept.len) : 0;
    const struct dw_block freed = {block.at + shared, block.len - shared};

    heap->nblocks -= block.len != 0;
    if (!freed.len)
        return;
    heap->used -= freed.len;

    const struct dw_block gap = add_gap(heap, freed);

    if (heap->backed > heap->used + KEPT_BYTES)
        punch(heap, gap);
}

uint64_t dw_heap_missing(const struct dw_heap *heap, struct dw_block block)
{
    const size_t first = block.at / GRAIN;
    const size_t end = block.len ? grains_below(end_of(block)) : first;
    size_t missing = end - first;

    for (size_t grain = first; grain < dw_min(end, heap->ngrains); grain++)
        missing -= heap->grains[grain] != HOLE;
    return missing * GRAIN;
}

static int ensure_grains(struct dw_heap *heap, size_t count)
{
    if (count <= heap->ngrains)
        return 0;

    uint8_t *const grains = realloc(heap->grains, count);

    if (!grains)
        return dw_fail_alloc("the map of shared memory");
    memset(grains + heap->ngrains, HOLE, count - heap->ngrains);
    heap->grains = grains;
    heap->ngrains = count;
    return 0;
}

int dw_heap_back(struct dw_heap *heap, struct dw_block block)
{
    const size_t limit = block.len ? grains_below(end_of(block)) : 0;
    int err = ensure_grains(heap, limit);

    for (size_t first = block.at / GRAIN, end; !err && first < limit; first = end) {
        const uint64_t at = heap->start + first * GRAIN;

        end = run_end(heap, first, limit);
        if (heap->grains[first] != HOLE)
            continue;

        const uint64_t len = (end - first) * GRAIN;

        err = dw_segment_reserve(heap->fd, at, len);
        if (err) {
            fallocate(heap->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at, (off_t)len);
        } else {
            memset(&heap->grains[first], FRESH, end - first);
            heap->backed += len;
        }
    }
    return err;
}

void dw_heap_zero(struct dw_heap *heap, struct dw_block block, char *base)
{
    const size_t limit = block.len ? grains_below(end_of(block)) : 0;

    for (size_t first = block.at / GRAIN, end; first < limit; first = end) {
        end = run_end(heap, first, limit);

        const uint64_t from = dw_max(first * GRAIN, block.at);
        const uint64_t to = dw_min(end * GRAIN, end_of(block));
        char *const address = base + (from - block.at);

        /* Fresh pages are zero already. Mapping them in one call is faster than a fault each, and
         * lets the other ranks' faults map many pages at once. Old kernels refuse, harmlessly. */
        if (heap->grains[first] == FRESH)
            madvise(address - from % GRAIN, (end - first) * GRAIN, MADV_POPULATE_WRITE);
        else
            memset(address, 0, to - from);
        memset(&heap->grains[first], DIRTY, end - first);
    }
}
