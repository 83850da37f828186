/* A provider's TCP connections, as the kernel sees them. libfabric tells neither whether a long
 * transfer is moving, nor has it a way to end one peer's transfers and spare the others'. The
 * sockets are found by their addresses, and stay put while the network's lock is held. */
#include <stdlib.h>

#include "net/state.h"
#include "os/fd.h"

enum { STUCK_MS = 200 };

static const struct dw_keepalive_address *address_of(const struct dw_net *net, int peer)
{
    return &net->addresses[peer].keepalive;
}

static bool on_providers_port(const struct dw_net *net, const struct dw_tcp_socket *socket)
{
    const struct dw_keepalive_address *const own = address_of(net, net->own.source);

    return socket->local_port == own->provider_port && own->provider_port != own->port &&
           (dw_ip_equal(&socket->local, &own->ip) || dw_ip_is_any(&own->ip));
}

static bool list_all(struct dw_net *net, struct dw_connections *connections)
{
    bool listed = dw_tcp_list(&connections->sockets, &connections->count);

    if (!listed && !connections->sockets && dw_out_of_descriptors(-errno) &&
        dw_net_free_descriptor(net)) {
        listed = dw_tcp_list(&connections->sockets, &connections->count);
        dw_net_keep_spare(net);
    }
    return listed;
}

/* False unless the provider runs over TCP, which its listener shows. */
static bool list(struct dw_net *net, struct dw_connections *connections)
{
    if (connections->listed)
        return connections->over_tcp;
    connections->listed = true;
    if (net->endpoint.ep && address_of(net, net->own.source)->provider_port &&
        list_all(net, connections))
        for (size_t i = 0; i < connections->count; i++)
            connections->over_tcp |= !connections->sockets[i].remote_port &&
                                     on_providers_port(net, &connections->sockets[i]);
    return connections->over_tcp;
}

void dw_connections_free(struct dw_connections *connections)
{
    free(connections->sockets);
    *connections = (struct dw_connections){0};
}

/* An accepted connection shows only its peer's host. */
enum match { NO, MAYBE, YES };

static enum match match(const struct dw_net *net, const struct dw_peer *peer,
                        const struct dw_tcp_socket *socket)
{
    const struct dw_keepalive_address *const address = address_of(net, peer->id);

    if (!socket->remote_port || !dw_ip_equal(&socket->remote, &address->ip))
        return NO;
    if (on_providers_port(net, socket))
        return MAYBE;
    return socket->remote_port == address->provider_port ? YES : NO;
}

/* The best match among them, and how many have it. */
static enum match best_match(const struct dw_net *net, const struct dw_peer *peer,
                             const struct dw_connections *connections, size_t *count)
{
    size_t counts[YES + 1] = {0};

    for (size_t i = 0; i < connections->count; i++)
        counts[match(net, peer, &connections->sockets[i])]++;
    *count = counts[YES] ? counts[YES] : counts[MAYBE];
    return counts[YES] ? YES : counts[MAYBE] ? MAYBE : NO;
}

uint64_t dw_peer_quiet_time(struct dw_net *net, const struct dw_peer *peer,
                            struct dw_connections *connections, bool *own)
{
    size_t count = 0;
    const enum match best =
        list(net, connections) ? best_match(net, peer, connections, &count) : NO;
    /* Work that the provider refuses may be waiting for a connection, and then none is its. */
    const bool connected = dw_list_empty(&peer->blocked) || !dw_list_empty(&peer->submitted);
    uint64_t least = DW_FOREVER;
    struct dw_tcp_flow flow;

    *own = best == YES || count == 1;
    for (size_t i = 0; best != NO && connected && i < connections->count; i++)
        if (match(net, peer, &connections->sockets[i]) == best &&
            dw_tcp_flow(connections->sockets[i].fd, &flow))
            least = dw_min(least, flow.quiet_ms * DW_MS);
    return least;
}

static bool host_is_lost(const struct dw_net *net, const struct dw_ip *host)
{
    for (int other = 0; other < net->npeers; other++)
        if (!dw_peer_state_of(net, other) && other != net->own.source &&
            !net->addresses[other].local && dw_ip_equal(&address_of(net, other)->ip, host))
            return false;
    return true;
}

/* The provider then fails all that it has for the connection, and closes it. */
static void shut(struct dw_peer *peer, const struct dw_tcp_socket *socket)
{
    shutdown(socket->fd, SHUT_RDWR);
    peer->shut_cookie = socket->cookie;
}

struct suspect {
    const struct dw_tcp_socket *socket;
    struct dw_tcp_flow flow;
};

/* Of a host's accepted connections, the peer's is the one that grows by a message to it. If none
 * does, it is too full to take one. */
static void tell_apart(struct dw_net *net, struct dw_peer *peer, struct suspect *suspects,
                       size_t count)
{
    const uint64_t limit_ms = dw_net_silence_limit(net) * (DW_NAP / DW_MS);
    const bool holds_work = !dw_list_empty(&peer->submitted);
    const int err = dw_peer_expel(net, peer);
    const struct suspect *grown = NULL;
    const struct suspect *stuck = NULL;
    size_t ngrown = 0;
    size_t nbacklogs = 0;

    /* It has no connection at all. */
    peer->disconnected = err && err != -ENOMEM && !holds_work;
    for (struct suspect *suspect = suspects; !err && suspect < suspects + count; suspect++) {
        const uint64_t before = suspect->flow.written;

        if (!dw_tcp_flow(suspect->socket->fd, &suspect->flow))
            return;
        if (suspect->flow.written != before || count == 1) {
            grown = suspect;
            ngrown++;
        }
        nbacklogs += suspect->flow.unsent > 0;
        stuck = suspect->flow.stuck_ms >= STUCK_MS ? suspect : stuck;
        /* Whoever it leads to has been silent for too long. */
        if (suspect->flow.stuck_ms > limit_ms)
            shutdown(suspect->socket->fd, SHUT_RDWR);
    }
    if (ngrown == 1)
        shut(peer, grown->socket);
    else if (!ngrown && nbacklogs == 1 && stuck)
        shut(peer, stuck->socket);
}

static void shut_accepted(struct dw_net *net, struct dw_peer *peer,
                          const struct dw_connections *connections, size_t count)
{
    struct suspect *const suspects = calloc(count, sizeof(*suspects));
    size_t found = 0;

    for (size_t i = 0; suspects && found < count && i < connections->count; i++) {
        suspects[found].socket = &connections->sockets[i];
        found += match(net, peer, &connections->sockets[i]) == MAYBE &&
                 dw_tcp_flow(connections->sockets[i].fd, &suspects[found].flow);
    }
    if (found == count)
        tell_apart(net, peer, suspects, count);
    free(suspects);
}

static bool still_open(const struct dw_connections *connections, uint64_t cookie)
{
    for (size_t i = 0; i < connections->count; i++)
        if (connections->sockets[i].cookie == cookie)
            return true;
    return false;
}

void dw_peer_disconnect(struct dw_net *net, struct dw_peer *peer,
                        struct dw_connections *connections)
{
    size_t count;

    peer->disconnected |= peer->local || (net->peers && dw_peers_twin_lives(net, peer));
    if (peer->disconnected || !list(net, connections))
        return;

    const enum match best = best_match(net, peer, connections, &count);

    if (best == NO) {
        peer->disconnected = true;
    } else if (host_is_lost(net, &address_of(net, peer->id)->ip)) {
        for (size_t i = 0; i < connections->count; i++)
            if (match(net, peer, &connections->sockets[i]) != NO)
                shut(peer, &connections->sockets[i]);
    } else if (peer->shut_cookie) {
        peer->disconnected = !still_open(connections, peer->shut_cookie);
    } else if (best == YES) {
        for (size_t i = 0; i < connections->count; i++)
            if (match(net, peer, &connections->sockets[i]) == YES)
                shut(peer, &connections->sockets[i]);
    } else {
        shut_accepted(net, peer, connections, count);
        /* The provider may have opened and closed others meanwhile. */
        dw_connections_free(connections);
    }
}

/* The provider reads a new connection's request with calls that block, so half a request would stop
 * the network. Connections inherit the listener's time-out. */
void dw_net_guard_port(struct dw_net *net)
{
    static const struct timeval least = {.tv_usec = 1};
    struct dw_connections connections = {0};
    const bool listed = list(net, &connections);

    for (size_t i = 0; listed && i < connections.count; i++)
        if (on_providers_port(net, &connections.sockets[i]))
            setsockopt(connections.sockets[i].fd, SOL_SOCKET, SO_RCVTIMEO, &least, sizeof(least));
    dw_connections_free(&connections);
}

bool dw_net_shut_strays(struct dw_net *net)
{
    struct dw_connections connections = {0};
    const bool listed = list(net, &connections);

    for (size_t i = 0; listed && i < connections.count; i++) {
        const struct dw_tcp_socket *const socket = &connections.sockets[i];

        if (socket->remote_port && on_providers_port(net, socket) &&
            host_is_lost(net, &socket->remote))
            shutdown(socket->fd, SHUT_RDWR);
    }
    dw_connections_free(&connections);
    return listed;
}
