/* Signals. One that has nothing to wait for is an atomic, and a wake-up. Any other is a
 * non-blocking atomic whose request nobody has to ask about (part/stragglers.h). */
#include <dowel/signal.h>

#include "gmem/atomic.h"
#include "gmem/part/backlog.h"
#include "gmem/part/near.h"
#include "gmem/split.h"
#include "job/wakeup.h"

/* In a process. A thread that would have one more held waits for it. */
enum { MOST_HELD = 16384 };

/* An owner that runs answers within this. Holding a signal would take longer than its answer. */
#define LONGEST_WAIT (200 * DW_US)

struct records {
    const struct dw_outbox *outbox;
    uint64_t end;
};

static bool are_served(void *ctx)
{
    const struct records *const records = ctx;

    return records->outbox->freed_bytes >= records->end;
}

/* The thread has written to a rank of this node through the network, which a store would pass.
 * Gives what the signal must still follow, or 0. */
static uint64_t await_records(const struct dw_transfer *t, const struct dw_part *part)
{
    struct dw_outbox *const outbox = dw_outbox_of_near(t->gmem, part);

    if (!outbox || dw_outbox_idle(outbox))
        return 0;
    dw_outbox_push(outbox);

    struct records records = {outbox, outbox->sealed_bytes};
    const uint64_t began = dw_now();

    for (uint64_t waited = 0; waited < LONGEST_WAIT && !are_served(&records) &&
                              !dw_stragglers_ahead(t->gmem, part, t->stamp);
         waited = dw_now() - began)
        dw_net_wait(outbox->net, are_served, &records, LONGEST_WAIT - waited, true);
    if (are_served(&records))
        return 0;
    /* Another thread's message may lie before that end, with no acknowledgement asked for. */
    dw_outbox_push(outbox);
    return records.end;
}

DW_COLD static int refuse_after(const struct dowel_gmem *gmem, const struct dw_part *part,
                                int failure)
{
    const struct dw_net *const net = part->data ? gmem->team->job->net : gmem->remote->net;
    const int peer = part->data ? gmem->team->members[part->rank].job_rank : part->peer;
    char loss[DW_MESSAGE_MAX];

    if (!net || dw_net_alive(net, peer))
        return dw_fail(failure, "an earlier write of this thread's to that owner has failed; a "
                                "flush of the write's memory tells why");
    dw_net_describe_loss(net, peer, loss, sizeof(loss));
    return dw_fail(-ECONNRESET, "the owner %s", loss);
}

static int start(struct dw_transfer *t, const struct dw_part *part, uint64_t offset,
                 struct dw_change change)
{
    const char *const element = (const char *)&change.value;
    struct dw_range view;
    int64_t old;
    const int failure = dw_no_stragglers() ? 0 : dw_failure_ahead(t->gmem, part, t->stamp);

    if (failure)
        return refuse_after(t->gmem, part, failure);
    if (!part->data)
        return dw_remote_change(t, part, offset, element);
    if (dw_self->writes_to_near_peers) {
        t->follows = await_records(t, part);
        if (dw_near_is_lost(t->gmem, part))
            return dw_team_dead_error(t->gmem->team, part->rank);
    }

    const int err = t->follows || dw_stragglers_ahead(t->gmem, part, t->stamp)
                        ? -EAGAIN
                        : dw_near_try_change(t->gmem, part, offset, change, &old, &view);

    if (!err)
        dw_wake_rank(t->gmem->team, part->rank);
    return err == -EAGAIN ? dw_transfer_put_off(t, part, offset, element, change.size) : err;
}

/* One that cannot be waited for is taken back, so that the error changes nothing. */
static int await_signal(struct dowel_gmem *gmem, struct dowel_request request)
{
    const int err = dowel_wait(gmem, request);

    return err == -EDEADLK && !dw_request_withdraw(gmem, request.id - gmem->requests.base) ? 0
                                                                                           : err;
}

static int send_signal(struct dowel_gmem *gmem, uint64_t offset, struct dw_change change)
{
    struct dowel_request request = {0};
    struct dw_transfer t;
    int err = dw_integer_check(gmem, DOWEL_GLOBAL, &offset, change.size, DW_RIGHTS_TO_SIGNAL);

    if (err < 0)
        return err;

    const struct dw_part *const part = dw_part_at(gmem, offset);
    const uint64_t began = dw_stats_begin(gmem->team->stats);

    dw_transfer_begin(&t, gmem, DW_ADD, false);
    dw_sum_of_change(&t.adder.sum, change, NULL);
    t.stamp.time++;
    dw_self->signal_time += 2;
    err = dw_transfer_end(&t, start(&t, part, offset, change), &request);
    /* What it waits for would otherwise start only after DW_LINGER. */
    if (!err && t.put_off && gmem->team->job->net)
        dw_net_poll(gmem->team->job->net);
    if (!err && t.put_off && dw_signals_held() > MOST_HELD)
        err = await_signal(gmem, request);
    dw_stats_end(gmem->team->stats, DW_STAT_ATOMIC, began, 0, 0);
    if (!err)
        dw_count(dw_counters_of(gmem), DW_SIGNALS_SENT);
    return err;
}

DW_NOINLINE static int signal_slowly(struct dowel_gmem *gmem, uint64_t offset,
                                     enum dowel_signal_op op, int64_t value)
{
    const struct dw_change change = {op == DOWEL_SIGNAL_SET ? DOWEL_ATOMIC_SWAP : DOWEL_ATOMIC_ADD,
                                     sizeof(value), 0, value};

    return dw_report("dowel_signal",
                     op == DOWEL_SIGNAL_SET || op == DOWEL_SIGNAL_ADD
                         ? send_signal(gmem, offset, change)
                         : dw_fail(-EINVAL, "%d is not an enum dowel_signal_op", (int)op));
}

int dowel_signal(struct dowel_gmem *gmem, uint64_t offset, enum dowel_signal_op op, int64_t value)
{
    const struct dw_part *const part = dw_part_of_word(gmem, offset, sizeof(value));
    const struct dw_change change = {op == DOWEL_SIGNAL_SET ? DOWEL_ATOMIC_SWAP : DOWEL_ATOMIC_ADD,
                                     sizeof(value), 0, value};

    if (dw_unlikely((op != DOWEL_SIGNAL_SET && op != DOWEL_SIGNAL_ADD) || !dw_no_stragglers() ||
                    dw_self->writes_to_near_peers ||
                    !dw_change_quickly(gmem, part, offset, change, NULL, DW_SIGNALS_SENT, false)))
        return signal_slowly(gmem, offset, op, value);
    dw_wake_rank(gmem->team, part->rank);
    return 0;
}
