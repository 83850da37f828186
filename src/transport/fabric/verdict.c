/* Who is dead. Each rank holds a lifeline to the next living one, and times its own operations.
 * Whoever learns of a death tells the ranks a power of two away, so all know within log n hops. */
#include <stdio.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "transport/fabric/state.h"

enum { TICKS_PER_SECOND = 1000 * DW_MS / DW_NAP, GRACE_TICKS = 2 };

bool dw_net_alive(const struct dw_net *net, int rank)
{
    return !net->peers[rank].fate;
}

bool dw_net_any_dead(const struct dw_net *net)
{
    return net->any_dead;
}

void dw_net_obituary(const struct dw_net *net, int rank, char *text, size_t len)
{
    static const char *const causes[DW_FATES] = {
        [DW_ALIVE] = "has died, or left the job before the others",
        [DW_DIED] = "has died, or left the job before the others",
        [DW_CUT_OFF] = "is cut off: its host did not answer within DOWEL_TIMEOUT",
        [DW_SILENT] = "is cut off or stopped: it did not answer within DOWEL_TIMEOUT",
        [DW_SEVERED] = "has died, or its connection has failed",
        [DW_OUT_OF_REACH] = "is out of reach: this rank left the network, for lack of memory or "
                            "to take a buffer back from a lost rank",
    };

    snprintf(text, len, "%s (the job's rank %d, on %s, over %s)", causes[net->peers[rank].fate],
             rank, dw_layout_host(net->layout, rank), dw_net_provider(net));
}

static void mark(struct dw_net *net, int rank, enum dw_fate fate)
{
    struct dw_peer *const peer = &net->peers[rank];

    if (peer->fate || rank == net->own.source)
        return;
    peer->fate = fate;
    peer->next_to_bury = net->to_bury;
    net->to_bury = rank + 1;
    net->any_dead = true;
}

/* Only marks, so that it is safe in the middle of anything. */
void dw_net_condemn(struct dw_net *net, int rank, enum dw_fate fate)
{
    const int32_t *const leaders = net->layout->leaders;

    if (fate != DW_CUT_OFF || net->peers[rank].fate == DW_CUT_OFF) {
        mark(net, rank, fate);
    } else if (leaders[rank] != leaders[net->own.source]) {
        for (int other = 0; other < net->size; other++)
            if (leaders[other] == leaders[rank])
                mark(net, other, fate);
    }
}

void dw_net_hear_verdict(struct dw_net *net, const char *body, size_t len)
{
    struct dw_verdict verdict;

    if (len != sizeof(verdict))
        return;
    memcpy(&verdict, body, len);
    if (verdict.rank >= 0 && verdict.rank < net->size && verdict.fate != DW_ALIVE &&
        verdict.fate < DW_OUT_OF_REACH)
        dw_net_condemn(net, verdict.rank, verdict.fate);
}

static void spread(struct dw_net *net, int rank)
{
    const struct dw_verdict verdict = {rank, net->peers[rank].fate};
    const struct dw_header header = {.kind = DW_DEATH};
    const int64_t own = net->own.source;

    for (int64_t step = 1; step < net->size && verdict.fate != DW_OUT_OF_REACH; step *= 2) {
        dw_net_signal(net, (int)((own + step) % net->size), header, &verdict, sizeof(verdict));
        dw_net_signal(net, (int)((own + net->size - step) % net->size), header, &verdict,
                      sizeof(verdict));
    }
}

/* But for those through which the provider may yet touch the program's memory. */
static void fail_all(struct dw_net *net, struct dw_link *ops)
{
    for (struct dw_link *link = ops->next, *next; link != ops; link = next) {
        struct dw_op *const op = dw_op_at(link);

        next = link->next;
        if (!op->ended && !(op->posted && op->in_place && net->endpoint.ep))
            dw_op_fail(net, op);
    }
}

static void abandon(struct dw_net *net, struct dw_peer *peer)
{
    fail_all(net, &peer->flying);
    fail_all(net, &peer->ready);
    fail_all(net, &peer->waiting);
}

static void drop_line(struct dw_net *net)
{
    /* A forked child's copy would keep it in the set. */
    if (net->line >= 0)
        epoll_ctl(net->epoll, EPOLL_CTL_DEL, net->line, NULL);
    dw_close(&net->line);
}

static void judge_line(struct dw_net *net, int err)
{
    if (err == -ECONNRESET || err == -ECONNREFUSED)
        dw_net_condemn(net, net->watched, DW_DIED);
    else if (err == -ETIMEDOUT || err == -EHOSTUNREACH || err == -ENETUNREACH)
        dw_net_condemn(net, net->watched, DW_CUT_OFF);
}

/* After a failure that says nothing of the other rank, the next tick tries again. */
static void mend_line(struct dw_net *net)
{
    while (net->peers[net->watched].fate) {
        drop_line(net);
        net->watched = (net->watched + 1) % net->size;
    }
    if (net->line >= 0 || net->watched == net->own.source || net->departing)
        return;

    struct epoll_event event = {.events = EPOLLRDHUP};
    const int line = dw_lifeline_throw(&net->peers[net->watched].lifeline, net->timeout_s);

    if (line < 0) {
        judge_line(net, line);
        return;
    }
    net->line = line;
    if (epoll_ctl(net->epoll, EPOLL_CTL_ADD, line, &event))
        dw_close(&net->line);
}

void dw_net_check_line(struct dw_net *net)
{
    const int err = net->line < 0 ? 0 : dw_lifeline_state(net->line);

    if (err) {
        drop_line(net);
        judge_line(net, err);
    }
}

/* The one way to take memory back from a provider. To the others, this rank is then dead. */
static void halt(struct dw_net *net)
{
    if (net->endpoint.fd >= 0)
        epoll_ctl(net->epoll, EPOLL_CTL_DEL, net->endpoint.fd, NULL);
    net->endpoint.fd = -1;
    dw_endpoint_halt(&net->endpoint);
    dw_lifeline_close(net->listener);
    net->listener = NULL;
    for (int rank = 0; rank < net->size; rank++)
        mark(net, rank, DW_OUT_OF_REACH);
    for (int rank = 0; rank < net->size; rank++)
        abandon(net, &net->peers[rank]);
}

void dw_net_give_up(struct dw_net *net)
{
    net->must_halt = true;
}

bool dw_net_bury(struct dw_net *net)
{
    const bool halts = net->must_halt && net->endpoint.ep;
    const bool any = halts || net->to_bury;

    if (halts)
        halt(net);
    while (net->to_bury) {
        const int rank = net->to_bury - 1;

        net->to_bury = net->peers[rank].next_to_bury;
        abandon(net, &net->peers[rank]);
        if (!net->departing)
            spread(net, rank);
        mend_line(net);
        net->pokes++;
    }
    return any;
}

/* Counting ticks, not time, spares a job that was suspended as a whole. */
void dw_net_tick(struct dw_net *net)
{
    for (struct dw_link *link = net->busy.next; link != &net->busy; link = link->next) {
        struct dw_peer *const peer = DW_CONTAINER(link, struct dw_peer, busy);

        if (peer->fate)
            net->must_halt |= ++peer->stuck_ticks > GRACE_TICKS;
        else if (++peer->quiet_ticks > net->timeout_s * TICKS_PER_SECOND)
            dw_net_condemn(net, (int)(peer - net->peers), DW_SILENT);
    }
    mend_line(net);
}
