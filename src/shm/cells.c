#include "shm/cells.h"

#include <inttypes.h>

#include "util/error.h"

/* Ranks take their cells from the node's, this many at a time. */
enum { BATCH = 256 };

static uint32_t *link_of(const struct dw_cells *cells, uint32_t number)
{
    return (uint32_t *)dw_cell(cells->node, number) + DW_LINE / sizeof(uint32_t) - 1;
}

/* In a batch's first cell. Relaxed: a rank may read it too late, but then its swap fails. */
static _Atomic uint32_t *next_batch(const struct dw_cells *cells, uint32_t number)
{
    return (_Atomic uint32_t *)link_of(cells, number) - 1;
}

static uint64_t with_top(uint64_t stack, uint32_t number)
{
    return ((stack >> 32) + 1) << 32 | number;
}

/* An owner makes the entries of all other nodes' locks on its part. If it kept them, owners that
 * are busy one after another would use up the node's. */
static void return_batch(struct dw_cells *cells)
{
    _Atomic uint64_t *const returned = &cells->node->control->cells_returned;
    const uint32_t first = cells->free[DW_ENTRY_CELL];
    uint32_t last = first;

    for (int i = 1; i < BATCH; i++)
        last = *link_of(cells, last);
    cells->free[DW_ENTRY_CELL] = *link_of(cells, last);
    cells->nfree[DW_ENTRY_CELL] -= BATCH;
    *link_of(cells, last) = 0;

    uint64_t stack = *returned;

    do
        atomic_store_explicit(next_batch(cells, first), (uint32_t)stack, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(returned, &stack, with_top(stack, first)));
}

static void take_returned_batch(struct dw_cells *cells)
{
    _Atomic uint64_t *const returned = &cells->node->control->cells_returned;

    for (uint64_t stack = *returned; (uint32_t)stack;) {
        const uint32_t first = (uint32_t)stack;
        const uint32_t next = atomic_load_explicit(next_batch(cells, first), memory_order_relaxed);

        if (atomic_compare_exchange_weak(returned, &stack, with_top(stack, next))) {
            cells->free[DW_ENTRY_CELL] = first;
            cells->nfree[DW_ENTRY_CELL] = BATCH;
            return;
        }
    }
}

static int refill(struct dw_cells *cells)
{
    const struct dw_node *const node = cells->node;

    if (!cells->left) {
        const uint64_t taken =
            atomic_fetch_add_explicit(&node->control->cells_taken, BATCH, memory_order_relaxed);

        if (taken >= node->cell_bytes / DW_LINE)
            return dw_fail(-ENOLCK,
                           "the job has used all %" PRIu64 " range locks that this node has room "
                           "for; release some views",
                           node->cell_bytes / DW_LINE);
        cells->next = (uint32_t)taken + 1;
        cells->left = BATCH;
        cells->reserved = false;
    }
    if (cells->reserved)
        return 0;

    const char *const first = dw_cell(node, cells->next);
    const int err = dw_segments_reserve_control(
        &node->segments, (uint64_t)(first - (const char *)node->control), BATCH * DW_LINE);

    cells->reserved = !err;
    return err;
}

int dw_cells_init(struct dw_cells *cells, const struct dw_node *node)
{
    *cells = (struct dw_cells){.node = node, .lock = PTHREAD_MUTEX_INITIALIZER};
    return refill(cells);
}

void dw_cells_destroy(struct dw_cells *cells)
{
    pthread_mutex_destroy(&cells->lock);
}

static int check_limit(const struct dw_cells *cells, int64_t more)
{
    if (more > 0 && cells->locks + (uint64_t)more > DW_MAX_LOCKS)
        return dw_fail(-ENOLCK,
                       "this rank holds or awaits %" PRIu64 " range locks; release some views",
                       cells->locks);
    return 0;
}

static int alloc_locked(struct dw_cells *cells, enum dw_cell_kind kind, bool counted,
                        uint32_t *number)
{
    uint32_t *const list = &cells->free[kind];
    int err = check_limit(cells, counted);

    if (!err && !*list && !cells->left && kind == DW_ENTRY_CELL)
        take_returned_batch(cells);
    if (err || (!*list && (err = refill(cells))))
        return err;
    if (*list) {
        *number = *list;
        *list = *link_of(cells, *number);
        cells->nfree[kind]--;
    } else {
        *number = cells->next++;
        cells->left--;
    }
    cells->locks += counted;
    return 0;
}

int dw_cell_alloc(struct dw_cells *cells, enum dw_cell_kind kind, bool counted, uint32_t *number)
{
    int err = dw_node_check_process(cells->node);

    if (err)
        return err;
    pthread_mutex_lock(&cells->lock);
    err = alloc_locked(cells, kind, counted, number);
    pthread_mutex_unlock(&cells->lock);
    return err;
}

void dw_cell_free(struct dw_cells *cells, enum dw_cell_kind kind, bool counted, uint32_t number)
{
    pthread_mutex_lock(&cells->lock);
    *link_of(cells, number) = cells->free[kind];
    cells->free[kind] = number;
    if (++cells->nfree[kind] == 2 * BATCH && kind == DW_ENTRY_CELL)
        return_batch(cells);
    cells->locks -= counted;
    pthread_mutex_unlock(&cells->lock);
}

int dw_cells_count_locks(struct dw_cells *cells, int64_t change)
{
    pthread_mutex_lock(&cells->lock);

    const int err = check_limit(cells, change);

    if (!err)
        cells->locks += (uint64_t)change;
    pthread_mutex_unlock(&cells->lock);
    return err;
}
