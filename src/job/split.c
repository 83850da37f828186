/* Teams within teams. */
#include <stdlib.h>

#include "coll/hierarchy.h"
#include "job/alloc.h"
#include "job/tables.h"
#include "os/cancel.h"
#include "util/alloc.h"
#include "util/error.h"

/* Control blocks must not share a pair of cache lines, and blocks are aligned to only one. */
#define CONTROL_BLOCK (sizeof(struct dw_team_control) + DW_LINE)

static struct dw_team_control *control_in(char *block)
{
    return (void *)(block + (uintptr_t)block % (2 * DW_LINE));
}

static int compare_ranks(const void *first, const void *second, void *ctx)
{
    const struct dw_placement *const placements = ctx;
    const int32_t a = *(const int32_t *)first;
    const int32_t b = *(const int32_t *)second;

    if (placements[a].order != placements[b].order)
        return placements[a].order < placements[b].order ? -1 : 1;
    return a - b;
}

/* What a rank tells the others, where the parent spans nodes. */
struct contact {
    uint64_t port;
    struct dw_block table_block;
};

/* One rank's view of a split. */
struct splitting {
    struct dowel_team *parent;
    struct dowel_team *team; /* NULL if it joins none. */
    struct dw_placed placed; /* Its extra list has the contacts. */
    bool is_open;            /* The hierarchy of the team. */
    int32_t *old_ranks;      /* By the new ones. */
};

static void add_members(const struct splitting *split)
{
    const struct dowel_team *const parent = split->parent;
    struct dowel_team *const team = split->team;
    struct dw_placement *const placements = split->placed.by_rank;
    size_t count = 0;

    dw_team_join(team, parent->job);
    team->kernels = parent->kernels;
    team->crowded = parent->crowded;
    team->block = split->placed.own.block;
    team->page_tables = split->placed.page_tables;
    for (int rank = 0; rank < parent->size; rank++)
        if (placements[rank].group == placements[parent->rank].group)
            split->old_ranks[count++] = rank;
    qsort_r(split->old_ranks, count, sizeof(*split->old_ranks), compare_ranks, placements);
    for (size_t i = 0; i < count; i++) {
        const struct dw_member *const member = &parent->members[split->old_ranks[i]];

        if (member->local_rank < 0)
            dw_team_add(team, member->job_rank, member->node, NULL, -1);
        else
            dw_team_add(team, member->job_rank, member->node,
                        control_in(split->placed.bases[member->local_rank]),
                        parent->locals[member->local_rank].node_rank);
    }

    /* It had room for all of the parent's. */
    struct dw_member *const fewer =
        count ? reallocarray(team->members, count, sizeof(*fewer)) : NULL;

    if (fewer)
        team->members = fewer;
    dw_team_open(team);
}

static int open_hierarchy(struct splitting *split)
{
    struct dowel_team *const team = split->team;
    const struct contact *const contacts = split->placed.extra;
    const struct contact *const leader = &contacts[split->old_ranks[team->locals[0].rank]];

    /* It has failed, and is about to say so. */
    if (!leader->port)
        return 0;
    for (int rank = 0; rank < team->size; rank++)
        team->members[rank].port = contacts[split->old_ranks[rank]].port;

    const int err = dw_team_share_table(team, leader->table_block);

    if (!err)
        dw_hierarchy_open(team);
    split->is_open = !err;
    return err;
}

/* A death can fail the last agreement on some ranks only. The others then have the new team, and
 * must not wait in it for this rank. */
static int agree_on_team(const struct splitting *split, int err)
{
    const bool usable = !err && split->team && (!split->team->hierarchy || split->is_open);
    const int agreed = dw_agree(split->parent, err);

    if (agreed && usable && dw_team_broken(split->parent))
        dw_team_fail(split->team, split->team->rank + 1);
    return agreed;
}

static int exchange_contacts(struct splitting *split)
{
    struct dowel_team *const team = split->team;
    struct contact own = {0};
    int err = team ? dw_hierarchy_create(team) : 0;

    if (!err && team && team->hierarchy && !(err = dw_team_reserve_table(team)))
        own = (struct contact){team->hierarchy->port, team->table_block};

    const int lost =
        dw_allgather(split->parent, &own, split->placed.extra, sizeof(own), sizeof(own));

    return lost ? lost : agree_on_team(split, team && own.port ? open_hierarchy(split) : err);
}

static void drop_blocks(const struct dowel_team *team)
{
    dw_block_drop(team->job, team->block, (struct dw_block){0});
    dw_block_drop(team->job, team->table_block, (struct dw_block){0});
}

static int prepare(struct splitting *split, int color)
{
    const size_t size = (size_t)split->parent->size;

    split->old_ranks = calloc(size, sizeof(*split->old_ranks));
    if (!split->old_ranks)
        return dw_fail_alloc("the list of ranks");
    return color < 0 ? 0 : dw_team_create(size, (size_t)split->parent->local_size, &split->team);
}

static int split(struct dowel_team *parent, int color, int key, struct dowel_team **created)
{
    const struct dw_placement request = {.asked = color < 0 ? 0 : CONTROL_BLOCK,
                                         .block.len = color < 0 ? 0 : CONTROL_BLOCK,
                                         .group = color,
                                         .order = key};
    struct splitting split = {.parent = parent};
    const int unready = created ? prepare(&split, color) : dw_fail_null("the new team");
    int err = dw_place(parent, unready, request, NULL, sizeof(struct contact), &split.placed);
    const bool placed = !err;

    if (!err && !unready && split.team)
        add_members(&split);
    if (!err && !unready)
        err = parent->hierarchy ? exchange_contacts(&split) : agree_on_team(&split, 0);
    if (!err && !unready) {
        *created = split.team;
    } else if (split.team) {
        if (placed && !dw_team_broken(parent))
            drop_blocks(split.team);
        dw_team_free(split.team);
    }
    if (placed)
        dw_placed_close(parent, &split.placed);
    dw_free_list(split.old_ranks, (size_t)parent->size, sizeof(*split.old_ranks));
    return err;
}

int dowel_team_split(struct dowel_team *team, int color, int key, struct dowel_team **part)
{
    DW_NO_CANCEL();
    const uint64_t began = dw_timing_begin(team);
    int err = dw_call_begin(team, 0, DW_CALL_SPLIT, 0);

    if (!err)
        err = split(team, color, key, part);
    dw_timing_end(team, DW_STAT_TEAM, began, 1, 0);
    return dw_report(__func__, err);
}

static int destroy(struct dowel_team *team)
{
    if (team->is_world)
        return dw_fail(-EINVAL, "the world ends with dowel_finalize");

    int err = dw_team_agree_idle(team, DW_CALL_TEAM_DESTROY, dw_team_check_idle(team));
    int lost = 0;

    if (!err && !dw_list_empty(&team->children)) {
        lost = dw_team_flush_children(team);
        /* A signal may wait for a view of another team's memory. */
        err = dw_agree(team, lost == -EDEADLK ? -EBUSY : 0);
    }
    if (err == -EBUSY)
        return err;
    if (!err && !dw_list_empty(&team->children)) {
        dw_team_detach_children(team);
        err = dw_agree(team, 0);
    }
    /* While the team can still tell whether it is broken. */
    dw_team_destroy_children(team);
    dw_hierarchy_destroy(team);
    if (err)
        dw_team_depart_broken(team);
    else
        err = dw_team_depart(team);
    if (!err)
        drop_blocks(team);
    dw_team_free(team);
    return err ? err : lost;
}

int dowel_team_destroy(struct dowel_team *team)
{
    DW_NO_CANCEL();
    int err = dw_team_check(team);

    if (err)
        return dw_report(__func__, err);

    struct dw_stats *const stats = team->stats;
    const uint64_t began = dw_stats_begin(stats);

    err = destroy(team);
    dw_stats_end(stats, DW_STAT_TEAM, began, 1, 0);
    return dw_report(__func__, err);
}
