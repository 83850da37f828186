/* Teams within teams. */
#include <stdlib.h>

#include "base/error.h"
#include "team/levels.h"
#include "team/place.h"

/* Desks must not share a pair of cache lines, and blocks are aligned to only one. */
#define DESK_BLOCK (sizeof(struct dw_desk) + DW_LINE)

static struct dw_desk *desk_in(char *block)
{
    return (void *)(block + (uintptr_t)block % (2 * DW_LINE));
}

static int compare_ranks(const void *first, const void *second, void *ctx)
{
    const struct dw_site *const sites = ctx;
    const int32_t a = *(const int32_t *)first;
    const int32_t b = *(const int32_t *)second;

    if (sites[a].order != sites[b].order)
        return sites[a].order < sites[b].order ? -1 : 1;
    return a - b;
}

/* One rank's view of a split. The arrays are by the parent's ranks. */
struct splitting {
    struct dowel_team *parent;
    struct dowel_team *team; /* NULL if it joins none. */
    struct dw_site *sites;
    int32_t *old_ranks; /* But this, which is by the new ones. */
    uint64_t *ports;
};

static void seat_members(const struct splitting *split)
{
    const struct dowel_team *const parent = split->parent;
    struct dowel_team *const team = split->team;
    struct dw_site *const sites = split->sites;
    size_t count = 0;

    team->job = parent->job;
    team->kernels = parent->kernels;
    team->block = sites[parent->rank].block;
    for (int rank = 0; rank < parent->size; rank++)
        if (sites[rank].group == sites[parent->rank].group)
            split->old_ranks[count++] = rank;
    qsort_r(split->old_ranks, count, sizeof(*split->old_ranks), compare_ranks, sites);
    for (size_t i = 0; i < count; i++) {
        const struct dw_member *const member = &parent->members[split->old_ranks[i]];

        if (member->seat < 0)
            dw_team_add(team, member->job_rank, NULL, -1);
        else
            dw_team_add(team, member->job_rank, desk_in(sites[split->old_ranks[i]].base),
                        parent->seats[member->seat].node_rank);
    }
    dw_team_open(team);
}

static int swap_ports(const struct splitting *split)
{
    struct dowel_team *const team = split->team;
    const int unready = team ? dw_levels_create(team) : 0;
    const bool spans = team && !unready && team->levels;
    const uint64_t port = spans ? team->levels->port : 0;
    const int err = dw_allgather(split->parent, &port, split->ports, sizeof(port), sizeof(port));

    if (err)
        return err;
    for (int rank = 0; spans && rank < team->size; rank++)
        team->members[rank].port = split->ports[split->old_ranks[rank]];
    if (spans)
        dw_levels_open(team);
    return dw_agree(split->parent, unready);
}

static int prepare(struct splitting *split, int color)
{
    const size_t size = (size_t)split->parent->size;

    split->old_ranks = calloc(size, sizeof(*split->old_ranks));
    split->ports = calloc(size, sizeof(*split->ports));
    if (!split->old_ranks || !split->ports)
        return dw_fail_alloc("the list of ranks");
    return color < 0 ? 0 : dw_team_create(size, (size_t)split->parent->nseats, &split->team);
}

static int split(struct dowel_team *parent, int color, int key, struct dowel_team **created)
{
    const struct dw_site wish = {.asked = color < 0 ? 0 : DESK_BLOCK,
                                 .block.len = color < 0 ? 0 : DESK_BLOCK,
                                 .group = color,
                                 .order = key};
    struct splitting split = {.parent = parent};
    const int unready = created ? prepare(&split, color) : dw_fail_null("the new team");
    int err = dw_place(parent, unready, wish, NULL, &split.sites);

    if (!err && !unready && split.team)
        seat_members(&split);
    if (!err && !unready && parent->levels)
        err = swap_ports(&split);
    if (!err && !unready) {
        *created = split.team;
    } else if (split.team) {
        if (split.sites && !dw_team_broken(parent))
            dw_block_drop(parent->job, split.team->block, (struct dw_block){0});
        dw_team_free(split.team);
    }
    free(split.sites);
    free(split.old_ranks);
    free(split.ports);
    return err;
}

int dowel_team_split(struct dowel_team *team, int color, int key, struct dowel_team **part)
{
    const int err = dw_call_begin(team, 0, DW_CALL_SPLIT, 0);

    return dw_report(__func__, err ? err : split(team, color, key, part));
}

/* Slower ranks may still be reading this one's last post. They say when they have gone, and that is
 * the last that they touch, so there is nobody to wake this rank: it polls. */
static int await_departures(const struct dowel_team *team)
{
    const _Atomic uint32_t *const departures = &dw_own_desk(team)->departures;
    struct dw_spin spin = {.crowded = team->job->node.crowded};

    for (int seat = 0; seat < team->nseats; seat++)
        team->seats[seat].desk->departures++;
    for (uint64_t sleep = 50 * DW_US; *departures < (uint32_t)team->nseats;) {
        if (dw_spin(&spin))
            continue;

        const int dead = sleep >= DW_MS ? dw_team_find_dead(team) : -1;

        if (dead >= 0 && *departures < (uint32_t)team->nseats)
            return dw_fail(-ECONNRESET, "rank %d has died", dead);
        dw_sleep(dw_chore_do(&team->job->boot.chore, sleep));
        sleep = dw_min(2 * sleep, DW_NAP);
    }
    return 0;
}

static int disband(struct dowel_team *team)
{
    if (team->is_world)
        return dw_fail(-EINVAL, "the world ends with dowel_finalize");

    int err = dw_team_agree_idle(team, DW_CALL_DISBAND, dw_team_check_idle(team));

    if (err == -EBUSY)
        return err;
    if (!err && !dw_list_empty(&team->tenants)) {
        dw_team_vacate_tenants(team);
        err = dw_agree(team, 0);
    }
    /* While the team can still tell whether it is broken. */
    dw_team_evict_tenants(team);
    dw_levels_destroy(team);
    if (!err)
        err = await_departures(team);
    if (!err)
        dw_block_drop(team->job, team->block, (struct dw_block){0});
    dw_team_free(team);
    return err;
}

int dowel_team_destroy(struct dowel_team *team)
{
    const int err = dw_team_check(team);

    return dw_report(__func__, err ? err : disband(team));
}
