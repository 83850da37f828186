/* Room for a collective call's lists, which have an item for every rank. Across nodes, a node has
 * it once. Its ranks write there only by allgathers, and so all write the same bytes. */
#ifndef DW_JOB_SCRATCH_H
#define DW_JOB_SCRATCH_H

#include "job/job.h"

struct dw_scratch {
    char *base;
    size_t len;
    struct dw_block block; /* Of the node's first rank; empty if the room is private. */
};

/* Part of a collective call, whose ranks must then agree. Close it even after a failure. */
int dw_scratch_open(struct dowel_team *team, size_t len, struct dw_scratch *scratch);

/* Across nodes, the ranks have met since any of them last used it, or the team is broken. */
void dw_scratch_close(const struct dowel_team *team, const struct dw_scratch *scratch);

#endif
