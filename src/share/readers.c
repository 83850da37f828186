/* An owner's callbacks: it admits readers, opens shares to them, serves them and loses them. No
 * reader is trusted. */
#include <stdlib.h>

#include "share/share.h"
#include "share/staging.h"

enum { MOST_OPENINGS = 1 << 20 }; /* Of one reader. */

/* A wrong secret gets the same answer, and so shows nothing. */
static int stale(void)
{
    return dw_fail(-ESTALE, "the owner has destroyed this share");
}

static int malformed(void)
{
    return dw_fail(-EPROTO, "the share's owner does not take such a request");
}

int dw_reader_admit(void *ctx, const struct dw_credential *credential)
{
    struct dowel_endpoint *const endpoint = ctx;
    const uint64_t id = credential->words[0];

    pthread_mutex_lock(&endpoint->lock);

    struct dw_interval *const found =
        dw_interval_next(&endpoint->shares, id, (dw_point)id + 1, NULL);
    const bool known =
        found && dw_secrets_equal(DW_CONTAINER(found, struct dw_share, by_id)->secret,
                                  &credential->words[1]);

    pthread_mutex_unlock(&endpoint->lock);
    return known ? 0 : stale();
}

void dw_opening_free(struct dw_opening *opening)
{
    struct dw_net *const net = opening->share->endpoint->net;

    if (opening->unanswered)
        dw_rpc_end(net, &opening->rpc, stale());
    dw_port_close(net, opening->port);
    dw_list_remove(&opening->in_share);
    dw_list_remove(&opening->in_reader);
    opening->reader->nopenings--;
    free(opening);
}

static int check_alignment(const struct dw_share *share, uint64_t align)
{
    return share->sharing.address % 8 & (align - 1) ? malformed() : 0;
}

static int check_rights(const struct dw_share *share, unsigned rights)
{
    return share->access & rights ? 0 : dw_sharing_deny(rights);
}

/* What the server leaves to a job's senders: the rights, and that the range's address suits. */
static int check_record(const struct dw_share *share, const struct dw_rpc *rpc)
{
    struct dw_atomic_order order;
    struct dw_transfer_head head;

    if (rpc->verb == DW_GET || rpc->verb == DW_PUT)
        return check_rights(share, dw_right_for(rpc->verb));
    if (rpc->verb == DW_ADD && rpc->len >= sizeof(head)) {
        memcpy(&head, rpc->body, sizeof(head));

        const int err = dw_type_known(head.type) ? check_alignment(share, dw_type_align(head.type))
                                                 : malformed();

        return err ? err : check_rights(share, DOWEL_REMOTE_ATOMIC);
    }
    if (rpc->verb != DW_ATOMIC || rpc->len != sizeof(order))
        return malformed();
    memcpy(&order, rpc->body, sizeof(order));

    const bool signals = order.flags & DW_SIGNALS && (order.change.action == DOWEL_ATOMIC_SWAP ||
                                                      order.change.action == DOWEL_ATOMIC_ADD);
    const int err = check_alignment(share, order.change.size);

    return err ? err : check_rights(share, signals ? DW_RIGHTS_TO_SIGNAL : DOWEL_REMOTE_ATOMIC);
}

static int serve_staged(const struct dw_share *share, const struct dw_rpc *rpc)
{
    const int err = check_rights(share, dw_right_for(rpc->verb == DW_STAGED_GET ? DW_GET : DW_PUT));

    if (err || share->on_device)
        return err ? err : malformed();
    return dw_staging_serve(share->endpoint->net, rpc, (char *)share->sharing.address,
                            share->gmem->total);
}

static int serve_opening(void *ctx, struct dw_rpc *rpc)
{
    struct dw_opening *const opening = ctx;
    struct dw_share *const share = opening->share;

    if (rpc->source != opening->reader->peer)
        return stale();
    if (rpc->verb == DW_CLOSE_SHARE) {
        /* Its helper may answer a withdrawal while another of its threads is in the kernel. */
        if (share->closed && opening->gate && opening->gate->inside)
            opening->import = 0;
        else
            dw_opening_free(opening);
        return 0;
    }
    opening->reader->served = true;
    if (!share->closed && (rpc->verb == DW_STAGED_GET || rpc->verb == DW_STAGED_PUT))
        return serve_staged(share, rpc);

    const int err = share->closed ? stale() : check_record(share, rpc);

    return err ? err : dw_server_ops.serve(share->gmem, rpc);
}

static const struct dw_port_ops opening_ops = {serve_opening, NULL};

static struct dw_reader *find_reader(struct dowel_endpoint *endpoint, int peer)
{
    struct dw_reader *reader = endpoint->readers[peer];

    if (!reader && (reader = calloc(1, sizeof(*reader)))) {
        reader->peer = peer;
        dw_list_init(&reader->openings);
        dw_list_init(&reader->lost);
        endpoint->readers[peer] = reader;
    }
    return reader;
}

static int create_opening(struct dw_share *share, int peer, const struct dw_open_request *request,
                          struct dw_opening **created)
{
    struct dw_net *const net = share->endpoint->net;
    struct dw_reader *const reader = find_reader(share->endpoint, peer);

    if (reader && reader->nopenings == MOST_OPENINGS)
        return dw_fail(-ENOMEM, "this process has %d shares of that owner open; destroy some",
                       MOST_OPENINGS);

    struct dw_opening *const opening = reader ? malloc(sizeof(*opening)) : NULL;

    if (!opening)
        return dw_fail_alloc("the owner's record of a reader");
    *opening = (struct dw_opening){.share = share, .reader = reader, .reader_port = request->port};

    const int err = dw_port_open(net, &opening_ops, opening, &opening->port);

    if (err) {
        free(opening);
        return err;
    }
    dw_list_append(&share->openings, &opening->in_share);
    dw_list_append(&reader->openings, &opening->in_reader);
    reader->nopenings++;
    *created = opening;
    return 0;
}

/* Fill in the ways that go round this process's helper. */
static void offer_ways(struct dw_opening *opening, struct dw_open_reply *reply)
{
    const struct dw_share *const share = opening->share;

    if (opening->has_key) {
        reply->offers |= DW_OFFERS_RMA;
        reply->mr = share->key;
    }
    if (!opening->gate)
        return;
    reply->offers |= DW_OFFERS_GATE;
    dw_share_offer_address(opening, reply);
    if (!share->on_device)
        reply->offers |= DW_OFFERS_KERNEL;
    reply->address = share->sharing.address;
    reply->mark = share->endpoint->mark;
}

/* A failure frees the opening. */
static int answer(struct dw_opening *opening, struct dw_rpc *rpc)
{
    const struct dw_share *const share = opening->share;
    struct dw_open_reply reply = {.port = opening->port,
                                  .size = share->gmem->total,
                                  .address = share->sharing.address % 8,
                                  .rights = share->access,
                                  .on_device = share->on_device};
    char *body;

    offer_ways(opening, &reply);

    const int err = dw_rpc_answer(share->endpoint->net, rpc, sizeof(reply), &body);

    if (err) {
        dw_opening_free(opening);
        return err;
    }
    memcpy(body, &reply, sizeof(reply));
    dw_port_enable(share->endpoint->net, opening->port, true);
    return 0;
}

static int serve_share(void *gmem, struct dw_rpc *rpc)
{
    struct dw_share *const share =
        DW_CONTAINER(((struct dowel_gmem *)gmem)->sharing, struct dw_share, sharing);
    struct dw_net *const net = share->endpoint->net;
    struct dw_open_request request;
    struct dw_opening *opening;

    if (rpc->verb != DW_OPEN_SHARE || rpc->len != sizeof(request) || share->closed)
        return stale();
    memcpy(&request, rpc->body, sizeof(request));
    if (!dw_secrets_equal(request.secret, share->secret))
        return stale();

    const int err = create_opening(share, rpc->source, &request, &opening);
    const bool remote = dw_net_has_rma(net, rpc->source);

    if (err)
        return err;
    opening->gate = dw_share_gate_at(net, rpc->source, request.gate);
    if (opening->gate)
        opening->gate->closed = DW_GATE_OPEN;
    if (!remote || dw_share_register(share, &opening->has_key) || !dw_rpc_may_defer(net, rpc))
        return answer(opening, rpc);
    dw_rpc_defer(net, rpc, sizeof(*opening));
    opening->rpc = *rpc;
    opening->unanswered = true;
    dw_list_move(&share->unanswered, &opening->in_share);
    dw_port_watch(net, dw_share_id(share), true);
    return DW_DEFERRED;
}

static void answer_waiting(void *gmem)
{
    struct dw_share *const share =
        DW_CONTAINER(((struct dowel_gmem *)gmem)->sharing, struct dw_share, sharing);
    bool has_key = false;

    if (!dw_list_empty(&share->unanswered) && !dw_share_register(share, &has_key))
        return;
    for (struct dw_link *link = share->unanswered.next, *next; link != &share->unanswered;
         link = next) {
        struct dw_opening *const opening = DW_CONTAINER(link, struct dw_opening, in_share);
        struct dw_rpc rpc = opening->rpc;

        next = link->next;
        opening->unanswered = false;
        opening->has_key = has_key;
        dw_list_move(&share->openings, link);
        dw_rpc_end(share->endpoint->net, &rpc, answer(opening, &rpc));
    }
    dw_port_watch(share->endpoint->net, dw_share_id(share), false);
}

const struct dw_port_ops dw_share_port_ops = {serve_share, answer_waiting};

/* Free what is kept for a lost reader, as far as it can no longer use it. True if that is all. */
static bool release_lost(struct dowel_endpoint *endpoint, struct dw_reader *reader)
{
    const bool gone = dw_net_gone(endpoint->net, reader->peer);

    for (struct dw_link *link = reader->openings.next, *next; link != &reader->openings;
         link = next) {
        struct dw_opening *const opening = DW_CONTAINER(link, struct dw_opening, in_reader);
        struct dw_share_gate *const gate = opening->gate;

        next = link->next;
        if (gate && !gate->closed)
            gate->closed = DW_GATE_DISCONNECTED;
        if (gone || (gate ? !gate->inside : !opening->has_key))
            dw_opening_free(opening);
    }
    if (reader->nopenings)
        return false;
    endpoint->readers[reader->peer] = NULL;
    dw_list_remove(&reader->lost);
    dw_net_drop(endpoint->net, reader->peer);
    free(reader);
    return true;
}

void dw_reader_lose(void *ctx, int peer)
{
    struct dowel_endpoint *const endpoint = ctx;
    struct dw_reader *const reader = endpoint->readers[peer];

    if (!reader)
        return;
    dw_net_hold(endpoint->net, peer);
    dw_list_append(&endpoint->lost_readers, &reader->lost);
    if (!release_lost(endpoint, reader))
        dw_port_watch(endpoint->net, endpoint->port, true);
}

static void review_lost(void *ctx)
{
    struct dowel_endpoint *const endpoint = ctx;
    struct dw_link *const lost = &endpoint->lost_readers;

    for (struct dw_link *link = lost->next, *next; link != lost; link = next) {
        next = link->next;
        release_lost(endpoint, DW_CONTAINER(link, struct dw_reader, lost));
    }
    dw_port_watch(endpoint->net, endpoint->port, !dw_list_empty(lost));
}

static int refuse(void *ctx, struct dw_rpc *rpc)
{
    (void)ctx;
    (void)rpc;
    return stale();
}

const struct dw_port_ops dw_lost_readers_ops = {refuse, review_lost};
