#ifndef DW_TEAM_TEAM_H
#define DW_TEAM_TEAM_H

#include <dowel/collective.h>

#include "base/list.h"
#include "boot/boot.h"
#include "pool/banks.h"
#include "simd/handover.h"
#include "team/stats.h"
#include "transport/fabric/net.h"
#include "transport/shm/arenas.h"
#include "transport/shm/cells.h"
#include "transport/shm/heap.h"
#include "transport/shm/node.h"

struct dowel_gpu;

/* What all teams of one dowel_init() share. */
struct dw_job {
    struct dw_node node;
    struct dw_cells cells;
    struct dw_boot boot;
    struct dw_layout layout;
    struct dowel_pool *pool;
    struct dw_net *net; /* NULL on one node. */

    /* Guards the rest, since different teams' collectives may run at once. Never held in a wait. */
    pthread_mutex_t lock;
    struct dw_heap heap;
    struct dw_arenas arenas;
    struct dw_link teams;
    struct dw_stats stats;
    struct dowel_gpu *gpu;        /* From the first memory that needs it. */
    struct dowel_domain *staging; /* Locks the pages of the network's buffers for it. */
};

/* Something that lives on a team, and that must therefore end with it. */
struct dw_tenant {
    struct dw_link link;
    /* 0, or -EBUSY with a message. Lets the network finish what it has of the tenant's. */
    int (*check_idle)(struct dw_tenant *tenant);
    /* Let go of what is the other ranks', which they will free after one more barrier. */
    void (*vacate)(struct dw_tenant *tenant);
    /* Unlink and free it, with no word to the other ranks. */
    void (*evict)(struct dw_tenant *tenant);
};

struct dw_desk;
struct dw_levels;

struct dw_member {
    int32_t job_rank;
    int32_t seat; /* -1 on another node. */
    int32_t node; /* These two serve a team with levels. */
    uint64_t port;
};

/* A rank on this node. On a team without levels, its seat is its rank. */
struct dw_seat {
    struct dw_desk *desk; /* Its share of the team's memory (step.h). */
    int32_t node_rank;
    int32_t rank;
};

enum { DW_RECENT_ARRIVALS = 64 };

/* All but the first group of members are used only inside the team's collective calls. */
struct dowel_team {
    struct dw_job *job;
    const struct dw_kernels *kernels;
    int rank;
    int size;
    int seat;
    int nseats;
    struct dw_levels *levels; /* NULL if all ranks are on one node. */
    struct dw_member *members;

    struct dowel_banks *banks; /* Over this rank's buffers. */
    uint32_t calls;
    uint64_t history; /* A hash of every call so far. */
    uint64_t steps;
    uint32_t exchanges;
    uint64_t settled; /* Every rank is known to have finished this many steps. */
    int laggard;      /* The rank for which a bank is waiting... */
    uint64_t awaited; /* ...to finish this many. */
    uint64_t last_look;
    struct dw_handover handover;

    uint64_t arrivals;                            /* As in the desk. */
    uint64_t recent_arrivals[DW_RECENT_ARRIVALS]; /* By their number. */
    uint32_t barriers_met;                        /* Non-blocking ones that are known to be over. */

    struct dw_block block; /* Empty for the world, whose desks are in the control segment. */
    struct dw_link tenants;
    uint64_t tenants_ever; /* Equal on all ranks, so it names the next tenant. */
    struct dw_link link;
    bool is_world;
    struct dw_seat seats[];
};

/* A team of up to this many ranks and seats, with no members yet. */
int dw_team_create(size_t ranks, size_t seats, struct dowel_team **created);

/* Add the next rank. desk is NULL on another node. */
void dw_team_add(struct dowel_team *team, int job_rank, struct dw_desk *desk, int node_rank);

/* Start using a team whose job and members are set. */
void dw_team_open(struct dowel_team *team);

/* 0, or the -EBUSY of one of its tenants. */
int dw_team_check_idle(struct dowel_team *team);

void dw_team_vacate_tenants(struct dowel_team *team);
void dw_team_evict_tenants(struct dowel_team *team);

/* Free it, with no word to the other ranks. Its block stays taken. */
void dw_team_free(struct dowel_team *team);

/* Asks the kernel if the rank is on this node: for slow paths. */
bool dw_team_alive(const struct dowel_team *team, int rank);

/* -ECONNRESET, with what is known of that rank's end. */
int dw_team_mourn(const struct dowel_team *team, int rank);

int dw_job_gpu(struct dw_job *job, struct dowel_gpu **gpu);

/* Have the network's buffers page-locked, through a context that the rank uses. */
void dw_job_lock_pages(struct dw_job *job, void *context);
void dw_job_close_gpu(struct dw_job *job);

/* As dw_futex_wait(), for a nap or less. */
void dw_job_sleep(const struct dw_job *job, _Atomic uint32_t *word, uint32_t expected);

/* Whether this process may make collective calls on team, which may be NULL. */
int dw_team_check(const struct dowel_team *team);

#endif
