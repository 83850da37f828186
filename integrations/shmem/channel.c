/* A rank's part is one inbox, and a counter for each sender. It invites one sender at a time. */
#include "channel.h"

#include <string.h>

#include "stall.h"

enum { INBOX = 64 * 1024 };

struct dws_channel {
    struct dowel_gmem *gmem;
    int rank;
    int64_t taken[]; /* Of each rank's signals. */
};

struct dws_channel *dws_channel_open(const char *call, struct dowel_team *team)
{
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .name = "collectives"};
    const size_t counters = (size_t)dowel_team_size(team) * sizeof(int64_t);
    struct dws_channel *const channel = dws_calloc(call, 1, sizeof(*channel) + counters);

    channel->rank = dowel_team_rank(team);
    dws_check(call, dowel_gmem_create(team, INBOX + counters, &opts, &channel->gmem));
    return channel;
}

void dws_channel_flush(const char *call, const struct dws_channel *channel)
{
    dws_check(call, dowel_flush(channel->gmem));
}

static uint64_t counter(const struct dws_channel *channel, int owner, int sender)
{
    return dowel_gmem_offset(channel->gmem, owner) + INBOX + (uint64_t)sender * sizeof(int64_t);
}

void dws_notify(const char *call, const struct dws_group *group, int to)
{
    const struct dws_channel *const channel = group->channel;
    const uint64_t word = counter(channel, dws_member(group->members, to), channel->rank);

    dws_check(call, dowel_signal(channel->gmem, word, DOWEL_SIGNAL_ADD, 1));
}

struct awaited {
    const int64_t *counter;
    int64_t count;
};

static int has_come(void *ctx)
{
    const struct awaited *const awaited = ctx;

    return __atomic_load_n(awaited->counter, __ATOMIC_ACQUIRE) >= awaited->count;
}

void dws_await(const char *call, const struct dws_group *group, int from)
{
    struct dws_channel *const channel = group->channel;
    const int sender = dws_member(group->members, from);
    const int64_t *const counters = dowel_gmem_local(channel->gmem);
    struct awaited awaited = {counters + INBOX / sizeof(*counters) + sender,
                              ++channel->taken[sender]};

    /* A stalled PE completes only the channel of the active sets. On a team, a member that has left
     * is found by its count of collectives. */
    if (group->team)
        dws_check(call, dowel_wait_for(dws.world, has_come, &awaited, -1));
    else
        dws_wait_for(call, has_come, NULL, &awaited);
}

static size_t piece(size_t len, size_t done)
{
    return len <= done ? 0 : len - done < INBOX ? len - done : INBOX;
}

void dws_exchange(const char *call, const struct dws_group *group, const struct dws_exchange *what)
{
    struct dowel_gmem *const gmem = group->channel->gmem;
    const void *const inbox = dowel_gmem_local(gmem);

    for (size_t done = 0; done < what->out_len || done < what->in_len; done += INBOX) {
        const size_t out_len = piece(what->out_len, done);
        const size_t in_len = piece(what->in_len, done);

        if (in_len)
            dws_notify(call, group, what->from);
        if (out_len) {
            dws_await(call, group, what->to);
            dws_check(call, dowel_put_at(gmem, dws_member(group->members, what->to), 0,
                                         (const char *)what->out + done, out_len, NULL));
            dws_notify(call, group, what->to);
        }
        if (!in_len)
            continue;
        dws_await(call, group, what->from);
        if (what->combine)
            what->combine((char *)what->in + done, inbox, in_len, what->op);
        else
            memcpy((char *)what->in + done, inbox, in_len);
    }
}
