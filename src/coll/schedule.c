#include "coll/schedule.h"

#include "coll/offer.h"

/* A wait this long makes it worth asking whether the other leader is in the same call. */
#define FIRST_PROBE (10 * DW_MS)

enum { NO_NODE = -1 };

struct dw_schedule *dw_schedule_reset(struct dowel_team *team)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    channels->sending = (struct dw_cursor){0};
    channels->schedule.sequential = false;
    channels->schedule.nsends = 0;
    channels->schedule.nreceives = 0;
    return &channels->schedule;
}

/* How many of a send's bytes are final. It need not wait for the end of a receive that fills the
 * same bytes from their start, so a tree forwards each fragment as it comes. */
static size_t bytes_ready(const struct dw_schedule *schedule, const struct dw_send *send,
                          struct dw_cursor receiving)
{
    if (receiving.index >= send->after)
        return send->len;
    return receiving.index + 1 == send->after && send->src &&
                   send->src == schedule->receives[receiving.index].dst
               ? receiving.done
               : 0;
}

static size_t send_fragment(struct dowel_team *team, const struct dw_send *send, size_t done,
                            size_t len)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    if (!send->src)
        dw_table_pack(&channels->schedule.table, send->at + done, channels->packed, len);
    return dw_channel_send(team, send->node, DW_TEAM_FRAGMENT,
                           send->src ? send->src + done : channels->packed, len)
               ? len
               : 0;
}

static size_t send_offer(struct dowel_team *team, const struct dw_send *send)
{
    const struct dw_offer offer = {send->remote, send->len};

    return dw_channel_send(team, send->node, DW_TEAM_OFFER, &offer, sizeof(offer)) ? send->len : 0;
}

/* Returns the node whose credit it lacks, or NO_NODE. */
static int send_ready(struct dowel_team *team, struct dw_cursor receiving)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    struct dw_schedule *const schedule = &channels->schedule;
    struct dw_cursor *const sending = &channels->sending;

    while (sending->index < schedule->nsends) {
        struct dw_send *const send = &schedule->sends[sending->index];
        const size_t len = dw_min(send->len - sending->done, DW_RECORD_BULK);
        const bool whole = !sending->done && dw_offer_suits(team, send);

        if (bytes_ready(schedule, send, receiving) < (whole ? send->len : sending->done + len))
            break;

        const size_t sent = whole && (send->mr || dw_offer_register(team, send))
                                ? send_offer(team, send)
                                : send_fragment(team, send, sending->done, len);

        if (!sent)
            return send->node;
        sending->done += sent;
        if (sending->done < send->len)
            continue;
        *sending = (struct dw_cursor){sending->index + 1, 0};
        if (schedule->sequential)
            dw_channels_open(team, sending->index < schedule->nsends ? send[1].after
                                                                     : schedule->nreceives);
    }
    return NO_NODE;
}

/* A node that has yet to read an offer, or NO_NODE. */
static int find_reader(const struct dw_channels *channels)
{
    const struct dw_send *const sends = channels->schedule.sends;

    for (const struct dw_send *send = sends; send < sends + channels->schedule.nsends; send++)
        if (send->mr && channels->of_node[send->node].offers)
            return send->node;
    return NO_NODE;
}

/* Returns the node that the schedule waits for as of *events, or NO_NODE at its end or failure. */
static int advance(struct dowel_team *team, bool waits, uint64_t *events)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    const struct dw_receive *const read = channels->reading;

    *events = channels->events;
    if (!channels->failure)
        channels->failure = dw_offer_progress(team, waits);
    pthread_mutex_lock(&channels->lock);

    const struct dw_cursor receiving = channels->receiving;

    if (channels->mismatch)
        channels->failure = DW_MISMATCH;
    pthread_mutex_unlock(&channels->lock);
    if (channels->failure)
        return NO_NODE;

    const int blocked = send_ready(team, receiving);

    if (read)
        dw_channel_flush(team, read->node);
    if (blocked != NO_NODE)
        return blocked;
    return receiving.index < channels->schedule.nreceives
               ? channels->schedule.receives[receiving.index].node
               : find_reader(channels);
}

void dw_schedule_advance(struct dowel_team *team)
{
    uint64_t events;

    advance(team, false, &events);
}

void dw_schedule_start(struct dowel_team *team)
{
    const struct dw_schedule *const schedule = &team->hierarchy->channels->schedule;

    dw_channels_open(team, schedule->sequential && schedule->nsends ? schedule->sends[0].after
                                                                    : schedule->nreceives);
    dw_schedule_advance(team);
}

struct wait {
    const struct dowel_team *team;
    uint64_t events;
    int leader;
    bool probed;
};

static bool has_advanced(const struct wait *wait)
{
    struct dw_channels *const channels = wait->team->hierarchy->channels;

    return channels->events != wait->events ||
           (channels->reading && dw_completion_done(&channels->read));
}

static bool has_diverged(const struct wait *wait)
{
    struct dw_probe_reply reply;

    return wait->probed && dw_probe_result(wait->team, &reply) && reply.rank == wait->leader &&
           dw_position_diverges(wait->team, reply.position, wait->team->calls);
}

static bool is_over(void *ctx)
{
    const struct wait *const wait = ctx;

    return has_advanced(wait) || dw_team_broken(wait->team) || has_diverged(wait);
}

static int await_event(struct dowel_team *team, int node, uint64_t events)
{
    struct wait wait = {team, events, dw_leader_of(team, node), false};

    /* A rank that has done its part may be gone before that part arrives, so give it a nap. */
    for (int32_t dead = 0;;) {
        const bool over = dw_net_wait(team->net, is_over, &wait, wait.probed ? DW_NAP : FIRST_PROBE,
                                      !wait.probed);

        if (has_advanced(&wait))
            return 0;
        if (over || dead)
            return dw_team_break(team, dead ? dead : DW_MISMATCH);
        dead = dw_team_find_lost(team) + 1;
        dw_probe_send(team, wait.leader);
        wait.probed = true;
    }
}

int dw_schedule_finish(struct dowel_team *team, int err)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    uint64_t events;

    for (int node; !err && (node = advance(team, true, &events)) != NO_NODE;)
        err = await_event(team, node, events);
    if (!err && channels->failure)
        err = dw_team_break(team, channels->failure);
    pthread_mutex_lock(&channels->lock);
    channels->open = 0;
    channels->receiving = (struct dw_cursor){0};
    pthread_mutex_unlock(&channels->lock);
    dw_offers_end(team);
    dw_net_complete(team->net, &channels->unsent);
    return err;
}
