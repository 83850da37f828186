/* The memfds that hold a node's control area and its ranks' heaps. Both are sparse, but `ulimit -f`
 * counts a file's length. Under such a limit each heap therefore has its own segment, and the
 * control area as many as it takes. */
#ifndef DW_SHM_SEGMENTS_H
#define DW_SHM_SEGMENTS_H

#include <stddef.h>

#include "os/memfd.h"

/* With no limit, ranks beyond this many share segments, which bounds the descriptors of each. */
enum { DW_USUAL_HEAP_SEGMENTS = 64 };

/* Each rank's share of a segment. */
#define DW_NODE_HEAP_BYTES ((uint64_t)1 << 48)

/* What the node's first rank has chosen. */
struct dw_segment_plan {
    uint64_t control_bytes;
    uint64_t control_piece; /* The bytes of the control area in each of its segments. */
    uint64_t heap_segments;
};

struct dw_segments {
    struct dw_segment_plan plan;
    /* The control area's first segment, the heaps', and then the control area's others. */
    int *fds;
    size_t count;
    int usual_fds[1 + DW_USUAL_HEAP_SEGMENTS]; /* Where they are, if they fit. */
};

/* Take on a plan, with -1 for each descriptor that it adds. It follows the usual one. */
int dw_segments_plan(struct dw_segments *segments, struct dw_segment_plan plan);

/* Take on the plan for no limit. */
void dw_segments_init(struct dw_segments *segments, int nranks, uint64_t control_bytes);

/* In the first rank: adapt the plan to the limit, and create them. */
int dw_segments_create(struct dw_segments *segments, int nranks);

void dw_segments_close(struct dw_segments *segments);

int dw_segments_map_control(const struct dw_segments *segments, void **base);

/* Give a range of the control area its pages. */
int dw_segments_reserve_control(const struct dw_segments *segments, uint64_t at, uint64_t len);

/* The segment that holds a rank's heap, and where in it the heap starts. */
static inline int dw_segments_heap_fd(const struct dw_segments *segments, int rank)
{
    return segments->fds[1 + (uint64_t)rank % segments->plan.heap_segments];
}

static inline uint64_t dw_segments_heap_start(const struct dw_segments *segments, int rank)
{
    return (uint64_t)rank / segments->plan.heap_segments * DW_NODE_HEAP_BYTES;
}

#endif
