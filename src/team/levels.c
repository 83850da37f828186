/* A team's nodes, and its port. */
#include "team/levels.h"

#include <stdlib.h>

/* With the network's lock. */
static void spread(const struct dowel_team *team, int32_t failure)
{
    const struct dw_levels *const levels = team->levels;

    for (int step = 1; step < levels->nnodes; step *= 2) {
        const int nodes[] = {levels->node + step, levels->node + levels->nnodes - step};

        for (size_t i = 0; i < DW_COUNT(nodes); i++) {
            const int leader = dw_leader_of(team, nodes[i] % levels->nnodes);

            dw_net_tell(levels->net, dw_team_target(team, leader, DW_TEAM_BREAK), &failure,
                        sizeof(failure));
        }
    }
}

void dw_levels_spread(const struct dowel_team *team, int32_t failure)
{
    dw_net_enter(team->levels->net);
    spread(team, failure);
    dw_net_leave(team->levels->net);
}

void dw_levels_break(const struct dowel_team *team, int32_t failure)
{
    if (dw_team_fail_here(team, failure))
        spread(team, failure);
}

static int hear_break(const struct dowel_team *team, const struct dw_call *call)
{
    int32_t failure = 0;

    if (call->len == sizeof(failure))
        memcpy(&failure, call->body, sizeof(failure));
    if (!failure || failure < DW_MISMATCH || failure > team->size)
        return dw_fail(-EPROTO, "a team's message is malformed");
    dw_levels_break(team, failure);
    return 0;
}

static int answer_probe(const struct dowel_team *team, struct dw_call *call)
{
    struct dw_standing standing;
    char *body;
    const int err = dw_call_answer(team->levels->net, call, sizeof(standing), &body);

    /* The opposite order to that in which they are written. */
    standing.position = dw_own_desk(team)->position;
    standing.arrivals = dw_own_desk(team)->arrivals;
    if (!err)
        memcpy(body, &standing, sizeof(standing));
    return err;
}

static int serve(void *ctx, struct dw_call *call)
{
    struct dowel_team *const team = ctx;

    if (!team->levels->open)
        return dw_fail(-EAGAIN, "the team is not ready");
    switch (call->verb) {
    case DW_TEAM_PROBE:
        return answer_probe(team, call);
    case DW_TEAM_BREAK:
        return hear_break(team, call);
    case DW_TEAM_ARRIVED:
    case DW_TEAM_MET:
        return dw_arrival_serve(team, call);
    default:
        return dw_post_serve(team, call);
    }
}

/* Numbers the nodes by their first ranks. by_leader is zeroed, and as long as the job. */
static int number_nodes(struct dowel_team *team, int32_t *by_leader)
{
    int nnodes = 0;

    for (struct dw_member *member = team->members; member < team->members + team->size; member++) {
        int32_t *const node = &by_leader[team->job->layout.leaders[member->job_rank]];

        if (!*node)
            *node = ++nnodes;
        member->node = *node - 1;
    }
    return nnodes;
}

static void sort_by_node(const struct dowel_team *team)
{
    struct dw_levels *const levels = team->levels;

    for (int rank = 0; rank < team->size; rank++)
        levels->starts[team->members[rank].node]++;
    for (int node = 1; node <= levels->nnodes; node++)
        levels->starts[node] += levels->starts[node - 1];
    for (int rank = team->size - 1; rank >= 0; rank--)
        levels->order[--levels->starts[team->members[rank].node]] = rank;
}

int dw_levels_create(struct dowel_team *team)
{
    if (team->nseats == team->size)
        return 0;

    struct dw_levels *const levels = calloc(1, sizeof(*levels));
    int32_t *const by_leader = calloc((size_t)team->job->boot.size, sizeof(*by_leader));

    team->levels = levels;
    if (levels && by_leader) {
        levels->net = team->job->net;
        levels->nnodes = number_nodes(team, by_leader);
        levels->node = team->members[team->rank].node;
        levels->order = calloc((size_t)team->size, sizeof(*levels->order));
        levels->starts = calloc((size_t)levels->nnodes + 1, sizeof(*levels->starts));
        levels->mailboxes = calloc((size_t)levels->nnodes + 1, sizeof(*levels->mailboxes));
        levels->scratch = aligned_alloc(DW_LINE, DW_PASS);
    }
    free(by_leader);
    if (!levels || !levels->order || !levels->starts || !levels->mailboxes || !levels->scratch)
        return dw_fail_alloc("a team's list of nodes");
    sort_by_node(team);
    dw_net_enter(levels->net);

    const int err = dw_port_open(levels->net, serve, team, &levels->port);

    dw_net_leave(levels->net);
    return err;
}

void dw_levels_open(struct dowel_team *team)
{
    dw_net_enter(team->levels->net);
    team->levels->open = true;
    dw_net_leave(team->levels->net);
}

void dw_levels_destroy(struct dowel_team *team)
{
    struct dw_levels *const levels = team->levels;

    if (!levels)
        return;
    if (levels->port) {
        dw_net_enter(levels->net);
        dw_port_close(levels->net, levels->port);
        dw_post_discard(levels);
        dw_net_leave(levels->net);
    }
    free(levels->order);
    free(levels->starts);
    free(levels->mailboxes);
    free(levels->scratch);
    free(levels);
    team->levels = NULL;
}
