#include "coll/arrivals.h"

#include "coll/hierarchy.h"

/* False if the word has got that far already. */
static bool raise_to(_Atomic uint64_t *word, uint64_t arrival)
{
    uint64_t seen = *word;

    while (dw_is_after(dw_arrival_number(arrival), dw_arrival_number(seen)))
        if (atomic_compare_exchange_weak(word, &seen, arrival))
            return true;
    return false;
}

bool dw_arrival_combine(const struct dowel_team *team)
{
    const struct dw_tree *const tree = &team->by_locality;

    dw_own_control(team)->slowest[tree->depth] = team->arrivals;
    for (int level = tree->depth - 1; level >= 0; level--) {
        const struct dw_group *const group = &tree->groups[level];
        uint64_t slowest = team->arrivals;

        for (int i = 0; i < group->nsubgroups; i++) {
            const uint64_t theirs = dw_flag_read(
                &team->locals[group->heads[i]].control->slowest[level + 1], memory_order_seq_cst);

            if (dw_arrival_contradicts(team->recent_arrivals, theirs)) {
                dw_team_fail(team, DW_MISMATCH);
                return false;
            }
            if (dw_is_after(dw_arrival_number(slowest), dw_arrival_number(theirs)))
                slowest = theirs;
        }
        /* Whoever raises a group's word goes on to the level above. */
        if (!raise_to(&team->locals[group->heads[0]].control->slowest[level], slowest))
            return false;
    }
    return true;
}

void dw_arrival_complete(const struct dowel_team *team, uint64_t arrival)
{
    for (int local_rank = 0; local_rank < team->local_size; local_rank += DW_RADIX)
        if (raise_to(&team->locals[local_rank].control->completed, arrival))
            dw_event_signal(&team->locals[local_rank].control->changed);
}

/* The block in which this rank is told. */
static struct dw_team_control *watched_control(const struct dowel_team *team)
{
    return team->locals[team->local_rank - team->local_rank % DW_RADIX].control;
}

struct wait {
    struct dowel_team *team;
    uint64_t goal;
    uint32_t call;
};

static bool is_complete(const struct wait *wait)
{
    return dw_reached(&watched_control(wait->team)->completed, wait->goal);
}

static bool is_over(void *ctx)
{
    const struct wait *const wait = ctx;

    return is_complete(wait) || dw_team_broken(wait->team);
}

/* Asks one rank each time, in turn. */
static bool probe_next(const struct wait *wait)
{
    struct dowel_team *const team = wait->team;
    struct dw_probe_reply reply;
    const bool diverged =
        dw_probe_result(team, &reply) &&
        dw_is_after(dw_arrival_number(wait->goal), dw_arrival_number(reply.arrivals)) &&
        dw_position_diverges(team, reply.position, wait->call);
    const int next = (int)(reply.rank + 1) % team->size;

    dw_probe_send(team, next == team->rank ? (next + 1) % team->size : next);
    return diverged;
}

/* Whether a rank has gone past this barrier's call without it. Looks twice in a nap at most. */
static bool any_diverged(const struct wait *wait)
{
    struct dowel_team *const team = wait->team;
    const uint64_t now = dw_now_roughly();

    if (now - team->last_divergence_check < DW_NAP / 2)
        return false;
    team->last_divergence_check = now;
    if (team->hierarchy)
        return probe_next(wait);
    for (int local_rank = 0; local_rank < team->local_size; local_rank++)
        if (dw_team_diverged(team, local_rank, wait->call) &&
            dw_is_after(dw_arrival_number(wait->goal),
                        dw_arrival_number(team->locals[local_rank].control->arrivals)))
            return true;
    return false;
}

static void wait_in_node(struct wait *wait)
{
    struct dw_event_count *const changed = &watched_control(wait->team)->changed;
    struct dw_spin spin = {.crowded = wait->team->node->crowded};

    while (!is_over(wait) && dw_spin(&spin))
        continue;
    if (is_over(wait))
        return;

    const uint32_t key = dw_event_prepare(changed);

    if (!is_over(wait) && dw_team_sleep(wait->team, &changed->count, key) && is_over(wait))
        dw_wakeup_overdue(&changed->count, key);
}

/* Groups are told in turn, and a test must not deny what a rank of another has already seen. */
static void catch_up(const struct wait *wait)
{
    if (dw_reached(&wait->team->locals[0].control->slowest[0], wait->goal))
        dw_arrival_complete(wait->team, dw_node_arrival(wait->team));
}

int dw_arrival_await(struct dowel_team *team, uint64_t goal, uint32_t call, bool waits)
{
    const bool leads = team->hierarchy && team->local_rank == 0;
    struct wait wait = {team, goal, call};

    for (bool first = true; !is_complete(&wait); first = false) {
        if (leads && waits)
            dw_net_wait(team->net, is_over, &wait, DW_NAP, first);
        else if (leads)
            dw_net_poll(team->net);
        else if (waits)
            wait_in_node(&wait);
        else if (!team->hierarchy)
            catch_up(&wait);
        if (is_complete(&wait))
            break;

        int err = dw_team_failure(team);

        if (!err)
            err = dw_team_poll_liveness(team);
        if (!err && any_diverged(&wait))
            err = dw_team_break(team, DW_MISMATCH);
        if (err || !waits)
            return err ? err : -EAGAIN;
    }
    if (dw_arrival_contradicts(team->recent_arrivals, watched_control(team)->completed))
        return dw_team_break(team, DW_MISMATCH);
    return 0;
}
