/* A collective on several nodes goes in segments, through three stages: inside each node, between
 * the leaders, and inside again. While one segment is between the leaders, the one before it and
 * the one after it are in the other two. */
#ifndef DW_COLL_PIPELINE_H
#define DW_COLL_PIPELINE_H

#include "coll/hierarchy.h"
#include "coll/schedule.h"

/* What a rank's slots hold, so that it can hand one over while its leader is busy. */
#define DW_SEGMENT (DW_FRAGMENT * DW_BANKS * DW_BANK_BUFFERS)

/* A stage inside a node, for at most DW_FRAGMENT bytes. Every rank of the node calls it. */
typedef int dw_stage_fn(void *ctx, size_t at, size_t len);

struct dw_pipeline {
    size_t len;
    size_t segment;      /* Equal on all ranks: a multiple of DW_FRAGMENT, or len. */
    dw_stage_fn *before; /* Both may be NULL. */
    dw_stage_fn *after;
    /* In a leader: fill in an empty schedule for a segment. */
    void (*plan)(void *ctx, struct dw_schedule *schedule, size_t at, size_t len);
    void *ctx;
};

int dw_pipeline_run(struct dowel_team *team, const struct dw_pipeline *pipeline);

#endif
