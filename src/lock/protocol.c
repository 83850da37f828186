/* A claimant asks all of its parts at once. Each owner puts it in line, or grants its share: for
 * good if that is the whole claim, and otherwise tentatively. Whoever frees bytes for a claim that
 * is in line notifies its thread, which then asks again. */
#include "lock/protocol.h"

#include <stdlib.h>

#include "util/error.h"

enum {
    FEW_PARTS = 8,
    PARTS_PER_NAP = 16,   /* How many a claim that has heard nothing asks, to learn of deaths. */
    IMPATIENT_ROUNDS = 4, /* Enough for one of two claims that want the same free bytes to win. */
};

/* Beside an enum dw_lock_state or an error, what a claimant may know of a part. */
enum {
    NOT_IN_LINE = -1,
    ASIDE = DW_BEHIND_FIRM + 1, /* It has its place there, but takes no offers, and does not ask. */
    UNKNOWN,
};

static size_t index_of(const struct dw_claim *claim, const struct dw_part *part)
{
    return (size_t)(part->rank - claim->first->rank);
}

int dw_protocol_step(const struct dw_claim *claim, const struct dw_part *part,
                     enum dw_lock_step step, bool may_grant)
{
    struct dw_claim share = *claim;

    share.first = share.last = part;
    if (step <= DW_LOCK_QUERY)
        return dw_range_query(&share, (step == DW_LOCK_JOIN ? DW_QUERY_JOINS : 0U) |
                                          (step == DW_LOCK_WATCH ? DW_QUERY_WATCHES : 0U) |
                                          (may_grant ? 0U : DW_QUERY_IDLES));
    if (step == DW_LOCK_RELEASE)
        return dw_range_release(&share);
    return dw_range_change(&share, step == DW_LOCK_COMMIT  ? DW_HELD
                                   : step == DW_LOCK_LEAVE ? DW_LEAVING
                                                           : DW_IDLE);
}

static int finish_round(struct dw_lock_channel *channel, int err)
{
    const int late = channel->wait(channel);

    return late ? late : err;
}

/* Ask at most `most` parts, from the one with index *next, and go round. A part whose state is
 * negative does not have the claim in its table. */
static int query(struct dw_lock_channel *channel, int *states, enum dw_lock_step step, size_t *next,
                 size_t most)
{
    const struct dw_claim *const claim = channel->claim;
    const size_t count = index_of(claim, claim->last) + 1;
    int err = 0;

    for (size_t left = count; !err && left && most; left--, *next = (*next + 1) % count) {
        const struct dw_part *const part =
            dw_part_of_rank(&claim->locks->parts, claim->first->rank + (int)*next);
        int *const state = &states[*next];

        if (!part->size || *state == DW_GRANTED || *state == ASIDE)
            continue;
        err = channel->send(channel, part, *state == NOT_IN_LINE ? DW_LOCK_JOIN : step, state);
        most--;
    }
    return finish_round(channel, err);
}

/* Stand aside on the parts that this claim must not keep from others. Behind a firm claim, that is
 * all the rest. Behind a tentative one it is the higher parts, so that one of the two wins. A claim
 * with no grant among them keeps all its places, since what is tentative may only be about to
 * commit. Otherwise it leaves them all at once, rather than be woken for each. */
static int stand_aside(struct dw_lock_channel *channel, int *states)
{
    const struct dw_claim *const claim = channel->claim;
    int contested = claim->last->rank;
    int highest_grant = -1;
    int err = 0;

    DW_FOR_EACH_PART (part, claim) {
        const int state = states[index_of(claim, part)];

        if (state == DW_GRANTED)
            highest_grant = part->rank;
        if (state == DW_BEHIND_FIRM)
            contested = -1;
        if (state == DW_BEHIND_TENTATIVE && part->rank < contested)
            contested = part->rank;
    }
    if (highest_grant <= contested)
        return 0;
    DW_FOR_EACH_PART (part, claim) {
        int *const state = &states[index_of(claim, part)];

        if (!err && part->rank > contested && *state != ASIDE && *state != DW_BEHIND_FIRM) {
            err = channel->send(channel, part, DW_LOCK_STAND_BACK, NULL);
            *state = ASIDE;
        }
    }
    return err;
}

static size_t count_grants(const struct dw_claim *claim, const int *states)
{
    size_t count = 0;

    DW_FOR_EACH_PART (part, claim)
        count += states[index_of(claim, part)] == DW_GRANTED;
    return count;
}

static unsigned states_among(const struct dw_claim *claim, const int *states)
{
    unsigned set = 0;

    DW_FOR_EACH_PART (part, claim)
        set |= 1U << states[index_of(claim, part)];
    return set;
}

/* Parts answer at different times, so a round may see a claim firm in one part and gone from the
 * next. To stand aside for that would lose this claim its turn. A claim is leaving everywhere
 * before it is gone anywhere, so a round that brings no new grant has no such mixture. A claim that
 * keeps grants must also hear if what it waits for comes to stay. */
static int look(struct dw_lock_channel *channel, int *states, size_t *next, size_t most)
{
    const struct dw_claim *const claim = channel->claim;

    for (size_t grants = count_grants(claim, states);; most = SIZE_MAX) {
        const size_t before = grants;
        const int err = query(channel, states, before ? DW_LOCK_WATCH : DW_LOCK_QUERY, next, most);

        if (err)
            return err;
        grants = count_grants(claim, states);
        if (grants == before || claim->impatient ||
            !(states_among(claim, states) & ~(1U << DW_GRANTED | 1U << ASIDE)))
            return stand_aside(channel, states);
    }
}

struct watch {
    const struct dw_net *net;
    uint64_t thread;
    uint64_t notifications;
};

static bool notified(void *ctx)
{
    const struct watch *const watch = ctx;

    return dw_net_topic_notifications(watch->net, watch->thread) != watch->notifications;
}

static int wait_in_line(struct dw_lock_channel *channel, int *states)
{
    const struct dw_claim *const claim = channel->claim;
    struct dw_net *const net = claim->locks->team->net;
    struct watch watch = {net, claim->thread, 0};
    bool heard = true;
    size_t next = 0;

    for (uint64_t round = 1;; round++) {
        if (heard)
            watch.notifications = dw_net_topic_notifications(net, claim->thread);

        const int err = look(channel, states, &next, heard ? SIZE_MAX : PARTS_PER_NAP);
        const unsigned seen = err ? 0 : states_among(claim, states);

        if (err || seen == 1U << DW_GRANTED)
            return err;
        if (claim->impatient && (seen & 1U << DW_BEHIND_FIRM || round == IMPATIENT_ROUNDS))
            return -EAGAIN;
        claim->locks->waits += round == 1 && !claim->impatient;
        if (seen & ~(1U << DW_GRANTED | 1U << ASIDE)) {
            heard = claim->impatient || dw_net_wait(net, notified, &watch, DW_NAP, heard);
            continue;
        }
        DW_FOR_EACH_PART (part, claim)
            if (states[index_of(claim, part)] == ASIDE)
                states[index_of(claim, part)] = UNKNOWN;
        heard = true;
    }
}

static void withdraw(struct dw_lock_channel *channel, const int *states)
{
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);

    DW_FOR_EACH_PART (part, channel->claim)
        if (states[index_of(channel->claim, part)] >= 0)
            channel->send(channel, part, DW_LOCK_RELEASE, NULL);
    dw_error_swap(own_error);
}

int dw_protocol_acquire(struct dw_lock_channel *channel)
{
    const struct dw_claim *const claim = channel->claim;
    const size_t count = index_of(claim, claim->last) + 1;
    int few[FEW_PARTS];
    int *const states = count <= FEW_PARTS ? few : calloc(count, sizeof(*states));

    if (!states)
        return dw_fail_alloc("a lock on many parts");
    for (size_t i = 0; i < count; i++)
        states[i] = NOT_IN_LINE;

    int err = wait_in_line(channel, states);

    DW_FOR_EACH_PART (part, claim)
        if (!err && count > 1)
            err = channel->send(channel, part, DW_LOCK_COMMIT, NULL);
    if (err)
        withdraw(channel, states);
    if (states != few)
        free(states);
    return err;
}

/* Every part gets the step, whatever happens at the others. */
static int send_to_all(struct dw_lock_channel *channel, enum dw_lock_step step)
{
    int err = 0;

    DW_FOR_EACH_PART (part, channel->claim) {
        const int failed = channel->send(channel, part, step, NULL);

        err = failed ? failed : err;
    }
    return err;
}

/* Every part learns that the claim is leaving before any lets the next one in. Otherwise that one
 * would hand its first grants back, and lose its turn. */
int dw_protocol_release(struct dw_lock_channel *channel)
{
    const int err = channel->claim->first == channel->claim->last
                        ? 0
                        : finish_round(channel, send_to_all(channel, DW_LOCK_LEAVE));
    const int late = send_to_all(channel, DW_LOCK_RELEASE);

    return late ? late : err;
}
