/* The non-blocking barrier between nodes. Helpers carry it up a tree of leaders and down again, so
 * it ends though no rank calls again. A record names only the latest barrier, so one that has to
 * wait for an acknowledgement stands for all that were started meanwhile. */
#include "coll/arrivals.h"
#include "coll/hierarchy.h"

enum { PARENT = 0, ACK_EVERY = 8, MOST_UNACKNOWLEDGED = 2 * ACK_EVERY };

/* The leader at the other end of an edge, or -1 if the tree has no such edge. */
static int rank_across(const struct dowel_team *team, int edge)
{
    const int node = team->hierarchy->node;
    const int child = node * DW_ARRIVAL_FANOUT + edge;

    if (edge == PARENT)
        return node ? dw_leader_of(team, (node - 1) / DW_ARRIVAL_FANOUT) : -1;
    return child < team->hierarchy->nnodes ? dw_leader_of(team, child) : -1;
}

/* With the lock: the last barrier that this subtree has started. False if its ranks disagree. */
static bool find_slowest(const struct dowel_team *team, uint64_t *slowest)
{
    const struct dw_arrival_tree *const tree = &team->hierarchy->tree;

    *slowest = dw_node_arrival(team);
    for (int edge = 1; edge <= DW_ARRIVAL_FANOUT && rank_across(team, edge) >= 0; edge++) {
        const uint64_t theirs = tree->edges[edge].latest;

        if (dw_arrival_contradicts(tree->own, theirs))
            return false;
        if (dw_is_after(dw_arrival_number(*slowest), dw_arrival_number(theirs)))
            *slowest = theirs;
    }
    return true;
}

/* With the lock. Whether to send arrivals along an edge, which then counts as done. */
static bool claim_report(struct dw_tree_edge *edge, uint64_t arrivals)
{
    if (!dw_is_after(dw_arrival_number(arrivals), edge->reported) ||
        edge->unacknowledged >= MOST_UNACKNOWLEDGED)
        return false;
    edge->reported = dw_arrival_number(arrivals);
    edge->unacknowledged++;
    return true;
}

/* In a leader: tell the parent what this subtree has started, and the children what all have. */
static void propagate(const struct dowel_team *team)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;
    struct dw_tree_edge *const edges = hierarchy->tree.edges;
    bool due[1 + DW_ARRIVAL_FANOUT];
    uint64_t slowest;

    pthread_mutex_lock(&hierarchy->lock);
    if (!find_slowest(team, &slowest)) {
        pthread_mutex_unlock(&hierarchy->lock);
        dw_team_fail(team, DW_MISMATCH);
        return;
    }

    const uint64_t completed = hierarchy->node ? edges[PARENT].latest : slowest;

    if (dw_is_after(dw_arrival_number(completed),
                    dw_arrival_number(dw_own_control(team)->completed)))
        dw_arrival_complete(team, completed);
    for (int edge = 0; edge <= DW_ARRIVAL_FANOUT; edge++)
        due[edge] = rank_across(team, edge) >= 0 &&
                    claim_report(&edges[edge], edge == PARENT ? slowest : completed);
    pthread_mutex_unlock(&hierarchy->lock);
    for (int edge = 0; edge <= DW_ARRIVAL_FANOUT; edge++)
        if (due[edge])
            dw_team_send(team, rank_across(team, edge), DW_TEAM_ARRIVALS,
                         edge == PARENT ? &slowest : &completed, sizeof(uint64_t));
}

static int serve_edge(const struct dowel_team *team, const struct dw_rpc *rpc)
{
    const bool is_ack = rpc->verb == DW_TEAM_ARRIVALS_ACK;
    uint64_t arrivals = 0;
    bool owes_ack = false;
    int index = 0;

    while (index <= DW_ARRIVAL_FANOUT && !dw_sent_by(team, rpc, rank_across(team, index)))
        index++;
    if (index > DW_ARRIVAL_FANOUT || rpc->len != (is_ack ? 0 : sizeof(arrivals)))
        return dw_fail_malformed();

    struct dw_tree_edge *const edge = &team->hierarchy->tree.edges[index];

    pthread_mutex_lock(&team->hierarchy->lock);
    if (is_ack) {
        edge->unacknowledged -= (uint32_t)dw_min(ACK_EVERY, edge->unacknowledged);
    } else {
        memcpy(&arrivals, rpc->body, sizeof(arrivals));
        /* The sender's helper and its program may have sent theirs in either order. */
        if (dw_is_after(dw_arrival_number(arrivals), dw_arrival_number(edge->latest)))
            edge->latest = arrivals;
        owes_ack = ++edge->received % ACK_EVERY == 0;
    }
    pthread_mutex_unlock(&team->hierarchy->lock);
    propagate(team);
    if (owes_ack)
        dw_team_send(team, rank_across(team, index), DW_TEAM_ARRIVALS_ACK, NULL, 0);
    return 0;
}

int dw_arrival_serve(struct dowel_team *team, const struct dw_rpc *rpc)
{
    if (team->local_rank != 0)
        return dw_fail_malformed();
    if (rpc->verb != DW_TEAM_NODE_ARRIVED)
        return serve_edge(team, rpc);
    dw_own_control(team)->leader_notified = false;
    propagate(team);
    return 0;
}

void dw_arrival_report(struct dowel_team *team)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;
    const uint32_t number = dw_arrival_number(team->arrivals);

    dw_net_push_all(team->net);
    if (team->local_rank == 0) {
        pthread_mutex_lock(&hierarchy->lock);
        hierarchy->tree.own[number % DW_RECENT_ARRIVALS] = team->arrivals;
        pthread_mutex_unlock(&hierarchy->lock);
        dw_arrival_combine(team);
        propagate(team);
        return;
    }
    /* Only the last local rank to arrive need wake the leader. */
    if (dw_arrival_combine(team) &&
        !atomic_exchange(&team->locals[0].control->leader_notified, true))
        dw_team_send(team, team->locals[0].rank, DW_TEAM_NODE_ARRIVED, NULL, 0);
}
