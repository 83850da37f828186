/* A team on several nodes. Its collectives run inside each node, then between the nodes' leaders,
 * and then inside again. A node's leader is its first local rank. */
#ifndef DW_COLL_HIERARCHY_H
#define DW_COLL_HIERARCHY_H

#include <pthread.h>

#include "coll/collective.h"
#include "net/outbox.h"

enum dw_team_verb {
    DW_TEAM_FRAGMENT,     /* A struct dw_fragment_header, and then data. */
    DW_TEAM_OFFER,        /* The same, but the data is a struct dw_offer. */
    DW_TEAM_WITHDRAWAL,   /* Of all offers. An RPC with a reply. */
    DW_TEAM_CREDIT,       /* A struct dw_fragment_header alone. */
    DW_TEAM_PROBE,        /* An RPC, so that a rank that has stopped is timed out. */
    DW_TEAM_PROBE_REPLY,  /* A struct dw_probe_reply. */
    DW_TEAM_FAILURE,      /* The team's failure. */
    DW_TEAM_NODE_ARRIVED, /* Empty: the ranks of the leader's node have started a barrier. */
    DW_TEAM_ARRIVALS,     /* From a child in that tree, or from the parent. */
    DW_TEAM_ARRIVALS_ACK, /* Empty. */
};

/* How far a rank has come, as in its control block. */
struct dw_probe_reply {
    uint64_t position;
    uint64_t arrivals;
    int64_t rank;
};

struct dw_probe {
    int rank; /* The last that was asked. */
    bool pending;
    bool answered;
    struct dw_probe_reply reply;
};

/* Children of a node in the tree of non-blocking barriers. */
enum { DW_ARRIVAL_FANOUT = 8 };

/* One end of an edge of that tree. Values are as a control block's arrivals. */
struct dw_tree_edge {
    uint64_t latest;   /* From the other end. */
    uint32_t reported; /* The number of the last barrier that this end has told of. */
    uint32_t unacknowledged;
    uint32_t received;
};

struct dw_arrival_tree {
    uint64_t own[DW_RECENT_ARRIVALS];                 /* The leader's, by their number. */
    struct dw_tree_edge edges[1 + DW_ARRIVAL_FANOUT]; /* To the parent, and then the children. */
};

struct dw_channels;

struct dw_hierarchy {
    int nnodes;
    int node;
    int32_t *order;  /* The ranks, node by node. */
    int32_t *starts; /* Of each node in the order, and then its end. */
    uint64_t port;
    struct dw_channels *channels; /* NULL except in a leader. */

    /* Guards the rest. The port's callback takes it, so it is never held across a call of the
     * network. */
    pthread_mutex_t lock;
    struct dw_probe probe;
    struct dw_arrival_tree tree;
};

static inline int dw_leader_of(const struct dowel_team *team, int node)
{
    return team->hierarchy->order[team->hierarchy->starts[node]];
}

/* Whether the sender of a record is this rank of the team, which may be any number. */
static inline bool dw_sent_by(const struct dowel_team *team, const struct dw_rpc *rpc, int64_t rank)
{
    return rank >= 0 && rank < team->size && team->members[rank].job_rank == rpc->source;
}

static inline struct dw_target dw_team_target(const struct dowel_team *team, int rank,
                                              enum dw_team_verb verb)
{
    return (struct dw_target){team->members[rank].job_rank, (uint8_t)verb,
                              team->members[rank].port};
}

/* Send a short record. Never waits. */
static inline void dw_team_send(const struct dowel_team *team, int rank, enum dw_team_verb verb,
                                const void *body, size_t len)
{
    dw_net_send(team->net, dw_team_target(team, rank, verb), body, len, NULL, 0, NULL);
}

static inline int dw_fail_malformed(void)
{
    return dw_fail(-EPROTO, "a team's message is malformed");
}

/* hierarchy.c */

/* Give a hierarchy to a team whose members are set, if it spans nodes. Its port refuses all until
 * it is open, which must be before any rank hears that this one is ready. */
int dw_hierarchy_create(struct dowel_team *team);
void dw_hierarchy_open(struct dowel_team *team);
void dw_hierarchy_destroy(struct dowel_team *team);

/* Send this rank's number through the outbox. The network then times the answer, and gives it to
 * end, which may be NULL. Sets no message. */
int dw_team_call(const struct dowel_team *team, int rank, enum dw_team_verb verb, dw_op_fn *end,
                 void *arg);

/* Tell the other nodes that the team has failed. */
void dw_hierarchy_spread(const struct dowel_team *team, int32_t failure);

/* probe.c */

/* Ask a rank how far it has come, unless a probe is pending. */
void dw_probe_send(struct dowel_team *team, int rank);

/* Get the reply to the last probe, if it has come. It follows all that its sender had sent. */
bool dw_probe_result(const struct dowel_team *team, struct dw_probe_reply *reply);

int dw_probe_serve(const struct dowel_team *team, const struct dw_rpc *rpc);
int dw_probe_serve_reply(const struct dowel_team *team, const struct dw_rpc *rpc);

/* reduce_internode.c */

int dw_reduce_internode(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                        char *out, size_t len);

/* alltoall_internode.c */

/* Only the blocks for other nodes' ranks. len is not 0. */
int dw_alltoall_internode(struct dowel_team *team, const char *in, char *out, size_t len);

/* ibarrier_internode.c */

int dw_arrival_serve(struct dowel_team *team, const struct dw_rpc *rpc);

/* This rank has started a non-blocking barrier. */
void dw_arrival_report(struct dowel_team *team);

#endif
