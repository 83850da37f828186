/* The end of an outbox's records. A peer serves them in order, and says nothing of one that has
 * simply succeeded. So a word on one, or an acknowledgement, also ends all those before it. */
#include <stdlib.h>

#include "net/state.h"

/* An operation that has outlived its message. Its own bytes follow. */
struct deferred {
    struct dw_link link;
    uint32_t token;
    uint32_t credit;
    struct dw_op op;
};

static struct dw_message *message_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_message, link);
}

static void end_op(struct dw_peer *peer, const struct dw_op *op, const struct dw_outcome *outcome)
{
    /* First, since the callback may let a thread go on that asks whether the peer is quiet. */
    if (op->urgency == DW_POSTED && outcome->status != DW_DEFERRED)
        peer->outbox.posted--;
    if (op->end)
        op->end(op, outcome);
}

static bool defer(struct dw_peer *peer, const struct dw_op *op, uint32_t credit)
{
    struct deferred *const deferred = malloc(sizeof(*deferred) + op->own_len);

    if (!deferred)
        return false;
    *deferred = (struct deferred){.token = peer->next_token, .credit = credit};
    memcpy((char *)deferred + offsetof(struct deferred, op), op, sizeof(*op) + op->own_len);
    dw_list_append(&peer->deferred, &deferred->link);
    peer->outbox.deferred += credit;
    dw_peer_hold(peer->outbox.net, peer);
    return true;
}

/* credit is for an outcome of DW_DEFERRED. */
static void end_next(struct dw_peer *peer, struct dw_message *message, struct dw_outcome outcome,
                     uint32_t credit)
{
    static const char no_memory[] = "out of memory for an operation that its owner has deferred";
    const struct dw_op *const op =
        (void *)dw_message_at(message, message->capacity + message->ops_ended);
    const struct dw_record *const record = (void *)dw_message_at(message, op->record);

    /* The peer will apply it all the same, and nothing would wait for that. */
    if (outcome.status == DW_DEFERRED && !defer(peer, op, credit)) {
        outcome = (struct dw_outcome){-ENOMEM, false, no_memory, strlen(no_memory), NULL, 0};
        dw_peer_starve(peer->outbox.net, peer, -ENOMEM);
    }
    outcome.record = (const char *)(record + 1);
    outcome.record_len = record->len;
    message->ops_ended += (uint32_t)sizeof(*op) + op->own_len;
    peer->next_token++;
    end_op(peer, op, &outcome);
    if (outcome.status)
        peer->outbox.setbacks_heard++;
}

static void end_message(struct dw_net *net, struct dw_peer *peer, struct dw_message *message,
                        struct dw_outcome outcome)
{
    while (message->ops_ended < message->ops_len)
        end_next(peer, message, outcome, 0);
    dw_list_remove(&message->link);
    net->backlog -= message->capacity;
    peer->outbox.freed_bytes += message->capacity;
    dw_peer_release(peer);
    dw_message_drop(net, message);
}

static void end_deferred(struct dw_peer *peer, struct deferred *deferred, struct dw_outcome outcome)
{
    outcome.late = true;
    dw_list_remove(&deferred->link);
    peer->outbox.deferred -= deferred->credit;
    dw_peer_release(peer);
    dw_peer_unpark_tasks(peer->outbox.net, peer);
    end_op(peer, &deferred->op, &outcome);
    free(deferred);
}

/* Most end in the order in which they were deferred. */
static void take_late_reply(struct dw_peer *peer, uint32_t token, struct dw_outcome outcome)
{
    for (struct dw_link *link = peer->deferred.next; link != &peer->deferred; link = link->next) {
        if (DW_CONTAINER(link, struct deferred, link)->token == token) {
            end_deferred(peer, DW_CONTAINER(link, struct deferred, link), outcome);
            return;
        }
    }
}

void dw_peer_take_reply(struct dw_peer *peer, const struct dw_record *record)
{
    const bool defers = record->kind == DW_DEFERRAL;
    const struct dw_outcome outcome = {.status = defers ? DW_DEFERRED : record->status,
                                       .reply = (const char *)(record + 1),
                                       .reply_len = record->len};

    if (record->status == DW_DEFERRED)
        return;
    if (record->kind == DW_LATE_REPLY) {
        take_late_reply(peer, record->token, outcome);
        return;
    }
    for (struct dw_link *link = peer->unacked.next; link != &peer->unacked; link = link->next) {
        struct dw_message *const message = message_at(link);

        while (message->ops_ended < message->ops_len) {
            const int32_t ahead = (int32_t)(record->token - peer->next_token);

            if (ahead < 0)
                return;
            end_next(peer, message, ahead ? (struct dw_outcome){0} : outcome,
                     (uint32_t)record->status);
        }
    }
}

void dw_peer_take_ack(struct dw_net *net, struct dw_peer *peer, const struct dw_header *header)
{
    const uint32_t before = peer->window_used;

    peer->outbox.window = (uint32_t)dw_min(dw_max(header->window, 1), DW_MAX_WINDOW);
    peer->window_tick = net->ticks;
    while (!dw_list_empty(&peer->unacked) &&
           (int32_t)(header->ack - message_at(peer->unacked.next)->header.sequence) > 0) {
        peer->window_used -= message_at(peer->unacked.next)->cost;
        end_message(net, peer, message_at(peer->unacked.next), (struct dw_outcome){0});
    }
    if (peer->window_used == before)
        return;
    peer->unrequested = (uint32_t)dw_min(peer->unrequested, peer->window_used);
    if (!peer->unrequested)
        dw_peer_delist(&peer->unasked);
    if (!dw_list_empty(&peer->queued) || !dw_list_empty(&peer->tasks))
        dw_peer_enlist(&net->runnable, &peer->runnable);
}

void dw_peer_fail_ops(struct dw_net *net, struct dw_peer *peer)
{
    char why[DW_MESSAGE_MAX];
    const struct dw_outcome outcome = {
        .status = -ECONNRESET, .reply = why, .reply_len = dw_peer_loss_text(net, peer, why)};

    dw_peer_push(net, peer);
    dw_list_splice(&peer->unacked, &peer->queued);
    while (!dw_list_empty(&peer->deferred))
        end_deferred(peer, DW_CONTAINER(peer->deferred.next, struct deferred, link), outcome);
    while (!dw_list_empty(&peer->unacked))
        end_message(net, peer, message_at(peer->unacked.next), outcome);
    peer->window_used = peer->unrequested = 0;
    dw_peer_delist(&peer->unasked);
}

/* They stay listed, since the peer still holds their credit. */
void dw_net_cancel(struct dw_net *net, const void *owner)
{
    static const char why[] = "it was given up";
    const struct dw_outcome outcome = {-ECANCELED, true, why, strlen(why), NULL, 0};

    dw_net_lock(net);
    for (struct dw_peer *peer = net->sparse_peers; peer < net->sparse_peers + net->npeers; peer++) {
        if (!peer->used)
            continue;
        for (struct dw_link *link = peer->deferred.next; link != &peer->deferred;
             link = link->next) {
            struct dw_op *const op = &DW_CONTAINER(link, struct deferred, link)->op;

            if (op->owner == owner && op->end) {
                op->end(op, &outcome);
                op->end = NULL;
            }
        }
    }
    dw_net_unlock(net);
}

void dw_peer_forget_deferred(struct dw_peer *peer)
{
    for (struct dw_link *link = peer->deferred.next, *next; link != &peer->deferred; link = next) {
        next = link->next;
        free(DW_CONTAINER(link, struct deferred, link));
    }
}
