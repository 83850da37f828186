/* A rank that has waited long for another node asks whether it is in the same call. On one node it
 * would read the other's control block. */
#include "coll/hierarchy.h"

void dw_probe_send(struct dowel_team *team, int rank)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;

    pthread_mutex_lock(&hierarchy->lock);

    const bool pending = hierarchy->probe.pending;

    if (!pending)
        hierarchy->probe = (struct dw_probe){.rank = rank, .pending = true};
    pthread_mutex_unlock(&hierarchy->lock);
    /* The reply is a record of its own, which a team that has ended meanwhile simply refuses. */
    if (pending || dw_team_call(team, rank, DW_TEAM_PROBE, NULL, NULL) != -ENOMEM)
        return;
    pthread_mutex_lock(&hierarchy->lock);
    hierarchy->probe.pending = false;
    pthread_mutex_unlock(&hierarchy->lock);
}

bool dw_probe_result(const struct dowel_team *team, struct dw_probe_reply *reply)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;

    pthread_mutex_lock(&hierarchy->lock);

    const bool answered = hierarchy->probe.answered;

    *reply = hierarchy->probe.reply;
    pthread_mutex_unlock(&hierarchy->lock);
    return answered;
}

int dw_probe_serve(const struct dowel_team *team, const struct dw_rpc *rpc)
{
    struct dw_probe_reply reply = {.rank = team->rank};
    int64_t sender = -1;

    if (rpc->len == sizeof(sender))
        memcpy(&sender, rpc->body, sizeof(sender));
    if (!dw_sent_by(team, rpc, sender))
        return dw_fail_malformed();
    /* The opposite order to that in which they are written. */
    reply.position = dw_own_control(team)->position;
    reply.arrivals = dw_own_control(team)->arrivals;
    dw_team_send(team, (int)sender, DW_TEAM_PROBE_REPLY, &reply, sizeof(reply));
    return 0;
}

int dw_probe_serve_reply(const struct dowel_team *team, const struct dw_rpc *rpc)
{
    struct dw_hierarchy *const hierarchy = team->hierarchy;
    struct dw_probe_reply reply = {.rank = -1};

    if (rpc->len == sizeof(reply))
        memcpy(&reply, rpc->body, sizeof(reply));
    if (!dw_sent_by(team, rpc, reply.rank))
        return dw_fail_malformed();
    pthread_mutex_lock(&hierarchy->lock);
    if (hierarchy->probe.pending && hierarchy->probe.rank == reply.rank)
        hierarchy->probe =
            (struct dw_probe){.rank = (int)reply.rank, .answered = true, .reply = reply};
    pthread_mutex_unlock(&hierarchy->lock);
    return 0;
}
