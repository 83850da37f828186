#include "coll/offer.h"

#include <stdlib.h>

/* The reply to a withdrawal that must be repeated. */
enum { STILL_READING = 1 };

bool dw_offer_register(struct dowel_team *team, struct dw_send *send)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is registered only for reading
    void *const bytes = (void *)(uintptr_t)send->src;
    const int err =
        dw_net_register(team->net, bytes, send->len, DOWEL_REMOTE_READ, &send->mr, &send->remote);

    dw_error_swap(own_error);
    return !err;
}

/* The data must not overwrite what it is to be combined with. */
static bool is_staged(const struct dw_receive *receive)
{
    return receive->operand == receive->dst;
}

static int32_t begin_read(struct dowel_team *team, const struct dw_receive *receive,
                          struct dw_remote_mr remote, bool waits)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    const struct dw_rma rma = {
        .peer = team->members[dw_leader_of(team, receive->node)].job_rank,
        .awaited = waits,
        .buf = is_staged(receive) ? channels->staging = malloc(receive->len) : receive->dst,
        .len = receive->len,
        .remote = remote,
        .completion = &channels->read,
    };

    return !rma.buf || dw_net_rma(team->net, &rma) ? team->rank + 1 : 0;
}

static void drop_staging(struct dw_channels *channels)
{
    free(channels->staging);
    channels->staging = NULL;
}

static int32_t end_read(struct dowel_team *team)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    const struct dw_receive *const receive = channels->reading;

    if (dw_completion_finish(&channels->read))
        return DW_SOMEBODY_DIED;
    if (receive->operand)
        dw_receive_combine(team, receive, 0, is_staged(receive) ? channels->staging : receive->dst,
                           receive->len);
    drop_staging(channels);
    dw_channels_end_read(team);
    return 0;
}

int32_t dw_offer_progress(struct dowel_team *team, bool waits)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    struct dw_remote_mr remote;

    if (channels->reading && !dw_completion_done(&channels->read))
        return 0;
    if (channels->reading)
        return end_read(team);

    const struct dw_receive *const receive = dw_channels_take_offer(team, &remote);

    return receive ? begin_read(team, receive, remote, waits) : 0;
}

struct withdrawal {
    struct dw_completion replied;
    int status;
};

static void take_reply(const struct dw_op *op, const struct dw_outcome *outcome)
{
    struct withdrawal *const withdrawal = op->arg;

    withdrawal->status = outcome->status;
    dw_completion_end(&withdrawal->replied);
}

static bool never(void *unused)
{
    (void)unused;
    return false;
}

/* Any other reply says that the leader reads no more, as does the error from a team that it has
 * destroyed. */
static void withdraw(struct dowel_team *team, int node)
{
    const int leader = dw_leader_of(team, node);
    const int peer = team->members[leader].job_rank;
    struct withdrawal withdrawal = {.status = STILL_READING};

    while (withdrawal.status == STILL_READING && dw_net_alive(team->net, peer)) {
        dw_completion_add(&withdrawal.replied);

        const int err = dw_team_call(team, leader, DW_TEAM_WITHDRAWAL, take_reply, &withdrawal);

        if (err == -ENOMEM)
            dw_net_give_up(team->net, err);
        if (err)
            break;
        dw_net_complete(team->net, &withdrawal.replied);
        if (withdrawal.status == STILL_READING)
            dw_net_wait(team->net, never, NULL, DW_MS, false);
    }
}

void dw_offers_end(struct dowel_team *team)
{
    struct dw_channels *const channels = team->hierarchy->channels;
    const struct dw_send *const sends = channels->schedule.sends;

    /* First, since the other leader may be withdrawing too. */
    if (channels->reading) {
        char discarded[DW_MESSAGE_MAX] = "";
        char *const own_error = dw_error_swap(discarded);

        dw_net_complete(team->net, &channels->read);
        dw_error_swap(own_error);
        drop_staging(channels);
        pthread_mutex_lock(&channels->lock);
        channels->reading = NULL;
        pthread_mutex_unlock(&channels->lock);
    }
    for (const struct dw_send *send = sends; send < sends + channels->schedule.nsends; send++) {
        const bool unread = send->mr && channels->of_node[send->node].offers;

        if (unread)
            withdraw(team, send->node);
        if (send->mr)
            dw_net_deregister(team->net, send->mr);
        if (unread)
            dw_net_revoke(team->net, team->members[dw_leader_of(team, send->node)].job_rank);
    }
}

int dw_offer_serve_withdrawal(const struct dowel_team *team, const struct dw_rpc *rpc)
{
    struct dw_channels *const channels = team->hierarchy->channels;

    if (!channels)
        return dw_fail_malformed();
    pthread_mutex_lock(&channels->lock);
    channels->withdrawn = true;

    const bool reads =
        channels->reading && dw_sent_by(team, rpc, dw_leader_of(team, channels->reading->node));

    pthread_mutex_unlock(&channels->lock);
    return reads ? STILL_READING : 0;
}
