/* Signals and non-blocking fetches for a remote part. Each is a record with a request of its own.
 *
 * A signal leaves behind records that its owner may yet keep, refuse or fail. So it says how many
 * such setbacks its sender has heard of, and an owner that has caused more refuses it. By then the
 * sender has had word of every earlier record, and knows whether to hold the signal or insist. */
#include "gmem/part/backlog.h"
#include "gmem/part/remote.h"

/* The record's own bytes. */
struct pending {
    struct dw_origin origin;
    void *before;
    uint64_t size;
};

static int take_back(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct pending *const pending = dw_op_own(op);
    struct dw_backlog kind = {
        .part = pending->origin.part, .stamp = pending->origin.stamp, .refused = true};
    struct dw_atomic_order order;
    char element[sizeof(int64_t)];

    if (outcome->status != DW_REFUSED || outcome->late)
        return 1;
    memcpy(&order, outcome->record, sizeof(order));
    if (!(order.flags & DW_REFUSABLE))
        return 1;
    kind.thread = order.thread;
    dw_sum_of_change(&kind.sum, order.change, pending->before);
    dw_integer_store(element, pending->size, order.change.value);
    return dw_backlog_add(op->arg, &kind, order.offset, element, pending->size);
}

static int take_reply(const struct pending *pending, const struct dw_outcome *outcome)
{
    if (outcome->reply_len != (pending->before ? sizeof(int64_t) : 0))
        return 1;
    if (pending->before)
        dw_integer_store(pending->before, pending->size,
                         dw_integer_load(outcome->reply, sizeof(int64_t)));
    return 0;
}

static void end_change(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct pending *const pending = dw_op_own(op);
    const bool answered = outcome->status >= 0 && outcome->status != DW_DEFERRED;
    const int err = !answered         ? 0
                    : outcome->status ? take_back(op, outcome)
                                      : take_reply(pending, outcome);

    dw_origin_hear(op, &pending->origin, outcome, err);
    if (dw_op_account(op, outcome, "signal"))
        dw_op_conclude(op, err);
}

int dw_remote_change(struct dw_transfer *t, const struct dw_part *part, uint64_t offset,
                     const char *element)
{
    struct dw_outbox *const outbox = dw_outbox_of(t->gmem, part);
    const bool signals = dw_stamp_is_signal(t->stamp);
    struct dw_request *const request = dw_transfer_request(t);

    if (!request)
        return dw_fail_alloc("a request");

    /* Before the look for stragglers, which each setback adds before it is counted. */
    const uint32_t heard = outbox->setbacks_heard;

    if (signals && dw_stragglers_ahead(t->gmem, part, t->stamp))
        return dw_transfer_put_off(t, part, offset, element, sizeof(int64_t));

    const struct dw_atomic_order order = {t->thread,
                                          offset,
                                          dw_change_of_sum(&t->adder.sum, element),
                                          request->number,
                                          (signals ? DW_SIGNALS : 0U) |
                                              (t->forced ? 0U : DW_REFUSABLE),
                                          heard};
    const struct pending pending = {{.part = part, .stamp = t->stamp, .straggles = t->straggles},
                                    t->adder.sum.operands.before,
                                    order.change.size};
    const bool posted = signals && !t->straggles;

    dw_remote_note_write(t->gmem, part, request, true);
    if (signals)
        request->posted = true;
    dw_completion_add(&request->completion);

    const int err = dw_outbox_reserve(
        outbox, &(struct dw_reservation){.port = part->port,
                                         .verb = DW_ATOMIC,
                                         .urgency = posted ? DW_POSTED : DW_NONBLOCKING,
                                         .len = sizeof(order),
                                         .own_len = sizeof(pending),
                                         .end = end_change,
                                         .owner = t->gmem,
                                         .arg = request});

    if (err) {
        dw_completion_end(&request->completion);
        return err;
    }
    dw_origin_begin(t->gmem, &pending.origin, request->number);
    outbox->cursor = mempcpy(outbox->cursor, &order, sizeof(order));
    outbox->own = mempcpy(outbox->own, &pending, sizeof(pending));
    outbox->asked += signals ? 0 : (uint32_t)(sizeof(struct dw_record) + sizeof(int64_t));
    outbox->operations++;
    if (signals)
        dw_outbox_commit_and_send(outbox);
    else
        dw_outbox_commit(outbox);
    return 0;
}
