/* A team on several nodes. Its collectives run inside each node, then between the nodes' leaders,
 * and then inside again. A node's leader has its first seat. */
#ifndef DW_TEAM_LEVELS_H
#define DW_TEAM_LEVELS_H

#include "team/collective.h"

/* What one pass through the levels carries. */
#define DW_PASS (4 * DW_BODY_BULK)

/* Children of a node in the tree of non-blocking barriers. */
enum { DW_ARRIVAL_FANOUT = 8 };

enum dw_team_verb {
    DW_TEAM_DATA,    /* The sender's history, and then bytes. */
    DW_TEAM_CREDIT,  /* How many bytes of data have been used. */
    DW_TEAM_PROBE,   /* Answered with a struct dw_standing. */
    DW_TEAM_BREAK,   /* The team's failure. */
    DW_TEAM_ARRIVED, /* The last barrier that a subtree has started. */
    DW_TEAM_MET,     /* The last that all have. */
};

struct dw_standing {
    uint64_t position;
    uint64_t arrivals;
};

/* What a leader knows of another. */
struct dw_mailbox {
    struct dw_letter *first;
    struct dw_letter *last;
    uint32_t sent; /* And not yet credited. */
    uint32_t used; /* Likewise. */
};

struct dw_levels {
    struct dw_net *net;
    int nnodes;
    int node;
    int32_t *order;      /* The ranks, node by node. */
    int32_t *starts;     /* Of each node in the order, and then its end. */
    char *scratch;       /* A pass long. */
    uint64_t last_round; /* When a wait for a non-blocking barrier last probed. */

    /* The network's lock guards the rest. */
    uint64_t port;
    bool open;
    struct dw_mailbox *mailboxes;
    uint32_t unsent;

    struct dw_op *probe; /* Under way. */
    int probed;
    bool answered;
    struct dw_standing standing;

    uint64_t own_arrivals[DW_RECENT_ARRIVALS];
    uint64_t arrived[DW_ARRIVAL_FANOUT];
    uint32_t reported;
};

static inline int dw_leader_of(const struct dowel_team *team, int node)
{
    return team->levels->order[team->levels->starts[node]];
}

static inline struct dw_target dw_team_target(const struct dowel_team *team, int rank,
                                              enum dw_team_verb verb)
{
    return (struct dw_target){team->members[rank].job_rank, (uint8_t)verb,
                              team->members[rank].port};
}

/* levels.c */

/* Give levels to a team whose members are set, if it spans nodes. Its port refuses all until it is
 * open, which must be before any rank hears that this one is ready. */
int dw_levels_create(struct dowel_team *team);
void dw_levels_open(struct dowel_team *team);
void dw_levels_destroy(struct dowel_team *team);

/* Tell the other nodes that the team has failed. */
void dw_levels_spread(const struct dowel_team *team, int32_t failure);

/* Fail the team, and tell them. Needs the network's lock. */
void dw_levels_break(const struct dowel_team *team, int32_t failure);

/* post.c. These need the network's lock. */

int dw_post_serve(struct dowel_team *team, const struct dw_call *call);
void dw_post_discard(struct dw_levels *levels);

/* From one leader to another, which receives the same length. At most a pass. */
int dw_post_send(struct dowel_team *team, int node, const char *bytes, size_t len);
int dw_post_receive(struct dowel_team *team, int node, char *bytes, size_t len);

/* Combine them with bytes instead. The lower node's terms go first, so both get the same bits. */
int dw_post_absorb(struct dowel_team *team, int node, dw_combine_fn *combine, char *bytes,
                   size_t len);

/* Wait until all has been sent, since the program may go on to compute, or to exit. */
void dw_post_drain(struct dowel_team *team);

/* Ask where a rank stands, unless a question is under way. The answer goes to the levels. */
void dw_post_probe(struct dowel_team *team, int rank);

/* across.c */

int dw_reduce_across(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                     char *out, size_t len);
int dw_broadcast_across(struct dowel_team *team, char *buf, size_t len, int root);
int dw_allgather_across(struct dowel_team *team, char *out, size_t len, size_t stride);

/* far_arrival.c */

int dw_arrival_serve(struct dowel_team *team, const struct dw_call *call);

/* This rank has started a non-blocking barrier. */
void dw_arrival_report(struct dowel_team *team);

/* As dowel_barrier_wait(), or dowel_barrier_test(). */
int dw_arrival_await(struct dowel_team *team, struct dowel_request request, bool waits);

#endif
