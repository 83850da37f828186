/* Teams, and the groups on which collectives run. */
#ifndef DWS_TEAM_H
#define DWS_TEAM_H

#include "runtime.h"

struct dws_channel;

/* Member i is start + i * stride. */
struct dws_members {
    int start;
    int stride;
    int size;
};

/* A team, or an active set. */
struct dws_group {
    int rank;
    struct dowel_team *team;     /* NULL for an active set that is not the whole job. */
    struct dws_channel *channel; /* A team's is opened by its first need. */
    struct dws_members members;  /* Their ranks in the channel. */
    uint64_t id;                 /* A team's: the same on all its members. */
    uint64_t calls;              /* The collectives that this PE has entered on the team. */
};

struct shmemi_ctx {
    struct shmemi_team *team;
    struct shmemi_ctx *next, **link;
};

struct shmemi_team {
    struct dws_group group;
    struct dws_members pes; /* PEs; or, if of_node, places among this node's PEs. */
    bool of_node;
    shmem_team_config_t config;
    struct shmemi_ctx *contexts;
    struct shmemi_team *next, **link;
};

extern struct shmemi_team dws_world __attribute__((visibility("hidden")));

void dws_teams_open(const char *call);
void dws_teams_close(void);
void dws_teams_each(void (*visit)(const struct shmemi_team *));

/* NULL for SHMEM_TEAM_INVALID. */
struct shmemi_team *dws_team(const char *call, shmem_team_t handle);
shmem_team_t dws_team_handle(struct shmemi_team *team);
int dws_team_pe(const struct shmemi_team *team, int index);

/* NULL for SHMEM_TEAM_INVALID. */
struct dws_group *dws_team_group(const char *call, shmem_team_t handle);
/* The world's group, or else set, which it fills in. */
struct dws_group *dws_set_group(const char *call, int start, int log_stride, int size,
                                struct dws_group *set);

/* context.c */
void dws_contexts_free(struct shmemi_team *team);

DWS_INLINE int dws_member(struct dws_members members, int index)
{
    return members.start + index * members.stride;
}

#endif
