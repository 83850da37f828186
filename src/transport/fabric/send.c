/* The life of an operation, and flow control. A request counts against its peer's window, with its
 * reply, until that comes. So an owner never holds more than the windows of all others together. */
#include "pool/pool.h"
#include "transport/fabric/state.h"

#define LEAST_COST ((uint64_t)256)

int dw_op_create(struct dw_net *net, size_t own, size_t room, struct dw_op **created)
{
    const size_t before = sizeof(struct dw_op) + own;
    const struct dowel_region *region;
    void *block;
    const int err =
        dw_pool_alloc(net->buffers, before + sizeof(struct dw_header) + room, 0, &block);

    if (err)
        return dw_fail(err, "no network buffer of %zu bytes: %s", room, dowel_last_error());

    struct dw_op *const op = block;

    *op = (struct dw_op){.header = (void *)((char *)block + before),
                         .body = (char *)block + before + sizeof(struct dw_header),
                         .holds = 1,
                         .footprint = (uint32_t)(before + room)};
    if (net->cache && dowel_pool_region(net->buffers, block, net->domain, &region) == 0)
        dowel_region_fabric(region, NULL, &op->transfer.descriptor, NULL);
    *created = op;
    return 0;
}

void dw_op_drop(struct dw_net *net, struct dw_op *op)
{
    if (!--op->holds)
        dowel_pool_free(net->buffers, op);
}

static bool is_request(const struct dw_op *op)
{
    return op->transfer.motion == DW_SEND && op->header->kind == DW_REQUEST;
}

/* This rank's own shortage must not cost the job another. */
static void blame(struct dw_net *net, int rank, int err)
{
    if (err == -ENOMEM || err == -ENOBUFS || err == -EMFILE || err == -ENFILE)
        dw_net_give_up(net, err);
    else
        dw_net_condemn(net, rank, DW_SEVERED);
}

static void post_ready(struct dw_net *net, struct dw_peer *peer)
{
    while (!dw_list_empty(&peer->ready) && !peer->fate && net->endpoint.ep) {
        struct dw_op *const op = dw_op_at(peer->ready.next);
        const int err = dw_endpoint_post(&net->endpoint, peer->address, &op->transfer);

        if (err == -EAGAIN) {
            if (dw_list_empty(&peer->blocked))
                dw_list_append(&net->blocked, &peer->blocked);
            return;
        }
        if (err) {
            blame(net, op->rank, err);
            break;
        }
        op->posted = true;
        dw_list_move(&peer->flying, &op->link);
    }
    dw_list_remove(&peer->blocked);
    dw_list_init(&peer->blocked);
}

void dw_net_retry(struct dw_net *net)
{
    for (struct dw_link *link = net->blocked.next, *next; link != &net->blocked; link = next) {
        next = link->next;
        post_ready(net, DW_CONTAINER(link, struct dw_peer, blocked));
    }
}

static void release(struct dw_net *net, struct dw_peer *peer, struct dw_op *op)
{
    if (op->transfer.motion == DW_SEND)
        op->header->sequence = peer->sent++;
    dw_list_move(&peer->ready, &op->link);
    if (dw_list_empty(&peer->blocked))
        post_ready(net, peer);
}

static void admit(struct dw_net *net, struct dw_peer *peer)
{
    while (!dw_list_empty(&peer->waiting) && !peer->fate) {
        struct dw_op *const op = dw_op_at(peer->waiting.next);

        if (peer->window_used && peer->window_used + op->cost > net->window)
            return;
        peer->window_used += op->cost;
        release(net, peer, op);
    }
}

static void retire(struct dw_net *net, struct dw_op *op)
{
    dw_list_remove(&op->link);
    dw_op_drop(net, op);
}

void dw_op_end(struct dw_net *net, struct dw_op *op, int status, const char *body, size_t len)
{
    struct dw_peer *const peer = &net->peers[op->rank];

    op->ended = true;
    net->under_way -= op->footprint;
    if (!--peer->unended)
        dw_list_remove(&peer->busy);
    if (is_request(op) && !peer->fate) {
        peer->window_used -= op->cost;
        admit(net, peer);
    }
    if (op->done)
        op->done(op, status, body, len);
    if (!op->posted)
        retire(net, op);
}

void dw_op_fail(struct dw_net *net, struct dw_op *op)
{
    char why[DW_MESSAGE_MAX] = "the owner ";

    dw_net_obituary(net, op->rank, why + strlen(why), sizeof(why) - strlen(why));
    dw_op_end(net, op, -ECONNRESET, why, strlen(why));
}

void dw_op_returned(struct dw_net *net, struct dw_op *op, int err)
{
    op->posted = false;
    if (err)
        blame(net, op->rank, err);
    else if (op->transfer.motion != DW_SEND)
        net->peers[op->rank].quiet_ticks = 0;

    if (op->ended)
        retire(net, op);
    else if (err && net->peers[op->rank].fate)
        dw_op_fail(net, op);
    else if (!err && !is_request(op))
        dw_op_end(net, op, 0, NULL, 0);
}

static void start(struct dw_net *net, struct dw_op *op, int rank, size_t bytes)
{
    struct dw_peer *const peer = &net->peers[rank];

    op->rank = rank;
    op->cost = (uint32_t)(LEAST_COST + bytes);
    net->under_way += op->footprint;
    if (!peer->unended++) {
        peer->quiet_ticks = 0;
        dw_list_append(&net->busy, &peer->busy);
    }
    dw_list_append(&peer->waiting, &op->link);
    if (peer->fate)
        dw_op_fail(net, op);
    else if (is_request(op))
        admit(net, peer);
    else
        release(net, peer, op);
}

static void address(const struct dw_net *net, struct dw_op *op, struct dw_header header, size_t len)
{
    header.version = net->own.version;
    header.source = net->own.source;
    memcpy(header.secret, net->own.secret, sizeof(header.secret));
    *op->header = header;
    op->transfer.motion = DW_SEND;
    op->transfer.local = (struct iovec){op->header, sizeof(header) + len};
}

void dw_net_emit(struct dw_net *net, struct dw_op *op, int rank, struct dw_header header,
                 size_t len)
{
    address(net, op, header, len);
    start(net, op, rank, len);
}

static struct dw_header header_for(enum dw_message_kind kind, struct dw_target target)
{
    return (struct dw_header){.kind = (uint8_t)kind, .verb = target.verb, .port = target.port};
}

void dw_net_request(struct dw_net *net, struct dw_op *op, struct dw_target target, size_t len,
                    size_t reply_len)
{
    address(net, op, header_for(DW_REQUEST, target), len);
    start(net, op, target.rank, len + reply_len);
}

void dw_net_note(struct dw_net *net, struct dw_op *op, struct dw_target target, size_t len)
{
    dw_net_emit(net, op, target.rank, header_for(DW_NOTE, target), len);
}

void dw_net_move(struct dw_net *net, struct dw_op *op, int rank)
{
    op->in_place = op->transfer.local.iov_base != op->body;
    start(net, op, rank, 0);
}

void dw_net_signal(struct dw_net *net, int rank, struct dw_header header, const void *body,
                   size_t len)
{
    struct dw_op *op;

    if (net->peers[rank].fate)
        return;
    if (dw_op_create(net, 0, len, &op)) {
        dw_net_give_up(net, -ENOMEM);
        return;
    }
    if (len)
        memcpy(op->body, body, len);
    dw_net_emit(net, op, rank, header, len);
}

/* Outside the sequence, which has gaps by now, and only if it can go at once. */
void dw_net_expel(struct dw_net *net, int rank)
{
    struct dw_peer *const peer = &net->peers[rank];
    struct dw_op *op;

    if (!peer->sent || !net->endpoint.ep || dw_op_create(net, 0, 0, &op))
        return;
    address(net, op, (struct dw_header){.kind = DW_EXPULSION}, 0);
    op->rank = rank;
    op->ended = true;
    op->posted = dw_endpoint_post(&net->endpoint, peer->address, &op->transfer) == 0;
    if (op->posted)
        dw_list_append(&peer->flying, &op->link);
    else
        dw_op_drop(net, op);
}

void dw_net_tell(struct dw_net *net, struct dw_target target, const void *body, size_t len)
{
    dw_net_signal(net, target.rank, header_for(DW_NOTE, target), body, len);
}

void dw_net_send_pokes(struct dw_net *net)
{
    for (int32_t top = atomic_exchange(&net->to_poke, 0); top;) {
        const int rank = top - 1;

        top = net->peers[rank].next_to_poke;
        net->peers[rank].poke_due = false;
        if (rank == net->own.source)
            net->pokes++;
        else
            dw_net_signal(net, rank, (struct dw_header){.kind = DW_POKE}, NULL, 0);
    }
}

/* The caller may hold a latch for which the lock's holder waits. */
void dw_net_poke(struct dw_net *net, int rank, bool inside)
{
    struct dw_peer *const peer = &net->peers[rank];
    int32_t top = net->to_poke;

    if (atomic_exchange(&peer->poke_due, true))
        return;
    do
        peer->next_to_poke = top;
    while (!atomic_compare_exchange_weak(&net->to_poke, &top, rank + 1));
    if (inside)
        return;
    if (pthread_mutex_trylock(&net->lock)) {
        dw_net_kick(net);
        return;
    }
    dw_net_send_pokes(net);
    dw_net_unlock_quietly(net);
}

uint64_t dw_net_pokes(const struct dw_net *net)
{
    return net->pokes;
}

static bool has_room(void *net)
{
    return ((const struct dw_net *)net)->under_way < DW_NET_ROOM;
}

void dw_net_await_room(struct dw_net *net)
{
    if (!has_room(net))
        dw_net_wait(net, has_room, net, DW_FOREVER, true);
}
