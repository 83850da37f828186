/* The end of a team. Slower ranks may still be reading a rank's last slot, so it keeps its control
 * block until all have left. Word of that goes up the tree and down again, written into the block
 * of the rank that waits for it. A block may be gone right after, so the ranks sleep on event
 * counts in the world's blocks. The top may also have freed the list of members, so no wait
 * reads that. */
#include "coll/collective.h"

/* In `departures`: a rank has left a broken team. */
#define BROKEN (1U << 31)

static struct dw_event_count *event_of(const struct dowel_team *team, int local_rank)
{
    struct dw_team_control *const of_world =
        dw_node_world_control(team->node, team->locals[local_rank].node_rank);

    return &of_world->departed;
}

static void tell(const struct dowel_team *team, int local_rank)
{
    team->locals[local_rank].control->departures++;
    dw_event_signal(event_of(team, local_rank));
}

static bool is_dead(const struct dowel_team *team, int local_rank)
{
    return !dw_node_alive(team->node, team->locals[local_rank].node_rank);
}

/* Each rank asks about its neighbours. One that finds a death marks the node, for the rest. */
static int find_dead(const struct dowel_team *team)
{
    const struct dw_tree *const tree = &team->by_locality;
    bool suspected =
        team->node->control->dead || (tree->parent >= 0 && is_dead(team, tree->parent));

    for (int i = 0; !suspected && i < tree->nchildren; i++)
        suspected = is_dead(team, tree->children[i]);
    return suspected ? dw_team_find_dead(team) : -1;
}

static int await_departures(const struct dowel_team *team, uint32_t goal)
{
    const _Atomic uint32_t *const departures = &dw_own_control(team)->departures;
    struct dw_event_count *const event = event_of(team, team->local_rank);
    struct dw_spin spin = {.crowded = team->node->crowded};

    while (*departures < goal && dw_spin(&spin))
        continue;
    for (bool slept = false; *departures < goal; slept = true) {
        const int dead = slept ? find_dead(team) : -1;
        const uint32_t key = dw_event_prepare(event);

        if (*departures >= goal)
            break;
        if (dead >= 0)
            return dw_local_dead_error(dead);
        if (dw_team_sleep(team, &event->count, key) && *departures >= goal)
            dw_wakeup_overdue(&event->count, key);
    }
    return *departures & BROKEN ? dw_team_failure(team) : 0;
}

int dw_team_depart(const struct dowel_team *team)
{
    const struct dw_tree *const tree = &team->by_locality;
    int err = await_departures(team, (uint32_t)tree->nchildren);

    if (!err && tree->parent >= 0) {
        tell(team, tree->parent);
        err = await_departures(team, (uint32_t)tree->nchildren + 1);
    }
    for (int i = tree->nchildren - 1; !err && i >= 0; i--)
        tell(team, tree->children[i]);
    return err;
}

/* This rank never tells its parent, so every block stays. */
void dw_team_depart_broken(const struct dowel_team *team)
{
    for (int local_rank = 0; local_rank < team->local_size; local_rank++) {
        team->locals[local_rank].control->departures |= BROKEN;
        dw_event_signal(event_of(team, local_rank));
    }
}
