/* A job, and the life of the teams in it. */
#ifndef DW_JOB_JOB_H
#define DW_JOB_JOB_H

#include "boot/boot.h"
#include "coll/team.h"
#include "shm/cells.h"
#include "shm/heap_map.h"

struct dowel_gpu;

/* What all teams of one dowel_init() share. */
struct dw_job {
    struct dw_node node;
    struct dw_cells cells;
    struct dw_boot boot;
    struct dw_layout layout;
    struct dowel_pool *pool;
    /* On one node, NULL until dw_job_connect_node() sets it under the lock. */
    struct dw_net *_Atomic net;
    char *tables;       /* The node's (tables.h). NULL on one node. */
    bool shares_layout; /* Its lists are among them. */

    /* Guards the rest, since different teams' collectives may run at once. Never held in a wait. */
    pthread_mutex_t lock;
    struct dw_heap heap;
    struct dw_heap_maps heap_maps;
    uint64_t tables_promised; /* The page tables that its mappings can come to need (room.h). */
    int ranks_mapped;         /* The most of the node's ranks whose blocks it has mapped at once. */
    struct dw_link teams;
    struct dw_stats stats;
    struct dowel_gpu *gpu;        /* From the first memory that needs it. */
    struct dowel_domain *staging; /* Locks the pages of the network's buffers for it. */

    uint32_t localities[DW_NODE_MAX_RANKS]; /* Of the node's ranks. Fixed after dowel_init(). */
};

/* Something that lives on a team, and that must therefore end with it. */
struct dw_child {
    struct dw_link link;
    /* 0, or -EBUSY with a message. Lets the network finish what it has of the child's. */
    int (*check_idle)(struct dw_child *child);
    /* Finish the writes to bytes that outlive it. No rank has a view of it. */
    int (*flush)(struct dw_child *child);
    /* Let go of what is the other ranks', which they will free after one more barrier. */
    void (*detach)(struct dw_child *child);
    /* Unlink and free it, with no word to the other ranks. */
    void (*dispose)(struct dw_child *child);
};

/* Collective. err is this rank's result so far; if it is not 0, all ranks fail. Stop and free the
 * job's network even then, unless it is NULL. */
int dw_job_connect(struct dw_job *job, struct dowel_team *world, int err);

/* Collective, with err as above. Afterwards job->net and team->net are usable, and each rank of
 * the team on this node is the peer of its world rank. A job of one node opens its network here. */
int dw_job_connect_node(struct dowel_team *team, int err);

/* For the node's latches: dw_net_gives_up_on(), if the job has a network. */
bool dw_job_gives_up_on(void *job, int rank, uint32_t naps);

/* Make an empty team one of the job's. */
void dw_team_join(struct dowel_team *team, struct dw_job *job);

/* Start using a team whose job and members are set. */
void dw_team_open(struct dowel_team *team);

/* 0, or the -EBUSY of one of its children. */
int dw_team_check_idle(struct dowel_team *team);

/* Goes on after an error, and gives the last. */
int dw_team_flush_children(struct dowel_team *team);
void dw_team_detach_children(struct dowel_team *team);
void dw_team_destroy_children(struct dowel_team *team);

/* Free it, with no word to the other ranks. Its blocks stay taken. */
void dw_team_free(struct dowel_team *team);

int dw_job_gpu(struct dw_job *job, struct dowel_gpu **gpu);

/* Have the network's buffers page-locked, through a context that the rank uses. */
void dw_job_lock_pages(struct dw_job *job, void *context);
void dw_job_close_gpu(struct dw_job *job);

/* Free whichever it has of a network, a pool and a GPU, in the order that their pins need. */
void dw_job_close_transfers(struct dw_job *job);

#endif
