/* One rank's share of the data segments: which bytes are taken, and which have pages. A few freed
 * pages are kept, so that most blocks come and go with no system call. Not thread-safe. */
#ifndef DW_SHM_HEAP_H
#define DW_SHM_HEAP_H

#include "shm/gaps.h"
#include "shm/node.h"

/* Blocks at least this long get huge pages, where the kernel has some. */
#define DW_HUGE_PAGE (2 * DW_MIB)
#define DW_LARGE_BLOCK (2 * DW_HUGE_PAGE)

struct dw_heap {
    int fd;
    uint64_t start;

    struct dw_gaps gaps; /* There is always room for those that drops can make. */
    size_t nblocks;

    uint8_t *grains; /* The state of each grain, up to the highest that was ever backed. */
    size_t ngrains;
    bool *huge;         /* For each DW_HUGE_PAGE of those. */
    unsigned numa_node; /* Where the rank ran when it last took a block. */

    uint64_t used;
    uint64_t backed;
};

int dw_heap_init(struct dw_heap *heap, const struct dw_node *node);
void dw_heap_destroy(struct dw_heap *heap);

/* Take len bytes to replace old, which may be empty. The block starts where old does if it can; the
 * two then share bytes until one of them is dropped. */
int dw_heap_take(struct dw_heap *heap, uint64_t len, struct dw_block old, struct dw_block *block);

/* Free block, except for the bytes that it shares with kept. */
void dw_heap_drop(struct dw_heap *heap, struct dw_block block, struct dw_block kept);

/* How many bytes dw_heap_back() would ask of the system. */
uint64_t dw_heap_missing(const struct dw_heap *heap, struct dw_block block);

/* Give it pages, on the caller's NUMA node unless its policy says otherwise. If base is not NULL,
 * the block is mapped there, and the pages are huge where they can be. */
int dw_heap_back(struct dw_heap *heap, struct dw_block block, char *base);

/* How many of a block's bytes are in huge pages. */
uint64_t dw_heap_huge_bytes(const struct dw_heap *heap, struct dw_block block);

/* Zero a backed block, which is mapped at base. */
void dw_heap_zero(struct dw_heap *heap, struct dw_block block, char *base);

#endif
