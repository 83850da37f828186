/* Teams within teams. */
#include <stdlib.h>

#include "base/error.h"
#include "team/collective.h"
#include "team/place.h"

/* Desks must not share a pair of cache lines, and blocks are aligned to only one. */
#define DESK_BLOCK (sizeof(struct dw_desk) + DW_LINE)

static struct dw_desk *desk_in(char *block)
{
    return (void *)(block + (uintptr_t)block % (2 * DW_LINE));
}

static bool goes_before(const struct dw_site *sites, int a, int b)
{
    return sites[a].order != sites[b].order ? sites[a].order < sites[b].order : a < b;
}

static void seat_members(struct dowel_team *team, const struct dowel_team *parent,
                         const struct dw_site *sites)
{
    for (int rank = 0; rank < parent->size; rank++) {
        int place = 0;

        if (!sites[rank].base)
            continue;
        for (int other = 0; other < parent->size; other++)
            place += sites[other].base && goes_before(sites, other, rank);
        team->members[place] =
            (struct dw_member){desk_in(sites[rank].base), parent->members[rank].node_rank};
        team->size++;
        if (rank == parent->rank)
            team->rank = place;
    }
}

static int split(struct dowel_team *parent, int color, int key, struct dowel_team **created)
{
    const struct dw_site wish = {.asked = color < 0 ? 0 : DESK_BLOCK,
                                 .block.len = color < 0 ? 0 : DESK_BLOCK,
                                 .group = color,
                                 .order = key};
    struct dowel_team *team = NULL;
    struct dw_site *sites;
    int unready = created ? 0 : dw_fail_null("the new team");

    if (!unready && color >= 0)
        unready = dw_team_create((size_t)parent->size, &team);

    const int err = dw_place(parent, unready, wish, NULL, &sites);

    if (err || unready) {
        if (team)
            dw_team_free(team);
        return err;
    }
    if (team) {
        team->job = parent->job;
        team->kernels = parent->kernels;
        team->block = sites[parent->rank].block;
        seat_members(team, parent, sites);
        dw_team_open(team);
    }
    free(sites);
    *created = team;
    return 0;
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

    for (int rank = 0; rank < team->size; rank++)
        team->members[rank].desk->departures++;
    for (uint64_t sleep = 50 * DW_US; *departures < (uint32_t)team->size;) {
        if (dw_spin(&spin))
            continue;

        const int dead = sleep >= DW_MS ? dw_team_find_dead(team) : -1;

        if (dead >= 0 && *departures < (uint32_t)team->size)
            return dw_fail(-ECONNRESET, "rank %d has died", dead);
        dw_sleep(sleep);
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
    /* While the team can still tell whether it is broken. */
    dw_team_evict_tenants(team);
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
