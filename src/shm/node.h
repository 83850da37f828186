/* The ranks of a job on one machine, and the memory that they share. */
#ifndef DW_SHM_NODE_H
#define DW_SHM_NODE_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "boot/layout.h"
#include "os/memory_limits.h"
#include "shm/segments.h"
#include "util/compiler.h"

enum { DW_NODE_MAX_RANKS = 4096 };

/* What the control segment has for one process's cells (cells.h). Pages come on first use. */
#define DW_NODE_CELL_BYTES (4 * DW_MIB)
/* Each rank's share of it, for the world's collectives (coll/step.h). */
#define DW_NODE_WORLD_BYTES (576 * DW_KIB)

/* What a rank is about to take of the memory that its limits have left (job/room.h). All are
 * sequentially consistent: of two ranks that each claim and then look, one sees the other. */
struct dw_node_account {
    alignas(DW_LINE) _Atomic uint64_t claimed; /* By creations under way. */
    _Atomic uint64_t tables_owed;              /* Page tables that it has yet to fault in. */
    _Atomic uint64_t limit_ids[DW_MAX_LIMITS];
};

/* The start of the control segment. */
struct dw_control {
    /* The first rank found dead, plus one. Set with sequential consistency, and read relaxed: it
     * only prompts a closer look. */
    _Atomic uint32_t dead;
    /* The union of the ranks' affinity masks. Sequentially consistent, but it publishes nothing. */
    _Atomic uint64_t cpus[16];
    /* These two are relaxed: they order nothing. */
    alignas(DW_LINE) _Atomic uint64_t tickets; /* For the order of range locks. */
    _Atomic uint64_t cells_taken;
    /* A stack of batches that ranks have given back: the top's first cell, and in the high half a
     * count of changes. Sequentially consistent: it hands the cells over. */
    _Atomic uint64_t cells_returned;
    /* For each rank, the millisecond at which it was last found alive, times two; or 1 if dead,
     * which is stored with release and read with acquire. */
    alignas(DW_LINE) _Atomic uint32_t probed[DW_NODE_MAX_RANKS];
    /* Counts the claims that end (dw_node_account). Sequentially consistent, like them. */
    alignas(2 * DW_LINE) _Atomic uint64_t claims_ended;
};

struct dw_node {
    int rank; /* Among the node's. */
    int size;
    const int32_t *job_ranks;
    bool crowded; /* There are more ranks than CPUs. */
    uint32_t fork_depth;

    /* Unless NULL, asked once a nap by a thread that waits for a latch which job_rank holds. */
    bool (*gives_up_on)(void *ctx, int job_rank, uint32_t naps);
    void *ctx;

    struct dw_segments segments;
    uint64_t seed; /* Random, and the same in all of its ranks. */

    struct dw_node_account *accounts; /* By rank. */
    struct dw_control *control;
    char *cells;
    uint64_t cell_bytes;
};

/* Collective on the node. Close the listener afterwards: after a failure, that tells the others. */
int dw_node_join(struct dw_node *node, const struct dw_layout *layout, int listener,
                 uint64_t deadline);

/* A node of one process that is in no job, in private memory. It has no heap and no cells. */
int dw_node_open_alone(struct dw_node *node);

/* From here on the others see this rank as dead. */
void dw_node_leave(struct dw_node *node);

/* Asks the kernel: for slow paths. */
bool dw_node_alive(const struct dw_node *node, int rank);

/* The opposite, but it may learn of a death some 50 ms late. However many ask about a rank, the
 * kernel is asked only that often. */
bool dw_node_found_dead(const struct dw_node *node, int rank);

void *dw_node_world_control(const struct dw_node *node, int rank);

/* -EPERM in a forked child. */
int dw_node_check_process(const struct dw_node *node);

#endif
