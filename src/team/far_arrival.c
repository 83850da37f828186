/* The non-blocking barrier across nodes. Helpers carry it up a tree of leaders and down again, so
 * it ends though no rank calls again. Each message names the latest barrier, with a rank's mark. */
#include "team/levels.h"

static uint32_t number_of(uint64_t arrivals)
{
    return (uint32_t)(arrivals >> 32);
}

static bool is_after(uint32_t number, uint32_t other)
{
    return (int32_t)(number - other) > 0;
}

/* Of two ranks, the one that is ahead can compare. */
static bool contradicts(const uint64_t ours[DW_RECENT_ARRIVALS], uint64_t theirs)
{
    const uint64_t own = ours[number_of(theirs) % DW_RECENT_ARRIVALS];

    return number_of(own) == number_of(theirs) && own != theirs;
}

static int first_child(const struct dw_levels *levels)
{
    return levels->node * DW_ARRIVAL_FANOUT + 1;
}

static int count_children(const struct dw_levels *levels)
{
    const int beyond = levels->nnodes - first_child(levels);

    return beyond < 0 ? 0 : beyond < DW_ARRIVAL_FANOUT ? beyond : DW_ARRIVAL_FANOUT;
}

static void tell(const struct dowel_team *team, int node, enum dw_team_verb verb, uint64_t arrivals)
{
    dw_net_tell(team->levels->net, dw_team_target(team, dw_leader_of(team, node), verb), &arrivals,
                sizeof(arrivals));
}

static void pass_down(const struct dowel_team *team, uint64_t arrivals)
{
    dw_announce(team, &dw_own_desk(team)->met, arrivals);
    for (int i = 0; i < count_children(team->levels); i++)
        tell(team, first_child(team->levels) + i, DW_TEAM_MET, arrivals);
}

/* A leader's, with the network's lock. */
static void pass_up(const struct dowel_team *team)
{
    struct dw_levels *const levels = team->levels;
    uint64_t slowest = dw_own_desk(team)->arrivals;

    for (int i = 1; i < team->nseats + count_children(levels); i++) {
        const uint64_t theirs =
            i < team->nseats ? team->seats[i].desk->arrivals : levels->arrived[i - team->nseats];

        if (contradicts(levels->own_arrivals, theirs)) {
            dw_levels_break(team, DW_MISMATCH);
            return;
        }
        if (is_after(number_of(slowest), number_of(theirs)))
            slowest = theirs;
    }
    if (!is_after(number_of(slowest), levels->reported))
        return;
    levels->reported = number_of(slowest);
    if (levels->node)
        tell(team, (levels->node - 1) / DW_ARRIVAL_FANOUT, DW_TEAM_ARRIVED, slowest);
    else
        pass_down(team, slowest);
}

int dw_arrival_serve(struct dowel_team *team, const struct dw_call *call)
{
    struct dw_levels *const levels = team->levels;
    uint64_t arrivals;

    if (call->len != sizeof(arrivals) || team->seat != 0)
        return dw_fail(-EPROTO, "a team's message is malformed");
    memcpy(&arrivals, call->body, sizeof(arrivals));
    if (call->verb == DW_TEAM_MET) {
        pass_down(team, arrivals);
        return 0;
    }
    for (int i = 0; i < count_children(levels); i++)
        if (team->members[dw_leader_of(team, first_child(levels) + i)].job_rank == call->source)
            levels->arrived[i] = arrivals;
    pass_up(team);
    return 0;
}

void dw_arrival_report(struct dowel_team *team)
{
    struct dw_levels *const levels = team->levels;
    const uint32_t number = number_of(team->arrivals);

    /* The last seat to arrive sees all the others, and it alone need wake the leader. */
    for (int seat = 0; team->seat && seat < team->nseats; seat++)
        if (is_after(number, number_of(team->seats[seat].desk->arrivals)))
            return;
    dw_net_enter(levels->net);
    if (team->seat) {
        tell(team, levels->node, DW_TEAM_ARRIVED, team->arrivals);
    } else {
        levels->own_arrivals[number % DW_RECENT_ARRIVALS] = team->arrivals;
        pass_up(team);
    }
    dw_net_leave(levels->net);
}

struct wish {
    struct dowel_team *team;
    uint64_t goal;
    uint32_t call;
};

static bool met(const struct wish *wish)
{
    return dw_reached(&wish->team->seats[0].desk->met, wish->goal);
}

static bool settled(void *ctx)
{
    const struct wish *const wish = ctx;

    return met(wish) || dw_team_broken(wish->team);
}

/* Asks one rank each nap, in turn, whether it has gone past this barrier's place without it. */
static bool somebody_strayed(const struct wish *wish)
{
    struct dowel_team *const team = wish->team;
    struct dw_levels *const levels = team->levels;
    const uint64_t now = dw_now_roughly();

    if (now - levels->last_round < DW_NAP / 2)
        return false;
    levels->last_round = now;
    dw_net_enter(levels->net);

    const bool strayed = levels->answered &&
                         is_after(number_of(wish->goal), number_of(levels->standing.arrivals)) &&
                         dw_position_diverges(team, levels->standing.position, wish->call);
    const int next = (levels->probed + 1) % team->size;

    dw_post_probe(team, next == team->rank ? (next + 1) % team->size : next);
    dw_net_leave(levels->net);
    return strayed;
}

static void nap_on_node(struct wish *wish)
{
    _Atomic uint32_t *const sleepers = &wish->team->seats[0].desk->sleepers;
    struct dw_spin spin = {.crowded = wish->team->job->node.crowded};

    while (!settled(wish) && dw_spin(&spin))
        continue;
    if (settled(wish))
        return;
    atomic_store(sleepers, 1);
    dw_fence();
    if (!settled(wish))
        dw_job_sleep(wish->team->job, sleepers, 1);
}

/* With no time, a leader still drives the network once. */
static void nap(struct wish *wish, bool waits, bool eager)
{
    struct dw_net *const net = wish->team->levels->net;

    if (wish->team->seat == 0) {
        dw_net_enter(net);
        dw_net_progress(net);
        if (waits)
            dw_net_wait(net, settled, wish, DW_NAP, eager);
        dw_net_leave(net);
    } else if (waits) {
        nap_on_node(wish);
    }
}

int dw_arrival_await(struct dowel_team *team, struct dowel_request request, bool waits)
{
    struct wish wish = {team, request.id << 32, number_of(request.id)};

    for (bool first = true; !met(&wish); first = false) {
        nap(&wish, waits, first);
        if (met(&wish))
            break;

        int err = dw_team_failure(team);

        if (!err)
            err = dw_team_look_around(team);
        if (!err && somebody_strayed(&wish))
            err = dw_team_break(team, DW_MISMATCH);
        if (err || !waits)
            return err ? err : -EAGAIN;
    }
    if (contradicts(team->recent_arrivals, team->seats[0].desk->met))
        return dw_team_break(team, DW_MISMATCH);
    return 0;
}
