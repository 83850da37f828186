/* A network of peers: records in order, and RMA. Every operation ends, if only because its peer is
 * lost. outbox.h has the records that share messages. A peer is reached through libfabric, or by a
 * local link, which has no RMA.
 *
 * Every call is thread-safe. Callbacks run one at a time, on the helper or on a thread that waits.
 * They may take latches, and locks that are never held across a call of these, and may make the
 * calls that say so. None waits for another process's program. */
#ifndef DW_NET_NET_H
#define DW_NET_NET_H

#include <dowel/cache.h>
#include <dowel/pool.h>

#include "net/keepalive.h"
#include "net/wire.h"
#include "os/wait.h"
#include "util/completion.h"

struct dw_net;
struct dw_interface;

/* Life. */

struct dw_net_config {
    int self;      /* Peers are numbered as they are added, and all add them in one order. */
    int max_peers; /* With this process. */
    uint64_t secret[2];
    const char *noun;        /* What messages call a peer, before its number. */
    bool loopback;           /* That interface reaches every peer. */
    int place;               /* Among the processes of its machine, which take its cards in turn. */
    bool no_hardware;        /* Some peer has none. */
    bool no_fabric;          /* All peers are local. */
    bool independent;        /* They are no job: none is believed about another's loss, or ours. */
    bool listens;            /* Only dw_net_listen() sets it. */
    uint64_t socket;         /* Where local peers call (os/unix.h); or 0 if none does. */
    bool crowded;            /* There are more processes than CPUs. */
    struct dowel_pool *pool; /* The program's. Borrowed, and pinned if the provider needs that. */
    struct dw_idle_hook idle_hook;
    const struct dw_interface *interface; /* Copied. NULL takes the likeliest address. */
    /* Borrowed: dw_net_address_bytes(max_peers). A node's processes may share it, since adding a
     * peer writes the same bytes in each. NULL has the network keep its own. */
    void *addresses;
};

size_t dw_net_address_bytes(int peers);

/* DOWEL_TIMEOUT, in nanoseconds. */
int dw_net_read_timeout(uint64_t *timeout);

/* How to reach a process. */
struct dw_net_address {
    char provider[30];
    bool hardware;
    bool refused; /* dw_net_refusal() has something to say. */
    struct dw_keepalive_address keepalive;
    char endpoint[128];
};

/* Stop and free *opened even after a failure, unless it is NULL. Without libfabric, address is not
 * used. */
int dw_net_open(const struct dw_net_config *config, struct dw_net_address *address,
                struct dw_net **opened);

/* Peers with one node number are cut off together. A peer is local if it has a socket, which is
 * called on first use, or if address is NULL. */
int dw_net_add_peer(struct dw_net *net, const struct dw_net_address *address, const char *host,
                    int node, uint64_t socket);

/* Link a local peer that has no socket to call. fd is connected to it, as by os/unix.h, and is
 * taken even on failure. One side creates the rings. Never waits; callbacks may call it. */
int dw_net_link(struct dw_net *net, int id, int fd, bool creates);

/* With libfabric, once the peers are added: reach the next one, whose death this process will watch
 * for. */
int dw_net_connect(struct dw_net *net);

/* Nothing is received until this. */
int dw_net_start(struct dw_net *net);

/* With libfabric, once all peers have started: from here on, one that goes is lost. */
void dw_net_expect_peers(struct dw_net *net);

/* From here on, peers that go are no news. */
void dw_net_expect_departures(struct dw_net *net);

/* Send what is left, and stop. Destroy the borrowed pool between this and dw_net_free(). */
void dw_net_stop(struct dw_net *net);
void dw_net_free(struct dw_net *net);

const char *dw_net_provider(const struct dw_net *net);
/* Which hardware it could not use instead, and why; or empty. */
const char *dw_net_refusal(const struct dw_net *net);
struct dowel_pool *dw_net_buffers(const struct dw_net *net);

/* NULL unless the provider needs the program's buffers pinned. */
struct dowel_cache *dw_net_cache(const struct dw_net *net);

struct dw_net_counts {
    uint64_t messages;   /* Sent, of every kind. */
    uint64_t operations; /* Committed to an outbox... */
    uint64_t aggregates; /* ...and the messages that carried them. */
    uint64_t shared;     /* The operations that were not alone in theirs. */
    uint64_t notices;    /* Of lost peers, sent. */
};

struct dw_net_counts dw_net_count(struct dw_net *net);

/* Liveness. Callbacks may call these. */

bool dw_net_alive(const struct dw_net *net, int peer);
bool dw_net_any_dead(const struct dw_net *net);
/* Of a job's: it is not alive, and not merely one to which this process could make no link. */
bool dw_net_dead(const struct dw_net *net, int peer);
/* Of a job's: it is merely that. */
bool dw_net_unlinked(const struct dw_net *net, int peer);

/* A sentence on a peer that is dead, but for its subject. */
void dw_net_describe_loss(const struct dw_net *net, int peer, char *text, size_t len);

/* Once a nap, for a thread that has waited that many for a peer of its node, in shared memory. A
 * callback holds up the whole network, so it times the peer, and gives up before others would. */
bool dw_net_gives_up_on(struct dw_net *net, int id, uint32_t naps);

/* Leave the network, because of err. To the others, this process is then dead. A network of
 * listen.h loses the peers that it has, and goes on. */
void dw_net_give_up(struct dw_net *net, int err);

/* Waiting. */

typedef bool dw_ready_fn(void *ctx);

#define DW_FOREVER UINT64_MAX

/* Send what anybody may wait for, and drive the network until ready, or for ns. ready is a
 * callback, asked after every event of the network. eager spins before it sleeps. Returns ready's
 * last answer. */
bool dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager);

/* Wait for a completion, and return dw_completion_finish(). */
int dw_net_complete(struct dw_net *net, struct dw_completion *completion);

/* Whether a local link has lately brought a message. It takes no lock. */
bool dw_net_links_in_use(const struct dw_net *net);

/* The spinning of a wait, for an event that is not the network's: it never sleeps, and lasts at
 * most a nap. Returns ready's last answer. */
bool dw_net_spin(struct dw_net *net, dw_ready_fn *ready, void *ctx);

/* As a wait that drives the network once. */
void dw_net_poll(struct dw_net *net);

/* Bracket a series of sends and waits, which then hand the network back to the helper only once.
 * No lock is held in between, but nothing is received there either, so do nothing long. They nest.
 */
void dw_net_begin(struct dw_net *net);
void dw_net_end(struct dw_net *net);

/* Inside that bracket: from now on, and not only from the next wait, traffic wakes no helper. */
void dw_net_keep(struct dw_net *net);

/* Bracket a sleep elsewhere, during which the helper may use the thread's core. */
void dw_net_lend_core(struct dw_net *net, int change);

/* Tell a peer, which may be this process, that something which it waits for has changed. Never
 * waits, so callbacks and holders of latches may call it. */
void dw_net_notify(struct dw_net *net, int peer);

/* Grows with each notification, and with each lost peer. Callbacks may call it. */
uint64_t dw_net_notifications(const struct dw_net *net);

/* The same pair for one topic, so that those who wait for another can sleep on. Topics that are
 * equal modulo DW_TOPICS count as one. */
enum { DW_TOPICS = 64 };
void dw_net_notify_topic(struct dw_net *net, int peer, uint64_t topic);
uint64_t dw_net_topic_notifications(const struct dw_net *net, uint64_t topic);

/* How many peers have been lost. Callbacks may call it. */
uint64_t dw_net_losses(const struct dw_net *net);

/* Ports. */

/* A record that has come. A plain value, which may be copied. */
struct dw_rpc {
    int source;
    uint8_t verb;
    const char *body; /* Aligned to 8, and good until the callback returns. */
    size_t len;

    /* The rest is the network's. */
    uint32_t token;
    uint32_t deferred;
    bool has_op;
    bool answered;
    bool is_call;
};

/* Returned by a port that has called dw_rpc_defer(). */
enum { DW_DEFERRED = INT32_MAX };

struct dw_port_ops {
    /* The result is the status for the sender, or an error with its message. Neither reaches a
     * sender that used dw_net_send(). */
    int (*serve)(void *ctx, struct dw_rpc *rpc);
    /* While the port is watched: after each notification or loss, and once a nap. May be NULL. */
    void (*wakeup)(void *ctx);
};

/* The first that a process opens. */
#define DW_FIRST_PORT ((uint64_t)1 << 32)

/* It refuses all records until it is enabled. Callbacks may call these three. */
int dw_port_open(struct dw_net *net, const struct dw_port_ops *ops, void *ctx, uint64_t *port);

/* Once either returns, no callback of a disabled or closed port runs. Enabling shows the callbacks
 * all that the caller has written. */
void dw_port_enable(struct dw_net *net, uint64_t port, bool enabled);
void dw_port_close(struct dw_net *net, uint64_t port);

/* Only callbacks call the next four. */

void dw_port_watch(struct dw_net *net, uint64_t port, bool watched);

/* Get the body of the reply, once, and send nothing else until the RPC ends. len is at most
 * DW_RECORD_MAX. */
int dw_rpc_answer(struct dw_net *net, struct dw_rpc *rpc, size_t len, char **body);

/* Whether its sender has credit left for RPCs that are deferred. That of a call has none. */
bool dw_rpc_may_defer(const struct dw_net *net, const struct dw_rpc *rpc);

/* The RPC will end later, and holds this many bytes of its sender's credit, not 0, until then. */
void dw_rpc_defer(struct dw_net *net, struct dw_rpc *rpc, uint32_t bytes);

/* End an RPC that was deferred. An error has its message set. Any thread may call it. */
void dw_rpc_end(struct dw_net *net, struct dw_rpc *rpc, int status);

/* Control records. */

struct dw_target {
    int peer;
    uint8_t verb;
    uint64_t port;
};

/* Send a copy of head and then data, at most DW_RECORD_MAX together, at once and with no reply.
 * They stay in order, but take no credit and may pass the outbox, so their senders must limit them.
 * Unless it is NULL, sent counts the record until it has left, or its peer is lost; it gets no
 * error. If memory is short, this process leaves the network. Never waits; callbacks may call it.
 */
void dw_net_send(struct dw_net *net, struct dw_target target, const void *head, size_t head_len,
                 const void *data, size_t len, struct dw_completion *sent);

/* Have every outbox's open message leave now. Costs one load if there is none. */
void dw_net_push_all(struct dw_net *net);

/* Calls. */

enum { DW_CALL_MAX = 56 };

/* Its lengths are multiples of 8, up to DW_CALL_MAX. */
struct dw_call {
    struct dw_target target;
    const void *body;
    size_t len;
    void *answer;
    size_t answer_len;
};

/* A short cut for a blocking RPC to a local peer that is polling. It passes nothing that was sent
 * before. True if the port gave 0 and such an answer. Otherwise send the RPC through the outbox,
 * which also reports any error: so unless the port gives 0, it must neither act nor defer. */
bool dw_net_call(struct dw_net *net, const struct dw_call *call);

/* RMA. */

/* False for a local peer. Callbacks may call it. */
bool dw_net_has_rma(const struct dw_net *net, int peer);

/* How to reach a range. */
struct dw_remote_mr {
    uint64_t address;
    uint64_t key;
};

struct dw_mr;

/* Open exactly these bytes to the peers, until they are deregistered or the network stops. access
 * has DOWEL_REMOTE_READ, DOWEL_REMOTE_WRITE or both. It pins them where dw_net_cache() is not NULL,
 * and is cheap elsewhere. A peer that uses a key after its end may lose the whole connection.
 * Without libfabric it opens nothing, and gives NULL, which may be deregistered. */
int dw_net_register(struct dw_net *net, void *addr, size_t len, unsigned access, struct dw_mr **mr,
                    struct dw_remote_mr *remote);
void dw_net_deregister(struct dw_net *net, struct dw_mr *mr);

/* After deregistering bytes on which a lost peer may have begun RMA. Unless it has died, the
 * provider may still be moving them. This then ends its connection, or failing that leaves the
 * network. A network of listen.h has dw_net_gone() instead. */
void dw_net_revoke(struct dw_net *net, int id);

/* For a callback: whether RMA with this key of a peer's is under way. */
bool dw_net_uses_key(struct dw_net *net, int id, uint64_t key);

struct dw_rma {
    int peer;
    bool writes;  /* It then ends once the bytes are in the peer's memory. */
    bool awaited; /* The caller is about to wait. Otherwise it starts within DW_LINGER. */
    void *buf;    /* In use until it ends, even if it fails. */
    size_t len;
    struct dw_remote_mr remote;
    struct dw_completion *completion; /* Counts it, and gets its error. */
    /* Unless NULL, a callback that is called in place of dw_completion_end(). */
    void (*end)(struct dw_completion *completion);
};

/* A buffer up to this long may be pinned for its transfer. A longer one is copied in pieces, unless
 * it is pinned already or the provider needs no pins. */
#define DW_RMA_PINNED_MAX (4 * DW_MIB)

/* Start a transfer of any length but 0. It goes in pieces, in turn with the peer's others, and in
 * no order with them or with records. Only pinning takes long. After an error it has not begun. */
int dw_net_rma(struct dw_net *net, const struct dw_rma *rma);

#endif
