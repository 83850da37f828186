/* A team's nodes, and its port. */
#include "coll/hierarchy.h"

#include <stdlib.h>

#include "coll/offer.h"

int dw_team_call(const struct dowel_team *team, int rank, enum dw_team_verb verb, dw_op_fn *end,
                 void *arg)
{
    struct dw_outbox *const outbox = dw_net_outbox(team->net, team->members[rank].job_rank);
    const int64_t sender = team->rank;
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    const int err =
        dw_outbox_reserve(outbox, &(struct dw_reservation){.port = team->members[rank].port,
                                                           .verb = (uint8_t)verb,
                                                           .urgency = DW_NONBLOCKING,
                                                           .len = sizeof(sender),
                                                           .end = end,
                                                           .arg = arg});

    dw_error_swap(own_error);
    if (err)
        return err;
    memcpy(outbox->cursor, &sender, sizeof(sender));
    outbox->cursor += sizeof(sender);
    dw_outbox_commit(outbox);
    return 0;
}

/* To the nodes a power of two away, which pass it on: it gets around any that are dead. */
void dw_hierarchy_spread(const struct dowel_team *team, int32_t failure)
{
    const struct dw_hierarchy *const hierarchy = team->hierarchy;

    for (int step = 1; step < hierarchy->nnodes; step *= 2) {
        const int nodes[] = {hierarchy->node + step, hierarchy->node + hierarchy->nnodes - step};

        for (size_t i = 0; i < DW_COUNT(nodes); i++)
            dw_team_send(team, dw_leader_of(team, nodes[i] % hierarchy->nnodes), DW_TEAM_FAILURE,
                         &failure, sizeof(failure));
    }
}

static int serve_failure(const struct dowel_team *team, const struct dw_rpc *rpc)
{
    int32_t failure = 0;

    if (rpc->len == sizeof(failure))
        memcpy(&failure, rpc->body, sizeof(failure));
    if (!failure || failure < DW_MISMATCH || failure > team->size)
        return dw_fail_malformed();
    dw_team_fail(team, failure);
    return 0;
}

static int serve(void *team, struct dw_rpc *rpc)
{
    switch (rpc->verb) {
    case DW_TEAM_FRAGMENT:
    case DW_TEAM_OFFER:
    case DW_TEAM_CREDIT:
        return dw_channel_serve(team, rpc);
    case DW_TEAM_WITHDRAWAL:
        return dw_offer_serve_withdrawal(team, rpc);
    case DW_TEAM_PROBE:
        return dw_probe_serve(team, rpc);
    case DW_TEAM_PROBE_REPLY:
        return dw_probe_serve_reply(team, rpc);
    case DW_TEAM_FAILURE:
        return serve_failure(team, rpc);
    case DW_TEAM_NODE_ARRIVED:
    case DW_TEAM_ARRIVALS:
    case DW_TEAM_ARRIVALS_ACK:
        return dw_arrival_serve(team, rpc);
    default:
        return dw_fail_malformed();
    }
}

/* Numbers the nodes by their first ranks. by_leader is zeroed, and has room for every member's
 * node. */
static int number_nodes(struct dowel_team *team, int32_t *by_leader)
{
    int nnodes = 0;

    for (struct dw_member *member = team->members; member < team->members + team->size; member++) {
        int32_t *const node = &by_leader[member->node];

        if (!*node)
            *node = ++nnodes;
        member->node = *node - 1;
    }
    return nnodes;
}

static size_t count_leaders(const struct dowel_team *team)
{
    uint64_t highest = 0;

    for (int rank = 0; rank < team->size; rank++)
        highest = dw_max(highest, (uint64_t)team->members[rank].node);
    return highest + 1;
}

static void sort_by_node(const struct dowel_team *team)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;

    for (int rank = 0; rank < team->size; rank++)
        hierarchy->starts[team->members[rank].node]++;
    for (int node = 1; node <= hierarchy->nnodes; node++)
        hierarchy->starts[node] += hierarchy->starts[node - 1];
    for (int rank = team->size - 1; rank >= 0; rank--)
        hierarchy->order[--hierarchy->starts[team->members[rank].node]] = rank;
}

int dw_hierarchy_create(struct dowel_team *team)
{
    static const struct dw_port_ops ops = {.serve = serve};

    if (team->local_size == team->size)
        return 0;

    struct dw_hierarchy *const hierarchy = calloc(1, sizeof(*hierarchy));
    int32_t *const by_leader = calloc(count_leaders(team), sizeof(*by_leader));
    const bool leads = team->local_rank == 0;

    team->hierarchy = hierarchy;
    if (hierarchy)
        pthread_mutex_init(&hierarchy->lock, NULL);
    if (hierarchy && by_leader) {
        hierarchy->nnodes = number_nodes(team, by_leader);
        hierarchy->node = team->members[team->rank].node;
        hierarchy->order = calloc((size_t)team->size, sizeof(*hierarchy->order));
        hierarchy->starts = calloc((size_t)hierarchy->nnodes + 1, sizeof(*hierarchy->starts));
        hierarchy->channels = leads ? dw_channels_create(hierarchy->nnodes) : NULL;
    }
    free(by_leader);
    if (!hierarchy || !hierarchy->order || !hierarchy->starts || (leads && !hierarchy->channels))
        return dw_fail_alloc("a team's list of nodes");
    sort_by_node(team);
    return dw_port_open(team->net, &ops, team, &hierarchy->port);
}

void dw_hierarchy_open(struct dowel_team *team)
{
    dw_port_enable(team->net, team->hierarchy->port, true);
}

void dw_hierarchy_destroy(struct dowel_team *team)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;

    if (!hierarchy)
        return;
    if (hierarchy->port)
        dw_port_close(team->net, hierarchy->port);
    dw_channels_destroy(hierarchy->channels, hierarchy->nnodes);
    pthread_mutex_destroy(&hierarchy->lock);
    if (!team->shares_table) {
        free(hierarchy->order);
        free(hierarchy->starts);
    }
    free(hierarchy);
    team->hierarchy = NULL;
}
