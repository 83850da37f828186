#ifndef DW_COLL_TEAM_H
#define DW_COLL_TEAM_H

#include <dowel/collective.h>

#include "coll/tree.h"
#include "net/net.h"
#include "pool/banks.h"
#include "shm/heap.h"
#include "shm/node.h"
#include "simd/handover.h"
#include "util/list.h"
#include "util/stats.h"

struct dw_job;
struct dw_team_control;
struct dw_hierarchy;

struct dw_member {
    int32_t job_rank;
    int32_t local_rank; /* -1 on another node. */
    int32_t node;       /* These two are used only with a hierarchy. */
    uint64_t port;
};

/* A rank on this node. On a team without a hierarchy, its local rank is its rank. */
struct dw_local_rank {
    struct dw_team_control *control; /* Its share of the team's memory (step.h). */
    int32_t node_rank;
    int32_t rank;
};

enum { DW_RECENT_ARRIVALS = 64, DW_BANKS = 2, DW_BANK_BUFFERS = 8 };

/* All but the first group of members are used only inside the team's collective calls. */
struct dowel_team {
    const struct dw_node *node;
    struct dw_net *_Atomic net; /* The job's. On one node it may come at any time, or never. */
    const struct dw_idle_hook *idle_hook;
    struct dw_stats *stats;
    struct dw_job *job;
    const struct dw_kernels *kernels;
    uint32_t *localities; /* The job's, by rank in the node (os/topology.h). */
    int rank;
    int size;
    int local_rank;
    int local_size;
    struct dw_hierarchy *hierarchy; /* NULL if all ranks are on one node. */
    struct dw_member *members;
    bool shares_table; /* They, and the hierarchy's lists, are the node's (job/tables.h). */
    /* For dw_team_known_dead(): a rank plus one. Sequentially consistent, but they order nothing.
     */
    _Atomic int32_t known_dead;
    _Atomic uint64_t last_search_for_dead;

    struct dowel_banks *banks; /* Over this rank's slots. */
    uint32_t calls;
    uint64_t history; /* A hash of every call so far. */
    uint64_t steps;
    uint32_t exchanges;
    uint64_t steps_done_by_all; /* Every rank is known to have finished this many steps. */
    int awaited_rank;           /* The rank for which a bank is waiting... */
    uint64_t awaited_steps;     /* ...to finish this many. */
    uint64_t last_liveness_poll;
    struct dw_handover handover;

    /* Non-blocking barriers. */
    uint64_t request_base;
    uint64_t barriers_started;
    uint64_t last_divergence_check;
    uint64_t barriers_done;                       /* Known to be over. */
    uint64_t arrivals;                            /* As in the control block. */
    uint64_t recent_arrivals[DW_RECENT_ARRIVALS]; /* By their number... */
    uint32_t recent_calls[DW_RECENT_ARRIVALS];    /* ...and the calls that started them. */

    /* Groups of consecutive ranks: what depends on the order of its terms goes up this tree. */
    struct dw_tree by_rank;
    struct dw_tree by_locality; /* By socket and cache, for all else. */
    bool crowded;               /* As the node is. That tree is then flat, and in rank order. */
    uint16_t *order;            /* The local ranks, sorted for that tree. */
    /* A bit for each local rank that may read this one's slots in a bank, if it uses trees. */
    uint64_t readers[DW_BANKS][DW_NODE_MAX_RANKS / 64];

    struct dw_block
        block; /* Empty for the world, whose control blocks are in the control segment. */
    struct dw_block table_block; /* Empty except in a node's first rank. */
    uint64_t page_tables;        /* Promised for the control blocks (job/room.h). */
    struct dw_link children;
    uint64_t children_ever; /* Equal on all ranks, so it names the next child. */
    struct dw_link link;
    bool is_world;
    struct dw_local_rank locals[];
};

static inline bool dw_uses_trees(const struct dowel_team *team)
{
    return team->local_size > DW_RADIX;
}

/* A team of up to this many ranks and local ranks, with no members yet. */
int dw_team_create(size_t ranks, size_t locals, struct dowel_team **created);

/* Add the next rank. node is any number, from 0, that only its node's ranks share. control is
 * NULL on another node. */
void dw_team_add(struct dowel_team *team, int job_rank, int node, struct dw_team_control *control,
                 int node_rank);

/* Asks the kernel if the rank is on this node: for slow paths. */
bool dw_team_alive(const struct dowel_team *team, int rank);

/* -ECONNRESET, with what is known of that rank's end. */
int dw_team_dead_error(const struct dowel_team *team, int rank);

/* The same, for a rank of this node. */
int dw_local_dead_error(int rank);

/* As dw_futex_wait(), for a nap or less. */
bool dw_team_sleep(const struct dowel_team *team, _Atomic uint32_t *word, uint32_t expected);

/* Whether this process may make collective calls on team, which may be NULL. */
int dw_team_check(const struct dowel_team *team);

int dw_team_check_rank(const struct dowel_team *team, int rank);

/* team may be NULL. */
int dw_team_check_root(const struct dowel_team *team, int root);

#endif
