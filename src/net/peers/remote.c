/* Peers that are reached through libfabric. Each keeps the TCP connection of its handshake, which
 * tells what providers do not: the kernel ends it with the process, and times it out with the host.
 *
 * Two peers with one address are twins, as when two networks dial each other. They share the
 * provider's connection, and its entry in the provider's table. */
#include <limits.h>
#include <netinet/tcp.h>

#include "net/peers/peers.h"

/* For a provider to notice by itself that a peer has died. */
enum { GRACE_TICKS = 2 };

#define LEAST_KEEPALIVE (4 * DW_SECOND)
#define BETWEEN_EXAMINATIONS (5 * DW_MS)

/* The first after this number, or NULL. */
static struct dw_peer *next_twin(const struct dw_net *net, const struct dw_peer *peer, int after)
{
    const char *const endpoint = dw_session_of(net, peer)->other.endpoint;

    for (int id = after + 1; id < net->npeers; id++) {
        const struct dw_session *const session = &net->peers->sessions[id];

        if (id != peer->id && session->used && !net->addresses[id].local &&
            memcmp(session->other.endpoint, endpoint, DW_ADDRESS_MAX) == 0)
            return &net->sparse_peers[id];
    }
    return NULL;
}

bool dw_peers_twin_lives(const struct dw_net *net, const struct dw_peer *peer)
{
    const struct dw_peer *twin = next_twin(net, peer, 0);

    while (twin && twin->state)
        twin = next_twin(net, peer, twin->id);
    return twin;
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

/* For nearly two time-outs, so that whoever waits for the peer decides first. A count of tests
 * would not do, since the kernel makes none while a byte is unacknowledged. */
static bool keep_alive(const struct dw_net *net, int fd)
{
    const int interval = dw_net_keepalive_interval(net);
    const uint64_t limit = dw_max(2 * net->timeout - net->timeout / 4, LEAST_KEEPALIVE);

    return set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, interval) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval) &&
           set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)dw_min(limit / DW_MS, INT_MAX)) &&
           set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

/* Over IP, its provider is at the address that the connection shows. That is the one which leads
 * there, and so a peer cannot aim this process at another host. */
static bool locate(struct dw_net *net, const struct dw_peer *peer, int fd)
{
    struct dw_keepalive_address *const address = &net->addresses[peer->id].keepalive;
    char *const endpoint = dw_session_of(net, peer)->other.endpoint;
    union dw_sockaddr other = {0};
    socklen_t len = sizeof(other);

    if (getpeername(fd, &other.any, &len) || !dw_ip_from_sockaddr(&other, &address->ip))
        return false;
    if (!net->addresses->keepalive.provider_port)
        return true;
    memcpy(&other, endpoint, sizeof(other));
    address->provider_port = dw_sockaddr_port(&other);
    len = dw_ip_to_sockaddr(&address->ip, address->provider_port, &other);
    memset(endpoint, 0, DW_ADDRESS_MAX);
    memcpy(endpoint, &other, len);
    return dw_ip_is_v4(&address->ip) == dw_ip_is_v4(&net->addresses->keepalive.ip);
}

int dw_session_connect(struct dw_net *net, struct dw_peer *peer, int fd, const uint64_t secret[2])
{
    struct dw_session *const session = dw_session_of(net, peer);
    int err = dw_peers_watch(net, fd, peer->id, &session->socket);

    if (err)
        return err;
    if (!keep_alive(net, session->socket->fd) || !locate(net, peer, session->socket->fd))
        return dw_fail(-ECONNRESET, "the owner has hung up");

    const struct dw_peer *const twin = next_twin(net, peer, 0);

    if (twin)
        peer->address = twin->address;
    else if ((err = dw_endpoint_add_peer(&net->endpoint, session->other.endpoint, &peer->address)))
        return dw_fail(-EHOSTUNREACH, "%s refuses the owner's address (%s)", dw_net_provider(net),
                       dw_fi.strerror(-err));
    memcpy(session->header.secret, secret, sizeof(session->header.secret));
    peer->local = net->addresses[peer->id].local = false;
    net->listener.called = true;
    return 0;
}

void dw_session_forget(struct dw_net *net, struct dw_peer *peer)
{
    dw_list_splice(&net->peers->unreturned, &peer->submitted);
    if (!next_twin(net, peer, 0))
        dw_endpoint_remove_peer(&net->endpoint, peer->address);
}

bool dw_peers_vouch(const struct dw_net *net, const struct dw_header *message, size_t len)
{
    if (len < sizeof(*message) || len > DW_MESSAGE_BYTES || message->source <= 0 ||
        message->source >= net->npeers)
        return false;

    const struct dw_session *const session = &net->peers->sessions[message->source];

    return dw_secrets_equal(message->secret, session->header.secret) &&
           message->version == DW_WIRE_VERSION && !session->closed;
}

static void say(const struct dw_session *session, char word)
{
    if (session->socket)
        send(session->socket->fd, &word, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void dw_peers_ask(const struct dw_net *net, int peer)
{
    say(&net->peers->sessions[peer], DW_PING);
}

void dw_session_hear(struct dw_net *net, struct dw_peer *peer)
{
    struct dw_session *const session = dw_session_of(net, peer);
    char words[64];

    if (peer->local || !session->socket)
        return;

    const ssize_t got = recv(session->socket->fd, words, sizeof(words), MSG_DONTWAIT);

    if (got == 0 || (got < 0 && (errno == ECONNRESET || errno == EPIPE)))
        dw_peer_lose(net, peer, DW_DIED);
    else if (got < 0 && errno != EAGAIN && errno != EINTR)
        dw_peer_lose(net, peer, DW_SILENT);
    if (got <= 0)
        return;
    dw_peer_take_greeting(net, peer);
    if (memchr(words, DW_PING, (size_t)got)) {
        net->listener.called = true;
        say(session, DW_PONG);
    }
    if (memchr(words, DW_FAREWELL, (size_t)got)) {
        session->gone = true;
        dw_peer_lose(net, peer, DW_DIED);
    }
}

void dw_session_close(struct dw_net *net, struct dw_peer *peer)
{
    struct dw_session *const session = dw_session_of(net, peer);

    if (peer->state == DW_DISMISSED)
        say(session, DW_FAREWELL);
    dw_peers_unwatch(net, &session->socket);
    if (!dw_peer_fell_silent(peer))
        return;
    /* Their connection is about to be shut down. */
    for (struct dw_peer *twin = next_twin(net, peer, 0); twin;
         twin = next_twin(net, peer, twin->id))
        if (dw_secrets_equal(dw_session_of(net, twin)->other.identity, session->other.identity))
            dw_peer_lose(net, twin, peer->state);
}

/* A provider takes no message for a peer whose connection it has closed. Asking it costs much less
 * than listing the sockets. A full queue looks the same, but a death soon empties that. */
static bool has_no_connection(struct dw_net *net, struct dw_peer *peer, bool in_grace,
                              struct dw_connections *connections)
{
    if ((peer->state != DW_DIED && peer->state != DW_SEVERED) ||
        (in_grace && !dw_list_empty(&peer->submitted)))
        return false;
    dw_connections_free(connections);

    const int err = dw_peer_expel(net, peer);

    return err && err != -ENOMEM;
}

void dw_session_examine(struct dw_net *net, struct dw_peer *peer,
                        struct dw_connections *connections)
{
    struct dw_session *const session = dw_session_of(net, peer);
    const bool in_grace = net->ticks - peer->lost_tick < GRACE_TICKS;
    const uint64_t now = dw_now();

    if (session->gone || now - session->examined < BETWEEN_EXAMINATIONS)
        return;
    session->examined = now;
    /* A card stops at the end of a registration. */
    if (!net->addresses->keepalive.provider_port || dw_peers_twin_lives(net, peer)) {
        session->gone = !in_grace;
    } else if ((peer->state == DW_DISMISSED && dw_peers_have_neighbour()) ||
               has_no_connection(net, peer, in_grace, connections)) {
        /* A neighbour's connection to the same owner would look like this one's, so it stays. */
        session->gone = true;
    } else if (peer->state != DW_DIED || !in_grace) {
        dw_peer_disconnect(net, peer, connections);
        session->gone = peer->disconnected;
    }
}
