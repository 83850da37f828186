/* This process's mappings of the ranks' heaps. An arena is one large mapping that serves many
 * blocks, and outlives them. Not thread-safe. */
#ifndef DW_SHM_ARENAS_H
#define DW_SHM_ARENAS_H

#include "transport/shm/heap.h"

struct dw_arena;

struct dw_arenas {
    const struct dw_node *node;
    struct dw_arena **of_rank; /* A list for each rank. */
};

int dw_arenas_init(struct dw_arenas *arenas, const struct dw_node *node);
void dw_arenas_destroy(struct dw_arenas *arenas);

/* Find a rank's block, which is not empty, in this process. */
int dw_arenas_map(struct dw_arenas *arenas, int rank, struct dw_block block, char **address);

/* address is any byte of a block that dw_arenas_map() found. */
void dw_arenas_unmap(struct dw_arenas *arenas, int rank, const char *address);

#endif
