#include "transport/shm/cells.h"

#include "base/error.h"

enum { BATCH = 256 };

static uint32_t *link_of(const struct dw_cells *cells, uint32_t number)
{
    return (uint32_t *)dw_cell(cells->node, number) + DW_LINE / sizeof(uint32_t) - 1;
}

static uint32_t next_uncarved(const struct dw_cells *cells)
{
    return (uint32_t)cells->node->rank * DW_CELLS_PER_RANK + cells->carved + 1;
}

static int reserve_batch(const struct dw_cells *cells)
{
    const struct dw_node *const node = cells->node;
    const char *const first = dw_cell(node, next_uncarved(cells));

    return dw_segment_reserve(node->fds[0], (uint64_t)(first - (const char *)node->control),
                              BATCH * DW_LINE);
}

int dw_cells_init(struct dw_cells *cells, const struct dw_node *node)
{
    *cells = (struct dw_cells){.node = node, .lock = PTHREAD_MUTEX_INITIALIZER};
    return reserve_batch(cells);
}

void dw_cells_destroy(struct dw_cells *cells)
{
    pthread_mutex_destroy(&cells->lock);
}

static int alloc_locked(struct dw_cells *cells, uint32_t spare, uint32_t *number)
{
    if (cells->used + spare >= DW_CELLS_PER_RANK)
        return dw_fail(-ENOLCK, "this rank holds or awaits %u range locks; release some views",
                       cells->used);
    if (cells->free) {
        *number = cells->free;
        cells->free = *link_of(cells, *number);
    } else {
        const int err = cells->carved && cells->carved % BATCH == 0 ? reserve_batch(cells) : 0;

        if (err)
            return err;
        *number = next_uncarved(cells);
        cells->carved++;
    }
    cells->used++;
    return 0;
}

int dw_cell_alloc(struct dw_cells *cells, uint32_t spare, uint32_t *number)
{
    int err = dw_node_check_process(cells->node);

    if (err)
        return err;
    pthread_mutex_lock(&cells->lock);
    err = alloc_locked(cells, spare, number);
    pthread_mutex_unlock(&cells->lock);
    return err;
}

void dw_cell_free(struct dw_cells *cells, uint32_t number)
{
    pthread_mutex_lock(&cells->lock);
    *link_of(cells, number) = cells->free;
    cells->free = number;
    cells->used--;
    pthread_mutex_unlock(&cells->lock);
}
