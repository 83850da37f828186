/* One collective step among a node's ranks: a barrier that also spreads failure and small posts. */
#ifndef DW_SHM_MEET_H
#define DW_SHM_MEET_H

#include "transport/shm/node.h"

/* Wait for all ranks. Each brings a topic, which must be the same on all, and its result so far.
 * Returns 0 if every rank brought 0. Otherwise a rank that brought an error gets it back, and the
 * others get the lowest such rank's error and message. */
int dw_meet(struct dw_node *node, uint64_t topic, int err);

/* Where to write up to DW_NODE_POST_BYTES for the next meeting. */
void *dw_meet_outbox(struct dw_node *node);

/* What a rank wrote for the last meeting. Valid until this rank meets again. */
const void *dw_meet_inbox(const struct dw_node *node, int rank);

/* Whether no meeting can succeed any more. Other ranks may then be anywhere. */
bool dw_meet_broken(const struct dw_node *node);

#endif
