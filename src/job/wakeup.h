/* How a signal wakes the rank that waits for it. A rank has one event count for all of its teams
 * and memories, so that one wait can cover several. */
#ifndef DW_JOB_WAKEUP_H
#define DW_JOB_WAKEUP_H

#include "coll/step.h"

/* rank is on this node. A team that is in no job uses its own control blocks. */
DW_INLINE struct dw_event_count *dw_wakeup_of(const struct dowel_team *team, int rank)
{
    const struct dw_local_rank *const local = &team->locals[team->members[rank].local_rank];
    struct dw_team_control *const control =
        team->job ? dw_node_world_control(team->node, local->node_rank) : local->control;

    return &control->signalled;
}

/* Call it after changing a word of a rank of this node, which may be the caller. It takes no lock,
 * so callbacks may call it. */
DW_INLINE void dw_wake_rank(const struct dowel_team *team, int rank)
{
    dw_event_signal(dw_wakeup_of(team, rank));
}

#endif
