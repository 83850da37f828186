#include "job/tables.h"

#include "coll/hierarchy.h"
#include "util/alloc.h"

/* Copy a list to *cursor, and free it. All ranks of the node write the same bytes there, so none
 * waits for another, which may be dead. */
static void *move_list(char **cursor, void *list, size_t count, size_t size)
{
    void *const moved = memcpy(*cursor, list, count * size);

    *cursor += count * size;
    dw_free_list(list, count, size);
    return moved;
}

/* With room for as many nodes as ranks. */
static uint64_t team_bytes(int nranks)
{
    const uint64_t count = (uint64_t)nranks;

    return dw_round_up(count * sizeof(struct dw_member) + (2 * count + 1) * sizeof(int32_t),
                       DW_LINE);
}

static void move_team(struct dowel_team *team, char *cursor)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;
    const size_t count = (size_t)team->size;

    team->members = move_list(&cursor, team->members, count, sizeof(*team->members));
    hierarchy->order = move_list(&cursor, hierarchy->order, count, sizeof(int32_t));
    hierarchy->starts =
        move_list(&cursor, hierarchy->starts, (size_t)hierarchy->nnodes + 1, sizeof(int32_t));
    team->shares_table = true;
}

int dw_job_reserve_block(struct dw_job *job, uint64_t len, struct dw_block *block)
{
    char *base = NULL;

    pthread_mutex_lock(&job->lock);

    int err = dw_heap_take(&job->heap, len, (struct dw_block){0}, block);

    if (!err)
        err = dw_heap_maps_get(&job->heap_maps, job->node.rank, *block, &base);
    if (!err)
        err = dw_heap_back(&job->heap, *block, NULL);
    /* This also tells the heap that the pages are no longer blank. */
    if (!err)
        dw_heap_zero(&job->heap, *block, base);
    if (base)
        dw_heap_maps_put(&job->heap_maps, job->node.rank, base);
    pthread_mutex_unlock(&job->lock);
    return err;
}

int dw_job_map_block(struct dw_job *job, int node_rank, struct dw_block block, char **base)
{
    pthread_mutex_lock(&job->lock);

    const int err = dw_heap_maps_get(&job->heap_maps, node_rank, block, base);

    pthread_mutex_unlock(&job->lock);
    return err;
}

int dw_team_reserve_table(struct dowel_team *team)
{
    return team->local_rank
               ? 0
               : dw_job_reserve_block(team->job, team_bytes(team->size), &team->table_block);
}

int dw_team_share_table(struct dowel_team *team, struct dw_block block)
{
    char *base;
    const int err = dw_job_map_block(team->job, team->locals[0].node_rank, block, &base);

    if (!err)
        move_team(team, base);
    return err;
}

/* The job's block holds the network's addresses, the world's table, and then the layout. */
static uint64_t address_bytes(const struct dw_job *job)
{
    return dw_round_up(dw_net_address_bytes(job->boot.size), DW_LINE);
}

int dw_job_reserve_tables(struct dw_job *job)
{
    const uint64_t layout_bytes =
        (uint64_t)job->boot.size * (sizeof(struct dw_peer_info) + 2 * sizeof(int32_t));
    /* An empty heap's first block is at its start, so nobody need be told where. */
    struct dw_block block = {0, address_bytes(job) + team_bytes(job->boot.size) +
                                    dw_round_up(layout_bytes, DW_LINE)};
    const int err = job->node.rank ? 0 : dw_job_reserve_block(job, block.len, &block);

    return err ? err : dw_job_map_block(job, 0, block, &job->tables);
}

void dw_job_share_tables(struct dw_job *job, struct dowel_team *world)
{
    struct dw_layout *const layout = &job->layout;
    const size_t count = (size_t)world->size;
    char *const table = job->tables + address_bytes(job);
    char *cursor = table + team_bytes(world->size);

    move_team(world, table);
    dw_layout_move_peers(layout, (void *)cursor);
    cursor += count * sizeof(*layout->peers);
    layout->leaders = move_list(&cursor, layout->leaders, count, sizeof(int32_t));
    layout->neighbours =
        move_list(&cursor, layout->neighbours, (size_t)layout->nneighbours, sizeof(int32_t));
    job->node.job_ranks = layout->neighbours;
    job->shares_layout = true;
}

void dw_job_close_layout(struct dw_job *job)
{
    struct dw_layout *const layout = &job->layout;

    if (job->shares_layout) {
        layout->peers = NULL;
        layout->leaders = layout->neighbours = NULL;
    }
    dw_layout_close(layout);
}
