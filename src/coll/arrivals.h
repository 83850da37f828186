/* The non-blocking barrier of a team that spans nodes, or is too large for all ranks to read each
 * other. The last rank to arrive in a group carries that up the tree, so none has to call again.
 *
 * An arrival is a barrier's number in the high half, and some of the rank's history in the low. */
#ifndef DW_COLL_ARRIVALS_H
#define DW_COLL_ARRIVALS_H

#include "coll/step.h"

static inline uint32_t dw_arrival_number(uint64_t arrival)
{
    return (uint32_t)(arrival >> 32);
}

static inline bool dw_is_after(uint32_t number, uint32_t other)
{
    return (int32_t)(number - other) > 0;
}

/* Of two ranks, the one that is ahead can compare. */
static inline bool dw_arrival_contradicts(const uint64_t ours[DW_RECENT_ARRIVALS], uint64_t theirs)
{
    const uint64_t own = ours[dw_arrival_number(theirs) % DW_RECENT_ARRIVALS];

    return dw_arrival_number(own) == dw_arrival_number(theirs) && own != theirs;
}

/* The last barrier that all ranks of this node have started. */
static inline uint64_t dw_node_arrival(const struct dowel_team *team)
{
    return team->locals[0].control->slowest[0];
}

/* Pass on this rank's latest arrival. Returns whether that has raised the node's. */
bool dw_arrival_combine(const struct dowel_team *team);

/* Tell this node's ranks that all ranks of all nodes have started that barrier. */
void dw_arrival_complete(const struct dowel_team *team, uint64_t arrival);

/* Until that has been told of goal, which call number `call` started. -EAGAIN unless it waits. */
int dw_arrival_await(struct dowel_team *team, uint64_t goal, uint32_t call, bool waits);

#endif
