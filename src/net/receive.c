/* Messages that arrive: checked, put in order, and taken apart. And the credit for their senders.
 */
#include <stdlib.h>

#include "net/state.h"

/* Further ahead than flow control lets any sender be. */
#define FURTHEST_AHEAD ((uint32_t)1 << 20)

/* Of the messages that have overtaken one: several windows. */
#define MOST_EARLY (8 * DW_MAX_WINDOW)

/* Longer than a sender trusts its window. */
enum { ACTIVE_TICKS = 4 };

int dw_receive_buffers_add(struct dw_net *net, uint32_t count)
{
    for (; count; count--, net->receive_buffers++) {
        struct dw_message *buffer = NULL;
        const int err = dw_message_grow(net, &buffer, DW_RECORD_MAX, false);

        if (err)
            return err;
        buffer->work.wr.opcode = DW_RECEIVE;
        buffer->work.wr.local = (struct iovec){&buffer->header, buffer->capacity};
        dw_list_append(&net->idle_buffers, &buffer->work.link);
    }
    return 0;
}

void dw_receive_buffers_submit(struct dw_net *net)
{
    while (!dw_list_empty(&net->idle_buffers) && net->endpoint.ep) {
        struct dw_work *const work = DW_CONTAINER(net->idle_buffers.next, struct dw_work, link);

        if (dw_endpoint_submit(&net->endpoint, DW_FI_ADDR_UNSPEC, &work->wr))
            return;
        dw_list_remove(&work->link);
    }
}

uint32_t dw_net_window(const struct dw_net *net)
{
    const uint64_t left = DW_NET_INFLOW - dw_min(net->kept, DW_NET_INFLOW);

    return (uint32_t)dw_min(dw_min(left, net->receive_room) / dw_max(net->nactive, 1),
                            DW_MAX_WINDOW);
}

static void acknowledge(struct dw_net *net, struct dw_peer *peer)
{
    peer->ack_due = true;
    dw_peer_enlist(&net->replying, &peer->replying);
}

void dw_net_tick_senders(struct dw_net *net)
{
    for (struct dw_link *link = net->active.next, *next; link != &net->active; link = next) {
        struct dw_peer *const peer = DW_CONTAINER(link, struct dw_peer, active);

        next = link->next;
        if (peer->ack_owed)
            acknowledge(net, peer);
        if (net->ticks - peer->active_tick > ACTIVE_TICKS) {
            dw_peer_delist(link);
            net->nactive--;
        }
    }
}

/* Taken for dead, and perhaps still talking. What a peer sent before it really died counts. */
static bool is_expelled(const struct dw_peer *peer)
{
    return peer->state && peer->state != DW_DIED;
}

static void take_record(struct dw_net *net, struct dw_peer *peer, const struct dw_record *record)
{
    /* A severed peer may have finished a collective before it went. One that wakes up has not. */
    if (dw_peer_fell_silent(peer) || (is_expelled(peer) && record->kind != DW_CONTROL))
        return;
    if (record->kind == DW_RPC || record->kind == DW_CONTROL)
        dw_port_serve(net, peer, record);
    else if (record->kind == DW_NOTIFICATION)
        dw_net_take_notification(net, record->topics);
    else if (record->kind == DW_FAILURE)
        dw_net_take_failure(net, record);
    else
        dw_peer_take_reply(peer, record);
}

static bool take_records(struct dw_net *net, struct dw_peer *peer, const char *at, size_t left)
{
    while (left) {
        const struct dw_record *const record = (const void *)at;

        if (left < sizeof(*record) || record->kind >= DW_RECORD_KINDS ||
            dw_round_up(record->len, 8) > left - sizeof(*record))
            return false;
        take_record(net, peer, record);
        at += sizeof(*record) + dw_round_up(record->len, 8);
        left -= sizeof(*record) + dw_round_up(record->len, 8);
    }
    return true;
}

static void deliver_whole(struct dw_net *net, struct dw_peer *peer, const struct dw_header *header,
                          size_t len)
{
    peer->quiet_ticks = 0;
    if (!peer->received && !peer->local)
        dw_endpoint_note_connection(&net->endpoint);
    if (header->flags & DW_WINDOWED) {
        net->nactive += dw_list_empty(&peer->active);
        dw_peer_enlist(&net->active, &peer->active);
        peer->active_tick = net->ticks;
    }
    /* An acknowledgement would claim that the rest had been served. */
    if (!take_records(net, peer, (const char *)(header + 1), len - sizeof(*header)))
        dw_peer_lose(net, peer, DW_SEVERED);
    /* Only now, since replies that have left meanwhile must not acknowledge it. */
    peer->received++;
    peer->ack_owed |= (header->flags & DW_WINDOWED) != 0;
    if (header->flags & DW_ACK_WANTED)
        acknowledge(net, peer);
    dw_net_send_control(net);
    if (!is_expelled(peer))
        dw_peer_take_ack(net, peer, header);
}

void dw_peer_forget_early(struct dw_peer *peer)
{
    for (struct dw_early *early; (early = peer->early); free(early))
        peer->early = early->next;
    free(peer->partial);
    peer->partial = NULL;
}

static size_t early_bytes(const struct dw_peer *peer)
{
    size_t bytes = 0;

    for (const struct dw_early *early = peer->early; early; early = early->next)
        bytes += dw_max(early->len, DW_KIB);
    return bytes;
}

/* Its header replaces that of the earlier ones. False if the peer is lost for it. */
static bool add_fragment(struct dw_net *net, struct dw_peer *peer, const struct dw_header *header,
                         size_t len)
{
    if (!peer->partial) {
        if (!(peer->partial = malloc(offsetof(struct dw_early, header) + DW_MESSAGE_BYTES))) {
            dw_peer_starve(net, peer, -ENOMEM);
            return false;
        }
        peer->partial->len = sizeof(*header);
    }

    struct dw_early *const partial = peer->partial;

    if (len - sizeof(*header) > DW_MESSAGE_BYTES - partial->len) {
        dw_peer_lose(net, peer, DW_SEVERED);
        return false;
    }
    partial->header = *header;
    memcpy((char *)partial + offsetof(struct dw_early, header) + partial->len, header + 1,
           len - sizeof(*header));
    partial->len += len - sizeof(*header);
    return true;
}

static void deliver(struct dw_net *net, struct dw_peer *peer, const struct dw_header *header,
                    size_t len)
{
    if (dw_likely(!peer->partial && !(header->flags & DW_CONTINUED))) {
        deliver_whole(net, peer, header, len);
    } else if (!add_fragment(net, peer, header, len)) {
        return; /* No later message is in sequence. */
    } else if (header->flags & DW_CONTINUED) {
        peer->quiet_ticks = 0;
        peer->received++;
    } else {
        struct dw_early *const whole = peer->partial;

        peer->partial = NULL;
        deliver_whole(net, peer, &whole->header, whole->len);
        free(whole);
    }
}

/* A provider may complete a short message before a long one that was sent earlier. */
static void keep_for_later(struct dw_net *net, struct dw_peer *peer, const struct dw_header *header,
                           size_t len)
{
    struct dw_early **link = &peer->early;

    while (*link && (int32_t)((*link)->header.sequence - header->sequence) < 0)
        link = &(*link)->next;
    if (*link && (*link)->header.sequence == header->sequence)
        return;
    if (net->peers && early_bytes(peer) > MOST_EARLY) {
        dw_peer_lose(net, peer, DW_SEVERED);
        return;
    }

    struct dw_early *const early = malloc(offsetof(struct dw_early, header) + len);

    if (!early) {
        dw_peer_starve(net, peer, -ENOMEM);
        return;
    }
    early->next = *link;
    early->len = len;
    memcpy((char *)early + offsetof(struct dw_early, header), header, len);
    *link = early;
}

void dw_peer_receive(struct dw_net *net, struct dw_peer *peer, const struct dw_header *message,
                     size_t len)
{
    if (message->flags & DW_EXPULSION) {
        if (net->config.independent)
            dw_peer_lose(net, peer, DW_SEVERED);
        else if (!peer->state)
            dw_net_give_up(net, -ECONNRESET);
    } else if (message->sequence == peer->received) {
        deliver(net, peer, message, len);
    } else if (message->sequence - peer->received < FURTHEST_AHEAD) {
        keep_for_later(net, peer, message, len);
    }
    while (peer->early && peer->early->header.sequence == peer->received) {
        struct dw_early *const early = peer->early;

        peer->early = early->next;
        deliver(net, peer, &early->header, early->len);
        free(early);
    }
}

void dw_net_receive(struct dw_net *net, const struct dw_header *message, size_t len)
{
    const bool valid = net->peers ? dw_peers_vouch(net, message, len)
                                  : dw_header_valid(&net->own, net->npeers, message, len);

    if (!valid || net->addresses[message->source].local)
        return;
    net->heard_tick = net->ticks;
    net->overdue_ticks = 0;
    dw_peer_receive(net, dw_peer_at(net, message->source), message, len);
}
