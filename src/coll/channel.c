#include "coll/channel.h"

#include <stdlib.h>

/* Covers the memory that a short fragment takes in a queue. */
#define LEAST_CHARGE ((uint64_t)256)

/* Credit rides on fragments that go the other way. This much gets a record of its own. */
#define RETURN_FROM (DW_CHANNEL_CREDIT / 2)

static uint32_t charge_for(size_t len)
{
    return (uint32_t)dw_max(len, LEAST_CHARGE);
}

struct dw_channels *dw_channels_create(int nnodes)
{
    struct dw_channels *const channels =
        calloc(1, sizeof(*channels) + (size_t)nnodes * sizeof(*channels->of_node));
    char *const packed = malloc(DW_RECORD_BULK);

    if (!channels || !packed) {
        free(channels);
        free(packed);
        return NULL;
    }
    channels->packed = packed;
    pthread_mutex_init(&channels->lock, NULL);
    for (size_t i = 1; i < DW_SPARE_FRAGMENTS; i++)
        channels->spares[i - 1].next = &channels->spares[i];
    channels->spare = channels->spares;
    return channels;
}

static bool enqueue(struct dw_channels *channels, struct dw_channel *channel, uint64_t history,
                    bool is_offer, const char *data, size_t len)
{
    const bool spare = channels->spare && len <= sizeof(channels->spare->small);
    struct dw_fragment *const fragment = spare ? channels->spare : malloc(sizeof(*fragment) + len);

    if (!fragment)
        return false;
    if (spare)
        channels->spare = fragment->next;
    fragment->next = NULL;
    fragment->history = history;
    fragment->len = len;
    fragment->is_offer = is_offer;
    fragment->data = memcpy(spare ? fragment->small : (char *)(fragment + 1), data, len);
    *(channel->first ? &channel->last->next : &channel->first) = fragment;
    channel->last = fragment;
    channel->queued += charge_for(len);
    return true;
}

static void dequeue(struct dw_channels *channels, struct dw_channel *channel)
{
    struct dw_fragment *const fragment = channel->first;

    channel->first = fragment->next;
    channel->queued -= charge_for(fragment->len);
    if (fragment->data == fragment->small) {
        fragment->next = channels->spare;
        channels->spare = fragment;
    } else {
        free(fragment);
    }
}

void dw_channels_destroy(struct dw_channels *channels, int nnodes)
{
    if (!channels)
        return;
    for (int node = 0; node < nnodes; node++)
        while (channels->of_node[node].first)
            dequeue(channels, &channels->of_node[node]);
    pthread_mutex_destroy(&channels->lock);
    free(channels->packed);
    free(channels);
}

/* With the lock. It carries all that this end owes. */
static struct dw_fragment_header next_header(const struct dowel_team *team, int node)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    struct dw_channel *const channel = &channels->of_node[node];
    const struct dw_fragment_header header = {channels->history, channel->consumed,
                                              channel->finished, team->hierarchy->node};

    channel->consumed = channel->finished = 0;
    return header;
}

bool dw_channel_send(const struct dowel_team *team, int node, enum dw_team_verb verb,
                     const void *data, size_t len)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    struct dw_channel *const channel = &channels->of_node[node];

    pthread_mutex_lock(&channels->lock);
    if (verb != DW_TEAM_CREDIT && channel->spent + charge_for(len) > DW_CHANNEL_CREDIT) {
        pthread_mutex_unlock(&channels->lock);
        return false;
    }

    const struct dw_fragment_header header = next_header(team, node);

    channel->spent += verb == DW_TEAM_CREDIT ? 0 : charge_for(len);
    if (verb == DW_TEAM_OFFER)
        channel->offers++;
    pthread_mutex_unlock(&channels->lock);
    dw_net_send(team->net, dw_team_target(team, dw_leader_of(team, node), verb), &header,
                sizeof(header), data, len, &channels->unsent);
    return true;
}

void dw_channel_flush(const struct dowel_team *team, int node)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    pthread_mutex_lock(&channels->lock);

    const bool owes = channels->of_node[node].finished;

    pthread_mutex_unlock(&channels->lock);
    if (owes)
        dw_channel_send(team, node, DW_TEAM_CREDIT, NULL, 0);
}

/* The lower node's terms go first, so that both ends of an exchange get the same bits. */
void dw_receive_combine(const struct dowel_team *team, const struct dw_receive *receive, size_t at,
                        const char *data, size_t len)
{
    const bool own_first = team->hierarchy->node < receive->node;
    const char *const own = receive->operand + at;

    team->hierarchy->channels->schedule.combine(receive->dst + at, own_first ? own : data,
                                                own_first ? data : own, len);
}

/* The node whose next fragment can be used now, or -1. */
static int awaited_node(const struct dw_channels *channels)
{
    return channels->receiving.index < channels->open && !channels->mismatch && !channels->reading
               ? channels->schedule.receives[channels->receiving.index].node
               : -1;
}

/* Give the awaited node's next fragment to its receive. */
static void deliver(const struct dowel_team *team, uint64_t history, const char *data, size_t len)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    const struct dw_schedule *const schedule = &channels->schedule;
    const struct dw_receive *const receive = &schedule->receives[channels->receiving.index];
    const size_t done = channels->receiving.done;

    channels->events++;
    if (history != channels->history || len != dw_min(receive->len - done, DW_RECORD_BULK)) {
        channels->mismatch = true;
        return;
    }
    if (receive->operand)
        dw_receive_combine(team, receive, done, data, len);
    else if (receive->dst)
        dw_copy(team->kernels, receive->dst + done, data, len);
    else
        dw_table_unpack(&schedule->table, receive->at + done, data, len);
    channels->of_node[receive->node].consumed += charge_for(len);
    channels->receiving.done += len;
    if (channels->receiving.done == receive->len)
        channels->receiving = (struct dw_cursor){channels->receiving.index + 1, 0};
}

/* Drops the lock while it sends. */
static void return_credit_if_due(const struct dowel_team *team, int node)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    if (channels->of_node[node].consumed < RETURN_FROM)
        return;

    const struct dw_fragment_header header = next_header(team, node);

    pthread_mutex_unlock(&channels->lock);
    dw_team_send(team, dw_leader_of(team, node), DW_TEAM_CREDIT, &header, sizeof(header));
    pthread_mutex_lock(&channels->lock);
}

static void deliver_queued(const struct dowel_team *team)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    for (int node; (node = awaited_node(channels)) >= 0 && channels->of_node[node].first;) {
        const struct dw_fragment *const fragment = channels->of_node[node].first;

        if (fragment->is_offer) {
            channels->events++;
            return;
        }
        deliver(team, fragment->history, fragment->data, fragment->len);
        dequeue(channels, &channels->of_node[node]);
        return_credit_if_due(team, node);
    }
}

void dw_channels_open(const struct dowel_team *team, int count)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    pthread_mutex_lock(&channels->lock);
    channels->history = team->history;
    channels->open = count;
    deliver_queued(team);
    pthread_mutex_unlock(&channels->lock);
}

const struct dw_receive *dw_channels_take_offer(const struct dowel_team *team,
                                                struct dw_remote_mr *remote)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    pthread_mutex_lock(&channels->lock);

    const int node = channels->withdrawn ? -1 : awaited_node(channels);
    const struct dw_fragment *const first = node < 0 ? NULL : channels->of_node[node].first;

    if (first && first->is_offer) {
        const struct dw_receive *const receive =
            &channels->schedule.receives[channels->receiving.index];
        struct dw_offer offer;

        memcpy(&offer, first->data, sizeof(offer));
        *remote = offer.remote;
        channels->mismatch = first->history != channels->history || offer.len != receive->len ||
                             channels->receiving.done || !receive->dst;
        channels->reading = channels->mismatch ? NULL : receive;
        channels->of_node[node].consumed += charge_for(sizeof(offer));
        dequeue(channels, &channels->of_node[node]);
    }
    pthread_mutex_unlock(&channels->lock);
    return channels->reading;
}

void dw_channels_end_read(const struct dowel_team *team)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    pthread_mutex_lock(&channels->lock);
    channels->of_node[channels->reading->node].finished++;
    channels->reading = NULL;
    channels->receiving.index++;
    channels->events++;
    deliver_queued(team);
    pthread_mutex_unlock(&channels->lock);
}

static int accept_fragment(const struct dowel_team *team, const struct dw_fragment_header *header,
                           bool is_offer, const char *data, size_t len)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    const int node = (int)header->node;
    struct dw_channel *const channel = &channels->of_node[node];

    if (!is_offer && awaited_node(channels) == node && !channel->first) {
        deliver(team, header->history, data, len);
        return_credit_if_due(team, node);
    } else if (channel->queued + charge_for(len) > DW_CHANNEL_CREDIT ||
               (is_offer && len != sizeof(struct dw_offer))) {
        return dw_fail_malformed();
    } else if (!enqueue(channels, channel, header->history, is_offer, data, len)) {
        return dw_fail_alloc("a collective's data");
    }
    deliver_queued(team);
    return 0;
}

int dw_channel_serve(const struct dowel_team *team, const struct dw_rpc *rpc)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    struct dw_fragment_header header = {.node = -1};
    int err = 0;

    if (rpc->len >= sizeof(header))
        memcpy(&header, rpc->body, sizeof(header));
    if (!channels || header.node < 0 || header.node >= team->hierarchy->nnodes ||
        !dw_sent_by(team, rpc, dw_leader_of(team, (int)header.node)))
        return dw_fail_malformed();

    struct dw_channel *const channel = &channels->of_node[header.node];

    pthread_mutex_lock(&channels->lock);
    if (header.credit || header.finished) {
        channel->offers -= (uint32_t)dw_min(header.finished, channel->offers);
        channel->spent -= (uint32_t)dw_min(header.credit, channel->spent);
        channels->events++;
    }
    if (rpc->verb != DW_TEAM_CREDIT)
        err = accept_fragment(team, &header, rpc->verb == DW_TEAM_OFFER, rpc->body + sizeof(header),
                              rpc->len - sizeof(header));
    pthread_mutex_unlock(&channels->lock);
    /* The stream has lost a fragment. */
    if (err)
        dw_team_abandon(team);
    return err;
}
