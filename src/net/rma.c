/* Transfers by RMA. A peer has only a few pieces under way, which its transfers take in turn, so
 * neither a message nor a short transfer waits for the whole of a long one. */
#include <stdlib.h>

#include "net/state.h"

/* Up to here a copy costs next to nothing, and keeps a lost peer away from the program's memory. */
#define ALWAYS_COPIED (8 * DW_KIB)
#define COPIED_PIECE (256 * DW_KIB)
/* Over TCP, pieces of 1 MiB and more run at two thirds of the speed of these. */
#define UNPINNED_PIECE (512 * DW_KIB)
/* Short enough that a slow link still shows progress well within the timeout. */
#define PINNED_PIECE (2 * DW_MIB)

enum { PIECES = 4 };

struct transfer {
    struct dw_link link;
    struct dw_rma rma;
    struct dw_local_mr mr;
    size_t started; /* Bytes. */
    uint32_t pieces;
    bool in_place;
};

struct piece {
    struct dw_work work;
    struct transfer *transfer;
    char *buf;
    alignas(16) char copy[];
};

static void fail(const struct dw_net *net, const struct dw_peer *peer, struct transfer *transfer)
{
    static const char no_memory[] = "out of memory or descriptors in the middle of a transfer";
    char why[DW_MESSAGE_MAX];

    if (peer->state)
        dw_completion_fail(transfer->rma.completion, -ECONNRESET, why,
                           dw_peer_loss_text(net, peer, why));
    else
        dw_completion_fail(transfer->rma.completion, -ENOMEM, no_memory, strlen(no_memory));
    if (transfer->started < transfer->rma.len)
        dw_list_remove(&transfer->link);
    transfer->started = transfer->rma.len;
}

static void end_if_done(struct dw_net *net, struct dw_peer *peer, struct transfer *transfer)
{
    if (transfer->pieces || transfer->started < transfer->rma.len)
        return;
    dw_local_mr_release(net, &transfer->mr);
    peer->outbox.transfers--;
    dw_peer_release(peer);
    (transfer->rma.end ? transfer->rma.end : dw_completion_end)(transfer->rma.completion);
    free(transfer);
}

bool dw_piece_in_place(const struct dw_work *work)
{
    const struct piece *const piece = (const void *)work;

    return work->wr.opcode != DW_SEND && !work->ended && piece->transfer->in_place;
}

void dw_piece_end(struct dw_net *net, struct dw_work *work, bool failed)
{
    struct piece *const piece = DW_CONTAINER(work, struct piece, work);
    struct transfer *const transfer = piece->transfer;
    struct dw_peer *const peer = work->peer;

    if (failed)
        fail(net, peer, transfer);
    else if (!transfer->in_place && !transfer->rma.writes)
        memcpy(piece->buf, piece->copy, work->wr.local.iov_len);
    if (!failed)
        peer->quiet_ticks = 0;
    peer->rma_bytes -= (uint32_t)work->wr.local.iov_len;
    net->copied -= transfer->in_place ? 0 : work->wr.local.iov_len;
    transfer->pieces--;
    end_if_done(net, peer, transfer);
    if (!dw_list_empty(&peer->transfers))
        dw_peer_enlist(&net->runnable, &peer->runnable);
}

static size_t longest_piece(const struct dw_net *net, const struct transfer *transfer)
{
    const size_t in_place =
        dw_traits_hardware(net->endpoint.traits) ? PINNED_PIECE : UNPINNED_PIECE;

    return dw_min(net->endpoint.info->ep_attr->max_msg_size,
                  transfer->in_place ? in_place : COPIED_PIECE);
}

static bool has_room(const struct dw_net *net, const struct dw_peer *peer,
                     const struct transfer *transfer)
{
    if (peer->state || !peer->rma_bytes)
        return true;
    return peer->rma_bytes < PIECES * longest_piece(net, transfer) &&
           (transfer->in_place || net->copied < DW_NET_BACKLOG);
}

/* RMA shows nothing at its target. So a message tells the target of a new connection, and one that
 * polls that there is traffic. */
static void announce(struct dw_net *net, struct dw_peer *peer)
{
    const uint32_t period = net->endpoint.fd < 0 ? (uint32_t)(dw_now() / DW_HEARTBEAT) : 0;

    if (!peer->sent || peer->announced != period)
        dw_peer_greet(net, peer);
    peer->announced = period;
}

static bool start_piece(struct dw_net *net, struct dw_peer *peer, struct transfer *transfer)
{
    const struct dw_rma *const rma = &transfer->rma;
    const size_t len = dw_min(rma->len - transfer->started, longest_piece(net, transfer));
    struct dw_work *work;

    announce(net, peer);
    if (peer->state ||
        dw_net_alloc(net, sizeof(struct piece) + (transfer->in_place ? 0 : len), &work))
        return false;

    struct piece *const piece = DW_CONTAINER(work, struct piece, work);

    piece->transfer = transfer;
    piece->buf = (char *)rma->buf + transfer->started;
    work->wr.opcode = rma->writes ? DW_WRITE : DW_READ;
    work->wr.local = (struct iovec){transfer->in_place ? piece->buf : piece->copy, len};
    work->wr.remote =
        (struct dw_fi_rma_iov){rma->remote.address + transfer->started, len, rma->remote.key};
    if (transfer->in_place)
        work->wr.descriptor = transfer->mr.descriptor;
    else if (rma->writes)
        memcpy(piece->copy, piece->buf, len);
    net->grown |= !transfer->in_place && len == COPIED_PIECE;
    transfer->pieces++;
    transfer->started += len;
    peer->rma_bytes += (uint32_t)len;
    net->copied += transfer->in_place ? 0 : len;
    dw_list_remove(&transfer->link);
    if (transfer->started < rma->len)
        dw_list_append(&peer->transfers, &transfer->link);
    dw_peer_submit(net, peer, work);
    return true;
}

bool dw_peer_start_pieces(struct dw_net *net, struct dw_peer *peer)
{
    bool any = false;

    while (!dw_list_empty(&peer->transfers)) {
        struct transfer *const transfer = DW_CONTAINER(peer->transfers.next, struct transfer, link);

        if (!has_room(net, peer, transfer))
            break;
        if (!start_piece(net, peer, transfer)) {
            fail(net, peer, transfer);
            end_if_done(net, peer, transfer);
        }
        any = true;
    }
    return any;
}

static bool any_piece_has(const struct dw_link *works, uint64_t key)
{
    for (struct dw_link *link = works->next; link != works; link = link->next) {
        const struct dw_wr *const wr = &DW_CONTAINER(link, struct dw_work, link)->wr;

        if (wr->opcode != DW_SEND && wr->remote.key == key)
            return true;
    }
    return false;
}

bool dw_net_uses_key(struct dw_net *net, int id, uint64_t key)
{
    const struct dw_peer *const peer = dw_peer_at(net, id);

    for (struct dw_link *link = peer->transfers.next; link != &peer->transfers; link = link->next)
        if (DW_CONTAINER(link, struct transfer, link)->rma.remote.key == key)
            return true;
    return any_piece_has(&peer->ready, key) || any_piece_has(&peer->submitted, key);
}

bool dw_net_has_rma(const struct dw_net *net, int peer)
{
    return !net->addresses[peer].local;
}

int dw_net_rma(struct dw_net *net, const struct dw_rma *rma)
{
    if (!dw_net_has_rma(net, rma->peer))
        return dw_fail(-ENOTSUP, "the link to %s %d has no RMA", net->config.noun, rma->peer);

    struct dw_peer *const peer = dw_peer_at(net, rma->peer);
    struct transfer *const transfer = malloc(sizeof(*transfer));

    if (!transfer)
        return dw_fail_alloc("a transfer");
    *transfer = (struct transfer){.rma = *rma};
    transfer->in_place = rma->len > ALWAYS_COPIED &&
                         dw_local_mr_acquire(net, rma->buf, rma->len, !rma->writes, &transfer->mr);
    dw_completion_add(rma->completion);
    peer->outbox.transfers++;

    /* The provider copies on the caller's time, which a wait gives it anyway. */
    dw_net_lock(net);
    dw_peer_hold(net, peer);
    dw_list_append(&peer->transfers, &transfer->link);
    dw_peer_enlist(&net->runnable, &peer->runnable);
    dw_net_unlock(net);
    if (!rma->awaited)
        dw_net_set_timer(net);
    return 0;
}
