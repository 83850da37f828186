/* Reductions between nodes. The nodes beyond a power of two hand their terms to a neighbour. The
 * rest are the corners of a hypercube, and combine along one dimension after another. Every method
 * does so in the same order, so the bits of a result do not depend on the method or the root. */
#include <stdlib.h>

#include "coll/offer.h"
#include "coll/pipeline.h"

/* From here on, moving less matters more than taking fewer steps. */
#define HALVING_FROM (32 * DW_KIB)
/* Two nodes move as much either way, and save only copies and additions. */
#define HALVING_TWO_FROM (128 * DW_KIB)

_Static_assert(HALVING_TWO_FROM <= DW_OFFER_FROM, "recursive doubling overwrites what it has sent");

/* With one rank to a node no stages overlap, and longer segments have fewer pauses between them. */
#define LONG_SEGMENT DW_MIB

struct reduction {
    struct dowel_team *team;
    struct dw_reduction to_leader;
    const char *in;
    char *out;     /* NULL in a rank that gets no result. */
    char *scratch; /* In its place in a leader: two segments, used in turn. */
    int root_node; /* Or DW_EVERY_RANK. */
};

/* A leader's plan for one segment. */
struct plan {
    struct dw_schedule *schedule;
    int root_node;
    int corners;
    int extra; /* This many corners have two nodes. */
    int corner;
    const char *terms; /* What this node has so far. Once it has combined, that is sum. */
    char *sum;
    size_t len;
};

struct range {
    size_t at;
    size_t len;
};

static int corner_of(const struct plan *plan, int node)
{
    return node < 2 * plan->extra ? node / 2 : node - plan->extra;
}

/* The node that acts for a corner. */
static int node_at(const struct plan *plan, int corner)
{
    if (plan->root_node != DW_EVERY_RANK && corner_of(plan, plan->root_node) == corner)
        return plan->root_node;
    return corner < plan->extra ? 2 * corner : corner + plan->extra;
}

static int neighbour(const struct plan *plan, int bit)
{
    return node_at(plan, plan->corner ^ bit);
}

static struct range whole(const struct plan *plan)
{
    return (struct range){0, plan->len};
}

static void send_to(const struct plan *plan, int node, struct range range)
{
    dw_schedule_send(
        plan->schedule,
        (struct dw_send){.node = node, .src = plan->terms + range.at, .len = range.len});
}

static void copy_from(const struct plan *plan, int node, struct range range)
{
    dw_schedule_receive(
        plan->schedule,
        (struct dw_receive){.node = node, .dst = plan->sum + range.at, .len = range.len});
}

static void combine_from(struct plan *plan, int node, struct range range)
{
    dw_schedule_receive(plan->schedule, (struct dw_receive){.node = node,
                                                            .dst = plan->sum + range.at,
                                                            .len = range.len,
                                                            .operand = plan->terms + range.at});
    plan->terms = plan->sum;
}

static void plan_recursive_doubling(struct plan *plan)
{
    plan->schedule->sequential = true;
    for (int bit = 1; bit < plan->corners; bit *= 2) {
        send_to(plan, neighbour(plan, bit), whole(plan));
        combine_from(plan, neighbour(plan, bit), whole(plan));
    }
}

/* A reduce-scatter by recursive halving, and then an allgather back along the same edges. Halves
 * are whole cache lines, and so whole elements. */
static void plan_recursive_halving(struct plan *plan)
{
    struct range kept[DW_SCHEDULE_MAX / 2] = {whole(plan)};
    struct range given[DW_SCHEDULE_MAX / 2];
    int depth = 0;

    for (; 1 << depth < plan->corners; depth++) {
        const size_t half = dw_round_down(kept[depth].len / 2, DW_LINE);
        const struct range halves[] = {{kept[depth].at, half},
                                       {kept[depth].at + half, kept[depth].len - half}};

        kept[depth + 1] = halves[plan->corner >> depth & 1];
        given[depth] = halves[~plan->corner >> depth & 1];
        send_to(plan, neighbour(plan, 1 << depth), given[depth]);
        combine_from(plan, neighbour(plan, 1 << depth), kept[depth + 1]);
    }
    while (depth--) {
        send_to(plan, neighbour(plan, 1 << depth), kept[depth + 1]);
        copy_from(plan, neighbour(plan, 1 << depth), given[depth]);
    }
}

/* Up a binomial tree: each node but the root's sends once. */
static void plan_tree(struct plan *plan)
{
    const int path = plan->corner ^ corner_of(plan, plan->root_node);
    int bit = 1;

    for (; bit < plan->corners && !(path & bit); bit *= 2)
        combine_from(plan, neighbour(plan, bit), whole(plan));
    if (path)
        send_to(plan, neighbour(plan, bit), whole(plan));
}

/* Where this rank keeps the sum of the bytes from `at` on, or NULL if it has no use for it. */
static char *sum_at(const struct reduction *reduction, size_t at)
{
    if (reduction->out)
        return reduction->out + at;
    return reduction->scratch ? reduction->scratch + at % (2 * DW_SEGMENT) : NULL;
}

static void plan_segment(void *ctx, struct dw_schedule *schedule, size_t at, size_t len)
{
    const struct reduction *const reduction = ctx;
    const struct dowel_team *const team = reduction->team;
    const int node = team->hierarchy->node;
    const bool to_all = reduction->root_node == DW_EVERY_RANK;
    struct plan plan = {.schedule = schedule,
                        .root_node = reduction->root_node,
                        .corners = (int)dw_floor_pow2((uint64_t)team->hierarchy->nnodes),
                        .sum = sum_at(reduction, at),
                        .len = len};

    plan.extra = team->hierarchy->nnodes - plan.corners;
    plan.corner = corner_of(&plan, node);
    plan.terms = team->local_size > 1 ? plan.sum : reduction->in + at;
    schedule->combine = reduction->to_leader.combine;
    if (node_at(&plan, plan.corner) != node) {
        send_to(&plan, node ^ 1, whole(&plan));
        if (to_all)
            copy_from(&plan, node ^ 1, whole(&plan));
        return;
    }
    if (plan.corner < plan.extra)
        combine_from(&plan, node ^ 1, whole(&plan));
    if (!to_all)
        plan_tree(&plan);
    else if (len >= (plan.corners > 2 ? HALVING_FROM : HALVING_TWO_FROM))
        plan_recursive_halving(&plan);
    else
        plan_recursive_doubling(&plan);
    if (plan.corner < plan.extra && to_all)
        send_to(&plan, node ^ 1, whole(&plan));
}

static int reduce_to_leader(void *ctx, size_t at, size_t len)
{
    const struct reduction *const reduction = ctx;

    return dw_reduce_local(reduction->team, &reduction->to_leader, reduction->in + at,
                           sum_at(reduction, at), len);
}

static int share_result(void *ctx, size_t at, size_t len)
{
    const struct reduction *const reduction = ctx;

    return dw_broadcast_local(reduction->team, sum_at(reduction, at), len, 0);
}

int dw_reduce_internode(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                        char *out, size_t len)
{
    const bool to_all = how->root == DW_EVERY_RANK;
    const bool shares = to_all ? team->local_size > 1 : team->members[how->root].local_rank > 0;
    const bool flat = team->size == team->hierarchy->nnodes;
    struct reduction reduction = {.team = team,
                                  .to_leader = {how->combine, 0, how->exact},
                                  .in = in,
                                  .root_node =
                                      to_all ? DW_EVERY_RANK : team->members[how->root].node};
    const struct dw_pipeline pipeline = {.len = len,
                                         .segment = to_all && flat ? LONG_SEGMENT : DW_SEGMENT,
                                         .before = team->local_size > 1 ? reduce_to_leader : NULL,
                                         .after = shares ? share_result : NULL,
                                         .plan = plan_segment,
                                         .ctx = &reduction};
    char small[4 * DW_LINE];

    if (to_all || how->root == team->rank) {
        reduction.out = out;
    } else if (team->local_rank == 0) {
        reduction.scratch = len <= sizeof(small) ? small : malloc(dw_min(len, 2 * DW_SEGMENT));
        if (!reduction.scratch) {
            dw_team_abandon(team);
            return dw_fail_alloc("a reduction's partial results");
        }
    }

    const int err = dw_pipeline_run(team, &pipeline);

    if (reduction.scratch != small)
        free(reduction.scratch);
    return err;
}
