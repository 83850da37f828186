/* Local links: messages to a process on this machine, through a pair of rings. A link's socket
 * carries their memfd once, then doorbells, and at last the hang-up. Unless stated, these need the
 * network's lock, and run no callback. */
#ifndef DW_NET_LOCAL_LINK_H
#define DW_NET_LOCAL_LINK_H

#include "net/local/ring.h"
#include "os/clofork.h"
#include "util/list.h"

#define DW_LOCAL_PROVIDER "shared memory"

struct dw_net;
struct dw_peer;

struct dw_local_link {
    struct dw_peer *peer;
    struct dw_clofork *socket;
    void *rings; /* NULL until they have come. */
    struct dw_ring in;
    struct dw_ring out;
    uint32_t idle_polls;
    uint32_t pulse;        /* The peer's, when it was last looked at. */
    uint32_t written_tick; /* Past the first page. */
    uint32_t heard_tick;
    bool hung_up;
    bool takes_descriptors;
    struct dw_passed *passed;     /* Those that have come; or NULL. */
    struct dw_pending_call *call; /* This process's; or NULL. */

    /* In the lists of the same names, or else empty. */
    struct dw_link all;
    struct dw_link polled;
    struct dw_link grown;
    struct dw_link recent;
};

enum { DW_CALLERS = 16 };

struct dw_links {
    int epoll; /* Of the sockets, and itself in the helper's set; or -1 before the first. */
    struct dw_header *incoming; /* Where a message is parsed. */
    struct dw_link all;
    struct dw_link polled; /* The others' peers ring the doorbell. */
    struct dw_link grown;  /* They have pages to give back. */
    struct dw_link recent; /* They have brought a message in this tick or the last. */
    uint32_t npolled;
    /* These are written under the lock, and also read without it, as hints: relaxed. */
    _Atomic uint32_t ngrown;
    _Atomic uint32_t nbusy; /* Local peers among the network's busy ones, linked yet or not. */
    _Atomic uint32_t nopen; /* Their open messages that are not small. Needs no lock: relaxed. */
    _Atomic bool in_use;    /* Some are recent. It is read without the lock, as a hint: relaxed. */

    /* call.c: the answer to the one that is being served. */
    uint64_t answer[DW_CALL_MAX / 8];
    size_t answer_len;

    /* dial.c */
    struct dw_clofork *listener;
    struct dw_clofork *callers[DW_CALLERS]; /* They have yet to say who they are. */
    uint32_t calls;
    bool starved; /* A caller may be waiting, of which no event will tell. */
};

/* The local peers that a process is sending to divide this, so that a node's memory does not grow
 * with the square of its ranks. */
#define DW_LINKS_BUDGET (2 * DW_MIB)
#define DW_LEAST_QUOTA (16 * DW_KIB)
#define DW_NO_QUOTA UINT32_MAX

/* What each gets of its ring, of its window, and for its backlog. It needs no lock. */
static inline uint32_t dw_links_quota(const struct dw_links *links)
{
    const uint64_t peers = dw_max(dw_max(atomic_load_explicit(&links->ngrown, memory_order_relaxed),
                                         atomic_load_explicit(&links->nbusy, memory_order_relaxed)),
                                  atomic_load_explicit(&links->nopen, memory_order_relaxed));

    if (dw_likely(2 * peers * DW_RING_BYTES <= DW_LINKS_BUDGET))
        return DW_NO_QUOTA;
    return (uint32_t)dw_floor_pow2(dw_max(DW_LINKS_BUDGET / peers, DW_LEAST_QUOTA));
}

/* The lock makes it atomic. */
static inline void dw_links_count(_Atomic uint32_t *count, int change)
{
    atomic_store_explicit(count,
                          atomic_load_explicit(count, memory_order_relaxed) + (uint32_t)change,
                          memory_order_relaxed);
}

/* What a socket in the set is. Peers' numbers are not negative, and callers count down. */
enum { DW_SOCKET_LISTENER = -1, DW_SOCKET_FIRST_CALLER = -2 };

/* link.c */

void dw_links_init(struct dw_links *links);
/* Now, and not at the first link. */
int dw_links_open(struct dw_net *net);
void dw_links_free(struct dw_links *links);

/* Takes fd, even on failure. */
int dw_links_watch(struct dw_net *net, int fd, uint32_t events, int what, struct dw_clofork **kept);
void dw_links_unwatch(const struct dw_net *net, struct dw_clofork **kept);

/* As dw_net_link(). */
int dw_peer_link(struct dw_net *net, struct dw_peer *peer, int fd, bool creates);
/* If it has a link. */
void dw_peer_unlink(struct dw_net *net, struct dw_peer *peer);
/* Unmap what dw_net_shared() gives, which outlasts the link. */
void dw_peer_unshare(struct dw_peer *peer);
/* Hang up on everybody, as a process that ends does. */
void dw_links_close(struct dw_net *net);

/* 0 once it is copied; -EAGAIN if there is no room, or no link yet. Sets no message. */
int dw_link_send(struct dw_net *net, struct dw_peer *peer, const struct dw_header *message,
                 size_t len);

/* Take what the sockets have: doorbells, rings, hang-ups and callers. */
void dw_links_check_sockets(struct dw_net *net);
/* One message of one socket. Tells whether there may be more. A failure frees the link. */
bool dw_link_check_socket(struct dw_net *net, struct dw_local_link *link);

/* These two run callbacks. The first tells whether anything came. */
bool dw_links_poll(struct dw_net *net);
void dw_link_drain(struct dw_net *net, struct dw_peer *peer);

/* Whether a link that is polled has something. */
bool dw_links_have_input(const struct dw_links *links);

/* For a driver: poll the recent links, so that their peers need not ring. */
void dw_links_attend(struct dw_links *links);

/* Whether all further messages will ring a doorbell. If not, poll and ask again. */
bool dw_links_may_sleep(struct dw_net *net);

/* Show the peers that this process runs, though it serves nobody. */
void dw_links_pulse(struct dw_net *net);
/* Whether the peer has done that since the last call. */
bool dw_link_pulsed(struct dw_peer *peer);

/* Once a nap. */
void dw_links_tick(struct dw_net *net);

/* socket.c */

/* Say that there can be no link. The hang-up that follows then shows no death. */
void dw_link_refuse(int fd);
/* Tells whether there was a message. */
bool dw_link_read_socket(struct dw_net *net, struct dw_local_link *link);
/* Tell the peer that it is lost, without hanging up. Returns the socket, and must be unlinked. */
struct dw_clofork *dw_link_expel(struct dw_net *net, struct dw_local_link *link);
void dw_link_forget_passed(struct dw_local_link *link);

/* dial.c: how the processes of a job find each other. */

/* What a caller sends first. */
struct dw_link_hello {
    uint32_t version;
    int32_t source;
    uint64_t secret[2];
};

/* In its version: the caller has no descriptor for a link, and calls only to say so. */
#define DW_HELLO_REFUSES 0x80000000U

int dw_dial_listen(struct dw_net *net);
void dw_dial_close(struct dw_net *net);
/* Begin a link. -EAGAIN asks for another try. */
int dw_dial(struct dw_net *net, struct dw_peer *peer);
/* The listener or a caller is readable. */
void dw_dial_answer(struct dw_net *net, int what);

#endif
