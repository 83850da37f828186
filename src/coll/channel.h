/* The ordered streams of fragments between a team's leaders. Each fragment carries its sender's
 * history, as a slot on a node does. The port's callback copies or combines a fragment straight
 * into the receive that waits for it. One that comes early is queued, against its sender's credit.
 */
#ifndef DW_COLL_CHANNEL_H
#define DW_COLL_CHANNEL_H

#include "coll/hierarchy.h"
#include "coll/schedule.h"

/* How far a sender may run ahead of its receiver. */
#define DW_CHANNEL_CREDIT (2 * DW_MIB)

struct dw_fragment_header {
    uint64_t history;
    uint32_t credit;   /* Returned to the target. */
    uint32_t finished; /* The target's offers that have been read since the last header. */
    int64_t node;      /* The sender's. */
};

/* In place of all the fragments of one send. */
struct dw_offer {
    struct dw_remote_mr remote;
    uint64_t len;
};

/* One that came early, or an offer. */
struct dw_fragment {
    struct dw_fragment *next;
    uint64_t history;
    size_t len;
    bool is_offer;
    char *data;
    char small[DW_LINE];
};

/* To and from one other leader. */
struct dw_channel {
    struct dw_fragment *first;
    struct dw_fragment *last;
    uint32_t queued;   /* Credit, as are the next two. */
    uint32_t consumed; /* And not yet returned. */
    uint32_t spent;    /* Likewise, by this end's sends. */
    uint32_t finished; /* For the next header. */
    /* This end's, that have not been read. Sequentially consistent: 0 lets their bytes change. */
    _Atomic uint32_t offers;
};

/* A place in a schedule's sends or receives. */
struct dw_cursor {
    int index;
    size_t done;
};

/* Enough that a barrier or a short reduction needs no malloc, on as many as 2^16 nodes. */
enum { DW_SPARE_FRAGMENTS = 32 };

struct dw_channels {
    /* Only the thread that is in the collective writes these. */
    struct dw_schedule schedule;
    struct dw_cursor sending;
    char *packed;    /* A fragment long. */
    char *staging;   /* For the read that is under way. */
    int32_t failure; /* For dw_team_break(). */

    struct dw_completion unsent;
    struct dw_completion read;
    /* Grows when a receive advances, is refused or has an offer, and when a header brings news.
     * Sequentially consistent, and written with the lock. */
    _Atomic uint64_t events;

    /* Guards the rest, and the buffers of the open receives. The port's callback takes it, so it is
     * never held across a call of the network. */
    pthread_mutex_t lock;
    uint64_t history;
    struct dw_cursor receiving;
    int open;                         /* The receives before this one may take data. */
    bool mismatch;                    /* One was offered a fragment of another call. */
    bool withdrawn;                   /* Some offers are, so none may be read. */
    const struct dw_receive *reading; /* Only the collective's thread writes it. */
    struct dw_fragment *spare;
    struct dw_fragment spares[DW_SPARE_FRAGMENTS];
    struct dw_channel of_node[];
};

/* NULL if memory is short. */
struct dw_channels *dw_channels_create(int nnodes);
void dw_channels_destroy(struct dw_channels *channels, int nnodes);

/* Send a fragment or an offer. False if there is no credit for it. */
bool dw_channel_send(const struct dowel_team *team, int node, enum dw_team_verb verb,
                     const void *data, size_t len);

/* Tell a node that its offers have been read, unless a header has done so. */
void dw_channel_flush(const struct dowel_team *team, int node);

/* Let the first count receives take data, beginning with what is queued. */
void dw_channels_open(const struct dowel_team *team, int count);

/* If the awaited node has made an offer, set `reading` to its receive. Returns that, or NULL. */
const struct dw_receive *dw_channels_take_offer(const struct dowel_team *team,
                                                struct dw_remote_mr *remote);
void dw_channels_end_read(const struct dowel_team *team);

/* Combine a receive's operand, from `at` on, with data. */
void dw_receive_combine(const struct dowel_team *team, const struct dw_receive *receive, size_t at,
                        const char *data, size_t len);

int dw_channel_serve(const struct dowel_team *team, const struct dw_rpc *rpc);

#endif
