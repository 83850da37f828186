/* Opening a ticket, choosing the way to its bytes, and closing it. */
#include <stdlib.h>

#include "gmem/lifecycle.h"
#include "gmem/table.h"
#include "share/opened.h"
#include "share/ticket.h"

static struct dw_opened *opened_of(struct dw_sharing *sharing)
{
    return DW_CONTAINER(sharing, struct dw_opened, sharing);
}

static int check(struct dw_sharing *sharing)
{
    const struct dw_opened *const opened = opened_of(sharing);
    const struct dw_net *const net = opened->endpoint->net;
    const uint32_t state = *opened->process.closed;
    char loss[DW_MESSAGE_MAX] = "has given up on this process";

    if (state == DW_GATE_DESTROYED)
        return dw_fail(-ESTALE, "the owner has destroyed this share");
    if (!dw_net_alive(net, opened->owner->peer))
        dw_net_describe_loss(net, opened->owner->peer, loss, sizeof(loss));
    else if (state == DW_GATE_OPEN)
        return 0;
    return dw_fail(-ECONNRESET, "the share's owner %s", loss);
}

/* Tell the owner, at most once. Callbacks may call it. */
static void send_close(struct dw_opened *opened)
{
    const uint64_t port = atomic_exchange(&opened->unclosed_port, 0);

    if (port)
        dw_net_send(opened->endpoint->net,
                    (struct dw_target){opened->owner->peer, DW_CLOSE_SHARE, port}, NULL, 0, NULL, 0,
                    NULL);
}

/* A thread counts its transfer and then looks at the gate, and a callback does the reverse. */
static void return_key_if_asked(struct dw_sharing *sharing)
{
    if (opened_of(sharing)->own_gate.closed && !sharing->transfers)
        send_close(opened_of(sharing));
}

static int serve(void *gmem, struct dw_rpc *rpc)
{
    struct dw_opened *const opened = opened_of(((struct dowel_gmem *)gmem)->sharing);

    if (rpc->verb != DW_RETURN_KEY || rpc->source != opened->owner->peer)
        return dw_fail(-ESTALE, "the owner has destroyed this share");
    opened->own_gate.closed = DW_GATE_DESTROYED;
    dw_share_import_end(opened);
    return_key_if_asked(&opened->sharing);
    return 0;
}

static void review(void *gmem)
{
    dw_staging_review(opened_of(((struct dowel_gmem *)gmem)->sharing));
}

static const struct dw_port_ops port_ops = {serve, review};

/* What outlasts the call is counted by itself. */
static int copy_by_rma(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    struct dw_sharing *const sharing = t->gmem->sharing;

    dw_sharing_begin_rma(sharing);

    int err = check(sharing);

    if (!err)
        err = dw_remote_copy(t, part, series);

    const int late = dw_request_finish(t->gmem, &t->awaited);

    dw_sharing_end_rma(sharing);
    return err ? err : late;
}

static int copy(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    const struct dw_opened *const opened = opened_of(t->gmem->sharing);

    /* Of an imported share, only a view's range comes here untried. */
    if (t->gmem->imported && t->is_range) {
        const struct dw_shape range = {
            .offset = series.offset, .buf = series.buf, .len = series.len, .bytes = series.len};
        const int result = dw_imported_copy(t->gmem, t->kind, &range, t->blocking);

        if (result != DW_NOT_MOVED)
            return result;
    }
    if (opened->reply.offers & DW_OFFERS_KERNEL)
        return dw_process_move(t, part, &opened->process, series);
    if (opened->reply.offers & DW_OFFERS_RMA && t->is_range)
        return copy_by_rma(t, part, series);
    return dw_remote_send(t, part, series);
}

static int plan(struct dw_transfer *t, const struct dw_shape *shape)
{
    const int result = dw_staging_move(opened_of(t->gmem->sharing), t, shape);

    return result == DW_NOT_MOVED ? dw_process_plan(t, shape) : result;
}

static const struct dw_part_ops part_ops = {.plan = plan, .copy = copy, DW_REMOTE_PART_OPS};

static const char *way(struct dw_sharing *sharing)
{
    const struct dw_opened *const opened = opened_of(sharing);

    if (opened->gmem->imported)
        return opened->import.way;
    if (opened->reply.offers & DW_OFFERS_KERNEL && dw_process_allowed(&opened->process))
        return "by one copy through the kernel";
    return opened->reply.offers & DW_OFFERS_RMA ? "by RMA" : "through its owner's helper";
}

/* Keep the offers that this process can take up. */
static void choose_ways(struct dw_opened *opened)
{
    struct dw_open_reply *const reply = &opened->reply;
    struct dw_share_gate *const shared =
        reply->offers & DW_OFFERS_GATE
            ? dw_share_gate_at(opened->endpoint->net, opened->owner->peer, opened->gate_number)
            : NULL;
    struct dw_share_gate *const gate = shared ? shared : &opened->own_gate;

    if (!shared)
        reply->offers &= DW_OFFERS_RMA;
    if (!dw_net_has_rma(opened->endpoint->net, opened->owner->peer))
        reply->offers &= ~(uint32_t)DW_OFFERS_RMA;
    opened->process = (struct dw_process_part){&reply->mark, reply->address, &opened->owner->access,
                                               &gate->closed, &gate->inside};
}

/* The network has nothing of its memory's. It may be half made, but has its owner. */
static void free_opened(struct dw_opened *opened)
{
    const int peer = opened->owner->peer;

    dw_share_import_close(opened);
    send_close(opened);
    if (opened->gmem)
        dw_gmem_discard(opened->gmem);
    dw_staging_leave(opened);
    dw_share_owner_leave(opened);
    dw_net_drop(opened->endpoint->net, peer);
    free(opened);
}

/* A call that fails here has lost its share or its owner, which leaves nothing to keep it for. */
static int destroy(struct dw_sharing *sharing)
{
    struct dw_opened *const opened = opened_of(sharing);
    const int err = dw_gmem_flush_unreported(opened->gmem);
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    dw_stragglers_close(opened->gmem);
    dw_gmem_abandon(opened->gmem);
    pthread_mutex_lock(&opened->endpoint->lock);
    dw_list_remove(&opened->gmem->child.link);
    pthread_mutex_unlock(&opened->endpoint->lock);
    free_opened(opened);
    dw_error_swap(own_error);
    return err;
}

static const struct dw_sharing_ops ops = {destroy, way, check, return_key_if_asked};

static int ask_owner(struct dw_opened *opened, const struct dw_share_ticket *ticket)
{
    struct dowel_gmem *const gmem = opened->gmem;
    struct dw_net *const net = opened->endpoint->net;
    const struct dw_open_request request = {.secret = {ticket->secret[0], ticket->secret[1]},
                                            .port = gmem->remote->port,
                                            .gate = opened->gate_number};
    const struct dw_part share = {.port = ticket->id, .peer = opened->owner->peer};
    const uint64_t began = dw_now();
    struct dw_request awaited = {0};

    dw_port_enable(net, request.port, true);

    int err = dw_remote_order(gmem, &share,
                              &(struct dw_order){.verb = (enum dw_gmem_verb)DW_OPEN_SHARE,
                                                 .head = &request,
                                                 .head_len = sizeof(request),
                                                 .awaited = &awaited,
                                                 .reply = &opened->reply,
                                                 .reply_len = sizeof(opened->reply)});

    if (!err)
        err = dw_request_finish(gmem, &awaited);
    /* The network counts a silent peer as lost. */
    return err == -ECONNRESET && dw_now() - began >= dw_net_timeout(net) / 2 ? -ETIMEDOUT : err;
}

static int install(struct dw_opened *opened)
{
    struct dowel_endpoint *const endpoint = opened->endpoint;
    const struct dw_open_reply *const reply = &opened->reply;
    struct dowel_gmem *const gmem = opened->gmem;

    /* An owner that asks from now on gets no answer while its memory is being imported. */
    dw_sharing_begin_rma(&opened->sharing);
    opened->unclosed_port = reply->port;
    if (!reply->size || reply->size > DW_NODE_HEAP_BYTES)
        return dw_fail(-EPROTO, "the owner's reply is malformed");
    choose_ways(opened);
    opened->sharing.is_own = reply->mark.pid == getpid();

    const int err = dw_share_import_open(opened);

    dw_sharing_end_rma(&opened->sharing);
    if (err)
        return err;
    opened->sharing.address = reply->address;
    opened->sharing.rights = reply->rights;
    gmem->inline_paths = !gmem->context;
    gmem->remote_ops = &part_ops;
    dw_table_open_peer(gmem, reply->size, opened->owner->peer, reply->port, reply->mr);
    pthread_mutex_lock(&endpoint->lock);
    dw_list_append(endpoint->memories.next, &gmem->child.link);
    pthread_mutex_unlock(&endpoint->lock);
    return 0;
}

static int open_ticket(struct dowel_endpoint *endpoint, const struct dw_share_ticket *ticket,
                       struct dowel_gmem **gmem)
{
    const struct dw_credential credential = {{ticket->id, ticket->secret[0], ticket->secret[1]}};
    int peer;
    int err = dw_net_dial(endpoint->net, &ticket->contact, &credential, &peer);

    if (err)
        return err == -ESTALE ? dw_fail(err, "the owner has destroyed this share") : err;

    struct dw_opened *const opened = calloc(1, sizeof(*opened));

    if (opened) {
        opened->sharing.ops = &ops;
        opened->endpoint = endpoint;
    }
    err = opened ? dw_share_owner_join(opened, peer) : dw_fail_alloc("an opened share");
    if (err) {
        dw_net_drop(endpoint->net, peer);
        free(opened);
        return err;
    }
    err = dw_endpoint_new_gmem(endpoint, opened->owner->team, &opened->sharing, &port_ops, NULL,
                               NULL, &opened->gmem);
    if (!err)
        err = ask_owner(opened, ticket);
    if (!err)
        err = install(opened);
    if (err)
        free_opened(opened);
    else
        *gmem = opened->gmem;
    return err;
}

int dowel_open(struct dowel_endpoint *endpoint, const char *ticket, struct dowel_gmem **gmem)
{
    DW_NO_CANCEL();
    struct dw_share_ticket contents;
    int err = ticket && gmem ? dw_endpoint_check(endpoint) : dw_fail_null(gmem ? "ticket" : "gmem");

    if (!err)
        err = dw_share_ticket_read(ticket, &contents);
    return dw_report(__func__, err ? err : open_ticket(endpoint, &contents, gmem));
}
