/* The inside of listen.h. Unless stated, these need the network's lock, and run no callback. */
#ifndef DW_NET_PEERS_PEERS_H
#define DW_NET_PEERS_PEERS_H

#include "net/peers/handshake.h"
#include "net/state.h"

/* What a peer has beside its struct dw_peer, from its handshake until its number is free. */
struct dw_session {
    /* Sequentially consistent. It leaves 0 only under the lock. */
    _Atomic uint32_t holds;
    bool used;
    bool dialled;
    bool dialling;
    bool announced; /* The network's owner knows of it, and not yet of its loss. */
    bool closed;    /* Its loss has been handled. */
    bool gone;      /* As dw_net_gone(). */
    uint32_t idle_ticks;
    uint64_t examined; /* When its connection last was. */
    pid_t local_pid;
    /* A remote peer's connection to the listener, until it is lost. A local one's socket once it is
     * lost, unless it has hung up. */
    struct dw_clofork *socket;
    struct dw_header header; /* The fields that all messages to it share. */
    struct dw_introduction other;
};

/* It has yet to finish its hello. */
struct dw_caller {
    struct dw_clofork *socket; /* NULL if there is none. */
    uint64_t turn;
    uint32_t tick;
    uint32_t len;
    bool known; /* Its challenge has been answered. */
    struct dw_hello hello;
};

/* Each has its own callers, so that strangers on the port displace no local one. */
struct dw_acceptor {
    struct dw_clofork *socket; /* NULL if there is none. */
    bool paused;               /* For want of descriptors or places. */
    uint64_t calls;
    struct dw_caller callers[DW_CALLERS];
};

enum { DW_UNIX, DW_TCP_PORT, DW_ACCEPTORS };

struct dw_peers {
    struct dw_listen_config config;
    struct dw_contact contact;
    int epoll; /* Of the sockets here, and itself in the helper's set. */
    int spare; /* A descriptor to give up, so that a caller can be told that none is left. */
    /* Work of forgotten peers that the provider has yet to return. */
    struct dw_link unreturned;
    struct dw_acceptor acceptors[DW_ACCEPTORS];
    struct dw_session sessions[DW_PEERS_MAX]; /* Only those that are used have pages. */
};

static inline struct dw_session *dw_session_of(const struct dw_net *net, const struct dw_peer *peer)
{
    return &net->peers->sessions[peer->id];
}

/* listen.c */

/* Takes fd, even on failure. what is a peer's number, or negative for admit.c. */
int dw_peers_watch(struct dw_net *net, int fd, int what, struct dw_clofork **kept);
void dw_peers_unwatch(const struct dw_net *net, struct dw_clofork **kept);
/* Needs no lock. */
void dw_peers_introduce(const struct dw_net *net, int number, struct dw_introduction *own);
/* Whether DOWEL_INTERFACE allows this end of a TCP connection. Needs no lock. */
bool dw_peers_may_use(const struct dw_net *net, int fd);
/* Whether this process has another such network with libfabric. Needs no lock. */
bool dw_peers_have_neighbour(void);

/* admit.c */

int dw_acceptor_open(struct dw_net *net, int kind, int fd);
void dw_acceptors_close(struct dw_net *net);
/* These two run callbacks. */
void dw_acceptors_answer(struct dw_net *net, int what);
void dw_acceptors_tick(struct dw_net *net);

/* sessions.c */

/* A living peer with no way to reach it; or NULL if there are too many. It ends by being lost. */
struct dw_peer *dw_session_begin(struct dw_net *net);
void dw_session_meet(struct dw_net *net, struct dw_peer *peer, const struct dw_introduction *other);
/* Takes fd, a Unix socket, even on failure. */
int dw_session_link(struct dw_net *net, struct dw_peer *peer, int fd, bool creates);

/* remote.c */

/* Takes fd, a TCP connection, even on failure. */
int dw_session_connect(struct dw_net *net, struct dw_peer *peer, int fd, const uint64_t secret[2]);
/* That connection is readable. */
void dw_session_hear(struct dw_net *net, struct dw_peer *peer);
void dw_session_close(struct dw_net *net, struct dw_peer *peer);
/* A step towards session->gone, for a lost peer. */
void dw_session_examine(struct dw_net *net, struct dw_peer *peer,
                        struct dw_connections *connections);
/* Give back its entry in the provider's table. */
void dw_session_forget(struct dw_net *net, struct dw_peer *peer);

#endif
