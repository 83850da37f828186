/* Messages on their way to the provider. One from an outbox counts against its peer's window, with
 * its replies, until it is acknowledged. So a peer never holds more than the credit that it gave.
 */
#include "net/state.h"
#include "os/fd.h"

/* A window that has not been renewed for this long may have gone to another sender. */
enum { WINDOW_TICKS = 2 };

/* More than the replies to a full window take. */
#define MOST_UNSENT (32 * DW_MAX_WINDOW)

static uint32_t control_bytes(const struct dw_message *message)
{
    return message->header.flags & DW_WINDOWED ? 0 : message->capacity;
}

void dw_peer_hold(struct dw_net *net, struct dw_peer *peer)
{
    if (!peer->unended++) {
        peer->quiet_ticks = 0;
        dw_list_append(&net->busy, &peer->busy);
        peer->in_nbusy = peer->local;
        dw_links_count(&net->links.nbusy, peer->in_nbusy);
    }
}

void dw_peer_release(struct dw_peer *peer)
{
    if (!--peer->unended) {
        dw_peer_delist(&peer->busy);
        dw_links_count(&peer->outbox.net->links.nbusy, -peer->in_nbusy);
    }
}

/* This process's own shortage must not cost the job another. Only a link's making takes
 * descriptors, so without them a local peer has missed nothing, and the other links can stay. */
static void blame(struct dw_net *net, struct dw_peer *peer, int err)
{
    if (dw_out_of_descriptors(err) && peer->local) {
        dw_peer_lose(net, peer, DW_UNLINKED);
    } else if (err == -ENOMEM || err == -ENOBUFS || dw_out_of_descriptors(err)) {
        dw_peer_starve(net, peer, err);
    } else {
        if (!peer->local)
            peer->severed_by = err;
        dw_peer_lose(net, peer, DW_SEVERED);
    }
}

static void end_send(struct dw_work *work)
{
    const struct dw_message *const message = DW_CONTAINER(work, struct dw_message, work);

    if (message->sent)
        dw_completion_end(message->sent);
    work->peer->unsent -= control_bytes(message);
    dw_peer_release(work->peer);
}

void dw_work_end(struct dw_net *net, struct dw_work *work, int err, bool returned)
{
    if (err && !work->ended && !work->peer->state)
        blame(net, work->peer, err);
    if (!work->ended && work->wr.opcode == DW_SEND)
        end_send(work);
    else if (!work->ended)
        dw_piece_end(net, work, err != 0);
    work->ended = true;
    if (!returned)
        return;
    dw_list_remove(&work->link);
    if (work->wr.opcode == DW_SEND)
        dw_message_drop(net, DW_CONTAINER(work, struct dw_message, work));
    else
        dowel_pool_free(net->buffers, work);
}

/* A connection cannot be begun while a link is down. Whether that lasts is for the time-out. */
static bool is_transient(int err)
{
    return err == -EAGAIN || err == -ENETUNREACH || err == -EHOSTUNREACH || err == -ENETDOWN ||
           err == -EHOSTDOWN || err == -EADDRNOTAVAIL;
}

static bool has_transport(const struct dw_net *net, const struct dw_peer *peer)
{
    return peer->local || net->endpoint.ep;
}

static int submit(struct dw_net *net, struct dw_peer *peer, struct dw_wr *wr)
{
    if (peer->local) {
        const int err = dw_link_send(net, peer, wr->local.iov_base, wr->local.iov_len);

        return err ? err : DW_INJECTED;
    }
    if (dw_unlikely(peer->address == DW_FI_ADDR_UNSPEC) && !net->inserted) {
        const int err = dw_endpoint_add_peer(&net->endpoint, &net->addresses[peer->id].endpoint,
                                             &peer->address);

        if (err) {
            peer->address = DW_FI_ADDR_UNSPEC;
            return err;
        }
    }
    return dw_endpoint_submit(&net->endpoint, peer->address, wr);
}

/* Tells whether the provider took anything. */
static bool submit_ready(struct dw_net *net, struct dw_peer *peer)
{
    bool any = false;

    while (!dw_list_empty(&peer->ready) && !peer->state && has_transport(net, peer)) {
        struct dw_work *const work = DW_CONTAINER(peer->ready.next, struct dw_work, link);

        /* Behind other work it would not have left when the provider says that it has. */
        work->wr.may_inject = dw_list_empty(&peer->submitted);

        const int result = submit(net, peer, &work->wr);

        /* A provider connects at the first try, and may start anew until it takes something. */
        if (!peer->connected && !peer->local && (result >= 0 || dw_list_empty(&peer->blocked)))
            dw_endpoint_note_connection(&net->endpoint);
        peer->connected |= result >= 0;
        if (is_transient(result)) {
            dw_peer_enlist(&net->blocked, &peer->blocked);
            return any;
        }
        if (result < 0) {
            blame(net, peer, result);
            break;
        }
        if (result == DW_INJECTED)
            dw_work_end(net, work, 0, true);
        else
            dw_list_move(&peer->submitted, &work->link);
        any = true;
    }
    dw_peer_delist(&peer->blocked);
    return any;
}

bool dw_net_retry(struct dw_net *net)
{
    bool any = false;

    for (struct dw_link *link = net->blocked.next, *next; link != &net->blocked; link = next) {
        next = link->next;
        any |= submit_ready(net, DW_CONTAINER(link, struct dw_peer, blocked));
    }
    return any;
}

void dw_peer_submit(struct dw_net *net, struct dw_peer *peer, struct dw_work *work)
{
    work->peer = peer;
    dw_list_append(&peer->ready, &work->link);
    if (dw_list_empty(&peer->blocked))
        submit_ready(net, peer);
}

static void stamp(const struct dw_peer *peer, struct dw_message *message, uint16_t flags)
{
    message->header = *peer->header;
    message->header.flags = flags;
    message->work.wr.opcode = DW_SEND;
    message->work.wr.local = (struct iovec){&message->header, message->len};
}

static void send_whole(struct dw_net *net, struct dw_peer *peer, struct dw_message *message,
                       uint16_t flags)
{
    stamp(peer, message, flags);
    message->header.sequence = peer->sent++;
    message->header.ack = peer->received;
    message->header.window = dw_net_window(net);
    peer->ack_owed = peer->ack_due = false;
    if (flags & DW_ACK_WANTED) {
        peer->unrequested = 0;
        dw_peer_delist(&peer->unasked);
    }
    net->counts.messages++;
    peer->unsent += control_bytes(message);
    /* It ignores its credit, and does not read the answers. */
    if (peer->unsent > MOST_UNSENT && net->config.independent)
        dw_peer_lose(net, peer, DW_SEVERED);
    dw_peer_hold(net, peer);
    dw_peer_submit(net, peer, &message->work);
}

/* The message is acknowledged with its last fragment. */
static void send_fragments(struct dw_net *net, struct dw_peer *peer, struct dw_message *message,
                           uint16_t flags, uint32_t longest)
{
    const uint32_t head = sizeof(struct dw_header);

    for (uint32_t at = head, len; at < message->len; at += len) {
        struct dw_work *work;

        len = (uint32_t)dw_min(message->len - at, longest - head);
        message->header.sequence = peer->sent;
        if (dw_net_alloc(net, offsetof(struct dw_message, header) + head + len, &work)) {
            dw_peer_starve(net, peer, -ENOMEM);
            break;
        }

        struct dw_message *const fragment = DW_CONTAINER(work, struct dw_message, work);
        const bool last = at + len == message->len;

        *fragment = (struct dw_message){
            .work = *work, .holds = 1, .len = head + len, .capacity = head + len};
        memcpy(dw_message_at(fragment, head), dw_message_at(message, at), len);
        if (last) {
            fragment->sent = message->sent;
            message->sent = NULL;
        }
        send_whole(net, peer, fragment, last ? flags : (flags & DW_WINDOWED) | DW_CONTINUED);
    }
    if (message->sent)
        dw_completion_end(message->sent);
    dw_message_drop(net, message);
}

/* Takes the caller's hold. Where peers come and go, no message outgrows one of rxm's buffers: rxm
 * would keep it for good if its receiver died, and would give that peer the key to all others. */
static void send_in_sequence(struct dw_net *net, struct dw_peer *peer, struct dw_message *message,
                             uint16_t flags)
{
    const uint32_t longest = peer->local || !net->peers ? 0 : net->endpoint.traits->eager_limit;

    if (longest && message->len > longest)
        send_fragments(net, peer, message, flags, longest);
    else
        send_whole(net, peer, message, flags);
}

static void send_control(struct dw_net *net, struct dw_peer *peer, uint16_t flags)
{
    if (!peer->control && !peer->state && (flags || peer->ack_due) &&
        dw_message_grow(net, &peer->control, 0, false))
        dw_peer_starve(net, peer, -ENOMEM);

    struct dw_message *const message = peer->control;

    peer->control = NULL;
    dw_peer_delist(&peer->replying);
    if (message && peer->state)
        dw_message_drop(net, message);
    else if (message)
        send_in_sequence(net, peer, message, flags);
}

void dw_net_send_control(struct dw_net *net)
{
    while (!dw_list_empty(&net->replying))
        send_control(net, DW_CONTAINER(net->replying.next, struct dw_peer, replying), 0);
}

void dw_peer_ping(struct dw_net *net, struct dw_peer *peer)
{
    send_control(net, peer, DW_ACK_WANTED);
}

void dw_peer_greet(struct dw_net *net, struct dw_peer *peer)
{
    peer->ack_due = true;
    send_control(net, peer, 0);
}

void dw_peer_request_ack(struct dw_net *net, struct dw_peer *peer)
{
    if (!dw_list_empty(&peer->queued))
        DW_CONTAINER(peer->queued.prev, struct dw_message, link)->awaited = true;
    if (peer->unrequested)
        send_control(net, peer, DW_ACK_WANTED);
    dw_peer_delist(&peer->unasked);
}

void dw_peer_transmit(struct dw_net *net, struct dw_peer *peer)
{
    if (net->ticks - peer->window_tick > WINDOW_TICKS)
        peer->outbox.window = net->least_window;

    const uint32_t window = (uint32_t)dw_min(peer->outbox.window, dw_peer_quota(net, peer));
    const uint32_t unit = peer->local ? 0 : net->endpoint.traits->receive_buffer;

    while (!dw_list_empty(&peer->queued) && !peer->state) {
        struct dw_message *const message = DW_CONTAINER(peer->queued.next, struct dw_message, link);

        if (unit)
            message->cost = (uint32_t)dw_round_up(message->cost, unit);
        if (peer->window_used && peer->window_used + message->cost > window) {
            /* Unless an acknowledgement is on its way. */
            if (peer->unrequested >= peer->window_used)
                send_control(net, peer, DW_ACK_WANTED);
            return;
        }
        /* Its acknowledgement would otherwise pass replies that are still open. */
        if (peer->control)
            send_control(net, peer, 0);
        peer->window_used += message->cost;
        peer->unrequested += message->cost;
        dw_peer_enlist(&net->unasked, &peer->unasked);
        dw_list_move(&peer->unacked, &message->link);
        message->holds++;

        const bool asks = message->awaited || net->flushers || peer->unrequested >= window / 4;

        send_in_sequence(net, peer, message, asks ? DW_WINDOWED | DW_ACK_WANTED : DW_WINDOWED);
    }
}

struct dw_record *dw_control_reserve(struct dw_net *net, struct dw_peer *peer, size_t len)
{
    const size_t needed = sizeof(struct dw_record) + dw_round_up(len, 8);

    if (peer->control && peer->control->len + needed > DW_RECORD_BULK &&
        peer->control->len > sizeof(struct dw_header))
        send_control(net, peer, 0);
    if ((!peer->control || peer->control->len + needed > peer->control->capacity) &&
        dw_message_grow(net, &peer->control, needed, false)) {
        dw_peer_starve(net, peer, -ENOMEM);
        return NULL;
    }
    dw_peer_enlist(&net->replying, &peer->replying);
    net->grown |= peer->control->capacity > DW_RECORD_BULK;

    struct dw_record *const record = (void *)dw_message_at(peer->control, peer->control->len);

    /* The padding must not show what the buffer held before. */
    memset((char *)record + needed - 8, 0, 8);
    *record = (struct dw_record){.len = (uint32_t)len};
    return record;
}

void dw_control_commit(struct dw_peer *peer, size_t len)
{
    peer->control->len += (uint32_t)(sizeof(struct dw_record) + dw_round_up(len, 8));
}

void dw_control_add(struct dw_net *net, struct dw_peer *peer, struct dw_record record,
                    const void *body)
{
    struct dw_record *const place = dw_control_reserve(net, peer, record.len);

    if (!place)
        return;
    *place = record;
    if (record.len)
        memcpy(place + 1, body, record.len);
    dw_control_commit(peer, record.len);
}

void dw_net_send(struct dw_net *net, struct dw_target target, const void *head, size_t head_len,
                 const void *data, size_t len, struct dw_completion *sent)
{
    struct dw_peer *const peer = dw_peer_at(net, target.peer);
    const bool nested = dw_net_lock_unless_held(net);
    struct dw_record *const record =
        peer->state ? NULL : dw_control_reserve(net, peer, head_len + len);

    if (record) {
        record->port = target.port;
        record->kind = DW_CONTROL;
        record->verb = target.verb;
        if (head_len)
            memcpy(record + 1, head, head_len);
        if (len)
            memcpy((char *)(record + 1) + head_len, data, len);
        dw_control_commit(peer, head_len + len);
        if (sent && !peer->state) {
            dw_completion_add(sent);
            peer->control->sent = sent;
        }
        send_control(net, peer, 0);
    }
    if (!nested)
        dw_net_release(net);
}

/* Outside the sequence, which has gaps by now, and only if it can go at once. */
int dw_peer_expel(struct dw_net *net, struct dw_peer *peer)
{
    struct dw_message *message = NULL;

    if (!has_transport(net, peer) || dw_message_grow(net, &message, 0, false))
        return -ENOMEM;
    stamp(peer, message, DW_EXPULSION);
    message->work.peer = peer;
    message->work.ended = true;

    const int err = submit(net, peer, &message->work.wr);

    if (err)
        dw_message_drop(net, message);
    else
        dw_list_append(&peer->submitted, &message->work.link);
    return err;
}
