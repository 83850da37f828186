/* A part on another node. Short and scattered work goes in records, and a long range by RMA. */
#include "gmem/part/remote.h"

#include <stdio.h>

#include "gmem/part/backlog.h"
#include "gmem/part/bytes.h"
#include "util/thread.h"

/* From here on, a non-blocking get saves more by not being copied than by sharing a message. */
#define SHORTEST_LONE_GET (16 * DW_KIB)

/* Of one peer. Records take over from there, since their senders are held back. */
enum { MOST_TRANSFERS = 256 };

_Atomic bool dw_puts_fenced;

bool dw_op_account(const struct dw_op *op, const struct dw_outcome *outcome, const char *posted_as)
{
    struct dw_request *const request = op->arg;
    char why[DW_MESSAGE_MAX];

    if (outcome->status == DW_DEFERRED) {
        /* Otherwise the thread that waits for it counts. */
        if (op->urgency == DW_POSTED)
            request->gmem->locks.waits++;
        request->deferred++;
        return false;
    }
    /* Before the count, so that the request never seems settled while it is not. */
    request->deferred -= outcome->late;
    if (outcome->status >= 0)
        return true;
    if (op->urgency == DW_POSTED)
        snprintf(why, sizeof(why), "an earlier %s failed: %.*s", posted_as, (int)outcome->reply_len,
                 outcome->reply);
    else
        snprintf(why, sizeof(why), "%.*s", (int)outcome->reply_len, outcome->reply);
    dw_completion_fail(&request->completion, outcome->status, why, strlen(why));
    dw_request_end(&request->completion);
    return false;
}

void dw_op_conclude(const struct dw_op *op, int err)
{
    struct dw_request *const request = op->arg;

    if (err > 0)
        err = dw_fail(-EPROTO, "a reply from another node is malformed");
    if (err)
        dw_completion_fail(&request->completion, err, dowel_last_error(),
                           strlen(dowel_last_error()));
    dw_request_end(&request->completion);
}

void dw_remote_note_write(const struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_request *request, bool may_be_kept)
{
    const bool near = dw_peer_is_near(gmem, part);

    dw_request_note(request, part->rank, may_be_kept || near);
    if (near && dw_thread_register())
        dw_self->writes_to_near_peers = true;
}

void dw_origin_begin(struct dowel_gmem *gmem, const struct dw_origin *origin, uint64_t request)
{
    if (origin->straggles)
        dw_straggler_count(gmem, origin->part, origin->stamp, request);
}

void dw_origin_hear(const struct dw_op *op, const struct dw_origin *origin,
                    const struct dw_outcome *outcome, int err)
{
    const struct dw_request *const request = op->arg;
    const int failure = outcome->status < 0 ? outcome->status : err > 0 ? -EPROTO : err;

    if (failure && request->gmem)
        dw_write_failed(op->owner, origin->part, origin->stamp, failure);
    if (outcome->status == DW_DEFERRED && !origin->straggles)
        dw_straggler_count(op->owner, origin->part, origin->stamp, request->number);
    else if (outcome->status != DW_DEFERRED && (origin->straggles || outcome->late))
        dw_straggler_uncount(op->owner, origin->part, origin->stamp, request->number, failure);
}

/* An order's own bytes. */
struct answer {
    int *status;
    void *reply;
    uint32_t reply_len;
    int32_t highest_status;
};

static void end_order(const struct dw_op *op, const struct dw_outcome *outcome)
{
    const struct answer *const answer = dw_op_own(op);
    const bool brings_data = !outcome->status && answer->reply_len;
    const bool malformed = outcome->status > answer->highest_status ||
                           (brings_data && outcome->reply_len != answer->reply_len);

    if (answer->status && outcome->status != DW_DEFERRED)
        *answer->status = malformed ? -EPROTO : outcome->status;
    if (!dw_op_account(op, outcome, "put or release"))
        return;
    if (brings_data && !malformed)
        memcpy(answer->reply, outcome->reply, answer->reply_len);
    dw_op_conclude(op, malformed);
}

int dw_remote_order(struct dowel_gmem *gmem, const struct dw_part *part,
                    const struct dw_order *order)
{
    struct dw_outbox *const outbox = dw_outbox_of(gmem, part);
    const struct answer answer = {order->status, order->reply, (uint32_t)order->reply_len,
                                  order->highest_status};
    struct dw_request *const request =
        order->awaited ? order->awaited : dw_request_post(gmem, part->rank);

    if (!request)
        return dw_fail_alloc("a message's completion");
    if (order->awaited)
        dw_completion_add(&request->completion);
    else
        dw_remote_note_write(gmem, part, request, false);

    const int err = dw_outbox_reserve(
        outbox, &(struct dw_reservation){.port = part->port,
                                         .verb = (uint8_t)order->verb,
                                         .urgency = order->awaited ? DW_BLOCKING : DW_POSTED,
                                         .len = order->head_len + dw_round_up(order->data_len, 8),
                                         .own_len = sizeof(answer),
                                         .end = end_order,
                                         .owner = gmem,
                                         .arg = request});

    if (err) {
        dw_request_end(&request->completion);
        return err;
    }

    char *const data = mempcpy(outbox->cursor, order->head, order->head_len);

    outbox->cursor = dw_run_pad(data, order->data_len);
    if (order->data_len)
        memcpy(data, order->data, order->data_len);
    outbox->own = mempcpy(outbox->own, &answer, sizeof(answer));
    outbox->asked += answer.reply_len;
    outbox->operations++;
    dw_outbox_commit(outbox);
    return 0;
}

int dw_remote_atomic(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                     struct dw_change change, int64_t *old)
{
    struct dw_atomic_order atomic = {dw_self->serial, offset, change, 0, DW_REFUSABLE, 0};
    const struct dw_call call = {
        {part->peer, DW_ATOMIC, part->port}, &atomic, sizeof(atomic), old, sizeof(*old)};

    if (dw_net_call(gmem->remote->net, &call))
        return 0;
    atomic.flags = DW_UNFLUSHED;

    struct dw_request awaited = {0};
    const int err = dw_remote_order(gmem, part,
                                    &(struct dw_order){.verb = DW_ATOMIC,
                                                       .head = &atomic,
                                                       .head_len = sizeof(atomic),
                                                       .awaited = &awaited,
                                                       .reply = old,
                                                       .reply_len = sizeof(*old)});

    return err ? err : dw_request_finish(gmem, &awaited);
}

int dw_remote_lock_step(struct dw_lock_call *call, const struct dw_part *part,
                        enum dw_lock_step step, int *state)
{
    const struct dw_claim *const claim = call->channel.claim;
    const struct dw_range share = dw_claim_range(claim, part);
    const size_t len =
        call->data && share.hi - share.lo <= DW_RECORD_DATA ? share.hi - share.lo : 0;
    char *const data = len ? call->data + (share.lo - claim->lo) : NULL;
    const bool asks = step <= DW_LOCK_QUERY;
    const bool writes_back =
        call->writes_back &&
        step == (claim->first == claim->last ? DW_LOCK_RELEASE : DW_LOCK_LEAVE);
    const struct dw_lock_order head = {{claim->lo, claim->hi},
                                       claim->thread,
                                       claim->origin,
                                       (uint16_t)step,
                                       len && (asks || writes_back)};
    const struct dw_order order = {DW_LOCK,
                                   &head,
                                   sizeof(head),
                                   data,
                                   writes_back ? len : 0,
                                   asks || step == DW_LOCK_LEAVE ? &call->awaited : NULL,
                                   state,
                                   asks ? DW_BEHIND_FIRM : 0,
                                   data,
                                   asks ? len : 0};
    const int err = dw_remote_order(call->gmem, part, &order);

    /* The lock would else be held for ever, by a rank that lives. */
    if (err && err != -ECONNRESET && !asks)
        dw_net_give_up(call->gmem->remote->net, err);
    /* Others may be waiting for it. */
    if (!err && !order.awaited)
        dw_outbox_push(dw_outbox_of(call->gmem, part));
    return err;
}

/* RMA would pass the records that are under way. */
static bool suits_rma(const struct dw_transfer *t, struct dw_outbox *outbox, uint64_t len)
{
    const bool is_long = len > DW_RECORD_DATA;
    const bool lone = t->kind == DW_GET ? t->blocking || len >= SHORTEST_LONE_GET
                                        : is_long && (t->blocking || t->borrows);

    if (!t->is_range || !lone || outbox->transfers >= MOST_TRANSFERS)
        return false;
    if (is_long && t->blocking && !dw_passes_nothing(outbox))
        dw_outbox_flush(outbox);
    return dw_passes_nothing(outbox);
}

static bool has_room_to_pin(void *completion)
{
    return ((const struct dw_completion *)completion)->count < 2;
}

int dw_remote_send(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    dw_adder_pause(&t->adder);
    if (t->adder.sum.is_atomic && t->adder.sum.operands.before)
        return dw_remote_change(t, part, series.offset, series.buf);
    return (t->in_background ? dw_background_add : dw_pack_all)(t, part, series);
}

static void end_long_get(struct dw_completion *completion)
{
    dw_sharing_end_rma(DW_CONTAINER(completion, struct dw_request, completion)->gmem->sharing);
    dw_request_end(completion);
}

static int start_long_get(const struct dowel_gmem *gmem, struct dw_rma rma)
{
    dw_sharing_begin_rma(gmem->sharing);
    rma.end = end_long_get;

    const int err = dw_net_rma(gmem->remote->net, &rma);

    if (err)
        dw_sharing_end_rma(gmem->sharing);
    return err;
}

/* A blocking call pins one piece while another moves. */
static int move_by_rma(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    struct dw_net *const net = t->gmem->remote->net;
    const struct dw_remote_mr mr = part->mr;
    struct dw_request *const request = dw_transfer_request(t) ? t->request : &t->awaited;
    const uint64_t most = !t->request && dw_net_cache(net) ? DW_RMA_PINNED_MAX : series.len;
    const int owner = part->rank;
    int err = dw_team_alive(t->gmem->team, owner) ? 0 : dw_team_dead_error(t->gmem->team, owner);

    for (uint64_t done = 0; !err && done < series.len; done += most) {
        if (done)
            dw_net_wait(net, has_room_to_pin, &request->completion, DW_FOREVER, true);

        const struct dw_rma rma = {
            .peer = part->peer,
            .writes = t->kind == DW_PUT,
            .awaited = !t->request,
            .buf = series.buf + done,
            .len = dw_min(most, series.len - done),
            .remote = {mr.address + (series.offset - part->start) + done, mr.key},
            .completion = &request->completion,
            .end = dw_request_end};

        dw_request_note(request, owner, rma.writes);
        err = !t->request  ? dw_net_rma(net, &rma)
              : rma.writes ? dw_long_put_start(t, part, rma)
                           : start_long_get(t->gmem, rma);
        /* Records use the network's own buffers. A release cannot be tried again. */
        if (err == -ENOMEM)
            return dw_remote_send(t, part,
                                  (struct dw_series){series.offset + done, series.buf + done,
                                                     series.len - done, 1, 0, 0});
    }
    return err;
}

int dw_remote_copy(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    if ((!t->gmem->devices || dw_devices_allow_rma(t->gmem, part, series.buf)) &&
        suits_rma(t, dw_outbox_of(t->gmem, part), series.len))
        return move_by_rma(t, part, series);
    return dw_remote_send(t, part, series);
}

struct resend {
    struct dw_transfer t;
    const struct dw_part *part;
};

static int resend_run(void *ctx, uint64_t offset, char *data, uint64_t len)
{
    struct resend *const resend = ctx;

    if (dw_stamp_is_signal(resend->t.stamp))
        return dw_remote_change(&resend->t, resend->part, offset, data);
    return dw_remote_send(&resend->t, resend->part, (struct dw_series){offset, data, len, 1, 0, 0});
}

/* A thread that waits may have its owner keep one backlog beyond the credit. A test sends one at a
 * time, and may get it back. A signal is refused at most once. One to this node stays a straggler,
 * or the next could pass it as a store. */
int dw_remote_retry(struct dowel_gmem *gmem, struct dw_request *request, struct dw_backlog *backlog,
                    bool waits)
{
    struct dw_outbox *const outbox = dw_outbox_of(gmem, backlog->part);
    const struct dw_runs runs = dw_run_buffer_runs(&backlog->runs, backlog->part);
    const bool signals = dw_stamp_is_signal(backlog->stamp);
    struct resend resend = {
        {.gmem = gmem,
         .kind = DW_ADD,
         .thread = backlog->thread,
         .stamp = backlog->stamp,
         .forced = signals ? backlog->refused : waits || request->signalled,
         .straggles = !signals || backlog->refused || dw_peer_is_near(gmem, backlog->part),
         .request = request,
         .adder.sum = backlog->sum},
        backlog->part};

    if (request->completion.count && !backlog->preferred && (!waits || dw_outbox_congested(outbox)))
        return -EAGAIN;
    dw_list_remove(&backlog->link);
    dw_list_init(&backlog->link);
    if (backlog->refused)
        request->resent = true;
    dw_completion_add(&request->completion);
    pthread_mutex_unlock(&gmem->requests.lock);

    const int err = dw_runs_walk(&runs, 0, resend_run, &resend);

    if (err)
        dw_completion_fail(&request->completion, err, dowel_last_error(),
                           strlen(dowel_last_error()));
    dw_backlog_free(backlog, err);
    dw_request_end(&request->completion);
    /* Another thread may be asleep, waiting for that count. */
    dw_outbox_poll(outbox);
    pthread_mutex_lock(&gmem->requests.lock);
    return waits ? 0 : -EAGAIN;
}

const struct dw_part_ops dw_remote_part_ops = {.copy = dw_remote_copy, DW_REMOTE_PART_OPS};
