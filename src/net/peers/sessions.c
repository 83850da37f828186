/* A peer's life. Its number is free again only when it is lost, nobody holds it, and nothing of its
 * is left in the network. */
#include <stdio.h>
#include <sys/epoll.h>

#include "net/peers/peers.h"

enum { IDLE_TICKS = 4 };

/* Strays are looked for this often while there is traffic, and otherwise. */
enum { STRAY_TICKS = 4, QUIET_STRAY_TICKS = 40 };

static bool is_spent(const struct dw_peer *peer)
{
    const struct dw_link *const lists[] = {&peer->tasks,   &peer->parked,   &peer->blocked,
                                           &peer->unasked, &peer->replying, &peer->runnable};

    for (size_t i = 0; i < DW_COUNT(lists); i++)
        if (!dw_list_empty(lists[i]))
            return false;
    return !peer->unended && !peer->kept && !peer->marked[DW_TO_NOTIFY];
}

/* Tells whether its number is free. */
static bool reclaim(struct dw_net *net, int id)
{
    struct dw_session *const session = &net->peers->sessions[id];
    struct dw_peer *const peer = &net->sparse_peers[id];

    if (!session->used || !session->closed || session->announced || session->holds)
        return !session->used;
    dw_peers_unwatch(net, &session->socket);
    if (!(peer->local || session->gone) || !is_spent(peer))
        return false;
    if (!peer->local)
        dw_session_forget(net, peer);
    net->nactive -= !dw_list_empty(&peer->active);
    dw_peer_delist(&peer->active);
    dw_peer_forget_early(peer);
    dw_peer_unshare(peer);
    session->used = false;
    return true;
}

struct dw_peer *dw_session_begin(struct dw_net *net)
{
    int id = 1;

    while (id < net->npeers && !reclaim(net, id))
        id++;
    if (id == DW_PEERS_MAX)
        return NULL;
    net->npeers += id == net->npeers;
    net->addresses[id] = (struct dw_peer_address){.node = id, .local = true};
    net->peers->sessions[id] = (struct dw_session){.used = true, .header = net->own};

    struct dw_peer *const peer = dw_peer_at(net, id);

    dw_peer_renew(net, peer);
    peer->header = &net->peers->sessions[id].header;
    return peer;
}

void dw_session_meet(struct dw_net *net, struct dw_peer *peer, const struct dw_introduction *other)
{
    struct dw_session *const session = dw_session_of(net, peer);

    session->other = *other;
    session->header.source = other->number;
    dw_name_copy(net->addresses[peer->id].host, other->host, sizeof(other->host));
}

int dw_session_link(struct dw_net *net, struct dw_peer *peer, int fd, bool creates)
{
    struct ucred other = {0};
    socklen_t len = sizeof(other);

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &len);
    dw_session_of(net, peer)->local_pid = other.pid;

    const int err = dw_peer_link(net, peer, fd, creates);

    if (!err)
        peer->link->takes_descriptors = !creates;
    return err;
}

/* A hang-up promises that no copy of this process's is under way, so it waits for the last hold. */
static void close_local(struct dw_net *net, struct dw_peer *peer, struct dw_session *session)
{
    session->gone = !peer->link || peer->state == DW_DIED || peer->state == DW_DISMISSED;
    if (!session->gone)
        session->socket = dw_link_expel(net, peer->link);
    dw_peer_unlink(net, peer);
}

static void tell_of_loss(struct dw_net *net, const struct dw_peer *peer, struct dw_session *session)
{
    const struct dw_listen_config *const config = &net->peers->config;

    if (!session->announced || !(peer->local || session->dialled || session->gone))
        return;
    if (config->lost)
        config->lost(config->ctx, peer->id);
    session->announced = false;
    net->notifications++;
}

void dw_peers_take_loss(struct dw_net *net, struct dw_peer *peer)
{
    struct dw_session *const session = dw_session_of(net, peer);
    struct dw_connections connections = {0};

    if (peer->local)
        close_local(net, peer, session);
    else
        dw_session_close(net, peer);
    session->closed = true;
    if (!peer->local && peer->state == DW_DIED)
        dw_session_examine(net, peer, &connections);
    dw_connections_free(&connections);
    tell_of_loss(net, peer, session);
}

static bool is_idle(const struct dw_peer *peer, const struct dw_session *session)
{
    return session->dialled && !session->holds && !peer->unended && !peer->marked[DW_OPEN];
}

void dw_peers_tick(struct dw_net *net)
{
    struct dw_connections connections = {0};

    dw_acceptors_tick(net);
    for (int id = 1; id < net->npeers; id++) {
        struct dw_session *const session = &net->peers->sessions[id];
        struct dw_peer *const peer = &net->sparse_peers[id];

        if (!peer->state) {
            session->idle_ticks = is_idle(peer, session) ? session->idle_ticks + 1 : 0;
            if (session->idle_ticks > IDLE_TICKS)
                dw_peer_lose(net, peer, DW_DISMISSED);
        } else if (session->used && session->closed) {
            dw_peer_unpark_tasks(net, peer);
            if (!peer->local)
                dw_session_examine(net, peer, &connections);
            tell_of_loss(net, peer, session);
            reclaim(net, id);
        }
    }
    dw_connections_free(&connections);
    if (net->ticks % (net->stirred ? STRAY_TICKS : QUIET_STRAY_TICKS) == 0 &&
        net->addresses->keepalive.provider_port)
        net->stirred = !dw_net_shut_strays(net);
}

void dw_net_hold(struct dw_net *net, int peer)
{
    net->peers->sessions[peer].holds++;
}

void dw_net_drop(struct dw_net *net, int peer)
{
    net->peers->sessions[peer].holds--;
}

static bool has_hung_up(const struct dw_clofork *socket)
{
    struct pollfd state = {.fd = socket->fd};

    return poll(&state, 1, 0) > 0 && state.revents & POLLHUP;
}

bool dw_net_gone(struct dw_net *net, int id)
{
    struct dw_session *const session = &net->peers->sessions[id];
    struct dw_peer *const peer = dw_peer_at(net, id);
    struct dw_connections connections = {0};

    if (!peer->state)
        return false;

    const bool nested = dw_net_lock_unless_held(net);

    if (session->closed && !peer->local)
        dw_session_examine(net, peer, &connections);
    else if (session->closed && session->socket && has_hung_up(session->socket))
        session->gone = true;
    dw_connections_free(&connections);

    const bool gone = session->closed && session->gone;

    if (!nested)
        dw_net_release(net);
    return gone;
}

void dw_net_abandon(struct dw_net *net, int peer)
{
    const bool nested = dw_net_lock_unless_held(net);

    dw_peer_lose(net, dw_peer_at(net, peer), DW_SILENT);
    if (!nested)
        dw_net_release(net);
}

void *dw_net_shared(const struct dw_net *net, int peer)
{
    return net->sparse_peers[peer].shared;
}

void dw_net_name_peer(const struct dw_net *net, int peer, char *text, size_t len)
{
    const struct dw_session *const session = &net->peers->sessions[peer];

    snprintf(text, len, "process %d on %s",
             session->local_pid ? session->local_pid : session->other.pid,
             net->addresses[peer].host);
}

void dw_peers_describe_loss(const struct dw_net *net, int peer, char *text, size_t len)
{
    static const char *const causes[DW_PEER_STATES] = {
        [DW_SILENT] = "is cut off or stopped: it did not answer within the time-out",
        [DW_STALLED] = "runs, but nothing has got through to it for twice the time-out",
        [DW_SEVERED] = "has died or given this process up, or its connection has failed",
        [DW_UNLINKED] = "is out of reach, for want of memory or descriptors; raise `ulimit -n`",
    };
    const char *const cause = causes[dw_peer_state_of(net, peer)];
    char name[96];

    dw_net_name_peer(net, peer, name, sizeof(name));
    snprintf(text, len, "%s (%s, over %s)",
             cause ? cause : "has died, destroyed its endpoint, or given this process up", name,
             net->addresses[peer].local ? DW_LOCAL_PROVIDER : dw_net_provider(net));
}
