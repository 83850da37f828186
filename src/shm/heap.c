#include "shm/heap.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/error.h"

/* Pages come and go in grains, which are whole pages on every machine. */
#define GRAIN (64 * DW_KIB)
#define KEPT_BYTES (4 * DW_MIB)
#define GRAINS_PER_HUGE_PAGE (DW_HUGE_PAGE / GRAIN)
#define COLLAPSED_AT_ONCE (32 * DW_MIB)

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
    return dw_gaps_reserve(&heap->gaps, heap->nblocks + 3);
}

int dw_heap_init(struct dw_heap *heap, const struct dw_node *node)
{
    *heap = (struct dw_heap){.fd = dw_segments_heap_fd(&node->segments, node->rank),
                             .start = dw_segments_heap_start(&node->segments, node->rank)};

    const int err = ensure_gap_capacity(heap);

    if (!err)
        dw_gaps_add(&heap->gaps, (struct dw_block){0, DW_NODE_HEAP_BYTES});
    return err;
}

void dw_heap_destroy(struct dw_heap *heap)
{
    dw_gaps_destroy(&heap->gaps);
    free(heap->grains);
    free(heap->huge);
}

static void take_from_gap(struct dw_heap *heap, uint64_t at, uint64_t len)
{
    dw_gaps_take(&heap->gaps, (struct dw_block){at, len});
    heap->used += len;
}

static bool extend(struct dw_heap *heap, struct dw_block old, uint64_t len)
{
    if (len <= old.len)
        return true;

    const struct dw_block next = dw_gaps_next(&heap->gaps, end_of(old));

    if (next.at != end_of(old) || next.len < len - old.len)
        return false;
    take_from_gap(heap, next.at, len - old.len);
    return true;
}

static bool punch_pages(struct dw_heap *heap, size_t first, size_t end)
{
    for (size_t i = first / GRAINS_PER_HUGE_PAGE; i * GRAINS_PER_HUGE_PAGE < end; i++)
        heap->huge[i] = false;
    return fallocate(heap->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     (off_t)(heap->start + first * GRAIN), (off_t)((end - first) * GRAIN)) == 0;
}

/* Give the system the grains that lie wholly in a free range. */
static void punch(struct dw_heap *heap, struct dw_block gap)
{
    const size_t limit = dw_min(end_of(gap) / GRAIN, heap->ngrains);

    for (size_t first = grains_below(gap.at), end; first < limit; first = end) {
        end = run_end(heap, first, limit);
        if (heap->grains[first] != HOLE && punch_pages(heap, first, end)) {
            memset(&heap->grains[first], HOLE, end - first);
            heap->backed -= (end - first) * GRAIN;
        }
    }
}

/* Kept pages would be far from a rank that has moved, as one does that binds itself late. */
static void follow_owner(struct dw_heap *heap)
{
    unsigned numa_node;

    if (getcpu(NULL, &numa_node) || numa_node == heap->numa_node)
        return;
    heap->numa_node = numa_node;
    for (struct dw_block gap = dw_gaps_next(&heap->gaps, 0); gap.len;
         gap = dw_gaps_next(&heap->gaps, dw_round_up(end_of(gap), GRAIN)))
        punch(heap, gap);
}

int dw_heap_take(struct dw_heap *heap, uint64_t len, struct dw_block old, struct dw_block *block)
{
    const int err = ensure_gap_capacity(heap);
    uint64_t at = old.at;

    if (err)
        return err;
    follow_owner(heap);
    if (len && !(old.len && extend(heap, old, len))) {
        const struct dw_block gap = dw_gaps_first_fit(&heap->gaps, len);

        if (!gap.len)
            return dw_fail(-ENOMEM, "no range of %" PRIu64 " bytes is free", len);
        at = gap.at;
        take_from_gap(heap, at, len);
    }
    heap->nblocks += len != 0;
    *block = (struct dw_block){at, len};
    return 0;
}

void dw_heap_drop(struct dw_heap *heap, struct dw_block block, struct dw_block kept)
{
    const uint64_t shared = block.at == kept.at ? dw_min(block.len, kept.len) : 0;
    const struct dw_block freed = {block.at + shared, block.len - shared};

    heap->nblocks -= block.len != 0;
    if (!freed.len)
        return;
    heap->used -= freed.len;

    const struct dw_block gap = dw_gaps_add(&heap->gaps, freed);
    /* Kept grains lie near, and the gap may be far longer. */
    const uint64_t from = dw_max(gap.at, freed.at - dw_min(freed.at, 2 * KEPT_BYTES));
    const uint64_t to = dw_min(end_of(gap), end_of(freed) + 2 * KEPT_BYTES);

    if (heap->backed > heap->used + KEPT_BYTES)
        punch(heap, (struct dw_block){from, to - from});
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

    count = dw_round_up(count + count / 4, GRAINS_PER_HUGE_PAGE);

    bool *const huge = realloc(heap->huge, count / GRAINS_PER_HUGE_PAGE);
    uint8_t *const grains = huge ? realloc(heap->grains, count) : NULL;

    if (huge)
        heap->huge = huge;
    if (!grains)
        return dw_fail_alloc("the map of shared memory");
    memset(huge + heap->ngrains / GRAINS_PER_HUGE_PAGE, false,
           (count - heap->ngrains) / GRAINS_PER_HUGE_PAGE);
    memset(grains + heap->ngrains, HOLE, count - heap->ngrains);
    heap->grains = grains;
    heap->ngrains = count;
    return 0;
}

/* Most systems give shared memory no huge pages at a fault, but Linux 6.1 and later make one on
 * request from a range that has a page. `address` maps the hole. What fails is left to small pages.
 */
static void fill_with_huge_pages(struct dw_heap *heap, struct dw_block hole, char *address)
{
    const uint64_t page = 4 * DW_KIB;
    const uint64_t end = dw_round_down(end_of(hole), DW_HUGE_PAGE);
    uint64_t at = dw_round_up(hole.at, DW_HUGE_PAGE);

    /* The segment must be long enough for the faults. */
    if (at >= end || (uint64_t)getpagesize() != page ||
        fallocate(heap->fd, 0, (off_t)(heap->start + end_of(hole) - page), (off_t)page))
        return;
    for (; at < end; at += COLLAPSED_AT_ONCE) {
        const uint64_t len = dw_min(end - at, COLLAPSED_AT_ONCE);
        char *const first = address + (at - hole.at);

        for (uint64_t i = 0; i < len; i += DW_HUGE_PAGE)
            madvise(first + i, page, MADV_POPULATE_WRITE);
        if (madvise(first, len, MADV_COLLAPSE) == 0)
            memset(&heap->huge[at / DW_HUGE_PAGE], true, len / DW_HUGE_PAGE);
        else if (errno != EAGAIN && errno != EINVAL)
            return;
    }
}

/* The limit counts from the start of the heap, wherever that is in its segment. */
static int fill_hole(struct dw_heap *heap, struct dw_block hole, char *address)
{
    int err = dw_segment_check_limit(end_of(hole));

    if (err)
        return err;
    if (address)
        fill_with_huge_pages(heap, hole, address);
    err = dw_segment_fill(heap->fd, heap->start + hole.at, hole.len);
    if (err) {
        punch_pages(heap, hole.at / GRAIN, end_of(hole) / GRAIN);
        return err;
    }
    memset(&heap->grains[hole.at / GRAIN], FRESH, hole.len / GRAIN);
    heap->backed += hole.len;
    return 0;
}

int dw_heap_back(struct dw_heap *heap, struct dw_block block, char *base)
{
    const size_t limit = block.len ? grains_below(end_of(block)) : 0;
    int err = ensure_grains(heap, limit);

    for (size_t first = block.at / GRAIN, end; !err && first < limit; first = end) {
        end = run_end(heap, first, limit);
        if (heap->grains[first] == HOLE)
            err = fill_hole(heap, (struct dw_block){first * GRAIN, (end - first) * GRAIN},
                            base ? base + (ptrdiff_t)(first * GRAIN - block.at) : NULL);
    }
    return err;
}

uint64_t dw_heap_huge_bytes(const struct dw_heap *heap, struct dw_block block)
{
    uint64_t bytes = 0;

    for (uint64_t at = dw_round_up(block.at, DW_HUGE_PAGE); at + DW_HUGE_PAGE <= end_of(block);
         at += DW_HUGE_PAGE)
        bytes += heap->huge[at / DW_HUGE_PAGE] ? DW_HUGE_PAGE : 0;
    return bytes;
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
