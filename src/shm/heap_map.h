/* This process's mappings of the ranks' heaps. Each is large, serves many blocks, and outlives
 * them. Not thread-safe. */
#ifndef DW_SHM_HEAP_MAP_H
#define DW_SHM_HEAP_MAP_H

#include "shm/heap.h"

struct dw_heap_map;

struct dw_heap_maps {
    const struct dw_node *node;
    struct dw_heap_map **of_rank; /* A list for each rank. */
};

int dw_heap_maps_init(struct dw_heap_maps *maps, const struct dw_node *node);
void dw_heap_maps_destroy(struct dw_heap_maps *maps);

/* Find a rank's block, which is not empty, in this process. */
int dw_heap_maps_get(struct dw_heap_maps *maps, int rank, struct dw_block block, char **address);

/* Where all of the node's processes ask to have a block, or NULL. Each may get another address. */
char *dw_heap_maps_preferred(const struct dw_heap_maps *maps, int rank, struct dw_block block);

/* address is any byte of a block that dw_heap_maps_get() found. */
void dw_heap_maps_put(struct dw_heap_maps *maps, int rank, const char *address);

#endif
