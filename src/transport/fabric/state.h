/* The inside of a network. */
#ifndef DW_FABRIC_STATE_H
#define DW_FABRIC_STATE_H

#include <dowel/cache.h>

#include <pthread.h>

#include "base/error.h"
#include "base/wait.h"
#include "domain/domain.h"
#include "transport/fabric/lifeline.h"
#include "transport/fabric/net.h"

/* What a process may have under way, and what all others together may have in front of one. */
#define DW_NET_ROOM (16 * DW_MIB)
#define DW_NET_INFLOW (64 * DW_MIB)

enum { DW_NET_SLOTS = 16 };

enum dw_fate {
    DW_ALIVE,
    DW_DIED,
    DW_CUT_OFF, /* Its host stopped answering, so its whole node is lost. */
    DW_SILENT,
    DW_SEVERED,      /* The provider failed an operation. */
    DW_OUT_OF_REACH, /* This rank has left the network. */
    DW_FATES,
};

struct dw_verdict {
    int32_t rank;
    uint32_t fate;
};

/* A message that overtook an earlier one. */
struct dw_early {
    struct dw_early *next;
    struct dw_header header;
    size_t len;
    char body[];
};

struct dw_peer {
    uint64_t address;
    struct sockaddr_in lifeline;
    _Atomic uint32_t fate; /* Sequentially consistent: also read without the lock. */

    /* An operation is in one of these until both it and the provider's use of it have ended. */
    struct dw_link waiting; /* Requests beyond the window. */
    struct dw_link ready;   /* In sequence, for the provider to take. */
    struct dw_link flying;
    struct dw_link blocked; /* In the network's list while the provider refuses. */

    struct dw_link busy; /* In the network's list while it has operations that have not ended. */
    uint32_t unended;
    uint32_t quiet_ticks;
    uint32_t
        stuck_ticks; /* Since it died, with the program's memory still in the provider's use. */
    uint32_t window_used;

    uint32_t sent;
    uint32_t received;
    struct dw_early *early; /* By sequence. */

    int32_t next_to_bury;
    int32_t next_to_poke;
    /* Sequentially consistent: whoever sets it owns next_to_poke, until it is cleared. */
    _Atomic bool poke_due;
};

struct dw_port {
    dw_serve_fn *serve; /* NULL while it is free. */
    void *ctx;
    uint32_t generation;
    uint32_t next_free;
};

struct dw_exposure {
    struct dw_link link;
    struct dowel_region region;
};

struct dw_net {
    /* Fixed once open. */
    const struct dw_layout *layout;
    struct dw_header own; /* The fields that all of this rank's messages share. */
    int size;
    bool crowded;
    struct dw_chore chore;
    uint32_t window; /* The cost of the requests that one peer may have from this rank. */
    struct dw_interface interface;
    struct dowel_domain *domain;
    struct dowel_pool *buffers;
    struct dowel_pool *shared_pool;
    struct dowel_cache *cache; /* NULL unless the provider needs local buffers pinned. */
    int epoll;
    int kick;
    pthread_t helper;
    bool started;

    /* These four are sequentially consistent, but for a relaxed peek at to_poke. A push there
     * publishes next_to_poke, and any_dead follows a fate. The counts are only hints. */
    _Atomic uint32_t contenders; /* For the lock. A thread that spins lets them go first. */
    _Atomic int32_t lent_cores;
    _Atomic int32_t to_poke; /* A stack of ranks, each plus one. */
    _Atomic bool any_dead;

    pthread_mutex_t lock; /* Guards the rest, and the peers but for their atomics. */
    struct dw_endpoint endpoint;
    struct dw_link idle_slots; /* Receive buffers that the provider does not have. */
    struct dw_op *serving;     /* The one whose message is being served, if it is still in one. */
    struct dw_link blocked;
    struct dw_link busy;
    uint64_t under_way;
    uint64_t pokes;

    struct dw_port *ports;
    uint32_t nports;
    uint32_t free_port; /* Plus one. */
    struct dw_link exposures;
    char why[DW_MESSAGE_MAX]; /* Stands in for the serving thread's last error. */

    /* The helper also reads these three without it. Calls is a counter, stored relaxed. The other
     * two are sequentially consistent, though it is the lock that orders their changes. */
    _Atomic uint32_t drivers; /* Threads that are inside, and awake. */
    _Atomic uint32_t calls;
    _Atomic bool watching; /* It takes over soon after a burst of calls ends. */
    uint32_t burst;
    uint32_t habit;
    bool helped;       /* The helper has run since the last call. */
    uint32_t unpolled; /* Calls since the last progress. */
    uint64_t last_left;
    struct dw_link sleepers;
    bool armed;   /* Traffic wakes the helper. */
    bool hurried; /* The helper will soon look again, whatever happens. */
    bool stopping;

    uint32_t timeout_s;
    bool departing;
    struct dw_vital *listener;
    int line;
    int watched;
    int32_t to_bury; /* Like to_poke. */
    /* Why it must leave the network, or has; or 0. Sequentially consistent, though it publishes
     * nothing. */
    _Atomic int halt_cause;
    bool halted;

    struct dw_peer peers[];
};

/* send.c */
void dw_net_emit(struct dw_net *net, struct dw_op *op, int rank, struct dw_header header,
                 size_t len);
void dw_net_signal(struct dw_net *net, int rank, struct dw_header header, const void *body,
                   size_t len);
void dw_net_expel(struct dw_net *net, int rank);
void dw_net_retry(struct dw_net *net);
void dw_net_send_pokes(struct dw_net *net);
void dw_op_returned(struct dw_net *net, struct dw_op *op, int err);
void dw_op_end(struct dw_net *net, struct dw_op *op, int status, const char *body, size_t len);
void dw_op_fail(struct dw_net *net, struct dw_op *op);

/* receive.c */
int dw_slots_create(struct dw_net *net);
void dw_slots_post(struct dw_net *net);
/* Takes the slot, which holds len bytes. */
void dw_net_receive(struct dw_net *net, struct dw_op *slot, size_t len);

/* verdict.c */
void dw_net_condemn(struct dw_net *net, int rank, enum dw_fate fate);
void dw_net_hear_verdict(struct dw_net *net, const char *body, size_t len);
void dw_net_hear_expulsion(struct dw_net *net, const struct dw_peer *from);
bool dw_net_bury(struct dw_net *net);
void dw_net_check_line(struct dw_net *net);
/* Once a nap. */
void dw_net_tick(struct dw_net *net);

/* progress.c */
void dw_net_kick(const struct dw_net *net);
void *dw_net_help(void *ctx);
/* Hand the work back to the helper, with no callback. */
void dw_net_unlock_quietly(struct dw_net *net);

static inline struct dw_op *dw_op_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_op, link);
}

#endif
