/* Messages that arrive: checked, put in order, and handed to their ports. */
#include <stdlib.h>

#include "transport/fabric/state.h"

/* Further ahead than flow control lets any sender be. */
#define FURTHEST_AHEAD ((uint32_t)1 << 20)

static int add_slot(struct dw_net *net)
{
    struct dw_op *slot;
    const int err = dw_op_create(net, 0, DW_BODY_MAX, &slot);

    if (err)
        return err;
    slot->transfer.motion = DW_RECEIVE;
    slot->transfer.local = (struct iovec){slot->header, sizeof(*slot->header) + DW_BODY_MAX};
    dw_list_append(&net->idle_slots, &slot->link);
    return 0;
}

int dw_slots_create(struct dw_net *net)
{
    int err = 0;

    for (int i = 0; !err && i < DW_NET_SLOTS; i++)
        err = add_slot(net);
    return err;
}

struct dw_op *dw_call_keep(struct dw_net *net)
{
    struct dw_op *const slot = net->serving;

    if (!slot || add_slot(net))
        return NULL;
    net->serving = NULL;
    return slot;
}

void dw_slots_post(struct dw_net *net)
{
    while (!dw_list_empty(&net->idle_slots) && net->endpoint.ep) {
        struct dw_op *const slot = dw_op_at(net->idle_slots.next);

        if (dw_endpoint_post(&net->endpoint, DW_FI_ADDR_UNSPEC, &slot->transfer))
            return;
        dw_list_remove(&slot->link);
    }
}

int dw_port_open(struct dw_net *net, dw_serve_fn *serve, void *ctx, uint64_t *port)
{
    if (!net->free_port) {
        const uint32_t count = 2 * net->nports + 8;
        struct dw_port *const ports = reallocarray(net->ports, count, sizeof(*ports));

        if (!ports)
            return dw_fail_alloc("the list of ports");
        for (uint32_t i = net->nports; i < count; i++)
            ports[i] = (struct dw_port){.next_free = i + 1 < count ? i + 2 : 0};
        net->free_port = net->nports + 1;
        net->ports = ports;
        net->nports = count;
    }

    const uint32_t index = net->free_port - 1;
    struct dw_port *const entry = &net->ports[index];

    net->free_port = entry->next_free;
    entry->serve = serve;
    entry->ctx = ctx;
    *port = (uint64_t)++entry->generation << 32 | index;
    return 0;
}

void dw_port_close(struct dw_net *net, uint64_t port)
{
    struct dw_port *const entry = &net->ports[(uint32_t)port];

    entry->serve = NULL;
    entry->next_free = net->free_port;
    net->free_port = (uint32_t)port + 1;
}

int dw_call_answer(struct dw_net *net, struct dw_call *call, size_t len, char **body)
{
    const int err = dw_op_create(net, 0, len, &call->reply);

    if (err)
        return err;
    call->reply_len = len;
    *body = call->reply->body;
    return 0;
}

static int dispatch(const struct dw_net *net, uint64_t port, struct dw_call *call)
{
    const struct dw_port *const entry =
        (uint32_t)port < net->nports ? &net->ports[(uint32_t)port] : NULL;

    if (!entry || !entry->serve || entry->generation != port >> 32)
        return dw_fail(-ECONNRESET, "the job's rank %d has given up this memory or team",
                       net->own.source);
    return entry->serve(entry->ctx, call);
}

static void serve(struct dw_net *net, const struct dw_header *header, const char *body, size_t len)
{
    struct dw_call call = {
        .source = header->source, .verb = header->verb, .body = body, .len = len};
    struct dw_header reply = {.kind = DW_REPLY, .port = header->sequence};

    reply.status = dispatch(net, header->port, &call);
    if (call.reply && header->kind == DW_REQUEST && reply.status >= 0) {
        dw_net_emit(net, call.reply, call.source, reply, call.reply_len);
        return;
    }
    if (call.reply)
        dw_op_drop(net, call.reply);
    if (header->kind == DW_REQUEST)
        dw_net_signal(net, call.source, reply, net->why, reply.status < 0 ? strlen(net->why) : 0);
}

static void take_reply(struct dw_net *net, const struct dw_header *header, const char *body,
                       size_t len)
{
    struct dw_link *const flying = &net->peers[header->source].flying;

    for (struct dw_link *link = flying->next; link != flying; link = link->next) {
        struct dw_op *const op = dw_op_at(link);

        if (!op->ended && op->transfer.motion == DW_SEND && op->header->kind == DW_REQUEST &&
            op->header->sequence == header->port) {
            dw_op_end(net, op, header->status, body, len);
            return;
        }
    }
}

/* Taken for dead, and perhaps still talking. What a rank sent before it really died counts. */
static bool is_outcast(const struct dw_peer *peer)
{
    return peer->fate && peer->fate != DW_DIED;
}

static void deliver(struct dw_net *net, const struct dw_header *header, const char *body,
                    size_t len)
{
    net->peers[header->source].received++;
    net->peers[header->source].quiet_ticks = 0;
    if (is_outcast(&net->peers[header->source]) && header->kind != DW_NOTE)
        return;
    if (header->kind == DW_REPLY)
        take_reply(net, header, body, len);
    else if (header->kind == DW_POKE)
        net->pokes++;
    else if (header->kind == DW_DEATH)
        dw_net_hear_verdict(net, body, len);
    else
        serve(net, header, body, len);
}

/* A provider may complete a short message before a long one that was sent earlier. */
static void keep_for_later(struct dw_net *net, const struct dw_header *header, const char *body,
                           size_t len)
{
    struct dw_early **link = &net->peers[header->source].early;

    while (*link && (int32_t)((*link)->header.sequence - header->sequence) < 0)
        link = &(*link)->next;
    if (*link && (*link)->header.sequence == header->sequence)
        return;

    struct dw_early *const early = malloc(sizeof(*early) + len);

    if (!early) {
        dw_net_give_up(net, -ENOMEM);
        return;
    }
    *early = (struct dw_early){*link, *header, len};
    memcpy(early->body, body, len);
    *link = early;
}

void dw_net_receive(struct dw_net *net, struct dw_op *slot, size_t len)
{
    struct dw_header header;
    struct dw_peer *const peer = dw_header_read(&net->own, net->size, slot->header, len, &header)
                                     ? &net->peers[header.source]
                                     : NULL;

    net->serving = slot;
    if (peer && header.kind == DW_EXPULSION)
        dw_net_hear_expulsion(net, peer);
    else if (peer && header.sequence == peer->received)
        deliver(net, &header, slot->body, len - sizeof(header));
    else if (peer && header.sequence - peer->received < FURTHEST_AHEAD)
        keep_for_later(net, &header, slot->body, len - sizeof(header));
    if (net->serving)
        dw_list_append(&net->idle_slots, &slot->link);
    net->serving = NULL;
    while (peer && peer->early && peer->early->header.sequence == peer->received) {
        struct dw_early *const early = peer->early;

        peer->early = early->next;
        deliver(net, &early->header, early->body, early->len);
        free(early);
    }
}
