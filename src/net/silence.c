/* Finding out that a peer is lost. Each process holds a keepalive connection to the next living
 * one, and times the peers on which its own operations wait.
 *
 * A living peer's messages may be long in coming: behind others on a slow link, or while TCP backs
 * off after a link has dropped. So a quiet peer is asked through fresh keepalive connections, and
 * is silent only if those get no greeting either. Everything is counted in ticks, not in time,
 * which spares a job that was suspended as a whole. */
#include <sys/epoll.h>

#include "net/state.h"
#include "os/fd.h"

enum {
    TICKS_PER_SECOND = DW_SECOND / DW_NAP,
    /* After a link is back, ARP takes up to a second to ask again. */
    RECOVERY_TICKS = TICKS_PER_SECOND,
    /* Before a quiet peer is asked. */
    LEAST_PATIENCE = 2,
    MOST_PATIENCE = 4 * TICKS_PER_SECOND,
    /* For a provider to notice by itself that a peer has died. */
    GRACE_TICKS = 2,
    RECONNECTS_PER_TICK = 4,
};

uint32_t dw_net_silence_limit(const struct dw_net *net)
{
    return (uint32_t)((net->timeout + DW_NAP - 1) / DW_NAP) + RECOVERY_TICKS;
}

static uint32_t patience(const struct dw_net *net)
{
    const uint64_t ticks = net->departing ? 0 : net->timeout / DW_NAP / 4;

    return (uint32_t)dw_min(dw_max(ticks, LEAST_PATIENCE), MOST_PATIENCE);
}

/* The kernel takes no more than 32,767 s. */
int dw_net_keepalive_interval(const struct dw_net *net)
{
    return (int)dw_min(dw_max(net->timeout / DW_SECOND / 8, 1), 3600);
}

static void close_keepalive(const struct dw_net *net, struct dw_keepalive *keepalive)
{
    if (!keepalive->socket)
        return;
    /* A copy in a child that has yet to exec would keep it in the set. */
    epoll_ctl(net->epoll, EPOLL_CTL_DEL, keepalive->socket->fd, NULL);
    dw_clofork_close(keepalive->socket);
    keepalive->socket = NULL;
}

void dw_net_keep_spare(struct dw_net *net)
{
    if (net->spare < 0 && !net->config.listens && (net->links.listener || net->listener.socket))
        net->spare = fcntl(net->kick, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

bool dw_net_free_descriptor(struct dw_net *net)
{
    if (net->spare >= 0) {
        dw_close(&net->spare);
        return true;
    }
    for (struct dw_keepalive *slot = net->attempts; slot < net->attempts + DW_ATTEMPTS; slot++) {
        if (slot->socket && slot->tick != net->ticks) {
            close_keepalive(net, slot);
            return true;
        }
    }
    return false;
}

static int connect_to(const struct dw_net *net, int peer)
{
    return dw_keepalive_connect(&net->addresses[net->own.source].keepalive.ip,
                                &net->addresses[peer].keepalive, dw_net_keepalive_interval(net));
}

static int state_of(const struct dw_net *net, int fd, int peer)
{
    return dw_keepalive_state(fd, net->addresses[peer].keepalive.token);
}

/* Takes fd. */
static int keep(const struct dw_net *net, int fd, int peer, struct dw_keepalive *keepalive)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                .data.u32 = DW_EVENT_KEEPALIVE};
    int err = dw_clofork_keep(fd, &keepalive->socket);

    keepalive->peer = peer;
    if (!err && epoll_ctl(net->epoll, EPOLL_CTL_ADD, keepalive->socket->fd, &event)) {
        err = dw_fail_errno("cannot watch the network");
        close_keepalive(net, keepalive);
    }
    return err;
}

/* In place of the oldest attempt. Others to the same peer go on, since a round trip may be long. */
void dw_net_ask(struct dw_net *net, int peer)
{
    if (net->peers)
        dw_peers_ask(net, peer);
    if (!net->addresses[peer].keepalive.port)
        return;

    struct dw_keepalive *const slot = &net->attempts[net->next_attempt++ % DW_ATTEMPTS];

    close_keepalive(net, slot);

    int fd = connect_to(net, peer);

    if (dw_out_of_descriptors(fd) && dw_net_free_descriptor(net))
        fd = connect_to(net, peer);
    dw_peer_at(net, peer)->cannot_ask = dw_out_of_descriptors(fd);
    if (!dw_out_of_descriptors(fd))
        net->asked_tick = slot->tick = net->ticks;
    if (fd >= 0)
        keep(net, fd, peer, slot);
    else if (fd == -ECONNREFUSED)
        dw_peer_lose(net, dw_peer_at(net, peer), DW_DIED);
}

/* The silence of another node's peer shows nothing if it could not be asked. While others can be,
 * its turn will come. */
static void lose_to_silence(struct dw_net *net, struct dw_peer *peer, enum dw_peer_state state)
{
    if (peer->cannot_ask && net->ticks - net->asked_tick <= 1)
        return;
    if (peer->cannot_ask && !peer->local)
        dw_peer_starve(net, peer, -EMFILE);
    else
        dw_peer_lose(net, peer, state);
}

static bool lacks_watch(const struct dw_net *net)
{
    return net->joined && !net->watch.socket && net->watched != net->own.source &&
           !dw_net_dead(net, net->watched);
}

static void reconnect(struct dw_net *net)
{
    if (lacks_watch(net) && net->reconnects < RECONNECTS_PER_TICK) {
        net->reconnects++;
        dw_net_ask(net, net->watched);
    }
}

void dw_peer_take_greeting(struct dw_net *net, struct dw_peer *peer)
{
    net->greeted |= peer->unended && peer->quiet_ticks > LEAST_PATIENCE;
    peer->answered_ticks = peer->quiet_ticks;
    peer->ungreeted_naps = 0;
}

/* Returns its state. A connection that has ended says nothing of its peer: the next one will. */
static int check(struct dw_net *net, struct dw_keepalive *keepalive)
{
    struct dw_peer *const peer = dw_peer_at(net, keepalive->peer);
    int state = state_of(net, keepalive->socket->fd, peer->id);

    if (state == DW_KEEPALIVE_GREETED) {
        dw_peer_take_greeting(net, peer);
        if (peer->id == net->watched)
            net->unwatched_ticks = 0;
        if (keepalive != &net->watch && !(lacks_watch(net) && peer->id == net->watched))
            state = -ECANCELED;
        else
            state = state_of(net, keepalive->socket->fd, peer->id);
    }
    if (state == -ECONNREFUSED)
        dw_peer_lose(net, peer, DW_DIED);
    if (state < 0)
        close_keepalive(net, keepalive);
    return state;
}

void dw_net_check_keepalives(struct dw_net *net)
{
    const int watch_state = net->joined && net->watch.socket ? check(net, &net->watch) : 0;
    bool reset = watch_state < 0;

    /* The kernel's last test has gone unanswered for this long. */
    if (watch_state < 0 && watch_state != -ECONNRESET)
        net->unwatched_ticks = (uint32_t)dw_net_keepalive_interval(net) * TICKS_PER_SECOND;
    for (struct dw_keepalive *slot = net->attempts; slot < net->attempts + DW_ATTEMPTS; slot++) {
        const int state = slot->socket ? check(net, slot) : DW_KEEPALIVE_CONNECTING;

        if (slot->peer != net->watched || !lacks_watch(net))
            continue;
        reset |= state == -ECONNRESET;
        if (state >= DW_KEEPALIVE_CONNECTED) {
            net->watch = *slot;
            net->unwatched_ticks = 0;
            slot->socket = NULL;
        }
    }
    if (reset)
        reconnect(net);
    dw_net_keep_spare(net);
}

void dw_net_watch_next(struct dw_net *net, int peer)
{
    close_keepalive(net, &net->watch);
    net->watched = peer;
    net->unwatched_ticks = 0;
    reconnect(net);
}

void dw_net_call_watched(struct dw_net *net)
{
    if (net->joined && !net->halted && net->watched != net->own.source)
        dw_net_ask(net, net->watched);
}

void dw_net_close_keepalives(struct dw_net *net)
{
    close_keepalive(net, &net->watch);
    for (size_t i = 0; i < DW_ATTEMPTS; i++)
        close_keepalive(net, &net->attempts[i]);
}

/* A connection that is greeted, or -errno. Each try has twice as long as the last, up to a quarter
 * of the whole, so that a long round trip fits and a link that comes back is soon noticed. */
static int await_greeting(const struct dw_net *net, int peer)
{
    const uint64_t whole = dw_net_silence_limit(net) * DW_NAP;
    const uint64_t deadline = dw_now() + whole;

    for (uint64_t time = 2 * DW_NAP;; time = dw_min(2 * time, dw_max(whole / 4, 2 * DW_NAP))) {
        const uint64_t end = dw_min(dw_now() + time, deadline);
        struct pollfd socket = {.fd = connect_to(net, peer), .events = POLLIN};
        int state = socket.fd < 0 ? socket.fd : dw_poll(&socket, 1, end);

        if (!state)
            state = state_of(net, socket.fd, peer);
        if (state == DW_KEEPALIVE_GREETED)
            return socket.fd;
        dw_close(&socket.fd);
        if (state == -ECONNREFUSED || state == -EMFILE || dw_now() >= deadline)
            return state < 0 ? state : -ETIMEDOUT;
        dw_sleep(state == -ETIMEDOUT ? 0 : DW_NAP / 4);
    }
}

int dw_net_connect(struct dw_net *net)
{
    net->watched = (net->own.source + 1) % net->npeers;

    const struct dw_peer_address *const next = &net->addresses[net->watched];
    const int fd = await_greeting(net, net->watched);
    char text[INET6_ADDRSTRLEN];

    if (fd >= 0)
        return keep(net, fd, net->watched, &net->watch);
    return dw_fail(-EHOSTUNREACH,
                   "cannot reach %s %d on %s at %s, for %s on %s (%s); check the firewall, or "
                   "set DOWEL_INTERFACE",
                   net->config.noun, net->watched, next->host,
                   dw_ip_format(&next->keepalive.ip, text), dw_net_provider(net),
                   dw_interface_name(&net->interface), strerror(-fd));
}

void dw_net_expect_peers(struct dw_net *net)
{
    dw_net_lock(net);
    net->joined = true;
    net->listener.called = false;
    dw_net_check_keepalives(net);
    dw_net_release(net);
}

/* The provider's network may work while that of the keepalives does not. */
static void tick_watch(struct dw_net *net)
{
    net->reconnects = 0;
    if (!lacks_watch(net))
        return;

    struct dw_peer *const peer = dw_peer_at(net, net->watched);

    if (peer->received != net->watched_received)
        net->unwatched_ticks = 0;
    net->watched_received = peer->received;
    if (++net->unwatched_ticks > dw_net_silence_limit(net)) {
        /* One of this node is not lost by that, and must be watched again. */
        lose_to_silence(net, peer, DW_CUT_OFF);
        net->unwatched_ticks = 0;
    }
    reconnect(net);
    if (net->unwatched_ticks % TICKS_PER_SECOND == LEAST_PATIENCE)
        dw_peer_ping(net, peer);
}

static void note_flow(struct dw_net *net, struct dw_peer *peer, struct dw_connections *connections)
{
    bool own;
    const uint64_t ago = dw_peer_quiet_time(net, peer, connections, &own) / DW_NAP;

    if (ago >= peer->quiet_ticks)
        return;
    peer->flowed_ticks = (uint32_t)dw_max(peer->flowed_ticks, peer->quiet_ticks - ago);
    if (own)
        peer->answered_ticks = (uint32_t)dw_max(peer->answered_ticks, peer->flowed_ticks);
}

/* Tells whether to ask it. */
static bool tick_living(struct dw_net *net, struct dw_peer *peer,
                        struct dw_connections *connections)
{
    const uint32_t limit = dw_net_silence_limit(net);

    if (!peer->quiet_ticks++)
        peer->answered_ticks = peer->flowed_ticks = 0;
    if (dw_link_pulsed(peer))
        peer->answered_ticks = peer->quiet_ticks;
    /* A peer that keeps an operation has nothing to say until the view is released. */
    if (peer->quiet_ticks == 2 && !dw_list_empty(&peer->deferred))
        dw_peer_ping(net, peer);
    if (!peer->local && (peer->quiet_ticks - peer->answered_ticks > limit ||
                         peer->quiet_ticks - peer->flowed_ticks > 2 * limit))
        note_flow(net, peer, connections);
    if (peer->quiet_ticks - peer->answered_ticks > limit)
        lose_to_silence(net, peer, DW_SILENT);
    /* After a drop, TCP may wait as long again before it resends. */
    else if (peer->quiet_ticks - peer->flowed_ticks > 2 * limit)
        lose_to_silence(net, peer, DW_STALLED);
    return !peer->state && peer->quiet_ticks - peer->answered_ticks > patience(net);
}

static bool holds_programs_memory(const struct dw_peer *peer)
{
    for (struct dw_link *link = peer->submitted.next; link != &peer->submitted; link = link->next)
        if (dw_piece_in_place(DW_CONTAINER(link, struct dw_work, link)))
            return true;
    return false;
}

/* It is busy while a new transfer has yet to fail, while it is being disconnected, or the provider
 * has some of the program's memory. */
static void tick_lost(struct dw_net *net, struct dw_peer *peer, struct dw_connections *connections)
{
    const uint32_t waited = net->ticks - peer->lost_tick;
    const bool overdue = waited > dw_net_silence_limit(net) + GRACE_TICKS;

    if (overdue && !net->peers && !peer->disconnecting && holds_programs_memory(peer))
        dw_net_give_up(net, -ETIMEDOUT);
    else if (waited >= GRACE_TICKS || dw_peer_fell_silent(peer))
        dw_peer_disconnect(net, peer, connections);
    if (peer->disconnecting && (peer->disconnected || overdue || net->halted)) {
        peer->disconnecting = false;
        dw_peer_release(peer);
    }
}

/* Over TCP, a sender that stops in the middle of a message keeps a receive buffer, and enough of
 * them leave none. That shows as a call to the listener, or a greeting, with no message about. */
static void tick_hearing(struct dw_net *net)
{
    const bool expects = atomic_exchange(&net->listener.called, false) || net->greeted;
    const int senders = net->peers ? DW_MOST_RECEIVE_BUFFERS : net->npeers;
    const uint32_t most = (uint32_t)dw_min((uint64_t)senders, DW_MOST_RECEIVE_BUFFERS);

    net->greeted = false;
    if (!(net->peers ? net->endpoint.ep != NULL : net->joined && net->endpoint.traits->over_ip) ||
        net->receive_buffers >= most)
        return;
    if (net->overdue_ticks || (expects && net->ticks - net->heard_tick > LEAST_PATIENCE))
        if (net->overdue_ticks++ % patience(net) == 1)
            dw_receive_buffers_add(
                net, (uint32_t)dw_min(net->receive_buffers, most - net->receive_buffers));
}

void dw_net_tick_liveness(struct dw_net *net)
{
    struct dw_connections connections = {0};
    struct dw_peer *asked[DW_ATTEMPTS / 2];
    size_t count = 0;

    for (struct dw_link *link = net->busy.next, *next; link != &net->busy; link = next) {
        struct dw_peer *const peer = DW_CONTAINER(link, struct dw_peer, busy);

        next = link->next;
        if (peer->state)
            tick_lost(net, peer, &connections);
        else if (tick_living(net, peer, &connections) && count < DW_COUNT(asked))
            asked[count++] = peer;
        dw_peer_unpark_tasks(net, peer);
    }
    dw_connections_free(&connections);
    for (struct dw_keepalive *slot = net->attempts; slot < net->attempts + DW_ATTEMPTS; slot++)
        if (slot->socket && dw_net_dead(net, slot->peer))
            close_keepalive(net, slot);
    /* They go to the back, so that all get a turn. */
    for (size_t i = 0; i < count; i++) {
        dw_net_ask(net, asked[i]->id);
        if (!asked[i]->cannot_ask)
            dw_list_move(&net->busy, &asked[i]->busy);
    }
    tick_watch(net);
    dw_net_keep_spare(net);
    tick_hearing(net);
}

/* The others give this process up after twice the limit. */
bool dw_net_gives_up_on(struct dw_net *net, int id, uint32_t naps)
{
    if (!dw_net_locked_here(net))
        return dw_peer_state_of(net, id) == DW_SILENT;

    struct dw_peer *const peer = dw_peer_at(net, id);
    const uint32_t limit = dw_net_silence_limit(net);

    dw_links_pulse(net);
    /* Without a keepalive, nothing shows whether the holder runs. */
    if (id != net->own.source && !peer->state && net->addresses[id].keepalive.port) {
        dw_net_check_keepalives(net);
        peer->ungreeted_naps = naps == 1 || peer->cannot_ask ? 1 : peer->ungreeted_naps + 1;
        if (peer->ungreeted_naps > limit)
            dw_peer_lose(net, peer, DW_SILENT);
        else
            dw_net_ask(net, id);
    }
    return peer->state == DW_SILENT || naps > limit + limit / 2;
}
