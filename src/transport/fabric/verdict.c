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
        [DW_OUT_OF_REACH] = "is out of reach, since this rank has left the network: ",
    };
    const uint32_t fate = net->peers[rank].fate;
    const int cause = net->halt_cause;
    const char *const detail = fate != DW_OUT_OF_REACH ? ""
                               : cause == -ECONNRESET  ? "another took it for dead"
                               : cause == -ETIMEDOUT
                                   ? "it had to get a buffer back from a lost rank"
                               : cause == -EMFILE ? "it ran out of descriptors; raise `ulimit -n`"
                                                  : strerror(-cause);

    snprintf(text, len, "%s%s (the job's rank %d, on %s, over %s)", causes[fate], detail, rank,
             dw_layout_host(net->layout, rank), dw_net_provider(net));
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

void dw_net_hear_expulsion(struct dw_net *net, const struct dw_peer *from)
{
    if (!from->fate)
        dw_net_give_up(net, -ECONNRESET);
}

static void tell(struct dw_net *net, int64_t target, int rank)
{
    const struct dw_verdict verdict = {rank, net->peers[rank].fate};

    if (target != net->own.source && verdict.fate != DW_OUT_OF_REACH && !net->departing)
        dw_net_signal(net, (int)target, (struct dw_header){.kind = DW_DEATH}, &verdict,
                      sizeof(verdict));
}

static void spread(struct dw_net *net, int rank)
{
    const int64_t own = net->own.source;

    for (int64_t step = 1; step < net->size; step *= 2) {
        tell(net, (own + step) % net->size, rank);
        tell(net, (own + net->size - step) % net->size, rank);
    }
    /* Those may all be dead. The ring of the living reaches everybody. */
    if (net->watched != (own + 1) % net->size)
        tell(net, net->watched, rank);
    if (net->peers[rank].fate == DW_SILENT || net->peers[rank].fate == DW_CUT_OFF)
        dw_net_expel(net, rank);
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
    const int before = net->watched;

    while (net->peers[net->watched].fate) {
        drop_line(net);
        net->watched = (net->watched + 1) % net->size;
    }
    for (int rank = 0; net->watched != before && rank < net->size; rank++)
        if (net->peers[rank].fate)
            tell(net, net->watched, rank);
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

/* The one way to take memory back from a provider. To the others, this rank is then dead.
 * A provider that refuses is a card's, which ends its transfers by itself. */
static void halt(struct dw_net *net)
{
    net->halted = true;
    if (net->endpoint.fd >= 0)
        epoll_ctl(net->epoll, EPOLL_CTL_DEL, net->endpoint.fd, NULL);
    net->endpoint.fd = -1;
    dw_endpoint_halt(&net->endpoint);
    dw_vital_close(net->listener);
    net->listener = NULL;
    for (int rank = 0; rank < net->size; rank++)
        mark(net, rank, DW_OUT_OF_REACH);
    for (int rank = 0; rank < net->size; rank++)
        abandon(net, &net->peers[rank]);
}

void dw_net_give_up(struct dw_net *net, int err)
{
    if (!net->halt_cause)
        net->halt_cause = err;
}

bool dw_net_bury(struct dw_net *net)
{
    const bool halts = net->halt_cause && !net->halted;
    const bool any = halts || net->to_bury;

    if (halts)
        halt(net);
    while (net->to_bury) {
        const int rank = net->to_bury - 1;

        net->to_bury = net->peers[rank].next_to_bury;
        abandon(net, &net->peers[rank]);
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

        if (peer->fate && ++peer->stuck_ticks > GRACE_TICKS)
            dw_net_give_up(net, -ETIMEDOUT);
        else if (!peer->fate && ++peer->quiet_ticks > net->timeout_s * TICKS_PER_SECOND)
            dw_net_condemn(net, (int)(peer - net->peers), DW_SILENT);
    }
    mend_line(net);
}
