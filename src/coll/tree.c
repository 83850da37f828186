#include "coll/tree.h"

#include <stdlib.h>

#include "coll/collective.h"
#include "os/topology.h"

/* Some ranks, in an order that keeps each socket and each cache together. */
struct ranks {
    const struct dowel_team *team;
    uint16_t *order; /* NULL for that of the ranks, which ignores localities. */
    int first;
    int end;
};

/* Relative to the top's, which so comes first. */
static uint32_t locality(const struct dowel_team *team, int local_rank)
{
    return team->localities[team->locals[local_rank].node_rank] ^
           team->localities[team->locals[0].node_rank];
}

static int compare_localities(const void *first, const void *second, void *team)
{
    const uint16_t a = *(const uint16_t *)first;
    const uint16_t b = *(const uint16_t *)second;

    if (locality(team, a) != locality(team, b))
        return locality(team, a) < locality(team, b) ? -1 : 1;
    return a - b;
}

static uint16_t rank_at(const struct ranks *ranks, int at)
{
    return ranks->order ? ranks->order[at] : (uint16_t)at;
}

static uint32_t difference(const struct ranks *ranks, int a, int b)
{
    return ranks->order
               ? locality(ranks->team, ranks->order[a]) ^ locality(ranks->team, ranks->order[b])
               : 0;
}

/* A unit is what no subgroup's border may cut: a socket if the ranks have several, or else a cache,
 * or else a rank. */
static bool begins_unit(const struct ranks *ranks, int at)
{
    const uint32_t spread = difference(ranks, ranks->first, ranks->end - 1);

    return at == ranks->first || !spread ||
           difference(ranks, at - 1, at) & (spread & DW_SOCKET_BITS ? DW_SOCKET_BITS : UINT32_MAX);
}

/* Into subgroups of nearly equal numbers of units, as few as keep the tree as low as it can be.
 * Returns the caller's. */
static struct ranks divide(const struct ranks *ranks, struct dw_group *group)
{
    struct ranks own = *ranks;
    int starts[DW_RADIX + 1] = {0};
    int units = 0;
    int capacity = 1;
    int own_subgroup = 0;

    for (int at = ranks->first; at < ranks->end; at++)
        units += begins_unit(ranks, at);
    while (capacity * DW_RADIX < units)
        capacity *= DW_RADIX;

    const int count = (units + capacity - 1) / capacity;

    *group = (struct dw_group){.size = (uint16_t)(ranks->end - ranks->first)};
    starts[0] = ranks->first;
    for (int at = ranks->first, unit = 0; at < ranks->end; at++) {
        if (begins_unit(ranks, at) && unit++ * count / units == group->nsubgroups) {
            starts[group->nsubgroups] = at;
            group->heads[group->nsubgroups++] = rank_at(ranks, at);
        }
        if (rank_at(ranks, at) == ranks->team->local_rank)
            own_subgroup = group->nsubgroups - 1;
    }
    starts[group->nsubgroups] = ranks->end;
    own.first = starts[own_subgroup];
    own.end = starts[own_subgroup + 1];
    return own;
}

static void build(struct dw_tree *tree, struct ranks ranks)
{
    const int self = ranks.team->local_rank;

    *tree = (struct dw_tree){.parent = -1, .subtree = 1, .children = tree->child_storage};
    while (ranks.end - ranks.first > 1)
        ranks = divide(&ranks, &tree->groups[tree->depth++]);
    tree->groups[tree->depth] = (struct dw_group){.size = 1, .heads = {(uint16_t)self}};
    for (int level = tree->depth - 1; level >= 0 && tree->parent < 0; level--) {
        const struct dw_group *const group = &tree->groups[level];

        if (group->heads[0] != self)
            tree->parent = group->heads[0];
        else
            tree->subtree = group->size;
        for (int i = 1; tree->parent < 0 && i < group->nsubgroups; i++)
            tree->child_storage[tree->nchildren++] = group->heads[i];
    }
}

/* Where ranks take turns on the CPUs, each level costs every rank another turn. So all become
 * children of the top. The groups stay, since nobody waits in them (arrivals.h). */
static void flatten(struct dw_tree *tree, const struct dowel_team *team)
{
    const bool top = team->local_rank == 0;

    tree->parent = top ? -1 : 0;
    tree->subtree = top ? team->local_size : 1;
    tree->nchildren = tree->subtree - 1;
    tree->children = team->order + 1;
}

void dw_trees_build(struct dowel_team *team)
{
    uint16_t *const order = team->order;
    const bool located = dw_uses_trees(team) && !team->crowded;

    for (int local_rank = 0; local_rank < team->local_size; local_rank++)
        order[local_rank] = (uint16_t)local_rank;
    if (located)
        qsort_r(order, (size_t)team->local_size, sizeof(*order), compare_localities, team);
    build(&team->by_rank, (struct ranks){team, NULL, 0, team->local_size});
    build(&team->by_locality, (struct ranks){team, located ? order : NULL, 0, team->local_size});
    if (team->crowded)
        flatten(&team->by_locality, team);
}

/* Whether another rank of the node may use a CPU that is not among these. */
static bool is_bound(const struct dw_node *node, const cpu_set_t *cpus)
{
    for (size_t cpu = 0; cpu < 64 * DW_COUNT(node->control->cpus); cpu++)
        if (node->control->cpus[cpu / 64] >> cpu % 64 & 1 && !CPU_ISSET(cpu, cpus))
            return true;
    return false;
}

static int find_localities(struct dowel_team *world)
{
    const struct dw_reduction merge = {world->kernels->combine[DOWEL_INT32][DOWEL_OR],
                                       DW_EVERY_RANK, true};
    uint32_t of_cpus[CPU_SETSIZE] = {0};
    cpu_set_t cpus = {0};

    /* If it fails, the set stays empty, and has no locality. */
    sched_getaffinity(0, sizeof(cpus), &cpus);

    /* Only one rank asks, since hwloc reads thousands of files on a large node. */
    bool known =
        world->local_rank == 0 && is_bound(world->node, &cpus) && dw_topology_read(of_cpus);
    int err = dw_broadcast_local(world, (char *)&known, sizeof(known), 0);

    if (!err && known)
        err = dw_broadcast_local(world, (char *)of_cpus, sizeof(of_cpus), 0);
    if (err || !known)
        return err;
    world->localities[world->local_rank] = dw_locality_of(of_cpus, &cpus);
    return dw_reduce_local(world, &merge, (char *)world->localities, (char *)world->localities,
                           (size_t)world->local_size * sizeof(*world->localities));
}

int dw_world_locate(struct dowel_team *world)
{
    if (!dw_uses_trees(world))
        return 0;

    /* Ranks in different containers may count the CPUs differently, so the first decides. */
    bool crowded = world->node->crowded;
    int err = dw_broadcast_local(world, (char *)&crowded, sizeof(crowded), 0);

    if (!err && !crowded)
        err = find_localities(world);
    if (err)
        return err;
    world->crowded = crowded;
    dw_trees_build(world);
    return 0;
}
