/* A network of no job, whose peers come and go. Each is either dialled or admitted, so two networks
 * that dial each other have two peers each, and one that dials itself has both ends. The calls of
 * net.h and outbox.h work on either kind, in both directions, while the peer is held. A port's
 * callback needs no hold on the source of its RPC, nor of one that it has deferred.
 *
 * A record for a port that is closed gives -ESTALE.
 *
 * Every call is thread-safe. Callbacks are those of net.h. */
#ifndef DW_NET_LISTEN_H
#define DW_NET_LISTEN_H

#include "net/net.h"

/* Peers' numbers are below this. The network's own is 0. */
enum { DW_PEERS_MAX = 4096 };

enum { DW_CONTACT_IPS = 32, DW_CREDENTIAL_BYTES = 32 };

/* How to dial a network. It has no padding, and whoever dials trusts none of it. */
struct dw_contact {
    uint32_t version; /* DW_WIRE_VERSION. */
    uint16_t port;    /* Of its TCP listener; or 0, and then it has no provider and no ips. */
    uint16_t nips;
    uint64_t identity[2]; /* Random. A caller shows one word, and the owner the other. */
    uint64_t socket;      /* As in os/unix.h. */
    uint64_t place;       /* Its machine and network namespace; 0 if unknown. */
    char host[32];
    char provider[24];
    struct dw_ip ips[DW_CONTACT_IPS];
};

struct dw_credential {
    uint64_t words[DW_CREDENTIAL_BYTES / 8];
};

/* In constant time. */
static inline bool dw_secrets_equal(const uint64_t a[2], const uint64_t b[2])
{
    return !((a[0] ^ b[0]) | (a[1] ^ b[1]));
}

struct dw_listen_config {
    bool network;            /* Load libfabric, and open ports. */
    bool fabric_only;        /* With that: dial even this machine through libfabric. */
    uint64_t timeout;        /* In nanoseconds; 0 means DOWEL_TIMEOUT. */
    struct dowel_pool *pool; /* As in dw_net_config. May be NULL. */

    /* Callbacks. All but the first may be NULL. */
    void *ctx;
    /* 0 admits the caller. -ESTALE, -EACCES or -EINVAL is what its dw_net_dial() returns. */
    int (*admit)(void *ctx, const struct dw_credential *credential);
    /* Once for each peer of either kind, after its operations have failed; for a remote one that
     * was admitted, only once it is gone, as dw_net_gone() says. Unless it is held, its number may
     * be another's after this. End the RPCs of its that are deferred. */
    void (*lost)(void *ctx, int peer);
    /* After each round of progress in which anything happened. */
    void (*progressed)(void *ctx);
};

/* Open and start a network. Its ports can be opened afterwards, since nobody has its contact yet.
 * End it with dw_net_stop() and dw_net_free(); no callback runs after the first, and holds that
 * remain do not matter. A failure leaves nothing to end. */
int dw_net_listen(const struct dw_listen_config *config, struct dw_contact *contact,
                  struct dw_net **opened);

/* In nanoseconds. */
uint64_t dw_net_timeout(const struct dw_net *net);

/* Get a held peer. If this network has dialled that one already, there is no traffic, and the
 * credential is not looked at. It goes only to this user's socket, or to a port that has shown the
 * contact's identity. The call waits, so no callback may make it.
 *
 * -ESTALE, -EACCES, -EINVAL  The owner's callback refused the credential.
 * -EACCES        Also: it is another user's, and one of the two has no network.
 * -EINVAL        Also: the contact makes no sense.
 * -EPROTO        It is of another release.
 * -ECONNRESET    It has ended.
 * -EHOSTUNREACH  It is on another host, and one of the two has no network, their providers differ,
 *                or nothing leads there.
 * -ETIMEDOUT     It is there, and does not answer.
 * -EMFILE        One of the two is out of descriptors, or has DW_PEERS_MAX peers.
 * -ENOMEM */
int dw_net_dial(struct dw_net *net, const struct dw_contact *contact,
                const struct dw_credential *credential, int *peer);

/* Callbacks may call the rest. */

/* A hold keeps a peer's number from being reused, even once it is lost. Take one only in a callback
 * about the peer, or while it has another. An admitted peer stays until it is lost. A dialled one
 * is closed about a second after its last release, and its owner then loses it. */
void dw_net_hold(struct dw_net *net, int peer);
void dw_net_drop(struct dw_net *net, int peer);

/* Whether a peer is lost and can touch this process's memory no more: a local one has died or has
 * dropped its last hold, and a remote one's connection has ended. Until then a lost peer may yet
 * finish a copy or an RMA. Nothing wakes a waiter for this, so ask again after a while. Where a
 * card carries the traffic, it is the end of a registration that stops a silent peer's RMA. */
bool dw_net_gone(struct dw_net *net, int peer);

/* Lose a peer that has been waited for too long. */
void dw_net_abandon(struct dw_net *net, int peer);

#define DW_SHARED_BYTES (2 * DW_MIB)

/* That many bytes, which a local peer maps too and the network does not use; NULL if it is remote.
 * They start as zeros with no pages, and stay while the peer is held, even once it is lost. */
void *dw_net_shared(const struct dw_net *net, int peer);

/* "process 12 on host", for messages. */
void dw_net_name_peer(const struct dw_net *net, int peer, char *text, size_t len);

/* Give a local peer that was admitted a copy of fd, which it can take once a record that is sent
 * after this has come. Never waits: -EAGAIN if its socket is full. No message is set. */
int dw_net_pass_fd(struct dw_net *net, int peer, uint64_t tag, int fd);

/* That descriptor, which the caller closes; or -ENOENT, with no message, as when this process had
 * no room for it. Only the last 64 that have not been taken are kept. */
int dw_net_take_fd(struct dw_net *net, int peer, uint64_t tag);

#endif
