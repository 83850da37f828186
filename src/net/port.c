/* Ports, and the answers to the RPCs that they serve. */
#include <stdlib.h>

#include "net/state.h"

static int add_ports(struct dw_net *net)
{
    const uint32_t count = 2 * net->nports + 8;
    struct dw_port *const ports = reallocarray(net->ports, count, sizeof(*ports));

    if (!ports)
        return dw_fail_alloc("the list of ports");
    for (uint32_t i = net->nports; i < count; i++)
        ports[i] = (struct dw_port){.next_free = i + 1 < count ? i + 2 : 0};
    net->free_port = net->nports + 1;
    net->ports = ports;
    net->nports = count;
    return 0;
}

/* Tells whether it took the lock, which a callback has already. */
static bool lock_unless_nested(struct dw_net *net)
{
    if (dw_net_locked_here(net))
        return false;
    dw_net_lock(net);
    return true;
}

int dw_port_open(struct dw_net *net, const struct dw_port_ops *ops, void *ctx, uint64_t *port)
{
    const bool locked = lock_unless_nested(net);
    const int err = net->free_port ? 0 : add_ports(net);

    if (!err) {
        const uint32_t index = net->free_port - 1;
        struct dw_port *const entry = &net->ports[index];

        net->free_port = entry->next_free;
        entry->ops = ops;
        entry->ctx = ctx;
        *port = (uint64_t)++entry->generation << 32 | index;
    }
    if (locked)
        dw_net_unlock(net);
    return err;
}

void dw_port_enable(struct dw_net *net, uint64_t port, bool enabled)
{
    const bool locked = lock_unless_nested(net);

    net->ports[(uint32_t)port].enabled = enabled;
    if (locked)
        dw_net_unlock(net);
}

void dw_port_close(struct dw_net *net, uint64_t port)
{
    const bool locked = lock_unless_nested(net);
    struct dw_port *const entry = &net->ports[(uint32_t)port];

    entry->enabled = entry->watched = false;
    entry->next_free = net->free_port;
    net->free_port = (uint32_t)port + 1;
    if (locked)
        dw_net_unlock(net);
}

void dw_port_watch(struct dw_net *net, uint64_t port, bool watched)
{
    struct dw_port *const entry = &net->ports[(uint32_t)port];

    entry->watched = watched;
    if (watched && !entry->listed) {
        entry->listed = true;
        entry->next_watched = net->watched_port;
        net->watched_port = (uint32_t)port + 1;
    }
}

void dw_ports_wake(struct dw_net *net)
{
    uint32_t next = net->watched_port;

    net->watched_port = 0;
    while (next) {
        const uint32_t index = next - 1;
        struct dw_port *const entry = &net->ports[index];

        next = entry->next_watched;
        entry->listed = false;
        if (entry->watched && entry->enabled)
            entry->ops->wakeup(entry->ctx);
        dw_port_watch(net, index, net->ports[index].watched); /* The list may have moved. */
    }
}

int dw_rpc_answer(struct dw_net *net, struct dw_rpc *rpc, size_t len, char **body)
{
    if (rpc->is_call && !rpc->deferred && len <= DW_CALL_MAX) {
        net->links.answer_len = len;
        *body = (char *)net->links.answer;
        return 0;
    }

    struct dw_record *const record = dw_control_reserve(net, dw_peer_at(net, rpc->source), len);

    if (!record)
        return dw_fail_alloc("a reply");
    rpc->answered = true;
    *body = (char *)(record + 1);
    return 0;
}

bool dw_rpc_may_defer(const struct dw_net *net, const struct dw_rpc *rpc)
{
    return !rpc->is_call && net->sparse_peers[rpc->source].kept < dw_net_window(net);
}

void dw_rpc_defer(struct dw_net *net, struct dw_rpc *rpc, uint32_t bytes)
{
    struct dw_peer *const peer = dw_peer_at(net, rpc->source);
    const struct dw_record record = {
        .token = rpc->token, .status = (int32_t)bytes, .kind = DW_DEFERRAL};

    rpc->deferred = bytes;
    peer->kept += bytes;
    net->kept += bytes;
    if (rpc->has_op)
        dw_control_add(net, peer, record, NULL);
}

static void reply(struct dw_net *net, struct dw_rpc *rpc, int status)
{
    struct dw_peer *const peer = dw_peer_at(net, rpc->source);
    struct dw_record record = {
        .token = rpc->token, .status = status, .kind = rpc->deferred ? DW_LATE_REPLY : DW_REPLY};

    if (!rpc->has_op)
        return;
    if (rpc->answered && status >= 0) {
        struct dw_record *const answer = (void *)dw_message_at(peer->control, peer->control->len);

        record.len = answer->len;
        *answer = record;
        dw_control_commit(peer, record.len);
    } else if (status || rpc->deferred) {
        record.len = status < 0 ? (uint32_t)strlen(dowel_last_error()) : 0;
        dw_control_add(net, peer, record, dowel_last_error());
    }
}

void dw_rpc_end(struct dw_net *net, struct dw_rpc *rpc, int status)
{
    const bool nested = dw_net_lock_unless_held(net);

    dw_peer_at(net, rpc->source)->kept -= rpc->deferred;
    net->kept -= rpc->deferred;
    reply(net, rpc, status);
    if (!nested) {
        dw_net_send_control(net);
        dw_net_release(net);
    }
}

DW_COLD static int refuse(const struct dw_net *net)
{
    if (net->peers)
        return dw_fail(-ESTALE, "the owner has destroyed this share");
    return dw_fail(-ECONNRESET, "%s %d has given up this memory or team", net->config.noun,
                   net->own.source);
}

int dw_port_dispatch(struct dw_net *net, uint64_t port, struct dw_rpc *rpc)
{
    const uint32_t index = (uint32_t)port;
    const struct dw_port *const entry = index < net->nports ? &net->ports[index] : NULL;

    return entry && entry->enabled && entry->generation == port >> 32
               ? entry->ops->serve(entry->ctx, rpc)
               : refuse(net);
}

void dw_port_serve(struct dw_net *net, struct dw_peer *peer, const struct dw_record *record)
{
    struct dw_rpc rpc = {.source = peer->id,
                         .verb = record->verb,
                         .body = (const char *)(record + 1),
                         .len = record->len,
                         .token = peer->rpcs,
                         .has_op = record->kind == DW_RPC};

    peer->rpcs += rpc.has_op;

    const int status = dw_port_dispatch(net, record->port, &rpc);

    peer->outbox.setbacks_caused += rpc.has_op && status;
    if (status != DW_DEFERRED)
        reply(net, &rpc, status);
}
