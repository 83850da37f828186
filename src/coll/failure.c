/* How a team fails: a rank dies, or the ranks make different calls. */
#include "coll/hierarchy.h"
#include "util/error.h"

int dw_team_failure(const struct dowel_team *team)
{
    const int32_t failure = team->locals[0].control->failure;

    if (failure == DW_MISMATCH)
        return dw_fail(-EPROTO,
                       "the ranks made different collective calls, or gave different sizes, "
                       "roots, types or objects; all must make the same ones in one order");
    return failure ? dw_team_dead_error(team, failure - 1) : 0;
}

/* A call with bad arguments counts too, or a rank that went on alone would pair its next call with
 * the others' present one. */
int dw_call_refuse(struct dowel_team *team, int refused)
{
    int err = dw_team_check(team);

    if (!err)
        err = dw_team_failure(team);
    if (err)
        return err;
    dw_call_record(team, DW_CALL_REFUSED, 0);
    dw_call_publish(team);
    return refused;
}

void dw_team_fail(const struct dowel_team *team, int32_t failure)
{
    int32_t none = 0;

    if (!atomic_compare_exchange_strong(&team->locals[0].control->failure, &none, failure))
        return;
    for (int local_rank = 0; local_rank < team->local_size; local_rank++) {
        dw_event_signal(&team->locals[local_rank].control->changed);
        dw_event_signal(&team->locals[local_rank].control->relayed);
    }
    if (team->hierarchy)
        dw_hierarchy_spread(team, failure);
}

int dw_team_break(const struct dowel_team *team, int32_t failure)
{
    /* Survivors that learn of a death at different points go on to different calls. */
    const int dead = failure < 0 ? dw_team_find_dead(team) : -1;

    /* Word of that death has yet to come, so this rank leaves instead. */
    if (failure == DW_SOMEBODY_DIED)
        failure = team->rank + 1;
    dw_team_fail(team, dead < 0 ? failure : dead + 1);
    return dw_team_failure(team);
}

void dw_team_abandon(const struct dowel_team *team)
{
    dw_team_fail(team, team->rank + 1);
}

int dw_team_find_lost(const struct dowel_team *team)
{
    const struct dw_net *const net = team->net;

    for (int rank = 0; team->hierarchy && dw_net_any_dead(net) && rank < team->size; rank++)
        if (dw_net_dead(net, team->members[rank].job_rank))
            return rank;
    return -1;
}

int dw_team_find_unlinked(const struct dowel_team *team)
{
    const struct dw_net *const net = team->net;

    for (int i = 0; net && dw_net_any_dead(net) && i < team->local_size; i++)
        if (dw_net_unlinked(net, team->members[team->locals[i].rank].job_rank))
            return team->locals[i].rank;
    return -1;
}

int dw_team_find_dead(const struct dowel_team *team)
{
    for (int local_rank = 0; local_rank < team->local_size; local_rank++)
        if (!dw_node_alive(team->node, team->locals[local_rank].node_rank))
            return team->locals[local_rank].rank;
    return dw_team_find_lost(team);
}

static int search_dead(const struct dowel_team *team)
{
    const int32_t failure = team->locals[0].control->failure;

    if (failure > 0)
        return failure - 1;
    for (int local_rank = 0; local_rank < team->local_size; local_rank++)
        if (local_rank != team->local_rank &&
            dw_node_found_dead(team->node, team->locals[local_rank].node_rank))
            return team->locals[local_rank].rank;

    const int lost = dw_team_find_lost(team);

    return lost >= 0 ? lost : dw_team_find_unlinked(team);
}

int dw_team_known_dead(struct dowel_team *team)
{
    const uint64_t now = dw_now_roughly();

    if (!team->known_dead && now - team->last_search_for_dead >= DW_NAP / 2) {
        const int dead = search_dead(team);

        team->last_search_for_dead = now;
        if (dead >= 0)
            team->known_dead = dead + 1;
    }
    return team->known_dead - 1;
}

int32_t dw_team_check_liveness(const struct dowel_team *team)
{
    _Atomic uint64_t *const last_time = &team->locals[0].control->last_liveness_check;
    const uint64_t now = dw_now();
    uint64_t last = *last_time;

    if (now - last < DW_NAP / 2 || !atomic_compare_exchange_strong(last_time, &last, now))
        return 0;
    return dw_team_find_dead(team) + 1;
}

int dw_team_poll_liveness(struct dowel_team *team)
{
    const uint64_t now = dw_now_roughly();

    if (dw_likely(now - team->last_liveness_poll < DW_NAP))
        return 0;
    team->last_liveness_poll = now;

    const int32_t failure = dw_team_check_liveness(team);

    return failure ? dw_team_break(team, failure) : dw_team_failure(team);
}

/* A rank that is behind may still come, and if it is stuck it will notice by itself. */
bool dw_position_diverges(const struct dowel_team *team, uint64_t position, uint32_t call)
{
    const int32_t lead = (int32_t)((uint32_t)(position >> 32) - call);

    return lead > 0 || (lead == 0 && (call != team->calls || position != dw_position(team)));
}

bool dw_team_diverged(const struct dowel_team *team, int local_rank, uint32_t call)
{
    return dw_position_diverges(team, team->locals[local_rank].control->position, call);
}
