/* Cache lines in the control segment that one rank allocates and every rank can reach by number.
 * They serve range locks, so the limit on a process's locks is kept here too. */
#ifndef DW_SHM_CELLS_H
#define DW_SHM_CELLS_H

#include <pthread.h>

#include "shm/node.h"

/* The rest of a process's cells are for its waits, so that an accumulate does not fail half done.
 */
#define DW_MAX_LOCKS (DW_NODE_CELL_BYTES / DW_LINE - 4096)

/* A cell is only ever reused for the same kind, since a wake-up may come after it is freed. */
enum dw_cell_kind { DW_ENTRY_CELL, DW_CLAIMANT_CELL, DW_CELL_KINDS };

struct dw_cells {
    const struct dw_node *node;
    pthread_mutex_t lock;         /* Guards the rest. Nothing else is taken while it is held. */
    uint32_t free[DW_CELL_KINDS]; /* Lists through the cells' last words; 0 ends them. */
    uint32_t nfree[DW_CELL_KINDS];
    uint32_t next; /* From this one, `left` cells have never been used. */
    uint32_t left;
    bool reserved; /* They have their pages. */
    uint64_t locks;
};

/* Not collective. Reserves the first cells, so that a first wait needs no system call for them. */
int dw_cells_init(struct dw_cells *cells, const struct dw_node *node);
void dw_cells_destroy(struct dw_cells *cells);

/* The number is neither 0 nor UINT32_MAX. A cell that is counted is one of this process's own
 * locks, and gives -ENOLCK beyond DW_MAX_LOCKS. */
int dw_cell_alloc(struct dw_cells *cells, enum dw_cell_kind kind, bool counted, uint32_t *number);
void dw_cell_free(struct dw_cells *cells, enum dw_cell_kind kind, bool counted, uint32_t number);

/* Count this process's locks whose cells are on other nodes. Taking them off cannot fail. */
int dw_cells_count_locks(struct dw_cells *cells, int64_t change);

static inline void *dw_cell(const struct dw_node *node, uint32_t number)
{
    return node->cells + (number - 1) * DW_LINE;
}

static inline uint32_t dw_cell_number(const struct dw_node *node, const void *cell)
{
    return (uint32_t)((size_t)((const char *)cell - node->cells) / DW_LINE) + 1;
}

#endif
