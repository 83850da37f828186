/* The inside of a network. Unless stated, these need its lock, and run no callback. */
#ifndef DW_NET_STATE_H
#define DW_NET_STATE_H

#include <pthread.h>

#include "domain/domain.h"
#include "net/local/link.h"
#include "net/ofi/choice.h"
#include "net/outbox.h"
#include "os/tcp.h"
#include "util/error.h"

/* What a process may have in its outboxes, and what all others together may have in front of one.
 */
#define DW_NET_BACKLOG (16 * DW_MIB)
#define DW_NET_INFLOW (64 * DW_MIB)
#define DW_MAX_WINDOW DW_MIB

/* Most messages are short, and a process may have one open for each of thousands of peers. */
#define DW_SMALL_MESSAGE (4 * DW_KIB)

/* While RMA goes to a peer that polls, it gets a message this often. */
#define DW_HEARTBEAT (10 * DW_MS)

enum { DW_RECEIVE_BUFFERS = 16, DW_MOST_RECEIVE_BUFFERS = 256 };

enum dw_peer_state {
    DW_ALIVE,
    DW_DIED,
    DW_CUT_OFF, /* Its host stopped answering, so its whole node is lost. */
    DW_SILENT,
    DW_STALLED,      /* It runs, but nothing gets through the provider. */
    DW_SEVERED,      /* The provider failed an operation, or its messages make no sense. */
    DW_OUT_OF_REACH, /* This process has left the network. */
    DW_UNLINKED,     /* No local link could be made. No other process is told. */
    DW_DISMISSED,    /* This process had dialled it, and needs it no more. */
    DW_PEER_STATES,
};

struct dw_failure_notice {
    int32_t peer;
    uint32_t state;
};

/* A send, read or write. It is in its peer's `ready` list, and then in `submitted`. */
struct dw_work {
    struct dw_wr wr;
    struct dw_link link;
    struct dw_peer *peer;
    bool ended; /* Its peer is lost, and only the provider still has it. */
};

/* The header and the records follow it, and then their operations. */
struct dw_message {
    struct dw_work work;
    struct dw_link link; /* From an outbox: in `sealed`, then `queued`, then `unacked`. */
    struct dw_completion *sent;
    uint32_t holds;
    uint32_t len; /* With the header, as is the capacity. */
    uint32_t capacity;
    uint32_t ops_len;
    uint32_t ops_capacity;
    uint32_t ops_ended;
    uint32_t operations;
    uint32_t cost; /* Against the window. */
    bool awaited;
    struct dw_header header;
};

/* A message that overtook an earlier one. */
struct dw_early {
    struct dw_early *next;
    size_t len;
    struct dw_header header; /* The records follow. */
};

/* Sets of peers that any thread may add to, without the lock. */
enum dw_mark { DW_OPEN, DW_AWAITED, DW_TO_NOTIFY, DW_LOST, DW_MARKS };

/* All that a peer costs until it is first used. A node's ranks share it. */
struct dw_peer_address {
    char host[64];
    struct dw_keepalive_address keepalive;
    int32_t node;
    bool local;
    _Atomic bool lacks_link;    /* Some rank of its node could make none to it. Ordered as below. */
    uint64_t socket;            /* Where it is called, if it is local; or 0. */
    union dw_sockaddr endpoint; /* Where the provider is told of it only on first use. */
    /* A rank of this node that has lost it, times DW_PEER_STATES, plus the state; or 0. It stands
     * in for a notice where a link is missing. Sequentially consistent, but it publishes nothing.
     */
    _Atomic uint32_t reported;
};

/* Zero until dw_peer_at() first finds it. */
struct dw_peer {
    struct dw_outbox outbox;
    _Atomic bool used; /* Set with the outbox's lock, and sequentially consistent. */
    bool local;
    int32_t id;
    const struct dw_header *header; /* The fields that all messages to it share. */
    struct dw_local_link *link;     /* NULL until a local one has been made. */
    void *shared;                   /* As dw_net_shared(). */
    uint64_t address;               /* The provider's name for it, or DW_FI_ADDR_UNSPEC. */
    _Atomic uint32_t state;         /* Sequentially consistent: also read without the lock. */

    /* Sequentially consistent: whoever sets a mark owns its link, until it is cleared. */
    _Atomic bool marked[DW_MARKS];
    struct dw_peer *next_marked[DW_MARKS];
    _Atomic uint64_t topics; /* A bit for each that its next notification is about. */

    /* Sending. From here on, dw_peer_renew() clears all. */
    struct dw_link queued; /* Beyond the window. */
    struct dw_link unacked;
    struct dw_link ready; /* In sequence, for the provider to take. */
    struct dw_link submitted;
    struct dw_link deferred; /* Operations, oldest first. */
    struct dw_link tasks;
    struct dw_link parked;      /* Tasks. */
    struct dw_link transfers;   /* With pieces yet to start. */
    struct dw_message *control; /* Open. */
    uint64_t tasks_end;         /* Where in the outbox their last message ends. */
    uint32_t sent;
    uint32_t next_token; /* Of the first operation that has had no word. */
    uint32_t window_used;
    uint32_t window_tick; /* When it was given. */
    uint32_t unrequested; /* Credit for which no acknowledgement has been asked. */
    uint32_t rma_bytes;
    uint64_t unsent;      /* The bytes of control messages that have yet to leave. */
    uint32_t announced;   /* The last period of DW_HEARTBEAT in which RMA began. */
    uint32_t unended;     /* Messages and transfers. */
    uint32_t quiet_ticks; /* While it is busy, since it last did anything through the provider. */
    bool connected;       /* The provider has taken work for it. */
    bool in_nbusy;        /* Of the links. A peer that is being dialled may cease to be local. */

    /* Receiving. */
    uint32_t received;
    uint32_t rpcs;
    uint32_t kept; /* Credit that its deferred RPCs hold. */
    uint32_t active_tick;
    bool ack_owed;
    bool ack_due;
    struct dw_early *early;   /* By sequence. */
    struct dw_early *partial; /* The fragments that have come of one message; or NULL. */

    /* Liveness. The first two are what quiet_ticks was when it last... */
    uint32_t answered_ticks; /* ...showed that it runs; */
    uint32_t flowed_ticks;   /* ...may have moved bytes. */
    uint32_t lost_tick;
    uint32_t ungreeted_naps; /* While it holds up the network. */
    int severed_by;          /* The provider's error, or 0. Set before the state. */
    bool cannot_ask;         /* The last keepalive connection to it found no descriptor. */
    bool never_linked;    /* It was lost with a call for a link unanswered. Set before the state. */
    bool implied;         /* The notice of another's loss tells of its own. */
    bool disconnecting;   /* It is held busy for that. */
    bool disconnected;    /* It is lost, and the provider has let go of its connection. */
    uint64_t shut_cookie; /* Of that connection, once it has been shut down; or 0. */

    /* In the network's lists of the same names, or else empty. */
    struct dw_link blocked;
    struct dw_link busy;
    struct dw_link unasked;
    struct dw_link replying;
    struct dw_link runnable;
    struct dw_link active;
};

struct dw_port {
    const struct dw_port_ops *ops;
    void *ctx;
    uint32_t generation;
    uint32_t next_free; /* Plus one, as is the next. */
    uint32_t next_watched;
    bool enabled;
    bool watched;
    bool listed; /* Among the watched. */
};

struct dw_mr {
    struct dw_link link;
    struct dowel_region region;
};

struct dw_keepalive {
    struct dw_clofork *socket; /* NULL if there is none. */
    int peer;
    uint32_t tick; /* In which it was begun. */
};

enum { DW_ATTEMPTS = 32 };

struct dw_net {
    /* Fixed once started. */
    struct dw_net_config config;
    struct dw_header own; /* The fields that all of this process's messages share. */
    struct dw_peer_address *addresses;
    uint64_t *inserted; /* The provider's name for each peer; or NULL, if they come on first use. */
    struct dw_peer *sparse_peers; /* Only those that are used have pages. */
    struct dw_peers *peers;       /* NULL unless they come and go. */
    int npeers;
    uint32_t least_window; /* What a peer may send before it has been given any credit. */
    struct dw_interface interface;
    uint64_t receive_room; /* What the provider can take of all peers' messages at once. */
    char refusal[DW_MESSAGE_MAX];
    struct dowel_domain *domain;
    struct dowel_pool *buffers;
    struct dowel_cache *cache; /* NULL unless the provider needs local buffers pinned. */
    int epoll;
    int kick;
    int timers[2]; /* They take turns as the timer. */
    pthread_t helper;
    bool started;

    /* These are sequentially consistent, but for relaxed peeks. The first two are only hints. */
    _Atomic uint32_t contenders; /* For the lock. A thread that spins lets them go first. */
    _Atomic int32_t lent_cores;
    struct dw_peer *_Atomic marked[DW_MARKS];
    _Atomic uint64_t backlog;
    _Atomic uint64_t notifications;
    _Atomic uint64_t topic_notifications[DW_TOPICS];
    _Atomic uint64_t losses;
    _Atomic uint64_t timer_due; /* Or 0. */
    _Atomic bool timer_in_use;  /* An index, which changes under the lock. */
    _Atomic bool any_dead;
    _Atomic int halt_cause; /* Why it must leave the network, or has; or 0. */

    pthread_mutex_t lock; /* Guards the rest, and the peers but for their outboxes and atomics. */
    _Atomic pthread_t holder;    /* Relaxed: a thread only asks whether it is itself. */
    int cancel_state;            /* The holder's. */
    struct dw_endpoint endpoint; /* Without libfabric, it is as if closed. */
    struct dw_links links;
    struct dw_link idle_buffers; /* For receiving, and not with the provider. */
    uint32_t receive_buffers;
    struct dw_link blocked;  /* The provider refuses their work for now. */
    struct dw_link busy;     /* Something of theirs has not ended. */
    struct dw_link unasked;  /* They have unrequested credit. */
    struct dw_link replying; /* They have a control message open, or an acknowledgement due. */
    struct dw_link runnable; /* They have tasks or transfers, and may have room. */
    struct dw_link active;   /* They have sent from their outboxes lately. */
    uint32_t nactive;
    uint32_t flushers; /* Threads that wait for posted records. */
    uint64_t kept;
    uint64_t copied;   /* Bytes of RMA under way that have buffers here. */
    uint64_t woken_at; /* The notifications that the watched ports have heard of. */
    uint32_t ticks;
    bool grown; /* The buffers have, since they were last trimmed. */
    struct dw_net_counts counts;

    struct dw_port *ports;
    uint32_t nports;
    uint32_t free_port; /* Plus one, as is the next. */
    uint32_t watched_port;
    struct dw_link mrs;
    char why[DW_MESSAGE_MAX]; /* Stands in for the serving thread's last error. */

    uint32_t drivers; /* Threads that are inside, and awake. */
    bool watching;    /* The helper is not armed, and takes over when the timer expires. */
    bool pushed;      /* Open messages have been sent since the timer was last moved. */
    bool spun;        /* This call has had time to spare for the timer. */
    uint32_t burst;
    uint32_t habit;
    bool helped;       /* The helper has run since the last call. */
    uint32_t unpolled; /* Calls since the last progress. */
    uint64_t last_left;
    struct dw_link sleepers;
    bool armed;   /* Traffic wakes the helper. */
    bool hurried; /* The helper will soon look again, whatever happens. */
    bool polls_slowly;
    bool traffic; /* Something has completed since it last looked. */
    bool stirred; /* The provider has had traffic since strays were last looked for. */
    bool stopping;

    uint64_t timeout;
    bool joined;
    bool departing;
    struct dw_listener listener;
    struct dw_keepalive attempts[DW_ATTEMPTS]; /* To quiet peers, and to renew the watch. */
    uint32_t next_attempt;
    uint32_t asked_tick; /* Of the last attempt that had a descriptor. */
    int spare;           /* A descriptor to give up when no other is left; or -1. */
    struct dw_keepalive watch;
    int watched;               /* The next living peer. */
    uint32_t watched_received; /* Its messages at the last tick without a watch. */
    uint32_t unwatched_ticks;
    uint32_t reconnects;    /* In this tick. */
    bool any_silent;        /* Among the losses that are being handled. */
    bool greeted;           /* In this tick. */
    uint32_t heard_tick;    /* Of the last message. */
    uint32_t overdue_ticks; /* Since a message should have come; or 0. */
    uint32_t nnotices;
    struct dw_failure_notice notices[256]; /* Yet to be sent. */
    bool halted;
};

/* These need no lock. */

DW_COLD void dw_peer_init(struct dw_net *net, int id);

static inline struct dw_peer *dw_peer_at(struct dw_net *net, int id)
{
    if (dw_unlikely(!net->sparse_peers[id].used))
        dw_peer_init(net, id);
    return &net->sparse_peers[id];
}

static inline enum dw_peer_state dw_peer_state_of(const struct dw_net *net, int id)
{
    return net->sparse_peers[id].state;
}

static inline struct dw_peer *dw_peer_of(struct dw_outbox *outbox)
{
    return DW_CONTAINER(outbox, struct dw_peer, outbox);
}

static inline uint32_t dw_peer_quota(const struct dw_net *net, const struct dw_peer *peer)
{
    const uint32_t quota = dw_links_quota(&net->links);

    return quota != DW_NO_QUOTA && peer->local ? quota : DW_NO_QUOTA;
}

static inline void dw_peer_mark(struct dw_net *net, struct dw_peer *peer, enum dw_mark mark)
{
    if (peer->marked[mark] || atomic_exchange(&peer->marked[mark], true))
        return;
    peer->next_marked[mark] = net->marked[mark];
    while (!atomic_compare_exchange_weak(&net->marked[mark], &peer->next_marked[mark], peer))
        continue;
}

static inline char *dw_message_at(struct dw_message *message, size_t offset)
{
    return (char *)message + offsetof(struct dw_message, header) + offset;
}

static inline bool dw_net_locked_here(const struct dw_net *net)
{
    return pthread_equal(atomic_load_explicit(&net->holder, memory_order_relaxed), pthread_self());
}

/* Unmark each peer that has the mark now, and then visit it. Tells whether there was any. */
static inline bool dw_net_sweep(struct dw_net *net, enum dw_mark mark,
                                void (*visit)(struct dw_net *net, struct dw_peer *peer))
{
    if (!net->marked[mark])
        return false;
    for (struct dw_peer *peer = atomic_exchange(&net->marked[mark], NULL), *next; peer;
         peer = next) {
        next = peer->next_marked[mark];
        peer->marked[mark] = false;
        visit(net, peer);
    }
    return true;
}

static inline void dw_peer_enlist(struct dw_link *list, struct dw_link *link)
{
    if (dw_list_empty(link))
        dw_list_append(list, link);
}

static inline void dw_peer_delist(struct dw_link *link)
{
    dw_list_remove(link);
    dw_list_init(link);
}

/* net.c. For the next peer with its number. */
void dw_peer_renew(struct dw_net *net, struct dw_peer *peer);

/* message.c. These need no lock. */

/* Make room for len more bytes of records in *message, which may be NULL, and may move. */
int dw_message_grow(struct dw_net *net, struct dw_message **message, size_t len, bool with_ops);
/* The same, to these capacities, which are multiples of 8. */
int dw_message_resize(struct dw_net *net, struct dw_message **message, size_t capacity,
                      size_t ops_capacity);
void dw_message_drop(struct dw_net *net, struct dw_message *message);
int dw_net_alloc(struct dw_net *net, size_t len, struct dw_work **work);

/* outbox.c */

/* Seal the open message, and queue all that are sealed. */
void dw_peer_push(struct dw_net *net, struct dw_peer *peer);
/* Runs callbacks. Tells whether any task ran. */
bool dw_peer_run_tasks(struct dw_net *net, struct dw_peer *peer);
void dw_peer_unpark_tasks(struct dw_net *net, struct dw_peer *peer);

/* send.c */
void dw_peer_hold(struct dw_net *net, struct dw_peer *peer);
void dw_peer_release(struct dw_peer *peer);
void dw_peer_submit(struct dw_net *net, struct dw_peer *peer, struct dw_work *work);
/* Send what is queued, as far as the window allows. */
void dw_peer_transmit(struct dw_net *net, struct dw_peer *peer);
/* Have it answer, or else only if something is unacknowledged. */
void dw_peer_ping(struct dw_net *net, struct dw_peer *peer);
/* Send it a message, even an empty one. */
void dw_peer_greet(struct dw_net *net, struct dw_peer *peer);
void dw_peer_request_ack(struct dw_net *net, struct dw_peer *peer);
/* Room for a record in the control message; or NULL, and this process leaves the network. */
struct dw_record *dw_control_reserve(struct dw_net *net, struct dw_peer *peer, size_t len);
void dw_control_commit(struct dw_peer *peer, size_t len);
/* Both, for a record that has all of its body. */
void dw_control_add(struct dw_net *net, struct dw_peer *peer, struct dw_record record,
                    const void *body);
/* Send every open control message, and every acknowledgement that is due. */
void dw_net_send_control(struct dw_net *net);
/* 0 if the provider took the message. */
int dw_peer_expel(struct dw_net *net, struct dw_peer *peer);
/* Tells whether the provider took anything. */
bool dw_net_retry(struct dw_net *net);
/* The provider has given it back, or its peer is lost. Runs callbacks. */
void dw_work_end(struct dw_net *net, struct dw_work *work, int err, bool returned);

/* ack.c. These run callbacks. */
void dw_peer_take_reply(struct dw_peer *peer, const struct dw_record *record);
void dw_peer_take_ack(struct dw_net *net, struct dw_peer *peer, const struct dw_header *header);
void dw_peer_fail_ops(struct dw_net *net, struct dw_peer *peer);
/* Runs none: for the end of the network. */
void dw_peer_forget_deferred(struct dw_peer *peer);

/* receive.c */
int dw_receive_buffers_add(struct dw_net *net, uint32_t count);
void dw_receive_buffers_submit(struct dw_net *net);
/* Runs callbacks. */
void dw_net_receive(struct dw_net *net, const struct dw_header *message, size_t len);
/* The same, where the sender and the length are known to be good. */
void dw_peer_receive(struct dw_net *net, struct dw_peer *peer, const struct dw_header *message,
                     size_t len);
void dw_peer_forget_early(struct dw_peer *peer);
/* The credit that each active peer gets. */
uint32_t dw_net_window(const struct dw_net *net);
/* Once a nap: acknowledge what is owed, and forget the peers that have fallen idle. */
void dw_net_tick_senders(struct dw_net *net);

/* port.c. These run callbacks. */
void dw_port_serve(struct dw_net *net, struct dw_peer *peer, const struct dw_record *record);
/* Returns the port's status, and sends no reply. */
int dw_port_dispatch(struct dw_net *net, uint64_t port, struct dw_rpc *rpc);
void dw_ports_wake(struct dw_net *net);

/* rma.c. These run callbacks. */
bool dw_peer_start_pieces(struct dw_net *net, struct dw_peer *peer);
/* Whether the provider may yet touch the program's memory through it. */
bool dw_piece_in_place(const struct dw_work *work);
void dw_piece_end(struct dw_net *net, struct dw_work *work, bool failed);

/* memory.c. These need no lock. */

/* This one does. Close the endpoint, and first the registrations that would prevent that. */
void dw_net_close_endpoint(struct dw_net *net);

/* A buffer that the provider can use where it lies. */
struct dw_local_mr {
    void *descriptor;
    struct dowel_region *region;
};

/* False if it must be copied instead, or had better be. */
bool dw_local_mr_acquire(struct dw_net *net, const void *buf, size_t len, bool written,
                         struct dw_local_mr *mr);
void dw_local_mr_release(struct dw_net *net, struct dw_local_mr *mr);

/* liveness.c */
/* Only marks, so that it is safe in the middle of anything. */
void dw_peer_lose(struct dw_net *net, struct dw_peer *peer, enum dw_peer_state state);
/* This process lacks what it needs to go on with the peer. In a job, it then leaves the network. */
void dw_peer_starve(struct dw_net *net, struct dw_peer *peer, int err);
/* "the owner has died", and so on. Returns its length. Needs no lock. */
size_t dw_peer_loss_text(const struct dw_net *net, const struct dw_peer *peer,
                         char text[DW_MESSAGE_MAX]);
void dw_net_take_failure(struct dw_net *net, const struct dw_record *record);
/* Once a nap: learn of the losses that a rank of this node had no link to tell of. */
void dw_net_read_reports(struct dw_net *net);
/* Runs callbacks. Tells whether there were any. */
bool dw_net_handle_losses(struct dw_net *net);

/* It may wake up, and its connection may be open. */
static inline bool dw_peer_fell_silent(const struct dw_peer *peer)
{
    return peer->state == DW_SILENT || peer->state == DW_STALLED || peer->state == DW_CUT_OFF;
}

/* silence.c */
/* In ticks. */
uint32_t dw_net_silence_limit(const struct dw_net *net);
/* In seconds. */
int dw_net_keepalive_interval(const struct dw_net *net);
/* It has shown that it runs. */
void dw_peer_take_greeting(struct dw_net *net, struct dw_peer *peer);
/* Call its listener, which greets if it runs, and refuses if it has died. */
void dw_net_ask(struct dw_net *net, int peer);
void dw_net_watch_next(struct dw_net *net, int peer);
/* Show it that a message should have come. */
void dw_net_call_watched(struct dw_net *net);
void dw_net_check_keepalives(struct dw_net *net);
void dw_net_close_keepalives(struct dw_net *net);
/* Close the spare descriptor, or else an attempt that has had its tick. False if there is none. */
bool dw_net_free_descriptor(struct dw_net *net);
void dw_net_keep_spare(struct dw_net *net);
/* Once a nap. */
void dw_net_tick_liveness(struct dw_net *net);

/* connections.c */

/* Listed at the first need, and good while the lock is held and the provider makes no progress. */
struct dw_connections {
    struct dw_tcp_socket *sockets;
    size_t count;
    bool listed;
    bool over_tcp;
};

void dw_connections_free(struct dw_connections *connections);
/* Since bytes moved on a connection that may be the peer's, or DW_FOREVER. *own says that it is. */
uint64_t dw_peer_quiet_time(struct dw_net *net, const struct dw_peer *peer,
                            struct dw_connections *connections, bool *own);
/* A step towards peer->disconnected, for a lost peer. It takes progress between the steps. */
void dw_peer_disconnect(struct dw_net *net, struct dw_peer *peer,
                        struct dw_connections *connections);

/* Keep a caller of the provider from blocking it. Before the helper starts. */
void dw_net_guard_port(struct dw_net *net);
/* Shut down those from hosts that have no living peer. False if they could not be listed. */
bool dw_net_shut_strays(struct dw_net *net);

/* peers/. Only for a network that has net->peers. */

/* These four run callbacks. */
void dw_peers_check_sockets(struct dw_net *net);
void dw_peers_tick(struct dw_net *net);
void dw_peers_take_loss(struct dw_net *net, struct dw_peer *peer);
void dw_peers_progressed(const struct dw_net *net);
/* Whether len bytes from the provider are a message of its source's. */
bool dw_peers_vouch(const struct dw_net *net, const struct dw_header *message, size_t len);
/* Have a remote peer show that it runs. */
void dw_peers_ask(const struct dw_net *net, int peer);
/* Whether a living peer shares its connection. */
bool dw_peers_twin_lives(const struct dw_net *net, const struct dw_peer *peer);
/* These need no lock. */
void dw_peers_describe_loss(const struct dw_net *net, int peer, char *text, size_t len);
void dw_peers_stop(struct dw_net *net);
void dw_peers_free(struct dw_peers *peers);

/* progress.c */
void dw_net_lock(struct dw_net *net);
/* Tells whether it was held. */
bool dw_net_lock_unless_held(struct dw_net *net);
void dw_net_unlock(struct dw_net *net);
/* Unlock, after work that the helper may have to follow up. */
void dw_net_release(struct dw_net *net);
/* Lock, and take the helper's work as well. These and progress run callbacks. */
void dw_net_enter(struct dw_net *net);
void dw_net_leave(struct dw_net *net);
/* Tells whether anything happened. */
bool dw_net_progress(struct dw_net *net);
/* As dw_net_wait(), between enter and leave. */
bool dw_net_wait_inside(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager);
/* These need no lock. The second has the helper look within DW_LINGER. */
void dw_net_kick(const struct dw_net *net);
void dw_net_set_timer(struct dw_net *net);
void dw_net_take_notification(struct dw_net *net, uint64_t topics);
/* For helper.c. */
void dw_net_arm(struct dw_net *net, bool armed);
bool dw_net_needs_polling(const struct dw_net *net);
bool dw_net_settle(struct dw_net *net);
bool dw_net_in_burst(const struct dw_net *net);

/* In spins of dw_spin(). Together they outlast a transfer of a few MiB, which shows no progress. */
enum { DW_SPINS = 5 };

struct dw_patience {
    struct dw_spin spin;
    int spins_left;
};

struct dw_patience dw_net_patience(const struct dw_net *net, int spins);
/* Let a moment pass, without the lock. Returns false once it is time to sleep instead. */
bool dw_net_pause(struct dw_net *net, struct dw_patience *patience);

/* helper.c */
enum dw_event {
    DW_EVENT_TRAFFIC = 1,
    DW_EVENT_KICK = 2,
    DW_EVENT_TIMER = 4,
    DW_EVENT_KEEPALIVE = 8,
    DW_EVENT_LINKS = 16,
    DW_EVENT_PEERS = 32,
};

void *dw_net_help(void *ctx);

#endif
