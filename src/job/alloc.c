#include "job/alloc.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "coll/collective.h"
#include "job/room.h"
#include "util/error.h"

void dw_block_zero(struct dw_job *job, struct dw_block block, char *base)
{
    pthread_mutex_lock(&job->lock);
    dw_heap_zero(&job->heap, block, base);
    pthread_mutex_unlock(&job->lock);
}

void dw_block_drop(struct dw_job *job, struct dw_block block, struct dw_block kept)
{
    pthread_mutex_lock(&job->lock);
    dw_heap_drop(&job->heap, block, kept);
    pthread_mutex_unlock(&job->lock);
}

static int node_rank_of(const struct dowel_team *team, int rank)
{
    return team->locals[team->members[rank].local_rank].node_rank;
}

void dw_block_unmap(const struct dowel_team *team, int rank, const char *address)
{
    pthread_mutex_lock(&team->job->lock);
    dw_heap_maps_put(&team->job->heap_maps, node_rank_of(team, rank), address);
    pthread_mutex_unlock(&team->job->lock);
}

void dw_common_release(const struct dowel_team *team, struct dw_common common)
{
    if (team->local_rank == 0 && common.block.len && !dw_team_broken(team))
        dw_block_drop(team->job, common.block, (struct dw_block){0});
    if (common.base)
        dw_block_unmap(team, team->locals[0].rank, common.base);
}

/* The blocks of request have only their lengths. */
static int take_blocks(struct dw_job *job, const struct dw_placement *request, struct dw_block old,
                       struct dw_placement *own)
{
    struct dw_heap *const heap = &job->heap;
    const struct dw_block none = {0};

    if (request->asked > DW_NODE_HEAP_BYTES / 2)
        return dw_fail(-ENOMEM, "a part of %" PRIu64 " bytes is more than any machine has",
                       request->asked);
    pthread_mutex_lock(&job->lock);

    /* In the order that lets the block grow in place, now or at its first resize. */
    int err = old.len ? 0 : dw_heap_take(heap, request->common.len, none, &own->common);

    if (!err)
        err = dw_heap_take(heap, request->block.len, old, &own->block);
    if (!err && old.len)
        err = dw_heap_take(heap, request->common.len, none, &own->common);
    own->missing = dw_heap_missing(heap, own->block) + dw_heap_missing(heap, own->common);
    pthread_mutex_unlock(&job->lock);
    return err;
}

static bool is_mapped(const struct dw_placed *placed, const struct dw_placement *placement)
{
    return placement->block.len && placement->group == placed->own.group;
}

static int map_blocks(const struct dowel_team *team, struct dw_placed *placed)
{
    struct dw_heap_maps *const maps = &team->job->heap_maps;
    int err = 0;

    placed->common.block = placed->by_rank[team->locals[0].rank].common;
    placed->as_preferred = true;
    pthread_mutex_lock(&team->job->lock);
    if (placed->common.block.len)
        err = dw_heap_maps_get(maps, team->locals[0].node_rank, placed->common.block,
                               &placed->common.base);
    for (int i = 0; !err && i < team->local_size; i++) {
        const struct dw_placement *const placement = &placed->by_rank[team->locals[i].rank];
        const int node_rank = team->locals[i].node_rank;

        if (!is_mapped(placed, placement))
            continue;
        err = dw_heap_maps_get(maps, node_rank, placement->block, &placed->bases[i]);
        placed->as_preferred &=
            placed->bases[i] == dw_heap_maps_preferred(maps, node_rank, placement->block);
    }
    pthread_mutex_unlock(&team->job->lock);
    return err;
}

static int back_blocks(const struct dowel_team *team, const struct dw_placed *placed, bool zero,
                       uint64_t left)
{
    const struct dw_placement *const own = &placed->own;
    char *const base = placed->bases[team->local_rank];
    int err = dw_room_back(team->job, own->block, base, left);

    if (!err)
        err = dw_room_back(team->job, own->common, placed->common.base, left);
    if (!err && own->common.len)
        dw_block_zero(team->job, own->common, placed->common.base);
    if (!err && zero && own->block.len)
        dw_block_zero(team->job, own->block, base);
    return err;
}

/* What this rank needs to touch all of the blocks. Huge pages need only the second level. */
static uint64_t tables_for_blocks(const struct dowel_team *team, const struct dw_placed *placed,
                                  bool huge_known)
{
    uint64_t all = 0;
    uint64_t huge = 0;

    for (int i = 0; i < team->local_size; i++) {
        const struct dw_placement *const placement = &placed->by_rank[team->locals[i].rank];

        if (is_mapped(placed, placement)) {
            all += placement->block.len;
            huge += huge_known ? placement->huge_bytes : 0;
        }
    }
    return dw_page_tables_for(all - huge + dw_page_tables_for(all));
}

/* Tables come in whole pages, so each heap that it maps costs one more, for good. */
static uint64_t tables_for_new_heaps(const struct dowel_team *team, bool promise)
{
    struct dw_job *const job = team->job;

    pthread_mutex_lock(&job->lock);

    const int more =
        team->local_size > job->ranks_mapped ? team->local_size - job->ranks_mapped : 0;

    job->ranks_mapped += promise ? more : 0;
    pthread_mutex_unlock(&job->lock);
    return (uint64_t)more * (uint64_t)getpagesize();
}

static void promise_tables(const struct dowel_team *team, struct dw_placed *placed, uint64_t bytes)
{
    placed->page_tables = bytes;
    dw_room_promise_tables(team->job, bytes + tables_for_new_heaps(team, true));
}

/* What large blocks need is known only once their pages are. */
static int claim_tables_of_large_blocks(struct dowel_team *team, struct dw_placed *placed)
{
    struct dw_claimed_room claimed;

    pthread_mutex_lock(&team->job->lock);
    placed->own.huge_bytes = dw_heap_huge_bytes(&team->job->heap, placed->own.block);
    pthread_mutex_unlock(&team->job->lock);

    int err = dw_allgather(team, &placed->own.huge_bytes, &placed->by_rank->huge_bytes,
                           sizeof(uint64_t), sizeof(*placed->by_rank));

    if (err)
        return err;

    const uint64_t tables = tables_for_blocks(team, placed, true);

    err = dw_room_claim(team, placed->by_rank, 0, tables + tables_for_new_heaps(team, false),
                        &claimed);
    if (!err)
        promise_tables(team, placed, tables);
    dw_room_end_claim(team->job, &claimed);
    return err;
}

/* The steps after every rank has found a block. */
static int build(struct dowel_team *team, bool zero, struct dw_placed *placed)
{
    struct dw_claimed_room claimed = {.left = UINT64_MAX};
    bool any_missing = false;
    bool any_large = false;
    int err = dw_allgather(team, &placed->own, placed->by_rank, offsetof(struct dw_placement, room),
                           sizeof(*placed->by_rank));

    if (err)
        return err;
    for (int rank = 0; rank < team->size; rank++) {
        any_missing |= placed->by_rank[rank].missing != 0;
        any_large |= placed->by_rank[rank].block.len >= DW_LARGE_BLOCK;
    }

    const uint64_t tables = any_large ? 0 : tables_for_blocks(team, placed, false);

    if (any_missing)
        err = dw_room_claim(team, placed->by_rank, placed->own.missing,
                            tables + tables_for_new_heaps(team, false), &claimed);
    if (err)
        return err;
    err = map_blocks(team, placed);
    if (!err)
        err = back_blocks(team, placed, zero, claimed.left);
    if (!err && !any_large)
        promise_tables(team, placed, tables);
    dw_room_end_claim(team->job, &claimed);
    err = dw_agree(team, err);
    return err || !any_large ? err : claim_tables_of_large_blocks(team, placed);
}

void dw_placed_close(const struct dowel_team *team, const struct dw_placed *placed)
{
    dw_scratch_close(team, &placed->scratch);
    free((void *)placed->bases);
}

void dw_unplace(struct dowel_team *team, struct dw_block kept, const struct dw_placed *placed)
{
    /* On a broken team the others may be using the block, so it must keep its contents. */
    if (!dw_team_broken(team))
        dw_block_drop(team->job, placed->own.block, kept);
    dw_common_release(team, (struct dw_common){placed->own.common, placed->common.base});
    for (int i = 0; placed->bases && i < team->local_size; i++)
        if (placed->bases[i])
            dw_block_unmap(team, team->locals[i].rank, placed->bases[i]);
    dw_room_forget_tables(team->job, placed->page_tables);
    dw_placed_close(team, placed);
}

int dw_place(struct dowel_team *team, int err, struct dw_placement request,
             const struct dw_block *old, size_t extra, struct dw_placed *placed)
{
    const struct dw_block kept = old ? *old : (struct dw_block){0};
    const size_t item = sizeof(*placed->by_rank) + extra;
    /* The first error keeps its message. */
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = err ? dw_error_swap(discarded) : NULL;

    *placed = (struct dw_placed){
        .own = {.asked = request.asked, .group = request.group, .order = request.order}};

    const int unopened = dw_scratch_open(team, (size_t)team->size * item, &placed->scratch);

    if (err)
        dw_error_swap(own_error);
    else
        err = unopened;
    if (!err) {
        placed->bases = (char **)calloc((size_t)team->local_size, sizeof(*placed->bases));
        err = placed->bases ? take_blocks(team->job, &request, kept, &placed->own)
                            : dw_fail_alloc("the list of parts");
    }
    err = dw_agree(team, err);
    if (!err && placed->bases && placed->scratch.base) {
        placed->by_rank = (void *)placed->scratch.base;
        placed->extra = placed->by_rank + team->size;
        err = build(team, !old, placed);
    }
    if (err)
        dw_unplace(team, kept, placed);
    return err;
}
