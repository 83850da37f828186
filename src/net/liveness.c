/* Who is dead, and what follows. silence.c finds out. Whoever learns of a death tells the peers a
 * power of two away, so all know within log n hops. One notice stands for a node that is cut off.
 * Where all peers are local, each process finds out for itself.
 */
#include <stdio.h>
#include <sys/epoll.h>

#include "net/state.h"

bool dw_net_alive(const struct dw_net *net, int peer)
{
    return !dw_peer_state_of(net, peer);
}

bool dw_net_dead(const struct dw_net *net, int peer)
{
    const uint32_t state = dw_peer_state_of(net, peer);

    return state && (state != DW_UNLINKED || net->peers);
}

bool dw_net_unlinked(const struct dw_net *net, int peer)
{
    return dw_peer_state_of(net, peer) == DW_UNLINKED && !net->peers;
}

bool dw_net_any_dead(const struct dw_net *net)
{
    return net->any_dead;
}

static const char *loss_detail(const struct dw_net *net, int peer, uint32_t state)
{
    const int cause = net->halt_cause;

    if (state == DW_SILENT && net->sparse_peers[peer].never_linked)
        return "or it has no descriptor for a link, and needs a higher `ulimit -n`";
    if (state == DW_SEVERED && net->sparse_peers[peer].severed_by)
        return dw_fi.strerror(-net->sparse_peers[peer].severed_by);
    return state != DW_OUT_OF_REACH ? ""
           : cause == -ECONNRESET   ? "another took it for dead"
           : cause == -ETIMEDOUT    ? "it had to get a buffer back from a lost rank"
           : cause == -EMFILE       ? "it ran out of descriptors; raise `ulimit -n`"
                                    : strerror(-cause);
}

void dw_net_describe_loss(const struct dw_net *net, int peer, char *text, size_t len)
{
    static const char *const causes[DW_PEER_STATES] = {
        [DW_ALIVE] = "has died, or left the job before the others",
        [DW_DIED] = "has died, or left the job before the others",
        [DW_CUT_OFF] = "is cut off: its host did not answer within DOWEL_TIMEOUT",
        [DW_SILENT] = "is cut off or stopped: it did not answer within DOWEL_TIMEOUT",
        [DW_STALLED] = "runs, but nothing has got through to it for twice DOWEL_TIMEOUT",
        [DW_SEVERED] = "has died, or its connection has failed",
        [DW_OUT_OF_REACH] = "is out of reach, since this rank has left the network",
        [DW_UNLINKED] = "is out of reach: making a link failed; raise `ulimit -n` or `ulimit -f`",
    };

    if (net->peers) {
        dw_peers_describe_loss(net, peer, text, len);
        return;
    }

    const uint32_t state = dw_peer_state_of(net, peer);
    const char *const detail = loss_detail(net, peer, state);
    const char *const joint = !*detail ? "" : state == DW_SILENT ? "; " : ": ";

    snprintf(text, len, "%s%s%s (%s %d, on %s, over %s)", causes[state], joint, detail,
             net->config.noun, peer, net->addresses[peer].host,
             net->addresses[peer].local ? DW_LOCAL_PROVIDER : dw_net_provider(net));
}

size_t dw_peer_loss_text(const struct dw_net *net, const struct dw_peer *peer,
                         char text[DW_MESSAGE_MAX])
{
    const size_t subject = (size_t)snprintf(text, DW_MESSAGE_MAX, "the owner ");

    dw_net_describe_loss(net, peer->id, text + subject, DW_MESSAGE_MAX - subject);
    return strlen(text);
}

static void mark(struct dw_net *net, struct dw_peer *peer, enum dw_peer_state state)
{
    peer->disconnected |= state == DW_DIED && peer->state == DW_SEVERED && !net->peers;
    if (peer->state == state || dw_net_dead(net, peer->id) || peer->id == net->own.source)
        return;
    peer->never_linked = peer->link && !peer->link->rings;
    peer->state = state;
    peer->lost_tick = net->ticks;
    net->any_dead = true;
    dw_peer_mark(net, peer, DW_LOST);
}

/* The first of them stands for all. */
static void mark_node(struct dw_net *net, int node)
{
    bool first = true;

    for (int id = 0; id < net->npeers; id++) {
        if (net->addresses[id].node != node || dw_peer_state_of(net, id))
            continue;
        dw_peer_at(net, id)->implied = !first;
        mark(net, dw_peer_at(net, id), DW_CUT_OFF);
        first = false;
    }
}

void dw_peer_lose(struct dw_net *net, struct dw_peer *peer, enum dw_peer_state state)
{
    const int node = net->addresses[peer->id].node;

    if (state != DW_CUT_OFF || peer->state == DW_CUT_OFF)
        mark(net, peer, state);
    else if (node != net->addresses[net->own.source].node)
        mark_node(net, node);
}

static bool shares_losses(const struct dw_net *net)
{
    return !net->config.no_fabric && !net->config.independent;
}

void dw_net_take_failure(struct dw_net *net, const struct dw_record *record)
{
    struct dw_failure_notice notice;

    for (size_t at = 0; shares_losses(net) && at + sizeof(notice) <= record->len;
         at += sizeof(notice)) {
        memcpy(&notice, (const char *)(record + 1) + at, sizeof(notice));
        if (notice.peer >= 0 && notice.peer < net->npeers && notice.state != DW_ALIVE &&
            notice.state < DW_OUT_OF_REACH)
            dw_peer_lose(net, dw_peer_at(net, notice.peer), notice.state);
    }
}

void dw_net_read_reports(struct dw_net *net)
{
    if (!shares_losses(net) || !net->joined || !net->addresses[net->own.source].lacks_link)
        return;
    for (int id = 0; id < net->npeers; id++) {
        const uint32_t report = net->addresses[id].reported;

        /* As with a notice, one that was taken for dead is not believed. */
        if (report && !dw_net_dead(net, id) && !dw_net_dead(net, (int)(report / DW_PEER_STATES)))
            dw_peer_lose(net, dw_peer_at(net, id), report % DW_PEER_STATES);
    }
}

static void tell(struct dw_net *net, int target)
{
    const struct dw_record record = {.len = net->nnotices * (uint32_t)sizeof(*net->notices),
                                     .kind = DW_FAILURE};

    if (!record.len || target == net->own.source || dw_peer_state_of(net, target))
        return;
    dw_control_add(net, dw_peer_at(net, target), record, net->notices);
    net->counts.notices += net->nnotices;
}

static void tell_watched(struct dw_net *net)
{
    tell(net, net->watched);
    net->nnotices = 0;
}

static void spread(struct dw_net *net)
{
    const int64_t own = net->own.source;

    for (int64_t step = 1; step < net->npeers; step *= 2) {
        tell(net, (int)((own + step) % net->npeers));
        tell(net, (int)((own + net->npeers - step) % net->npeers));
    }
    /* Those may all be dead. The ring of the living reaches everybody. */
    if (net->watched != (own + 1) % net->npeers)
        tell(net, net->watched);
    net->nnotices = 0;
}

/* Tells whether the list is now full. */
static bool add_notice(struct dw_net *net, const struct dw_peer *lost)
{
    if (shares_losses(net) && !lost->implied && lost->state < DW_OUT_OF_REACH && !net->departing) {
        net->notices[net->nnotices++] = (struct dw_failure_notice){lost->id, lost->state};
        net->addresses[lost->id].reported =
            (uint32_t)net->own.source * DW_PEER_STATES + lost->state;
    }
    return net->nnotices == DW_COUNT(net->notices);
}

/* But for the pieces through which the provider may yet touch the program's memory. */
static void fail_operations(struct dw_net *net, struct dw_peer *peer)
{
    for (struct dw_link *link = peer->submitted.next; link != &peer->submitted; link = link->next) {
        struct dw_work *const work = DW_CONTAINER(link, struct dw_work, link);

        if (!net->endpoint.ep || !dw_piece_in_place(work))
            dw_work_end(net, work, -ECONNRESET, false);
    }
    while (!dw_list_empty(&peer->ready))
        dw_work_end(net, DW_CONTAINER(peer->ready.next, struct dw_work, link), -ECONNRESET, true);
    dw_peer_fail_ops(net, peer);
    /* Its tasks and transfers fail when they run. */
    dw_peer_enlist(&net->runnable, &peer->runnable);
}

static void watch_next_living(struct dw_net *net)
{
    int next = net->watched;

    while (dw_net_dead(net, next))
        next = (next + 1) % net->npeers;
    if (next == net->watched)
        return;
    dw_net_watch_next(net, next);
    for (int peer = 0; peer < net->npeers; peer++)
        if (dw_peer_state_of(net, peer) && add_notice(net, dw_peer_at(net, peer)))
            tell_watched(net);
    tell_watched(net);
}

/* The last way to take memory back from a provider. To the others, this process is then dead.
 * A provider that refuses is a card's, which ends its transfers by itself. */
static void halt(struct dw_net *net)
{
    net->halted = true;
    if (net->endpoint.fd >= 0)
        epoll_ctl(net->epoll, EPOLL_CTL_DEL, net->endpoint.fd, NULL);
    net->endpoint.fd = -1;
    dw_net_close_endpoint(net);
    dw_listener_shut(&net->listener);
    dw_links_close(net);
    for (int id = 0; id < net->npeers; id++) {
        struct dw_peer *const peer = dw_peer_at(net, id);

        mark(net, peer, DW_OUT_OF_REACH);
        if (peer->state)
            fail_operations(net, peer);
    }
}

/* A peer that is being dialled has had no traffic that could be missing. */
static void start_afresh(struct dw_net *net)
{
    net->halt_cause = 0;
    for (int id = 1; id < net->npeers; id++)
        if (dw_peer_at(net, id)->sent || dw_peer_at(net, id)->received)
            mark(net, dw_peer_at(net, id), DW_UNLINKED);
}

void dw_net_give_up(struct dw_net *net, int err)
{
    int none = 0;

    if (atomic_compare_exchange_strong(&net->halt_cause, &none, err))
        dw_net_kick(net);
}

void dw_peer_starve(struct dw_net *net, struct dw_peer *peer, int err)
{
    if (net->peers)
        dw_peer_lose(net, peer, DW_UNLINKED);
    else
        dw_net_give_up(net, err);
}

static bool has_halted(void *net)
{
    return ((const struct dw_net *)net)->halted;
}

/* One whose connection to another has failed may be alive. A card refuses it by itself. */
static bool may_go_on_with_rma(const struct dw_net *net, const struct dw_peer *peer)
{
    return !net->halted && (dw_peer_fell_silent(peer) ||
                            (peer->state == DW_SEVERED && net->endpoint.traits->over_ip));
}

void dw_net_revoke(struct dw_net *net, int id)
{
    const uint64_t deadline = dw_now() + dw_net_silence_limit(net) * DW_NAP;

    if (!dw_net_has_rma(net, id) || net->peers)
        return;
    dw_net_enter(net);

    struct dw_peer *const peer = dw_peer_at(net, id);

    dw_net_progress(net);
    /* It may have connected again since. */
    if (peer->disconnected) {
        peer->disconnected = false;
        peer->shut_cookie = 0;
    }
    for (uint64_t nap = DW_MS; may_go_on_with_rma(net, peer); nap = dw_min(2 * nap, DW_NAP)) {
        struct dw_connections connections = {0};

        dw_peer_disconnect(net, peer, &connections);

        const bool hopeless = (connections.listed && !connections.over_tcp) || dw_now() > deadline;

        dw_connections_free(&connections);
        if (peer->disconnected)
            break;
        if (hopeless)
            dw_net_give_up(net, -ETIMEDOUT);
        /* The provider may keep work for a dead one, as if it still had a connection. */
        else if (peer->state == DW_SEVERED)
            dw_net_ask(net, id);
        dw_net_wait_inside(net, has_halted, net, nap, true);
    }
    dw_net_leave(net);
}

/* It may live, and would wait in vain for the others. */
static bool is_severed_by_notice(const struct dw_net *net, const struct dw_peer *peer)
{
    return peer->state == DW_SEVERED && !peer->severed_by && !peer->local && shares_losses(net);
}

static void handle_loss(struct dw_net *net, struct dw_peer *peer)
{
    if (peer->state == DW_DIED)
        dw_link_drain(net, peer);
    if (dw_net_unlinked(net, peer->id))
        net->addresses[peer->id].lacks_link = true;
    fail_operations(net, peer);
    if (add_notice(net, peer))
        spread(net);
    if (peer->sent && (dw_peer_fell_silent(peer) || is_severed_by_notice(net, peer)))
        dw_peer_expel(net, peer);
    if (net->peers)
        dw_peers_take_loss(net, peer);
    dw_peer_unlink(net, peer);
    net->any_silent |= dw_peer_fell_silent(peer);
    /* Half a message of its would hold a receive buffer, and half a write could land much later. */
    if (dw_peer_fell_silent(peer) && !peer->local && net->endpoint.traits->over_ip &&
        (peer->sent || peer->received || (peer->state == DW_CUT_OFF && !peer->implied))) {
        peer->disconnecting = true;
        dw_peer_hold(net, peer);
    }
    net->losses++;
    net->notifications++;
}

bool dw_net_handle_losses(struct dw_net *net)
{
    const bool halts = net->halt_cause && !net->halted;

    if (halts && net->peers)
        start_afresh(net);
    else if (halts)
        halt(net);
    if (!dw_net_sweep(net, DW_LOST, handle_loss))
        return halts;
    spread(net);
    watch_next_living(net);
    /* The lost may hold all of its receive buffers. */
    if (net->any_silent)
        dw_net_call_watched(net);
    net->any_silent = false;
    return true;
}
