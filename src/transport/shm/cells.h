/* Cache lines in the control segment that one rank allocates and every rank can reach by number. */
#ifndef DW_SHM_CELLS_H
#define DW_SHM_CELLS_H

#include <pthread.h>

#include "transport/shm/node.h"

#define DW_CELLS_PER_RANK ((uint32_t)(DW_NODE_CELL_BYTES / DW_LINE))

struct dw_cells {
    const struct dw_node *node;
    pthread_mutex_t lock; /* Guards the rest. Nothing else is taken while it is held. */
    uint32_t free;        /* A list through the cells' last words; 0 ends it. */
    uint32_t carved;
    uint32_t used;
};

/* Not collective. Reserves the first cells, so that a first wait needs no system call for them. */
int dw_cells_init(struct dw_cells *cells, const struct dw_node *node);
void dw_cells_destroy(struct dw_cells *cells);

/* The number is neither 0 nor UINT32_MAX. Gives -ENOLCK rather than leave fewer than spare. */
int dw_cell_alloc(struct dw_cells *cells, uint32_t spare, uint32_t *number);
void dw_cell_free(struct dw_cells *cells, uint32_t number);

static inline void *dw_cell(const struct dw_node *node, uint32_t number)
{
    return node->cells + (number - 1) * DW_LINE;
}

#endif
