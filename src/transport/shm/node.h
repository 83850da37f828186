/* The ranks of a job on one machine, and the memory that they share. */
#ifndef DW_SHM_NODE_H
#define DW_SHM_NODE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/segment.h"
#include "boot/layout.h"

enum {
    DW_NODE_MAX_RANKS = 4096,
    /* Ranks beyond this many share segments, which bounds the descriptors of each. */
    DW_NODE_MAX_SEGMENTS = 64,
};

/* Each rank's share of the control segment, for cells (cells.h). Pages come on first use. */
#define DW_NODE_CELL_BYTES (4 * DW_MIB)
/* Another share of it, for the world's collectives (team/step.h). */
#define DW_NODE_DESK_BYTES (576 * DW_KIB)
/* Each rank's share of a data segment. */
#define DW_NODE_HEAP_BYTES ((uint64_t)1 << 48)

/* The start of the control segment. */
struct dw_control {
    /* The first rank found dead, plus one. Set with sequential consistency, and read relaxed: it
     * only prompts a closer look. */
    _Atomic uint32_t dead;
    /* The union of the ranks' affinity masks. Sequentially consistent, but it publishes nothing. */
    _Atomic uint64_t cpus[16];
};

struct dw_node {
    int rank; /* Among the node's. */
    int size;
    const int32_t *job_ranks;
    bool crowded; /* There are more ranks than CPUs. */
    uint32_t fork_depth;

    /* The control segment, then the data segments. */
    int fds[1 + DW_NODE_MAX_SEGMENTS];
    size_t nfds;

    struct dw_control *control;
    char *cells;
};

/* Collective on the node. Close the listener afterwards: after a failure, that tells the others. */
int dw_node_join(struct dw_node *node, const struct dw_layout *layout, int listener,
                 uint64_t deadline);

/* From here on the others see this rank as dead. */
void dw_node_leave(struct dw_node *node);

/* Asks the kernel: for slow paths. */
bool dw_node_alive(const struct dw_node *node, int rank);

void *dw_node_desk(const struct dw_node *node, int rank);

/* -EPERM in a forked child. */
int dw_node_check_process(const struct dw_node *node);

/* The segment that holds a rank's heap, and where in it the heap starts. */
static inline int dw_node_heap_fd(const struct dw_node *node, int rank)
{
    return node->fds[1 + rank % DW_NODE_MAX_SEGMENTS];
}

static inline uint64_t dw_node_heap_start(int rank)
{
    return (uint64_t)(rank / DW_NODE_MAX_SEGMENTS) * DW_NODE_HEAP_BYTES;
}

#endif
