/* Taking a range back from its readers.
 *
 * Records are simply refused. A reader of this machine finds its gate closed, and is waited for if
 * it is inside. One that has a key is asked to return it, since a provider may finish a transfer
 * whose key has ended, and a stale key costs its sender the whole connection. */
#include <inttypes.h>

#include "gmem/part/process.h"
#include "share/share.h"

/* After this a get of this machine is left to find its gate closed, and to wipe what it has read.
 */
#define LONGEST_GET (1000 * DW_MS)
/* The driver wants an import closed before its memory is freed, but a stopped reader cannot. */
#define LONGEST_CLOSE (5000 * DW_MS)
/* The time that the connections of abandoned readers get to end. */
#define LONGEST_DISCONNECT (2000 * DW_MS)

/* Nothing tells of a reader that leaves its gate, so it looks at intervals between these. */
#define FIRST_PAUSE (20 * DW_US)
#define LONGEST_PAUSE (5 * DW_MS)

struct withdrawal {
    struct dw_share *share;
    uint64_t waited;
    uint64_t timeout;
    size_t remaining;
    char name[128]; /* Of one that remains. */
};

static struct dw_opening *opening_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_opening, in_share);
}

static void close_share(struct dw_share *share)
{
    share->closed = true;
    for (struct dw_link *link = share->unanswered.next, *next; link != &share->unanswered;
         link = next) {
        next = link->next;
        dw_opening_free(opening_at(link));
    }
    for (struct dw_link *link = share->openings.next; link != &share->openings; link = link->next) {
        const struct dw_opening *const opening = opening_at(link);
        const struct dw_target reader = {opening->reader->peer, DW_RETURN_KEY,
                                         opening->reader_port};

        if (opening->gate)
            opening->gate->closed = DW_GATE_DESTROYED;
        /* Without a gate, a reader that only posts would never learn of it. The message also
         * acknowledges its writes, which it would take for lost if this process ended next. */
        if (!opening->gate || opening->import || opening->reader->served)
            dw_net_send(share->endpoint->net, reader, NULL, 0, NULL, 0, NULL);
        opening->reader->served = false;
    }
}

static bool may_write(const struct dw_share *share)
{
    return share->access != DOWEL_REMOTE_READ;
}

static bool is_in_the_way(const struct withdrawal *withdrawal, const struct dw_opening *opening)
{
    const uint32_t inside = opening->gate ? opening->gate->inside : 0;

    if (inside >= DW_WRITER_INSIDE && may_write(withdrawal->share))
        return true;
    if (opening->import == DW_OFFERS_DEVICE)
        return withdrawal->waited < dw_min(withdrawal->timeout, LONGEST_CLOSE);
    return opening->has_key ||
           (inside && withdrawal->waited < dw_min(withdrawal->timeout, LONGEST_GET));
}

/* Whether a reader that keeps its key for too long is disconnected, in place of being named. */
static bool abandons(const struct withdrawal *withdrawal)
{
    return !(withdrawal->share->access & DOWEL_REMOTE_WRITE);
}

/* A callback. */
static bool review(void *ctx)
{
    struct withdrawal *const withdrawal = ctx;
    struct dw_share *const share = withdrawal->share;
    struct dw_net *const net = share->endpoint->net;

    if (!share->closed)
        close_share(share);
    withdrawal->remaining = 0;
    for (struct dw_link *link = share->openings.next, *next; link != &share->openings;
         link = next) {
        struct dw_opening *const opening = opening_at(link);
        const int peer = opening->reader->peer;

        next = link->next;
        if (!is_in_the_way(withdrawal, opening) || dw_net_gone(net, peer)) {
            dw_opening_free(opening);
            continue;
        }
        if (opening->has_key && withdrawal->waited >= withdrawal->timeout && abandons(withdrawal))
            dw_net_abandon(net, peer);
        if (!withdrawal->remaining++)
            dw_net_name_peer(net, peer, withdrawal->name, sizeof(withdrawal->name));
    }
    return true;
}

static bool has_no_openings(void *share)
{
    return dw_list_empty(&((const struct dw_share *)share)->openings);
}

int dw_share_withdraw(struct dw_share *share)
{
    struct dw_net *const net = share->endpoint->net;
    struct withdrawal withdrawal = {.share = share, .timeout = dw_net_timeout(net)};
    const uint64_t limit = withdrawal.timeout + (abandons(&withdrawal) ? LONGEST_DISCONNECT : 0);
    const uint64_t began = dw_now();

    for (uint64_t pause = FIRST_PAUSE;; pause = dw_min(2 * pause, LONGEST_PAUSE)) {
        dw_net_wait(net, review, &withdrawal, 0, false);
        if (!withdrawal.remaining)
            return 0;
        if (withdrawal.waited >= limit)
            break;
        dw_net_wait(net, has_no_openings, share, pause, false);
        withdrawal.waited = dw_now() - began;
    }
    return dw_fail(-EBUSY,
                   "after %" PRIu64 " ms, %s%s could still %s the range; continue or end it, keep "
                   "the range mapped, and call again",
                   withdrawal.waited / DW_MS, withdrawal.name,
                   withdrawal.remaining > 1 ? ", among others," : "",
                   may_write(share) ? "write to" : "read");
}
